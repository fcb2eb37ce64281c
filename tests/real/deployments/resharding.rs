//! A cluster whose slots move.

use futures_util::stream;
use seawall::{Delivery, Source};
use seawall_tests::{Deployment, Origin, OriginError, Server, Topology, eventually, slot_of};

use crate::deployments::clients::patient;
use crate::deployments::traffic::Traffic;
use crate::deployments::{BUS, PATIENCE, RECORD, TAG_LOG, entry};
use crate::instance::Instance;

/// Rows whose entries are in these slots.
fn ids_in(slots: impl std::ops::RangeBounds<u16>, count: usize) -> Vec<u64> {
    (0..).filter(|id| slots.contains(&slot_of(entry(*id)))).take(count).collect()
}

async fn another_primary(deployment: &Deployment, key: &str) -> Server {
    let owner = deployment.owner_of(key).await;
    deployment.primaries().await.into_iter().find(|primary| *primary != owner).unwrap()
}

/// A writer without L1 and a witness with one, after every row has been loaded into Redis.
async fn warm_instances(deployment: &Deployment, origin: &Origin) -> (Instance, Instance) {
    let writer = Instance::without_l1(patient(deployment.url()), origin).await;
    for id in origin.ids() {
        writer.hits(id, Source::L2).await;
    }
    origin.reset_counts();
    (writer, Instance::build(patient(deployment.url()), origin).await)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reshard_under_traffic_costs_no_hit_and_no_invalidation() {
    const SLOTS: u16 = 100;
    let deployment = Deployment::start(Topology::Cluster).await;
    let ids = ids_in(..SLOTS, 60);
    let origin = Origin::with_rows(ids.clone());
    let (writer, witness) = warm_instances(&deployment, &origin).await;

    let (from, to) = (deployment.owner_of_slot(0).await, deployment.owner_of_slot(16383).await);
    let (read, written) = ids.split_at(50);
    let traffic = Traffic { writer: &writer, witness: &witness, read, written };
    traffic.during(deployment.reshard(&from, &to, SLOTS.into())).await;

    assert!(from.keys("shop:row:*").await.is_empty());
    assert!(from.info("errorstat_MOVED").await.is_some(), "the traffic met no redirect");
    assert!(read.iter().all(|id| origin.loads_of(*id) == 0));
    writer.notifies(&witness, written[0]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slot_held_in_migration_costs_no_hit_and_no_invalidation() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let ids = ids_in(7..=7, 4);
    let origin = Origin::with_rows(ids.clone());
    let (writer, witness) = warm_instances(&deployment, &origin).await;
    let (read, written) = ids.split_at(2);

    let to = another_primary(&deployment, &entry(ids[0])).await;
    let migration = deployment.begin_migration(7, &to).await;
    migration.move_key(entry(read[0])).await;
    migration.move_key(entry(written[0])).await;
    for &id in &ids {
        assert_eq!(writer.source(id).await, Source::L2);
    }
    for &id in written {
        writer.notifies(&witness, id).await;
        writer.hits(id, Source::L2).await;
        assert!(writer.is_current(id).await);
    }
    assert!(to.command_count("asking").await > 0);

    let traffic = Traffic { writer: &writer, witness: &witness, read, written };
    traffic.during(migration.finish()).await;
    assert!(read.iter().all(|id| origin.loads_of(*id) == 0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_bus_the_record_and_the_tag_log_move_without_a_loss() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let origin = Origin::with_rows(1..=6);
    let (writer, witness) = warm_instances(&deployment, &origin).await;
    let tagged = writer.client.keyspace("tagged").l1_capacity(0).loader(origin.loader());
    let tagged = tagged.tags(|_, _| vec!["sale".into()]).build().unwrap();
    let tags_work = async || {
        let source = async || tagged.lookup(&6).await.unwrap().source();
        eventually("the tagged row is a hit", PATIENCE, async || source().await == Source::L2)
            .await;
        let row = origin.bump(6);
        assert_eq!(writer.client.invalidate_tag("sale").await.unwrap(), Delivery::Confirmed);
        assert_eq!(tagged.get(&6).await.unwrap().as_deref(), Some(&row));
    };
    tags_work().await;

    let moves = async {
        for key in [BUS, RECORD, TAG_LOG] {
            let to = another_primary(&deployment, key).await;
            let migration = deployment.begin_migration(slot_of(key), &to).await;
            writer.notifies(&witness, 5).await;
            migration.move_keys().await;
            writer.notifies(&witness, 5).await;
            tags_work().await;
            migration.finish().await;
        }
        let home = deployment.owner_of(TAG_LOG).await;
        let subscribers = async || home.command(["PUBSUB", "NUMSUB", BUS]).await.array();
        let moved = async || subscribers().await[1].integer() == 2;
        eventually("both subscribe at the new home", PATIENCE, moved).await;
    };
    let traffic = Traffic { writer: &writer, witness: &witness, read: &[1, 2], written: &[3, 4] };
    traffic.during(moves).await;
    assert_eq!(origin.loads_of(1) + origin.loads_of(2), 0);
    writer.notifies(&witness, 5).await;
    tags_work().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_that_joins_and_leaves_is_not_taken_for_a_failover() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let joined = deployment.add_node().await;
    let ids = ids_in(7..=7, 3);
    let origin = Origin::with_rows(ids.clone());
    let (writer, witness) = warm_instances(&deployment, &origin).await;
    // One instance first hears of the node by `ASK`, and the other by `MOVED`.
    let idle = Instance::without_l1(patient(deployment.url()), &origin).await;
    for instance in [&writer, &idle] {
        instance.notifies(&witness, ids[2]).await;
    }
    writer.hits(ids[2], Source::L2).await;
    let loads = origin.loads_of(ids[2]);

    let traffic =
        Traffic { writer: &writer, witness: &witness, read: &ids[..1], written: &ids[1..2] };
    let changes = async {
        let migration = deployment.begin_migration(7, &joined).await;
        migration.move_keys().await;
        assert_eq!(writer.source(ids[0]).await, Source::L2);
        migration.finish().await;
        assert_eq!(idle.source(ids[0]).await, Source::L2);
        assert!(writer.reaches(&joined) && idle.reaches(&joined));

        // A node that stops, or turns replica, before its clients have been redirected is to them a
        // shard that is down, and costs hits until they have read the slot map.
        joined.command(["CONFIG", "SET", "cluster-allow-replica-migration", "no"]).await;
        deployment.reshard(&joined, &deployment.owner_of_slot(0).await, 1).await;
        let forgotten = async || {
            [&writer, &witness].iter().all(|instance| instance.client.health().nodes.len() == 3)
        };
        eventually("the node is forgotten", PATIENCE, forgotten).await;
        deployment.remove_node(&joined).await;
    };
    traffic.during(changes).await;
    assert_eq!(writer.source(ids[2]).await, Source::L2, "a recent write was replayed");
    assert_eq!((origin.loads_of(ids[0]), origin.loads_of(ids[2])), (0, loads));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_filter_whose_slot_is_in_migration_queues_writes_and_hides_no_row() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let origin = Origin::with_rows([1]);
    let start = async || {
        let client = patient(deployment.url()).build().await.unwrap();
        let rows = client.keyspace("row").bloom(1000, 1e-6).loader(origin.loader());
        Instance { rows: rows.build().unwrap(), client, origin: origin.clone() }
    };
    let (writer, witness) = (start().await, start().await);
    writer.rows.rebuild_bloom(|| stream::iter([Ok::<_, OriginError>(1)])).await.unwrap();
    witness.hits(2, Source::Filter).await;

    let to = another_primary(&deployment, RECORD).await;
    let migration = deployment.begin_migration(slot_of(RECORD), &to).await;
    migration.move_key(RECORD).await;
    assert_eq!(writer.write(2).await, Delivery::Queued);
    assert!(writer.is_current(2).await);
    witness.catches_up(2).await;

    migration.finish().await;
    writer.becomes_healthy().await;
    let newcomer = start().await;
    assert!(newcomer.is_current(2).await);
    assert_eq!(newcomer.rows.stats().filter_misses, 0);
}
