//! Sentinel and Cluster.

use std::sync::atomic::{AtomicBool, Ordering};

use seawall_l2_redis::transport::slot_of;
use seawall_tests::Topology;

use super::*;

async fn moved_to(redis: &Redis, primary: &Server) {
    let address = primary.address().to_string();
    eventually("the client is on the new primary", PATIENCE, async || {
        redis.health().iter().any(|node| node.address == address && node.reachable)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_sentinel_failover_is_followed_while_the_old_primary_stays_up() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    let new = deployment.failover(&deployment.owner_of("k").await).await;
    moved_to(&redis, &new).await;
    assert_eq!(record.changes(), 1);
    assert_eq!(next(&mut subscription).await, None);
    redis.run(set("k")).await.unwrap();
    assert_eq!(new.keys("*").await, [b"k"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_primary_is_left_while_the_first_sentinel_is_frozen() {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let old = deployment.owner_of("k").await;
    deployment.sentinels()[0].freeze();
    let (redis, record) = connect(patient(deployment.url())).await;
    old.freeze();
    moved_to(&redis, &deployment.wait_for_failover(&old).await).await;
    assert_eq!(record.changes(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reshard_under_load_gives_no_wrong_reply_and_no_change_of_server() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    let keys = (0..).map(|n| format!("key{n}")).filter(|key| slot_of(key.as_bytes()) < 100);
    let keys: Vec<_> = keys.take(300).collect();
    redis.run_all(keys.iter().map(|key| set(key)).collect()).await;

    let from = deployment.owner_of_slot(0).await;
    let to = deployment.owner_of_slot(16383).await;
    let done = AtomicBool::new(false);
    let reshard = async {
        deployment.reshard(&from, &to, 100).await;
        done.store(true, Ordering::Relaxed);
    };
    let read = async {
        while !done.load(Ordering::Relaxed) {
            let (piped, single) = tokio::join!(
                redis.run_all(keys.iter().map(|key| get(key)).collect()),
                join_all(keys.iter().map(|key| redis.run(get(key)))),
            );
            for (key, reply) in keys.iter().cycle().zip(piped.into_iter().chain(single)) {
                assert_eq!(reply.unwrap().value, text(key));
            }
        }
    };
    tokio::join!(reshard, read);
    assert_eq!(record.changes(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slot_is_followed_to_a_node_that_joins_and_leaves() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    redis.run_all(vec![set("{k}1"), set("{k}2")]).await;
    let joined = deployment.add_node().await;
    let migration = deployment.begin_migration(slot_of(b"k"), &joined).await;
    migration.move_key("{k}1").await;

    let script = redis.run(Command::script(&READ, vec![bytes("{k}1")]).int(7)).await.unwrap();
    assert_eq!(script.value, Value::Array(vec![Value::Int(1), text("{k}1"), text("7")]));
    assert_eq!(record.changes(), 1);
    let split = redis.run(Command::new("MGET", bytes("{k}1")).arg("{k}2")).await;
    assert!(matches!(split, Err(Fault::Unavailable)), "{split:?}");

    migration.finish().await;
    assert_eq!(redis.run(get("{k}2")).await.unwrap().value, text("{k}2"));
    assert_eq!(redis.run_on_each("DBSIZE", Vec::new()).await.len(), 4);
    deployment.remove_node(&joined).await;
    eventually("the node is forgotten", PATIENCE, async || redis.health().len() == 3).await;
    assert_eq!(redis.run(get("{k}2")).await.unwrap().value, text("{k}2"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn announced_host_names_are_used() {
    let deployment = Deployment::builder(Topology::Cluster)
        .config("cluster-announce-hostname localhost")
        .config("cluster-preferred-endpoint-type hostname");
    let deployment = deployment.start().await;
    let (redis, _) = connect(ConnectSettings::new(deployment.url())).await;
    eventually("every node is reached by name", PATIENCE, async || {
        let health = redis.health();
        health.iter().filter(|node| node.reachable && node.address.contains("localhost")).count()
            == 3
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_other_shards_carry_on_while_one_is_dead() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let dead = deployment.owner_of("bus").await;
    assert_ne!(dead, deployment.owner_of("a").await);
    dead.kill();

    let (redis, _) = connect(patient(deployment.url())).await;
    let replies = redis.run_all(vec![get("bus"), get("a")]).await;
    assert!(matches!(replies[..], [Err(Fault::Unavailable), Ok(_)]), "{replies:?}");
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    let notice = vec![bytes("bus"), bytes("notice")];
    assert_eq!(redis.run_elsewhere("PUBLISH", notice, b"bus").await.unwrap().value, Value::Int(1));
    assert_eq!(next(&mut subscription).await.unwrap(), "notice");

    dead.restart().await;
    assert_eq!(next(&mut subscription).await, None);
    served(&redis, "bus").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_promoted_replica_takes_over_from_a_frozen_shard() {
    let deployment = Deployment::builder(Topology::Cluster).replicas().start().await;
    let (redis, record) = connect(ConnectSettings::new(deployment.url())).await;
    served(&redis, "k").await;
    let old = deployment.owner_of("k").await;
    old.freeze();
    let frozen = Instant::now();
    moved_to(&redis, &deployment.wait_for_failover(&old).await).await;
    served(&redis, "k").await;
    assert!(record.changes.lock()[0] < frozen + Duration::from_secs(1));
    assert_eq!(redis.health().len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_that_is_down_is_an_outage() {
    let builder = Deployment::builder(Topology::Cluster);
    let deployment = builder.config("cluster-require-full-coverage yes").start().await;
    let (redis, _) = connect(patient(deployment.url())).await;
    let dead = deployment.owner_of("bus").await;
    dead.kill();
    eventually("a live shard stops serving", PATIENCE, async || redis.run(get("a")).await.is_err())
        .await;
    assert!(matches!(redis.run(get("a")).await, Err(Fault::Unavailable)));
    eventually("health names the cause", PATIENCE, async || {
        let mut problems = redis.health().into_iter().filter_map(|node| node.problem);
        problems.any(|problem| problem.contains("the cluster is down"))
    })
    .await;
    dead.restart().await;
    served(&redis, "a").await;
}
