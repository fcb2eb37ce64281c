//! A breaker that tells a sick origin from bad keys.

use seawall::{BreakerState, Client, ErrorKind, OriginGuard};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, OriginError, Row};
use tokio::time::sleep;

use super::{Outcomes, is_served, kind, origin_of, plain_rows};
use crate::service::{copies, millis, secs};

const FIRST_BAD: u64 = 1_000_000;

/// The origin fails every key from [`FIRST_BAD`] on.
async fn load(origin: Origin, id: u64) -> Result<Option<Row>, OriginError> {
    if id < FIRST_BAD { origin.load(id).await } else { Err(OriginError) }
}

fn state(client: &Client) -> BreakerState {
    client.health().keyspaces[0].breaker
}

#[test]
fn bad_keys_between_valid_misses_refuse_none_of_those() {
    for (bad_keys, has_loader) in [(10, true), (10, false), (100, true)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origin) = (sim.client().await, Origin::with_rows(0..40));
            let (mut rows, own) = (client.keyspace("row"), origin.clone());
            if has_loader {
                rows = rows.loader(move |id| load(own.clone(), id));
            }
            let rows = rows.build().unwrap();
            let get = async |id| rows.get_scoped(&id, || load(origin.clone(), id)).await;
            for valid in 0..40 {
                assert!(get(valid).await.unwrap().is_some());
                for bad in 0..bad_keys {
                    assert_eq!(
                        kind(get(FIRST_BAD + valid * bad_keys + bad).await),
                        Some(ErrorKind::Origin)
                    );
                }
            }
        });
    }
}

#[test]
fn without_a_loader_a_hit_lends_its_own_to_test_the_origin() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..1));
        let rows = client.keyspace::<u64, Row>("row").build().unwrap();
        let get = async |id| rows.get_scoped(&id, || load(origin.clone(), id)).await;
        for bad in 0..1000 {
            if bad % 10 == 0 {
                assert!(get(0).await.unwrap().is_some());
            }
            assert_eq!(kind(get(FIRST_BAD + bad).await), Some(ErrorKind::Origin));
        }
        origin.set_behaviour(Behaviour::Fail);
        for id in 1..40 {
            assert!(get(id).await.is_err() && get(0).await.unwrap().is_some());
        }
        assert_eq!(state(&client), BreakerState::Open);
    });
}

#[test]
fn rows_that_always_fail_refuse_no_other_and_are_backed_off() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = origin_of(millis(5));
        let rows = plain_rows(sim, &origin).await;
        let is_bad = |id: u64| id.is_multiple_of(50);
        (0..5000)
            .filter(|id| is_bad(*id))
            .for_each(|id| origin.set_behaviour_of(id, Behaviour::Fail));
        let mut rng = fastrand::Rng::with_seed(1);
        let outcomes = Outcomes::at_rate(2000, secs(20), |number| {
            let id = if number % 10 == 0 { 0 } else { rng.u64(..5000) };
            let read = is_served(rows.clone(), id);
            async move { read.await.filter(|_| !is_bad(id)) }
        });
        assert_eq!(outcomes.await.refused_share(), 0.0);
        assert!(origin.loads_of(0) <= 20, "{} loads", origin.loads_of(0));

        origin.set_behaviour_of(0, Behaviour::Answer);
        rows.invalidate(&0).await.unwrap();
        assert!(rows.get(&0).await.is_ok());
    });
}

#[test]
fn an_origin_that_fails_every_key_opens_it_within_forty_loads_until_it_recovers() {
    for (behaviour, good_loads) in
        [Behaviour::Fail, Behaviour::Hang].map(|it| [(it, 0), (it, 500)]).concat()
    {
        Simulation::run(1, Topology::Single, async |sim| {
            let (client, origin) = (sim.client().await, origin_of(millis(2)));
            let guard = client.guard("database").build().unwrap();
            let rows =
                client.keyspace("row").guard(&guard).loader(origin.loader()).build().unwrap();
            // The cache can answer this one's loader, which therefore says nothing about the origin.
            let pages = copies(&client, "page", &rows, false).guard(&guard).build().unwrap();
            for id in 0..good_loads {
                pages.get(&id).await.unwrap();
            }
            origin.reset_counts();
            origin.set_behaviour(behaviour);
            let reads = Outcomes::at_rate(4, secs(15), |id| is_served(rows.clone(), 1000 + id));
            assert_eq!(reads.await.served(), 0);
            assert_ne!(state(&client), BreakerState::Closed);
            // Each pause ends in a probe, and perhaps a canary.
            assert!(origin.loads() <= 48, "{behaviour:?}: {} loads", origin.loads());

            origin.set_behaviour(Behaviour::Answer);
            sleep(secs(2)).await;
            assert!(rows.get(&5000).await.is_ok() && state(&client) == BreakerState::Closed);

            origin.reset_counts();
            origin.set_behaviour(Behaviour::Fail);
            for id in 6000..6100 {
                rows.get(&id).await.unwrap_err();
            }
            assert!(origin.loads() <= 40 && state(&client) == BreakerState::Open);
        });
    }
}

#[test]
fn a_guard_says_for_all_its_keyspaces_which_errors_are_the_origins() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::new());
        origin.set_behaviour(Behaviour::Fail);
        let guard =
            OriginGuard::builder().is_origin_failure(|it| !it.is::<OriginError>()).build().unwrap();
        let rows = |name| client.keyspace(name).guard(&guard).loader(origin.loader());
        let (excusing, strict) =
            (rows("a").build().unwrap(), rows("b").is_origin_failure(|_| true).build().unwrap());
        assert_eq!(kind(excusing.get(&1).await), Some(ErrorKind::Rejected));
        assert_eq!(kind(strict.get(&1).await), Some(ErrorKind::Origin));
    });
}
