//! `Client::reconfigure`.

use futures_util::future::join_all;
use seawall::{Client, ErrorKind, Mode, OriginGuard, Source};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::service::{config, millis, rows, secs, version};

fn of_user(client: &Client, section: Value) {
    client.reconfigure(config(json!({"keyspaces": {"user": section}}))).unwrap();
}

#[test]
fn one_bad_value_is_named_and_nothing_changes() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::new());
        let guard = client.guard("database").max_concurrent_loads(9).build().unwrap();
        let _first = rows(&client, "a", &origin).guard(&guard).build().unwrap();
        let _second = rows(&client, "z", &origin).absent_ttl(secs(30)).build().unwrap();
        let before = client.health().keyspaces;
        let of_z = |section| json!({"keyspaces": {"z": section}});
        for (mut bad, named) in [
            (of_z(json!({"jitter": 2})), "keyspace `z`: `jitter` must be"),
            (of_z(json!({"ttl": "1s"})), "`absent_ttl` must not be longer"),
            (of_z(json!({"max_concurrent_loads": 0})), "`max_concurrent_loads` must be"),
            (of_z(json!({"verify": 1.5})), "`verify` must be"),
            (of_z(json!({"codec": "json"})), "`codec` cannot change"),
            (of_z(json!({"l1_capacity": 5})), "`l1_capacity` cannot change"),
            (of_z(json!({"replica_lag": "1s"})), "`replica_lag` cannot change"),
            (of_z(json!({"bloom": {"capacity": 9, "error_rate": 0.1}})), "`bloom` cannot change"),
            (of_z(json!({"guard": "database"})), "`guard` cannot change"),
            (json!({"keyspaces": {"later": {"ttl": "0"}}}), "keyspace `later`: `ttl`"),
            (json!({"guards": {"database": {"fleet_concurrent_loads": 5}}}), "added or removed"),
            (json!({"command_timeout": "9s"}), "`command_timeout` cannot change"),
            (json!({"password": "secret"}), "`password` cannot change"),
        ] {
            bad["keyspaces"]["a"] = json!({"mode": "bypass"});
            bad["guards"]["database"]["max_concurrent_loads"] = 2.into();
            let error = client.reconfigure(config(bad)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains(named), "{named}: {error}");
            assert_eq!(client.health().keyspaces, before, "{named}");
        }
    });
}

#[test]
fn a_shorter_ttl_applies_at_once_to_l1_and_to_redis_and_spares_younger_entries() {
    for has_redis in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1, 2]);
            let client = match has_redis {
                true => sim.client().await,
                false => sim.client_without_redis().await,
            };
            let users = rows(&client, "user", &origin).build().unwrap();
            for id in [1, 9] {
                users.get(&id).await.unwrap();
            }
            sleep(secs(20)).await;
            version(&users, 2).await;
            sleep(secs(1)).await;
            for id in [1, 1, 9, 9, 2, 2] {
                assert_eq!(users.lookup(&id).await.unwrap().source(), Source::L1);
            }

            of_user(&client, json!({"ttl": "10s"}));
            for (id, source) in [(1, Source::Origin), (9, Source::Origin), (2, Source::L1)] {
                assert_eq!(users.lookup(&id).await.unwrap().source(), source, "{id}");
            }
        });
    }
}

#[test]
fn a_guards_limit_holds_for_new_loads_and_no_waiter_is_lost() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..300));
        origin.set_latency(millis(100));
        let users = rows(&client, "user", &origin).max_concurrent_loads(10).build().unwrap();
        let steer = async {
            sleep(millis(50)).await;
            for (section, limit) in [
                (json!({"max_concurrent_loads": 2}), 2),
                (json!({"max_concurrent_loads": 30, "breaker": {"min_calls": 5}}), 30),
                (json!({}), 10),
            ] {
                of_user(&client, section);
                sleep(millis(110)).await;
                origin.reset_counts();
                sleep(millis(300)).await;
                assert_eq!(origin.peak_concurrency(), limit);
            }
        };
        let reads = join_all((0..300).map(|id| version(&users, id)));
        assert_eq!(tokio::join!(biased; reads, steer).0, [1; 300]);
        assert_eq!(client.health().keyspaces[0].running_loads, 0);
    });
}

