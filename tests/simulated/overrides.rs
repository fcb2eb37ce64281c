//! How instances follow what `seawall override` stores. The command's own tests use real servers.

use std::time::Duration;

use bytes::Bytes;
use seawall::{Client, Delivery, Mode, Source};
use seawall_sim::redis::{Reply, Snapshot};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::{Instant, sleep, sleep_until};

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

const HASH: &str = "soak:#overrides";

/// A value of `None` lifts it.
fn store(sim: &Simulation, setting: &str, value: Option<&str>, duration: Duration) {
    let shard = sim.shard_of(HASH);
    let Reply::Array(time) = shard.command("TIME", &[]) else { panic!() };
    let [Reply::Bytes(seconds), Reply::Bytes(micros)] = &time[..] else { panic!() };
    let number = |text: &Bytes| str::from_utf8(text).unwrap().parse::<u128>().unwrap();
    let now = number(seconds) * 1000 + number(micros) / 1000;
    let value = value.map_or("lifted".into(), |value| format!("={value}"));
    let text = format!("1 {now} {} {value}", now + duration.as_millis());
    shard.command("HSET", &[HASH.into(), format!("user {setting}").into(), text.into()]);
}

async fn start(sim: &Simulation, origin: &Origin) -> (Client, Rows) {
    let client = sim.client().await;
    let users = rows(&client, "user", origin).absent_ttl(secs(60)).build().unwrap();
    (client, users)
}

fn mode((client, _): &(Client, Rows)) -> Mode {
    client.health().keyspaces[0].mode
}

#[test]
fn every_instance_follows_and_it_ends_on_time_whatever_becomes_of_redis() {
    for (topology, fault) in TOPOLOGIES.into_iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)]) {
        Simulation::run(1, topology, async |sim| {
            let (origin, shard) = (Origin::new(), sim.shard_of(HASH));
            let mut fleet = vec![start(sim, &origin).await, start(sim, &origin).await];
            store(sim, "mode", Some("bypass"), secs(30));
            let end = Instant::now() + secs(30);
            sleep(millis(1100)).await;
            fleet.push(start(sim, &origin).await);
            assert!(fleet.iter().all(|it| mode(it) == Mode::Bypass));

            match fault {
                0 => shard.kill(),
                1 => shard.freeze(),
                _ => {
                    shard.restart(Snapshot::default());
                    sleep(secs(3)).await;
                    fleet.push(start(sim, &origin).await);
                }
            }
            sleep_until(end - millis(20)).await;
            assert!(fleet.iter().all(|it| mode(it) == Mode::Bypass), "{fault}");
            sleep(millis(40)).await;
            assert!(fleet.iter().all(|it| mode(it) == Mode::Normal), "{fault}");
        });
    }
}

#[test]
fn one_that_was_lifted_does_not_come_back_from_a_snapshot() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, shard) = (Origin::new(), sim.shard_of(HASH));
        let first = start(sim, &origin).await;
        store(sim, "mode", Some("shadow"), secs(600));
        sleep(secs(2)).await;
        let snapshot = shard.snapshot();
        store(sim, "mode", None, secs(598));
        sleep(secs(2)).await;
        assert_eq!(mode(&first), Mode::Normal);

        shard.restart(snapshot);
        sleep(secs(3)).await;
        assert_eq!([mode(&first), mode(&start(sim, &origin).await)], [Mode::Normal; 2]);
    });
}

#[test]
fn one_that_is_put_back_after_a_flush_does_not_replace_a_later_one() {
    for pause in (0..20).map(|tenths| millis(100) * tenths) {
        Simulation::run(1, Topology::Single, async |sim| {
            let link = sim.link();
            let client = link.client().build().await.unwrap();
            let users = rows(&client, "user", &Origin::new()).build().unwrap();
            store(sim, "mode", Some("bypass"), secs(600));
            sleep(secs(2)).await;
            link.set_latency(millis(400));
            sim.shard_of(HASH).flush();
            sleep(pause).await;
            store(sim, "mode", Some("shadow"), secs(600));
            sleep(secs(5)).await;
            assert_eq!(mode(&(client, users)), Mode::Shadow, "{pause:?}");
        });
    }
}

#[test]
fn an_instance_refuses_what_does_not_fit_and_follows_the_rest() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let (client, users) = start(sim, &origin).await;
        version(&users, 1).await;
        for (setting, value) in [
            ("hot_copies", "0"),
            ("replica_lag", "0"),
            ("soft_timeout", "1s"),
            ("from_the_future", "1"),
            ("fleet_concurrent_loads", "9"),
            ("ttl", "2s"),
        ] {
            store(sim, setting, Some(value), secs(60));
            sleep(secs(1)).await;
        }
        sleep(secs(1)).await;
        let overrides = client.health().keyspaces.remove(0).overrides;
        let (refused, followed) = overrides.split_at(5);
        assert!(refused.iter().all(|it| it.problem.as_ref().unwrap().contains(&it.setting)));
        assert_eq!((&*followed[0].setting, &followed[0].problem), ("ttl", &None));
        assert_eq!(users.lookup(&1).await.unwrap().source(), Source::Origin);
    });
}

#[test]
fn a_shared_guard_takes_its_keyspaces_override_and_a_bypassed_writer_still_invalidates() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([1]));
        let guard = client.guard("database").max_concurrent_loads(20).build().unwrap();
        let users = rows(&client, "user", &origin).guard(&guard).build().unwrap();
        let _zones = rows(&client, "zone", &origin).guard(&guard).build().unwrap();
        let limits = || Vec::from_iter(client.health().keyspaces.iter().map(|it| it.load_limit));
        version(&users, 1).await;
        store(sim, "max_concurrent_loads", Some("3"), secs(5));
        store(sim, "mode", Some("bypass"), secs(5));
        sleep(secs(2)).await;
        assert_eq!(limits(), [3, 3]);
        origin.bump(1);
        assert_eq!(users.invalidate(&1).await.unwrap(), Delivery::Confirmed);
        sleep(secs(4)).await;
        assert_eq!((limits(), version(&users, 1).await), (vec![20, 20], 2));
    });
}
