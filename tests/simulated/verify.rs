//! `verify`: what it finds, what it must not, and what it costs the reads.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::Verified;
use seawall_sim::redis::Snapshot;
use seawall_sim::{Link, LinkFault, Simulation, Topology};
use seawall_tests::{Behaviour, Origin, Row};
use tokio::time::{Instant, sleep, timeout};

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

async fn read_for(rows: &Rows, keys: u64, duration: Duration) {
    let end = Instant::now() + duration;
    while Instant::now() < end {
        // The origin guard may refuse it.
        let _ = rows.get(&fastrand::u64(..keys)).await;
        sleep(millis(10)).await;
    }
}

async fn break_things(sim: &Simulation, links: &[Link]) {
    loop {
        sleep(millis(fastrand::u64(..9000))).await;
        let (link, shard) =
            (fastrand::choice(links).unwrap(), fastrand::choice(sim.shards()).unwrap());
        let (kind, last) = (fastrand::u8(..8), sleep(millis(fastrand::u64(..7000))));
        match kind {
            0 => link.inject(LinkFault::Cut),
            1 => link.inject(LinkFault::BlackHole),
            2 => link.inject(LinkFault::SilentSubscription),
            3 => link.inject(LinkFault::LostReplies),
            4 => shard.flush(),
            5 => shard.freeze(),
            _ => shard.kill(),
        }
        let keys = if kind == 6 { shard.snapshot() } else { Snapshot::default() };
        last.await;
        link.mend();
        if kind > 5 { shard.restart(keys) } else { shard.thaw() }
    }
}

#[test]
fn nothing_is_stale_while_every_write_is_invalidated() {
    for (seed, topology) in (1..=4).zip(TOPOLOGIES.into_iter().cycle()) {
        Simulation::run(seed, topology, async |sim| {
            let (origin, links) = (Origin::with_rows(0..20), [sim.link(), sim.link()]);
            origin.set_latency(millis(20));
            let mut readers = Vec::new();
            for (link, l1) in links.iter().zip([0, 100]) {
                let client = link.client().build().await.unwrap();
                readers.push(
                    rows(&client, "user", &origin).l1_capacity(l1).verify(0.5).build().unwrap(),
                );
            }
            let writer = sim.client().await.invalidator("user");
            let write = async {
                loop {
                    // Some keys are written too seldom for the next write to hide a mistake.
                    let id = fastrand::u64(..20).min(fastrand::u64(..20));
                    origin.bump(id);
                    sleep(millis(fastrand::u64(..400))).await;
                    writer.invalidate(&id).await.unwrap();
                }
            };
            tokio::select! {
                biased;
                _ = join_all(readers.iter().map(|it| read_for(it, 20, secs(60)))) => {}
                () = write => {}
                () = break_things(sim, &links) => {}
            }
            for reader in readers {
                let verified @ Verified { matched, stale, raced, unstable, .. } =
                    reader.stats().verified;
                assert!(
                    matched > 100 && raced > 0 && stale + unstable == 0,
                    "{seed}: {verified:?}"
                );
            }
        });
    }
}

#[test]
fn a_reader_that_is_cut_off_blames_no_writer() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, link) = (Origin::with_rows([0]), sim.link());
        let users = rows(&link.client().build().await.unwrap(), "user", &origin).verify(1.0);
        let users = users.build().unwrap();
        read_for(&users, 1, secs(1)).await;
        link.inject(LinkFault::BlackHole);
        origin.bump(0);
        sim.client().await.invalidator("user").invalidate(&0).await.unwrap();
        read_for(&users, 1, secs(20)).await;
        let verified = users.stats().verified;
        assert!(verified.stale == 0 && verified.raced > 0, "{verified:?}");
    });
}

