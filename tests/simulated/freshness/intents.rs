//! A commit that was announced is invalidated, however its writer ends.

use std::convert::Infallible;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::join_all;
use futures_util::{FutureExt, poll, stream};
use seawall::{Delivery, KeyspaceBuilder, Source};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, Row, small_or_full};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::Instance;
use crate::service::{TOPOLOGIES, millis, secs, version};

fn tagged(rows: KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row> {
    rows.tags(|id, _| vec![id.to_string()])
}

#[test]
fn a_writer_that_dies_after_its_commit_leaves_no_old_value() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows(0..3);
            let writer = Instance::start(sim, &origin).await;
            let reader = Instance::with(sim.link(), &origin, tagged).await;
            reader.loads_in_reading(0..3).await;

            let mut changes = writer.changes_of(1);
            changes.tag("2");
            let commit = async {
                (1..3).for_each(|id| _ = origin.bump(id));
                writer.link.inject(LinkFault::Cut);
            };
            let intent = changes.begin().await.unwrap();
            // Reads meanwhile must not cache the old rows again.
            reader.loads_in_reading(0..3).await;
            commit.await;
            std::mem::forget(intent);

            assert_eq!(reader.old_answers(0..3).await, 0);
            sleep(secs(16)).await;
            let newcomer = Instance::with(sim.link(), &origin, tagged).await;
            assert_eq!(newcomer.old_answers(0..3).await, 0);
            sleep(millis(50)).await;
            assert_eq!(reader.loads_in_reading(0..3).await, 0, "they are cached again");
        });
    }
}

#[test]
fn an_intent_stays_open_for_as_long_as_it_is_held_and_another_cannot_close_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        let slow = fleet[0].changes_of(1).begin().await.unwrap();
        fleet[1].changes_of(1).begin().await.unwrap().finish().await.unwrap();
        for _ in 0..90 {
            sleep(secs(1)).await;
            assert_eq!(fleet[1].loads_in_reading(1..2).await, 1);
        }
        let newcomer = Instance::start(sim, &origin).await;
        for _ in 0..2 {
            assert_eq!(newcomer.loads_in_reading(1..2).await, 1);
        }

        assert_eq!(slow.finish().await.unwrap(), Delivery::Confirmed);
        assert_eq!(fleet[1].loads_in_reading(1..2).await, 1);
        assert_eq!(newcomer.loads_in_reading(1..2).await, 0);
    });
}

#[test]
fn a_request_that_is_cancelled_at_any_moment_leaves_no_old_value_a_second_after_its_commit() {
    for has_intent in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows(0..100);
            let fleet = Instance::fleet(sim, &origin, 2).await;
            let (writer, reader) = (&fleet[0], &fleet[1]);
            let _serving = reader.serve();
            sleep(secs(1)).await;

            for id in 1.. {
                version(&reader.rows, id).await;
                // Once it is sent, the database commits whatever becomes of the request.
                let mut committed = None;
                let request = async {
                    let mut changes = Some(writer.changes_of(id));
                    let intent = match changes.take_if(|_| has_intent) {
                        Some(changes) => Some(changes.begin().await.unwrap()),
                        None => None,
                    };
                    let (origin, lands) = (origin.clone(), Instant::now() + millis(10));
                    committed = Some(lands);
                    tokio::spawn(tokio::time::sleep_until(lands).map(move |()| origin.bump(id)))
                        .await
                        .unwrap();
                    match (intent, changes) {
                        (Some(intent), _) => intent.finish().await.unwrap(),
                        (_, changes) => changes.unwrap().apply().await.unwrap(),
                    }
                };
                let has_ended = timeout(millis(id - 1), request).await.is_ok();

                let check_at = committed.unwrap_or_else(Instant::now) + secs(1);
                let loads = origin.loads_of(id);
                while Instant::now() + millis(5) < check_at {
                    version(&reader.rows, id).await;
                    sleep(millis(2)).await;
                }
                assert_eq!(
                    reader.old_answers(id..id + 1).await,
                    0,
                    "cancelled after {} ms",
                    id - 1
                );
                assert!(origin.loads_of(id) - loads <= 6, "it was not cached meanwhile");
                if has_ended {
                    return assert!(id > 10);
                }
            }
        });
    }
}

