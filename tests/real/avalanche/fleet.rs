//! A budget of loads for the whole fleet, on real servers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Config, Keyspace, OriginGuard};
use seawall_tests::PATIENCE;
use seawall_tests::{Deployment, Origin, Row, Topology, eventually};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn instances_divide_the_budget_keep_it_without_redis_and_take_over_a_share() {
    let (deployment, origin) = (Deployment::start(Topology::Cluster).await, Origin::new());
    origin.set_latency(Duration::from_millis(200));
    let start = async |_| {
        let config: Config =
            toml::from_str("guards.db.fleet_concurrent_loads = 12\nkeyspaces.row.guard = 'db'")
                .unwrap();
        let client =
            Client::builder("shop").redis(deployment.url()).config(config).build().await.unwrap();
        (client.keyspace("row").loader(origin.loader()).build().unwrap(), client)
    };
    let mut fleet = join_all((0..4).map(start)).await;
    let next_id = &AtomicU64::new(100);
    let all_have = async |fleet: &[(Keyspace<u64, Row>, Client)], share| {
        let reads = fleet.iter().flat_map(|(rows, _)| {
            (0..8).map(async |_| while rows.get(&next_id.fetch_add(1, Relaxed)).await.is_ok() {})
        });
        let has_share =
            |(_, client): &(_, Client)| client.health().keyspaces[0].load_limit == share;
        tokio::select! {
            _ = join_all(reads) => panic!("a read was refused"),
            _ = eventually("each has its share", PATIENCE, async || fleet.iter().all(has_share)) => {}
        }
    };
    all_have(&fleet, 3).await;
    fleet.pop().unwrap().1.shutdown().await;
    all_have(&fleet, 4).await;

    deployment.servers().iter().for_each(|server| server.kill());
    eventually("the last loads have ended", PATIENCE, async || origin.in_flight() == 0).await;
    origin.reset_counts();
    let ids = Vec::from_iter(0..20);
    join_all(fleet.iter().map(|(rows, _)| rows.get_many(&ids))).await;

    assert!((9..=15).contains(&origin.peak_concurrency()), "{}", origin.peak_concurrency());
}

#[tokio::test]
async fn without_redis_the_fleet_is_one_instance_and_a_wrong_setting_is_named() {
    let client = Client::builder("shop").build().await.unwrap();
    let guard = client.guard("db").fleet_concurrent_loads(5).build().unwrap();
    let keyspace = |name| client.keyspace::<u64, u64>(name);
    let _rows = keyspace("row").guard(&guard).build().unwrap();
    assert_eq!(client.health().keyspaces[0].load_limit, 5);

    for (error, cause) in [
        (OriginGuard::builder().fleet_concurrent_loads(5).build().err(), "client.guard(name)"),
        (client.guard("none").fleet_concurrent_loads(0).build().err(), "at least 1"),
        (keyspace("a").target_latency(Duration::ZERO).build().err(), "above zero"),
        (keyspace("b").max_loads_per_partition(2).build().err(), "needs `partition_by`"),
        (
            keyspace("c").partition_by(|id| *id).max_loads_per_partition(0).build().err(),
            "at least 1",
        ),
    ] {
        assert!(error.unwrap().to_string().contains(cause), "{cause}");
    }
}
