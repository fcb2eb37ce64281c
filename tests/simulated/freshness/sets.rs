//! Two `set`s that arrive in the other order than their commits.

use seawall::Client;
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use super::{HOUR, Instance};
use crate::service::{TOPOLOGIES, secs, version};

#[test]
fn a_set_that_was_overtaken_only_invalidates() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::new();
            let fleet = Instance::fleet(sim, &origin, 3).await;
            let (first, second) = (origin.put(1, 1), origin.put(1, 2));
            fleet[1].rows.set(&1, second).await.unwrap();
            sleep(secs(20)).await;
            // One that has started since must know of the other write too.
            for late in [&fleet[0], &Instance::start(sim, &origin).await] {
                late.rows.set(&1, first).await.unwrap();
                for reader in &fleet {
                    assert_eq!(version(&reader.rows, 1).await, 2);
                }
            }
        });
    }
}

#[test]
fn a_set_of_a_key_that_was_quiet_for_30_seconds_spares_the_load() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows([1]);
            let fleet = Instance::fleet(sim, &origin, 2).await;
            for _ in 0..2 {
                fleet[0].rows.set(&1, origin.bump(1)).await.unwrap();
                assert_eq!(fleet[1].old_answers(1..2).await, 0);
                sleep(secs(31)).await;
            }
            assert_eq!(origin.loads(), 0);
        });
    }
}

#[test]
fn without_a_loader_the_last_set_wins() {
    Simulation::run(1, Topology::Single, async |sim| {
        let notes = |client: Client| client.keyspace::<u64, u64>("note").ttl(HOUR).build().unwrap();
        let (a, b) = (notes(sim.client().await), notes(sim.client().await));
        for value in 0..20 {
            [&a, &b][value as usize % 2].set(&1, value).await.unwrap();
            for reader in [&a, &b] {
                assert_eq!(
                    reader.peek(&1).await.unwrap().unwrap().value().map(|it| **it),
                    Some(value)
                );
            }
        }
    });
}