#[test]
fn a_dropped_intent_also_covers_a_commit_that_takes_seconds_and_holds_up_no_shutdown() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1, 2]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        drop(fleet[0].changes_of(1).begin().await.unwrap());
        sleep(secs(5)).await;
        version(&fleet[1].rows, 1).await;
        origin.bump(1);
        sleep(secs(7)).await;
        assert_eq!(fleet[1].old_answers(1..2).await, 0);

        drop(fleet[0].changes_of(2));
        let stopped = timeout(secs(1), fleet[0].client.shutdown()).await;
        assert_eq!(stopped.unwrap().unconfirmed_writes, 0);
        version(&fleet[1].rows, 2).await;
        origin.bump(2);
        sleep(secs(16)).await;
        assert_eq!(fleet[1].old_answers(2..3).await, 0);
    });
}

#[test]
fn nobody_else_gets_a_row_that_a_transaction_reads_before_it_rolls_back() {
    for (by_tag, has_redis) in [(false, true), (true, true), (false, false), (true, false)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, link) = (Origin::with_rows([1]), sim.link());
            if !has_redis {
                link.inject(LinkFault::Cut);
            }
            let writer = Instance::with(link, &origin, tagged).await;
            let other = Instance::with(sim.link(), &origin, tagged).await;
            let mut changes = writer.client.changes();
            // The uncommitted row has other tags than the one that it replaces.
            if by_tag {
                changes.tag("old team")
            } else {
                changes.key(&writer.rows, &1)
            };
            let intent = changes.begin().await.unwrap();

            let uncommitted = writer.rows.get_scoped(&1, async || {
                sleep(millis(50)).await;
                Ok::<_, Infallible>(Some(Row { id: 1, version: 99 }))
            });
            let readers = [&writer, &other]
                .into_iter()
                .flat_map(|it| [0, 20, 50, 51].map(|delay| (it, delay)));
            let others = join_all(readers.map(async |(reader, delay)| {
                sleep(millis(delay)).await;
                version(&reader.rows, 1).await
            }));
            let (own, others) = tokio::join!(biased; uncommitted, others);
            assert_eq!((own.unwrap().unwrap().version, others), (99, vec![1; 8]));

            drop(intent);
            assert_eq!((version(&writer.rows, 1).await, version(&other.rows, 1).await), (1, 1));
        });
    }
}

#[test]
fn a_row_that_is_created_behind_a_filter_is_found_though_its_writer_dies() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0]);
        let filtered = |rows: KeyspaceBuilder<u64, Row>| {
            rows.bloom(1000, 0.001).all_keys(|| stream::iter([Ok::<_, Infallible>(0)]))
        };
        let (reader, writer) = (
            Instance::with(sim.link(), &origin, filtered).await,
            Instance::start(sim, &origin).await,
        );
        sleep(secs(15)).await;
        // The first is loaded all the same, as an audit.
        reader.rows.get(&2).await.unwrap();
        assert_eq!(reader.rows.lookup(&1).await.unwrap().source(), Source::Filter);

        std::mem::forget(writer.changes_of(1).begin().await.unwrap());
        origin.bump(1);
        writer.link.inject(LinkFault::Cut);
        for pause in [1, 16, 60] {
            sleep(secs(pause)).await;
            let newcomer = Instance::with(sim.link(), &origin, filtered).await;
            newcomer.rows.get(&2).await.unwrap();
            assert_eq!((newcomer.old_answers(1..2).await, reader.old_answers(1..2).await), (0, 0));
        }
        assert_eq!(reader.rows.stats().filter_misses, 0);
    });
}

#[test]
fn without_redis_the_commit_runs_and_the_write_is_queued() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let writer = Instance::start(sim, &origin).await;
        writer.loads_in_reading(1..2).await;
        writer.link.inject(LinkFault::Cut);

        let intent = writer.changes_of(1).begin().await.unwrap();
        origin.bump(1);
        assert_eq!(intent.finish().await.unwrap(), Delivery::Queued);
        assert_eq!(writer.old_answers(1..2).await, 0);
    });
}

