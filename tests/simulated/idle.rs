//! Keyspaces that nobody reads.

use std::io;

use futures_util::stream;
use seawall::Client;
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

async fn commands_in_a_minute(sim: &Simulation) -> u64 {
    sleep(secs(15)).await;
    sim.take_counts();
    sleep(secs(60)).await;
    sim.take_counts().commands()
}

#[test]
fn idle_traffic_does_not_grow_with_the_keyspaces() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows([1]));
            let (mut keyspaces, mut commands) = (Vec::new(), Vec::new());
            for count in [1, 100] {
                for number in keyspaces.len()..count {
                    keyspaces.push(rows(&client, &format!("k{number}"), &origin).build().unwrap());
                    version(&keyspaces[number], 1).await;
                }
                commands.push(commands_in_a_minute(sim).await);
            }
            assert!(commands[1] <= commands[0] + 10, "{commands:?}");
        });
    }
}

/// They take turns with another idle keyspace to read their records.
fn neighbours(client: &Client) -> Vec<Rows> {
    let neighbour = |number| rows(client, &format!("k{number}"), &Origin::new()).build().unwrap();
    (0..100).map(neighbour).collect()
}

#[test]
fn the_first_read_after_a_pause_finds_a_new_generation_that_no_notice_announced() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows([1]));
            let users = rows(&client, "user", &origin).l1_capacity(0).build().unwrap();
            let _neighbours = neighbours(&client);
            version(&users, 1).await;
            sleep(secs(15)).await;
            origin.bump(1);
            let record = "soak:#record:{soak:user}".into();
            sim.shard_of(&record).evict(&record);
            sleep(secs(3)).await;
            assert_eq!(version(&users, 1).await, 2);
        });
    }
}

#[test]
fn the_first_write_after_a_pause_deletes_hot_copies_that_were_turned_on_meanwhile() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let origin = Origin::with_rows([1]);
        let writer = rows(&sim.client().await, "user", &origin).build().unwrap();
        version(&writer, 1).await;
        sleep(secs(30)).await;
        let reader = rows(&sim.client().await, "user", &origin).l1_capacity(0);
        let reader = reader.hot_copies(3).hot_threshold(0).build().unwrap();
        for _ in 0..500 {
            version(&reader, 1).await;
            sleep(millis(10)).await;
        }
        origin.bump(1);
        writer.invalidate(&1).await.unwrap();
        for _ in 0..20 {
            assert_eq!(version(&reader, 1).await, 2);
        }
    });
}

#[test]
fn a_write_during_an_outage_is_repeated_for_a_lag_that_was_set_during_the_pause() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, link) = (Origin::with_rows([1]), sim.link());
        let writer = rows(&link.client().build().await.unwrap(), "user", &origin).build().unwrap();
        sleep(secs(30)).await;
        let reader = rows(&sim.client().await, "user", &origin).replica_lag(secs(10));
        let reader = reader.build().unwrap();
        sleep(secs(30)).await;
        link.inject(LinkFault::Cut);
        writer.invalidate(&1).await.unwrap();
        link.mend();
        sleep(secs(5)).await;
        assert_eq!(version(&reader, 1).await, 1, "the replica is still behind");
        origin.bump(1);
        sleep(secs(6)).await;
        assert_eq!(version(&reader, 1).await, 2);
    });
}

#[test]
fn a_filter_can_be_rebuilt_at_any_moment_after_a_flush() {
    for pause in 20..30 {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origin) = (sim.client().await, Origin::new());
            let users = rows(&client, "user", &origin).bloom(1000, 0.01).build().unwrap();
            let _neighbours = neighbours(&client);
            sleep(secs(pause)).await;
            sim.shards()[0].flush();
            let built = users.rebuild_bloom(|| stream::iter([io::Result::Ok(1)])).await;
            assert_eq!(built.unwrap(), 1);
        });
    }
}

/// Each time that every task waits, the paused clock jumps to the next timer: one wake-up.
async fn wake_ups_in_a_minute() -> u64 {
    sleep(secs(30)).await;
    let parks = || tokio::runtime::Handle::current().metrics().worker_park_count(0);
    let before = parks();
    sleep(secs(60)).await;
    // This sleep alone takes up to six, one for each level of tokio's timer wheel.
    (parks() - before).saturating_sub(6)
}

#[test]
fn an_idle_client_seldom_wakes_and_without_redis_never() {
    for has_redis in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let client =
                if has_redis { sim.client().await } else { sim.client_without_redis().await };
            let (keyspaces, most) = (neighbours(&client), if has_redis { 600 } else { 0 });
            for _ in 0..2 {
                for rows in &keyspaces[..20] {
                    rows.invalidate(&1).await.unwrap();
                    assert_eq!(rows.get(&1).await.unwrap(), None);
                }
                // Until the absences have expired, and are freed.
                sleep(secs(60)).await;
                let wake_ups = wake_ups_in_a_minute().await;
                assert!(wake_ups <= most, "{wake_ups} in a minute");
                assert_eq!(keyspaces[0].stats().l1_entries, 0);
            }
        });
    }
}

#[test]
fn a_dropped_keyspace_stops_tending_its_pins_while_a_load_still_runs() {
    for is_dropped in [false, true] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows(1..=2));
            let rows = rows(&client, "row", &origin).ttl(secs(10)).load_timeout(secs(600));
            let rows = rows.build().unwrap();
            rows.pin(&1).unwrap();
            sleep(secs(1)).await;
            let hold = origin.hold_next_load_of(2);
            rows.pin(&2).unwrap();
            hold.held().await;

            let _kept = (!is_dropped).then_some(rows);
            origin.reset_counts();
            sleep(secs(60)).await;
            assert_eq!(origin.loads() == 0, is_dropped);
        });
    }
}
