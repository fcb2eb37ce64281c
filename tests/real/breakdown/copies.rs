//! Which keys get hot copies, and how they spread over a cluster.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Delivery, Source};
use seawall_tests::{Deployment, Origin, Server, Topology, eventually};

use crate::breakdown::{PATIENCE, Rows, connect, rows, version};

/// Enough reads to be hot on the slowest machine. They share one flight.
async fn heat(rows: &Rows, id: u64) {
    join_all((0..1000).map(|_| version(rows, id))).await;
}

/// The share of a hot key's reads in Redis that the busiest node serves.
async fn busiest_share(nodes: &[Server], rows: &Rows, id: u64) -> f64 {
    join_all(nodes.iter().map(Server::reset_command_counts)).await;
    for read in 0..1500 {
        if read % 100 == 0 {
            heat(rows, id).await;
        }
        assert_eq!(rows.lookup(&id).await.unwrap().source(), Source::L2);
    }
    let gets = join_all(nodes.iter().map(|node| node.command_count("get"))).await;
    assert!(gets.iter().sum::<u64>() >= 1500);
    *gets.iter().max().unwrap() as f64 / gets.iter().sum::<u64>() as f64
}

#[tokio::test]
async fn six_copies_spread_a_hot_key_over_three_nodes() {
    fastrand::seed(4);
    let (cluster, origin) = (Deployment::start(Topology::Cluster).await, Origin::new());
    let instance = async |copies| {
        let rows = rows(&connect(&cluster.url()).await, &origin);
        rows.l1_capacity(0).hot_copies(copies).build().unwrap()
    };
    let (plain, sharded, nodes) = (instance(0).await, instance(6).await, cluster.servers());
    plain.set(&1, origin.bump(1)).await.unwrap();
    assert_eq!(busiest_share(&nodes, &plain, 1).await, 1.0);

    let copied = async || {
        heat(&sharded, 1).await;
        !cluster.keys("shop:row:1#*").await.is_empty()
    };
    eventually("the key has a copy", PATIENCE, copied).await;
    let share = busiest_share(&nodes, &sharded, 1).await;
    println!("the busiest node serves {share:.3}");
    assert!(share <= 0.45);

    assert_eq!(plain.set(&1, origin.bump(1)).await.unwrap(), Delivery::Confirmed);
    for _ in 0..100 {
        assert_eq!(version(&sharded, 1).await, Some(2));
    }
    assert_eq!(origin.loads(), 1, "a `set` so soon after another only invalidates");
}

#[tokio::test]
async fn only_hot_and_pinned_keys_get_copies() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=3));

    // L1 answers nearly every read, so it is the hits that make a key hot.
    let rows = rows(&connect(&server.url()).await, &origin).l1_ttl(Duration::from_millis(100));
    let rows = rows.hot_copies(6).build().unwrap();
    let (hot, pinned, cold) = (1, 2, 3);
    let copies = async |id| server.keys(&format!("shop:row:{id}#*")).await;

    let copied = async || {
        for _ in 0..300 {
            version(&rows, hot).await;
        }
        !copies(hot).await.is_empty()
    };
    eventually("the hot key has a copy", PATIENCE, copied).await;

    version(&rows, cold).await;
    assert!(copies(cold).await.is_empty());

    let quiet = crate::breakdown::rows(&connect(&server.url()).await, &origin).l1_capacity(0);
    let quiet = quiet.hot_copies(6).hot_threshold(u32::MAX).build().unwrap();
    quiet.pin(&pinned).unwrap();
    let copied = async || {
        join_all([version(&quiet, cold), version(&quiet, pinned)]).await;
        copies(pinned).await.len() > 1
    };
    eventually("the pinned key has copies", PATIENCE, copied).await;
    assert!(copies(cold).await.is_empty());

    let gone = async || server.keys("shop:row:*#*").await.is_empty();
    eventually("copies that nobody reads expire", PATIENCE, gone).await;
}