#[test]
fn a_write_that_is_never_invalidated_is_found_and_healed_on_every_instance() {
    for (topology, l1) in TOPOLOGIES.into_iter().zip([100, 0]) {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows(0..9);
            let users = rows(&sim.client().await, "user", &origin).l1_capacity(l1).verify(0.2);
            let users = users.build().unwrap();
            let others = rows(&sim.client().await, "user", &origin).build().unwrap();
            read_for(&users, 10, secs(2)).await;
            assert_eq!(version(&others, 1).await, 1);
            origin.bump(1);
            origin.remove(2);
            origin.put(9, 1);

            read_for(&users, 10, secs(10)).await;
            let Verified { stale, raced, unstable, .. } = users.stats().verified;
            assert_eq!((stale, raced, unstable), (3, 0, 0));
            for rows in [&users, &others] {
                assert_eq!((version(rows, 1).await, version(rows, 9).await), (2, 1));
                assert!(rows.get(&2).await.unwrap().is_none());
            }
        });
    }
}

#[test]
fn a_value_that_holds_the_time_is_unstable() {
    Simulation::run(1, Topology::Single, async |sim| {
        let start = Instant::now();
        let clock = move |_: u64| async move { Ok::<_, Infallible>(Some(start.elapsed())) };
        let times = sim.client().await.keyspace("time").loader(clock).verify(1.0).build().unwrap();
        for _ in 0..100 {
            times.get(&1).await.unwrap();
            sleep(millis(100)).await;
        }
        let Verified { matched, stale, unstable, .. } = times.stats().verified;
        assert_eq!((matched, stale, unstable), (0, 0, 2));
    });
}

#[test]
fn about_the_share_of_hits_is_verified() {
    for (share, expected) in [(0.0, 0..1), (0.005, 60..140), (0.1, 1800..2200)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows(0..1000);
            let users = rows(&sim.client().await, "user", &origin).verify(share).build().unwrap();
            users.warm(0..1000).await;
            for id in 0..20_000 {
                version(&users, id % 1000).await;
                if id % 20 == 0 {
                    sleep(millis(10)).await;
                }
            }
            let stats = users.stats();
            assert!(expected.contains(&stats.verified.matched), "{:?}", stats.verified);
            assert_eq!(stats.reads.l1, 20_000);
        });
    }
}

#[test]
fn verifying_gives_way_to_a_busy_guard_and_no_read_waits_for_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..1000));
        let users = rows(&client, "user", &origin).max_concurrent_loads(4).l1_capacity(0);
        let users = users.verify(1.0).build().unwrap();
        users.warm(0..10).await;
        origin.set_latency(millis(500));
        let saturate = join_all((100..124).map(|id| version(&users, id)));
        let hits = async {
            sleep(millis(10)).await;
            read_for(&users, 10, millis(2500)).await;
            assert_eq!((0..10).map(|id| origin.loads_of(id)).sum::<usize>(), 10);
        };
        tokio::join!(biased; saturate, hits);

        // Each verification now takes half a second, and neither its key's reads nor misses wait.
        for id in 200..210 {
            timeout(millis(520), version(&users, id)).await.unwrap();
            timeout(millis(20), join_all((0..10).map(|id| version(&users, id)))).await.unwrap();
        }
        let stats = users.stats();
        assert!(stats.verified.matched > 5 && stats.refused_loads == 0, "{stats:?}");
    });
}

#[test]
fn a_load_that_was_made_from_a_fallback_convicts_no_entry() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([0]));
        let stand_in = |id, _| async move { Some(Row { id, version: 0 }) };
        let users = rows(&client, "user", &origin).ttl(secs(1)).fallback(stand_in).build().unwrap();
        let page_of = move |id| {
            let users = users.clone();
            async move { users.get(&id).await.map(|user| user.map(|user| *user)) }
        };
        let pages = client.keyspace("page").loader(page_of).verify(1.0).build().unwrap();
        version(&pages, 0).await;
        origin.set_behaviour(Behaviour::Fail);
        read_for(&pages, 1, secs(10)).await;
        assert_eq!((version(&pages, 0).await, pages.stats().verified.stale), (1, 0));
    });
}
