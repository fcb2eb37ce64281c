//! Two releases of a service, with different schema versions, on one Redis.

use seawall::Codec;
use seawall_sim::Simulation;
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

async fn read_in_turn(releases: &[Rows], expected: u64) {
    for rows in releases.iter().cycle().take(40) {
        assert_eq!(version(rows, 1).await, expected);
        sleep(millis(5)).await;
    }
}

#[test]
fn each_version_loads_a_key_once_and_any_write_reaches_them_all() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (origin, mut releases) = (Origin::with_rows([1]), Vec::new());
            for (schema, codec) in
                [(0, Codec::MessagePack), (1, Codec::MessagePack), (0, Codec::Json)]
            {
                let rows =
                    rows(&sim.client().await, "row", &origin).schema_version(schema).codec(codec);
                let rows = rows.tags(|_, _| vec!["all".into()]).l1_capacity(0);
                releases.push(rows.build().unwrap());
            }
            let writer = sim.client().await;
            for round in 1..=5 {
                origin.reset_counts();
                read_in_turn(&releases, round).await;
                assert_eq!(origin.loads(), releases.len(), "round {round}");

                origin.bump(1);
                releases.rotate_left(1);
                match round {
                    1 => drop(writer.invalidator("row").invalidate(&1).await.unwrap()),
                    2 => drop(writer.invalidator("row").clear().await.unwrap()),
                    3 => drop(sim.shard_of("soak:row:1").command("DEL", &["soak:row:1".into()])),
                    _ => {
                        // The void entry stays in place, so its own version reads first.
                        releases.rotate_right(1);
                        writer.invalidate_tag("all").await.unwrap();
                    }
                }
                sleep(millis(10)).await;
            }
        });
    }
}

#[test]
fn a_side_entry_whose_load_a_write_overtook_is_never_read_and_none_outlasts_the_rollout() {
    Simulation::run(1, TOPOLOGIES[0], async |sim| {
        let origin = Origin::with_rows([1]);
        let release = async |schema| {
            let rows = rows(&sim.client().await, "row", &origin).schema_version(schema);
            rows.ttl(secs(10)).l1_capacity(0).build().unwrap()
        };
        let (old, new) = (release(0).await, release(1).await);
        version(&old, 1).await;
        sleep(millis(10)).await;
        let hold = origin.hold_next_load();
        let overtake = async {
            hold.held().await;
            origin.bump(1);
            old.invalidate(&1).await.unwrap();
            version(&old, 1).await;
            hold.release();
        };
        assert_eq!(tokio::join!(biased; version(&new, 1), overtake).0, 1);
        sleep(millis(10)).await;
        assert_eq!(version(&new, 1).await, 2);

        sleep(secs(11)).await;
        version(&new, 1).await;
        sleep(millis(10)).await;
        let entries = sim.shards()[0].keys().into_iter().filter(|it| it.starts_with(b"soak:row:"));
        assert_eq!(Vec::from_iter(entries), ["soak:row:1"]);
    });
}

#[test]
fn the_version_that_loses_a_cold_key_loads_it_once_for_all_its_instances() {
    Simulation::run(1, TOPOLOGIES[0], async |sim| {
        let (origin, mut fleet) = (Origin::with_rows([1]), Vec::new());
        origin.set_latency(millis(100));
        for schema in [0, 1, 1, 1, 1] {
            let rows = rows(&sim.client().await, "row", &origin).schema_version(schema);
            fleet.push(rows.build().unwrap());
        }
        let read = async |(place, rows)| {
            sleep(millis(if place == 0 { 0 } else { 20 })).await;
            version(rows, 1).await
        };
        futures_util::future::join_all(fleet.iter().enumerate().map(read)).await;
        assert_eq!(origin.loads(), 2);
    });
}
