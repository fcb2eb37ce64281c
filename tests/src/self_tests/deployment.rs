use crate::{Certificates, Deployment, Topology, on_every_topology, slot_of};

async fn commands_reach_the_owner_of_their_key(deployment: Deployment) {
    for key in ["a", "b", "c"] {
        deployment.command_for(key, ["SET", key, "1"]).await;
    }
    assert_eq!(deployment.keys("*").await, [b"a", b"b", b"c"]);
    deployment.flush_all().await;
    assert!(deployment.keys("*").await.is_empty());
}
on_every_topology!(commands_reach_the_owner_of_their_key);

async fn fails_over(topology: Topology, kill: bool) {
    let builder = Deployment::builder(topology).replicas().password("one").sentinel_password("two");
    let deployment = builder.start().await;
    let old = deployment.owner_of("key").await;
    old.command(["SET", "key", "value"]).await;
    deployment.wait_for_replication(&old).await;
    let new = if kill {
        old.kill();
        deployment.wait_for_failover(&old).await
    } else {
        deployment.failover(&old).await
    };
    assert_ne!(new, old);
    assert_eq!(deployment.owner_of("key").await, new);
    assert_eq!(new.command(["GETDEL", "key"]).await.text(), "value");
}

#[tokio::test]
async fn sentinel_replaces_a_killed_primary() {
    fails_over(Topology::Sentinel, true).await;
}

#[tokio::test]
async fn sentinel_fails_over_on_order() {
    fails_over(Topology::Sentinel, false).await;
}

#[tokio::test]
async fn a_cluster_replaces_a_killed_primary() {
    fails_over(Topology::Cluster, true).await;
}

#[tokio::test]
async fn a_cluster_fails_over_on_order() {
    fails_over(Topology::Cluster, false).await;
}

#[tokio::test]
async fn slots_move_to_a_new_node_and_back() {
    let deployment = Deployment::builder(Topology::Cluster).password("one").start().await;
    let source = deployment.owner_of("key").await;
    source.command(["SET", "key", "value"]).await;
    let node = deployment.add_node().await;

    let migration = deployment.begin_migration(slot_of("key"), &node).await;
    migration.move_keys().await;
    assert!(source.try_command(["GET", "key"]).await.unwrap_err().to_string().starts_with("ASK"));
    migration.finish().await;
    assert_eq!(deployment.owner_of("key").await, node);

    deployment.reshard(&deployment.owner_of_slot(0).await, &node, 3).await;
    assert_eq!(deployment.owner_of_slot(2).await, node);

    deployment.remove_node(&node).await;
    assert_eq!(deployment.servers().len(), 3);
    assert_eq!(deployment.command_for("key", ["GET", "key"]).await.text(), "value");
}

#[tokio::test]
async fn deployments_form_over_tls_in_a_spawned_task() {
    let certificates = Certificates::generate();
    for (topology, scheme) in
        [(Topology::Sentinel, "rediss-sentinel://"), (Topology::Cluster, "rediss-cluster://")]
    {
        let start = Deployment::builder(topology).tls(&certificates).start();
        assert!(tokio::spawn(start).await.unwrap().url().starts_with(scheme));
    }
}