#[test]
fn a_budget_a_rate_a_stale_window_and_a_timeout_change() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..9));
        let guard = client.guard("database").fleet_concurrent_loads(16).build().unwrap();
        let users = rows(&client, "user", &origin).guard(&guard).ttl(secs(5)).build().unwrap();
        let unnamed = OriginGuard::builder().max_concurrent_loads(3).build().unwrap();
        let _others = rows(&client, "zone", &origin).guard(&unnamed).build().unwrap();
        sleep(secs(15)).await;
        version(&users, 1).await;

        let user =
            json!({"stale_if_error": "1h", "load_timeout": "50ms", "caller_rate": {"loads": 1}});
        let guards = json!({"database": {"fleet_concurrent_loads": 4}});
        client.reconfigure(config(json!({"guards": guards, "keyspaces": {"user": user}}))).unwrap();
        let caller = users.for_caller(7);
        version(&caller, 2).await;
        assert_eq!(caller.get(&3).await.unwrap_err().kind(), ErrorKind::CallerLimited);
        sleep(secs(6)).await;
        origin.set_latency(millis(40));
        futures_util::future::join_all((10..60).map(async |id| users.get(&id).await.unwrap()))
            .await;
        assert_eq!((origin.peak_concurrency(), client.health().keyspaces[1].load_limit), (4, 3));
        origin.set_behaviour(Behaviour::Hang);
        assert!(users.lookup(&1).await.unwrap().is_stale());
        assert_eq!(users.get(&4).await.unwrap_err().kind(), ErrorKind::LoadTimeout);
    });
}

#[test]
fn a_reload_keeps_the_kill_switch_unless_it_changes_the_mode() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::new());
        let users = rows(&client, "user", &origin).build().unwrap();
        let mode = || client.health().keyspaces[0].mode;
        users.set_mode(Mode::Bypass);
        of_user(&client, json!({"ttl": "1h"}));
        assert_eq!(mode(), Mode::Bypass);
        of_user(&client, json!({"mode": "shadow"}));
        assert_eq!(mode(), Mode::Shadow);
        of_user(&client, json!({}));
        assert_eq!(mode(), Mode::Normal);
    });
}

#[test]
fn a_keyspace_that_is_built_later_gets_the_new_section() {
    Simulation::run(1, Topology::Single, async |sim| {
        let client = sim.client().await;
        of_user(&client, json!({"max_concurrent_loads": 5}));
        assert!(client.check_config().unwrap_err().to_string().contains("keyspaces.user"));
        let _users = rows(&client, "user", &Origin::new()).build().unwrap();
        assert_eq!(client.health().keyspaces[0].load_limit, 5);
        client.check_config().unwrap();
    });
}

#[test]
fn the_age_counts_from_the_load_on_every_instance() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let first = rows(&sim.client().await, "user", &origin).build().unwrap();
        let second = rows(&sim.client().await, "user", &origin).build().unwrap();
        assert_eq!(first.lookup(&1).await.unwrap().age(), secs(0));
        sleep(millis(20_100)).await;
        for (users, source) in [(&second, Source::L2), (&first, Source::L1), (&first, Source::L1)] {
            let found = users.lookup(&1).await.unwrap();
            assert_eq!((found.source(), found.age().as_secs()), (source, 20));
        }
    });
}

#[test]
fn a_client_leaves_the_limits_of_another_clients_guard_alone() {
    Simulation::run(1, Topology::Single, async |sim| {
        let limits = config(json!({"guards": {"database": {"max_concurrent_loads": 8}}}));
        let (owner, guest) = (sim.link().client().config(limits).build().await, sim.client().await);
        let guard = owner.unwrap().guard("database").build().unwrap();
        rows(&guest, "user", &Origin::new()).guard(&guard).build().unwrap().set_mode(Mode::Bypass);
        let _users = rows(&guest, "user", &Origin::new()).guard(&guard).build().unwrap();
        assert_eq!(guest.health().keyspaces[0].load_limit, 8);
    });
}
