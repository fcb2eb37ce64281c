//! No needless reloads: a fault or a large write costs the keys that it touched, and not their keyspace.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::join_all;
use seawall::{Client, Delivery, Failure};
use seawall_sim::redis::Reply;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, loads_in_reading, millis, rows, secs, version};

/// Rows that are read and never written.
const QUIET: Range<u64> = 0..200;
/// More keys than a journal that is bounded by a small count would hold.
const MANY: Range<u64> = 1000..41_000;

async fn recovered(client: &Client) {
    sleep(secs(1)).await;
    while !client.health().is_healthy() {
        sleep(millis(100)).await;
    }
}

async fn invalidate(rows: &Rows, ids: Range<u64>) -> Delivery {
    rows.invalidate_many(&Vec::from_iter(ids)).await.unwrap()
}

/// How often each entry has been deleted since the last call.
fn deletes(sim: &Simulation) -> BTreeMap<Bytes, usize> {
    let mut deletes = BTreeMap::new();
    for command in sim.take_log().into_iter().filter(|command| command.name == "DEL") {
        *deletes.entry(command.args[0].clone()).or_default() += 1;
    }
    deletes
}

#[test]
fn a_restart_after_many_writes_loads_no_other_key_and_loses_no_delete() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..=MANY.start));
        let (rows, server) = (rows(&client, "row", &origin).build().unwrap(), &sim.shards()[0]);
        loads_in_reading(&rows, &origin, 0..MANY.start + 1).await;
        let before_the_writes = server.snapshot();
        origin.bump(MANY.start);
        assert_eq!(invalidate(&rows, MANY).await, Delivery::Confirmed);

        server.restart(before_the_writes);
        recovered(&client).await;
        assert_eq!(loads_in_reading(&rows, &origin, QUIET).await, 0);
        assert_eq!(version(&rows, MANY.start).await, 2);
        sleep(secs(35)).await;
        assert_eq!((client.health().journal_overflows, client.health().journal_bytes), (0, 0));
    });
}

#[test]
fn a_large_write_with_replica_lag_is_repeated_key_by_key_even_past_the_bound() {
    for (written, journal_max_bytes) in [(MANY, 256 << 20), (1000..6000, 300 << 10)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let client = sim.link().client().journal_max_bytes(journal_max_bytes).build().await;
            let (client, origin) = (client.unwrap(), Origin::with_rows(QUIET));
            let rows = rows(&client, "row", &origin).replica_lag(secs(2)).build().unwrap();
            loads_in_reading(&rows, &origin, QUIET).await;
            sim.take_log();

            assert_eq!(invalidate(&rows, written.clone()).await, Delivery::Confirmed);
            sleep(secs(2)).await;
            recovered(&client).await;
            let twice = deletes(sim).values().filter(|count| **count == 2).count();
            assert_eq!(twice, written.clone().count());
            assert_eq!(loads_in_reading(&rows, &origin, QUIET).await, 0);
        });
    }
}

#[test]
fn only_a_keyspace_with_too_many_distinct_keys_is_cleared_and_it_says_so() {
    for (distinct, overflows) in [(10, false), (2000, true)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let client = sim.link().client().journal_max_bytes(64 << 10).build().await.unwrap();
            let (origin, server) = (Origin::with_rows(QUIET), &sim.shards()[0]);
            let [busy, other] =
                ["busy", "other"].map(|it| rows(&client, it, &origin).build().unwrap());
            loads_in_reading(&busy, &origin, QUIET).await;
            loads_in_reading(&other, &origin, QUIET).await;
            server.kill();
            other.invalidate(&1000).await.unwrap();
            for _ in 0..2000 / distinct {
                invalidate(&busy, 1000..1000 + distinct).await;
            }

            server.restart(server.snapshot());
            recovered(&client).await;
            assert_eq!(loads_in_reading(&other, &origin, QUIET).await, 0);
            assert_eq!(loads_in_reading(&busy, &origin, QUIET).await > 0, overflows);
            assert_eq!(client.health().journal_overflows > 0, overflows);
            let findings =
                client.diagnose().keyspaces.into_iter().map(|it| it.has(Failure::Overflow));
            assert_eq!(Vec::from_iter(findings), [overflows, false]);
        });
    }
}

#[test]
fn a_shard_that_fails_over_has_its_written_keys_loaded_again_and_the_others_do_not() {
    for outage in [secs(1), secs(45)] {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows(QUIET));
            let (rows, failing) =
                (rows(&client, "row", &origin).build().unwrap(), &sim.shards()[1]);
            loads_in_reading(&rows, &origin, QUIET).await;
            let before_the_writes = failing.snapshot();
            QUIET.for_each(|id| _ = origin.bump(id));
            invalidate(&rows, QUIET).await;
            loads_in_reading(&rows, &origin, QUIET).await;

            failing.kill();
            sleep(outage).await;
            failing.fail_over(before_the_writes);
            recovered(&client).await;
            let own = QUIET.filter(|id| sim.shard_of(format!("soak:row:{id}")).number() == 1);
            let newcomer =
                crate::service::rows(&sim.client().await, "row", &origin).build().unwrap();
            assert_eq!(loads_in_reading(&newcomer, &origin, QUIET).await, own.count());
            assert!(join_all(QUIET.map(|id| version(&rows, id))).await.iter().all(|it| *it == 2));
        });
    }
}

