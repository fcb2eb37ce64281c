//! How long writes wait for the other instances.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::Consistency;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, small_or_full};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Instance, TERM};
use crate::service::{millis, secs, version};

/// The waits of so many writes a second, from each instance in turn, shortest first.
async fn waits_of(fleet: &[Instance], per_second: u64, time: Duration) -> Vec<Duration> {
    let (mut writes, began, mut count) = (JoinSet::new(), Instant::now(), 0);
    while began.elapsed() < time {
        sleep(millis(1)).await;
        while count < began.elapsed().as_millis() as u64 * per_second / 1000 {
            count += 1;
            let writer = fleet[count as usize % fleet.len()].clone();
            writes.spawn(async move { writer.write(count).await });
        }
    }
    let mut waits = writes.join_all().await;
    waits.sort();
    waits
}

/// The second has row 1 in L1, and is trusted for as long as the set is kept.
async fn writer_and_member(sim: &Simulation) -> (Vec<Instance>, JoinSet<()>) {
    let fleet = Instance::fleet(sim, &Origin::with_rows([0, 1]), 2).await;
    let serving = fleet[1].serve();
    version(&fleet[1].rows, 1).await;
    sleep(secs(2)).await;
    (fleet, serving)
}

fn percentile(waits: &[Duration], share: usize) -> Duration {
    waits[(waits.len() - 1) * share / 100]
}

#[test]
fn with_a_round_trip_of_1_ms_a_write_takes_a_few() {
    let large = small_or_full((50, 1000, 99, 60), (200, 5000, 99, 60));
    for (instances, per_second, share, most_ms) in [(5, 100, 50, 5), large] {
        Simulation::run(1, Topology::Single, async |sim| {
            let fleet = Instance::fleet(sim, &Origin::with_rows([0]), instances).await;
            let _serving = Vec::from_iter(fleet.iter().map(Instance::serve));
            sleep(secs(2)).await;
            let wait = percentile(&waits_of(&fleet, per_second, secs(2)).await, share);
            println!("{instances} instances, {per_second} writes a second: p{share} {wait:?}");
            assert!(wait <= millis(most_ms));
        });
    }
}

#[test]
fn with_a_round_trip_of_100_ms_l1_is_trusted_and_writes_settle() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0]);
        let start = |_| {
            let link = sim.link();
            link.set_latency(millis(100));
            Instance::with(link, &origin, |rows| rows)
        };
        let fleet = join_all((0..4).map(start)).await;
        let _serving = Vec::from_iter(fleet.iter().map(Instance::serve));
        sleep(secs(3)).await;

        let hits = async {
            for _ in 0..500 {
                let began = Instant::now();
                assert!(fleet[0].hits_in_l1(0).await && began.elapsed().is_zero());
                sleep(millis(10)).await;
            }
        };
        let (waits, ()) = tokio::join!(waits_of(&fleet, 20, secs(5)), hits);
        // The delete and the line take a round trip each, before the wait begins.
        let longest = percentile(&waits, 100) - millis(200);
        assert!(longest < TERM, "{longest:?}");
    });
}

#[test]
fn nobody_waits_for_a_client_that_only_writes_or_that_has_stopped_reading() {
    Simulation::run(1, Topology::Single, async |sim| {
        let fleet = Instance::fleet(sim, &Origin::with_rows([0]), 3).await;
        version(&fleet[1].rows, 0).await;
        sleep(secs(5)).await;
        fleet[2].write(1).await;

        // Neither could acknowledge anything now.
        fleet[1..].iter().for_each(|other| other.link.inject(LinkFault::BlackHole));
        assert!(percentile(&waits_of(&fleet[..1], 100, secs(1)).await, 100) < millis(10));
    });
}

#[test]
fn a_rolling_deploy_with_clean_shutdowns_holds_up_no_write() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0]);
        let (writers, old) =
            tokio::join!(Instance::fleet(sim, &origin, 1), Instance::fleet(sim, &origin, 5));
        let old = Vec::from_iter(old.into_iter().map(|it| (it.serve(), it)));
        sleep(secs(2)).await;

        let deploy = async {
            let mut new = Vec::new();
            for (_serving, instance) in old {
                new.push(Instance::start(sim, &origin).await.serve());
                sleep(millis(400)).await;
                instance.client.shutdown().await;
                instance.link.inject(LinkFault::Cut);
                sleep(millis(400)).await;
            }
            new
        };
        let (waits, _new) = tokio::join!(waits_of(&writers, 200, secs(5)), deploy);
        assert!(percentile(&waits, 100) < millis(20), "{:?}", waits.last());
    });
}

#[test]
fn an_eventual_writer_does_not_wait_for_a_member_that_is_gone() {
    Simulation::run(1, Topology::Single, async |sim| {
        let reader = Instance::start(sim, &Origin::with_rows([0])).await;
        let writer = sim.link().client().consistency(Consistency::Eventual).build().await.unwrap();
        let _serving = reader.serve();
        sleep(secs(2)).await;

        reader.link.inject(LinkFault::BlackHole);
        let began = Instant::now();
        writer.invalidator("row").invalidate(&1).await.unwrap();
        assert!(began.elapsed() < millis(10));
    });
}

#[test]
fn a_lost_set_of_members_settles_nothing_until_their_terms_are_over() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (fleet, _serving) = writer_and_member(sim).await;
        fleet[1].link.set_latency(millis(200));
        sleep(millis(1)).await;
        sim.shards()[0].evict(&"soak:#log-members:{soak:#tags}".into());
        fleet[0].write(1).await;
        assert_eq!(fleet[1].old_answers(1..2).await, 0);
    });
}

#[test]
fn a_late_reply_to_a_heartbeat_does_not_lengthen_the_term() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (fleet, _serving) = writer_and_member(sim).await;
        // Its heartbeats come back after 400 ms, and it hears no line.
        fleet[1].link.set_latency(millis(400));
        sleep(millis(350)).await;
        fleet[1].link.inject(LinkFault::SilentSubscription);
        let cut = async {
            sleep(millis(160)).await;
            fleet[1].link.inject(LinkFault::BlackHole);
        };
        tokio::join!(fleet[0].write(1), cut);
        assert!(!fleet[1].hits_in_l1(1).await);
    });
}

#[test]
fn a_member_that_stays_far_behind_is_left_out_and_still_reads_what_was_written() {
    Simulation::run(1, Topology::Single, async |sim| {
        let fleet = Instance::fleet(sim, &Origin::with_rows([0]), 3).await;
        let _serving = Vec::from_iter(fleet.iter().map(Instance::serve));
        sleep(secs(2)).await;

        fleet[2].link.set_latency(millis(300));
        waits_of(&fleet[..2], 100, secs(2)).await;
        assert!(percentile(&waits_of(&fleet[..2], 100, secs(2)).await, 99) < millis(20));
        fleet[0].write(0).await;
        assert_eq!(fleet[2].old_answers(0..1).await, 0);
    });
}

#[test]
fn a_newcomer_among_the_members_first_applies_what_was_settled_without_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0, 1]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        version(&fleet[1].rows, 1).await;
        sleep(secs(5)).await;

        // It has left the members, and will need several pages to get to the line that matters.
        fleet[1].link.inject(LinkFault::SilentSubscription);
        fleet[0].rows.invalidate_many(&Vec::from_iter(100..20_000)).await.unwrap();
        fleet[0].write(1).await;
        assert_eq!(fleet[1].old_answers(1..2).await, 0);
    });
}
