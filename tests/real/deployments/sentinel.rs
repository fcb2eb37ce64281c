//! A Sentinel failover under traffic.

use std::time::{Duration, Instant};

use seawall::Source;
use seawall_tests::{Deployment, Origin, Server, Topology, eventually};

use crate::deployments::clients::brisk;
use crate::deployments::traffic::Traffic;
use crate::deployments::{BUS, PATIENCE};
use crate::instance::Instance;

/// The row whose delete never reaches the replica.
const LOST: u64 = 9;

#[derive(Clone, Copy)]
enum Fate {
    Up,
    Killed,
    Frozen,
}

impl Fate {
    fn befall(self, server: &Server) {
        match self {
            Self::Up => {}
            Self::Killed => server.kill(),
            Self::Frozen => server.freeze(),
        }
    }
}

async fn fail_over(primary: Fate, first_sentinel: Fate) {
    let deployment = Deployment::start(Topology::Sentinel).await;
    let old = deployment.owner_of("").await;
    let new = deployment.replica_of(&old).await;
    let origin = Origin::with_rows(1..=LOST);
    let writer = Instance::without_l1(brisk(deployment.url()), &origin).await;
    first_sentinel.befall(&deployment.sentinels()[0]);
    let witness = Instance::build(brisk(deployment.url()).require_redis(true), &origin).await;

    writer.write_unreplicated(LOST, &deployment).await;

    let failover = async {
        primary.befall(&old);
        match primary {
            Fate::Up => deployment.failover(&old).await,
            Fate::Killed | Fate::Frozen => deployment.wait_for_failover(&old).await,
        }
    };
    let follow = async {
        // The promotion closes every connection, so the question may fail.
        let promoted = async || {
            new.try_command(["ROLE"]).await.is_ok_and(|role| role.array()[0].text() == "master")
        };
        eventually("the replica is promoted", PATIENCE, promoted).await;
        let promotion = Instant::now();
        eventually("the writer moves", PATIENCE, async || writer.reaches(&new)).await;
        assert!(writer.is_current(LOST).await);
        eventually("the witness moves", PATIENCE, async || witness.reaches(&new)).await;
        promotion.elapsed()
    };
    let traffic = Traffic { writer: &writer, witness: &witness, read: &[1, 2], written: &[3, 4] };
    let (_, took) = traffic.during(async { tokio::join!(failover, follow) }).await;
    println!("on the new primary {took:?} after its promotion");
    assert!(took < Duration::from_secs(2));

    writer.notifies(&witness, 5).await;
    assert!(witness.is_current(LOST).await);
    writer.hits(LOST, Source::L2).await;
    assert!(writer.is_current(LOST).await);
    assert_eq!(new.command(["PUBSUB", "NUMSUB", BUS]).await.array()[1].integer(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_primary_is_left() {
    fail_over(Fate::Killed, Fate::Up).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_killed_primary_is_left_while_the_first_sentinel_is_dead() {
    fail_over(Fate::Killed, Fate::Killed).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_primary_is_left_while_the_first_sentinel_is_frozen() {
    fail_over(Fate::Frozen, Fate::Frozen).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replaced_primary_is_left_although_it_stays_up() {
    fail_over(Fate::Up, Fate::Up).await;
}