#[test]
fn a_hot_key_that_is_always_open_costs_two_loads_at_a_time() {
    // With pauses, it is now open and now closed.
    for (writers, pause) in [(3, 0), (1, 7)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1]);
            let reader = Instance::start(sim, &origin).await;
            let _writers = JoinSet::from_iter(
                Instance::fleet(sim, &origin, writers).await.into_iter().map(|writer| async move {
                    while let Ok(intent) = writer.changes_of(1).begin().await {
                        sleep(millis(fastrand::u64(10..30))).await;
                        writer.origin.bump(1);
                        intent.finish().await.unwrap();
                        sleep(millis(pause)).await;
                    }
                }),
            );
            origin.set_latency(millis(20));
            sleep(secs(1)).await;

            let mut reads = JoinSet::new();
            for _ in 0..2000 {
                for rows in [reader.rows.clone(), reader.rows.clone()] {
                    let began = Instant::now();
                    reads.spawn(async move { rows.get(&1).await.map(|_| began.elapsed()) });
                }
                sleep(millis(1)).await;
            }
            let longest = reads.join_all().await.into_iter().map(Result::unwrap).max().unwrap();
            println!("{writers} writers: {} loads, and reads of up to {longest:?}", origin.loads());
            assert_eq!(origin.peak_concurrency(), 2);
            assert!(longest <= millis(3 * 20), "{longest:?}");
        });
    }
}

#[test]
fn the_intents_of_a_dead_process_all_expire_within_20_seconds() {
    Simulation::run(1, Topology::Single, async |sim| {
        let count = small_or_full(1000, 10_000);
        let origin = Origin::with_rows(0..count);
        let fleet = Instance::fleet(sim, &origin, 3).await;
        let intents = join_all((0..count).map(|id| fleet[0].changes_of(id).begin())).await;
        sleep(secs(4)).await;
        fleet[0].link.inject(LinkFault::Cut);
        std::mem::forget(intents);

        sleep(secs(20)).await;
        assert_eq!(fleet[1].loads_in_reading(0..count).await as u64, count);
        sleep(secs(1)).await;
        assert_eq!(fleet[2].loads_in_reading(0..count).await, 0);
    });
}

#[test]
fn beyond_10_000_open_intents_the_next_waits_for_one_to_end() {
    Simulation::run(1, Topology::Single, async |sim| {
        let client = sim.client_without_redis().await;
        let begin = |id: u64| {
            let mut changes = client.changes();
            changes.key(&client.invalidator("row"), &id);
            changes.begin()
        };
        let mut intents = join_all((0..10_000).map(begin)).await;
        let mut next = pin!(begin(10_000));
        assert!(matches!(poll!(&mut next), Poll::Pending));
        assert!(timeout(secs(1), &mut next).await.is_err());

        intents.pop().unwrap().unwrap().finish().await.unwrap();
        assert_eq!(next.await.unwrap().finish().await.unwrap(), Delivery::Confirmed);
    });
}

#[test]
fn an_outage_longer_than_an_intents_life_does_not_close_one_whose_writer_is_alive() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let fleet = Instance::fleet(sim, &origin, 3).await;
        let _intent = fleet[0].changes_of(1).begin().await.unwrap();
        sleep(secs(1)).await;
        sim.shards()[0].freeze();
        sleep(secs(30)).await;
        sim.shards()[0].thaw();
        for _ in 0..200 {
            origin.bump(1);
            assert_eq!(fleet[1].old_answers(1..2).await, 0);
            sleep(millis(50)).await;
        }
    });
}

#[test]
fn a_read_of_an_open_key_does_not_share_a_load_from_before_the_commit() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let fleet = Instance::fleet(sim, &origin, 2).await;
        let _intent = fleet[0].changes_of(1).begin().await.unwrap();
        origin.set_latency(millis(100));
        let versions = tokio::join!(version(&fleet[1].rows, 1), async {
            sleep(millis(50)).await;
            origin.bump(1);
            version(&fleet[1].rows, 1).await
        });
        assert_eq!(versions, (1, 2));
    });
}