#[test]
fn a_burst_of_writes_waits_for_its_turn_and_one_that_is_dropped_meanwhile_arrives() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([0]));
        let rows = rows(&client, "row", &origin).build().unwrap();
        loads_in_reading(&rows, &origin, 0..1).await;
        origin.bump(0);
        let write = |id: u64| {
            let rows = rows.clone();
            tokio::spawn(async move { rows.invalidate(&id).await.unwrap() })
        };
        let (burst, dropped) = (Vec::from_iter((1..10_500).map(write)), write(0));
        let abort = tokio::spawn(async move { dropped.abort() });
        abort.await.unwrap();

        assert!(join_all(burst).await.into_iter().all(|it| it.unwrap() == Delivery::Confirmed));
        recovered(&client).await;
        assert_eq!(version(&rows, 0).await, 2);
    });
}

fn tagged(client: &Client, origin: &Origin) -> Rows {
    rows(client, "row", origin).tags(|id, _| vec![id.to_string()]).l1_ttl(secs(1)).build().unwrap()
}

#[test]
fn tagged_entries_outlive_a_restart_and_a_lost_tag_number_is_not_used_again() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows(0..300));
            let (rows, log) = (tagged(&client, &origin), sim.shard_of("soak:#tags"));
            loads_in_reading(&rows, &origin, QUIET).await;
            let earlier = log.snapshot();
            // This writer is gone by the restart, so its numbers stay lost.
            let gone = sim.client().await;
            for _ in 0..200 {
                gone.invalidate_tag("other").await.unwrap();
            }
            gone.shutdown().await;
            loads_in_reading(&rows, &origin, 200..300).await;

            log.restart(earlier);
            recovered(&client).await;
            for id in 200..300 {
                origin.bump(id);
                client.invalidate_tag(&id.to_string()).await.unwrap();
            }
            for _ in 0..200 {
                client.invalidate_tag("other").await.unwrap();
            }
            assert_eq!(loads_in_reading(&rows, &origin, QUIET).await, 0);
            assert_eq!(loads_in_reading(&rows, &origin, 200..300).await, 100);
        });
    }
}

#[test]
fn a_failover_that_a_proxy_hides_is_replayed_from_the_watermark_that_survives() {
    // Whether the replica has an earlier watermark, and whether the writer gets to advance it.
    for (earlier, advances) in [(true, true), (false, true), (true, false)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows(QUIET));
            let client = link.client().build().await.unwrap();
            let (rows, server) = (rows(&client, "row", &origin).build().unwrap(), &sim.shards()[0]);
            if earlier {
                invalidate(&rows, QUIET).await;
            }
            sleep(secs(2)).await;
            loads_in_reading(&rows, &origin, QUIET).await;
            let replica = server.snapshot();
            origin.bump(0);
            assert_eq!(rows.invalidate(&0).await.unwrap(), Delivery::Confirmed);

            if advances {
                sleep(millis(200)).await;
                server.roll_back(replica);
            } else {
                link.inject(LinkFault::BlackHole);
                server.roll_back(replica);
                sleep(secs(3)).await;
                link.mend();
            }
            sleep(secs(2)).await;
            assert_eq!(version(&rows, 0).await, 2, "{earlier}, {advances}");
            assert_eq!(loads_in_reading(&rows, &origin, 1..QUIET.end).await, 0);
        });
    }
}

#[test]
fn the_replay_for_one_watermark_does_not_hide_what_another_shows() {
    // Whichever watermarks the two keys have, and so whichever is looked at first.
    for later in 1..8 {
        Simulation::run(1, Topology::Single, async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows(QUIET));
            let client = link.client().build().await.unwrap();
            let (rows, server) = (rows(&client, "row", &origin).build().unwrap(), &sim.shards()[0]);
            invalidate(&rows, 0..1).await;
            sleep(secs(2)).await;
            version(&rows, 0).await;
            sleep(millis(50)).await;
            let replica = server.snapshot();
            origin.bump(0);
            invalidate(&rows, 0..1).await;
            sleep(secs(3)).await;

            invalidate(&rows, later..later + 1).await;
            link.inject(LinkFault::BlackHole);
            server.roll_back(replica);
            sleep(secs(3)).await;
            link.mend();
            sleep(secs(3)).await;
            assert_eq!(version(&rows, 0).await, 2, "{later}");
        });
    }
}

async fn invalidate_tags(client: &Client, numbers: Range<u64>) {
    let mut changes = client.changes();
    numbers.for_each(|number| _ = changes.tag(&format!("tag-{number}")));
    assert_eq!(changes.apply().await.unwrap(), Delivery::Confirmed);
}

#[test]
fn the_tag_log_keeps_two_minutes_of_tags_and_then_only_its_usual_number() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, server) = (sim.client().await, &sim.shards()[0]);
        let size = || server.command("ZCARD", &["soak:#tags".into()]);
        // Five of its members are not tags.
        invalidate_tags(&client, 0..67_000).await;
        assert_eq!(size(), Reply::Int(67_000 + 5));
        sleep(secs(125)).await;
        for tag in 0..100 {
            invalidate_tags(&client, tag..tag + 1).await;
        }
        assert_eq!(size(), Reply::Int(65_536 + 5));
    });
}

#[test]
fn an_entry_that_is_read_outlives_any_number_of_other_tags() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..400));
        let rows = rows(&client, "row", &origin).tags(|id, _| vec![id.to_string()]);
        let rows = rows.ttl(secs(3600)).l1_ttl(secs(1)).build().unwrap();
        loads_in_reading(&rows, &origin, 0..400).await;

        for first in [0, 40_000] {
            sleep(secs(125)).await;
            invalidate_tags(&client, first..first + 40_000).await;
            assert_eq!(loads_in_reading(&rows, &origin, QUIET).await, 0);
        }
        assert_eq!(loads_in_reading(&rows, &origin, 200..400).await, 200, "those were not read");
        assert_eq!(rows.stats().tag_log_misses, 200);
        assert!(client.diagnose().keyspaces[0].has(Failure::Overflow));
    });
}
