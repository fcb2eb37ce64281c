//! `invalidate_if`, for a token that an upstream has rejected.

use futures_util::future::join_all;
use seawall::{Delivery, Source};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

async fn reject(tokens: &Rows, rejected: u64) -> Delivery {
    tokens.invalidate_if(&1, move |token| token.version == rejected).await.unwrap()
}

#[test]
fn thirty_callers_who_reject_one_token_share_one_load() {
    let cases = TOPOLOGIES.into_iter().flat_map(|it| [0, 5, 45, 400].map(|load| (it, load)));
    for ((topology, load), seed) in cases.zip(1..) {
        Simulation::run(seed, topology, async |sim| {
            let (origin, mut fleet) = (Origin::with_rows([1]), Vec::new());
            for l1 in [100, seed % 2] {
                let link = sim.link();
                link.set_jitter(millis(3));
                let tokens = rows(&link.client().build().await.unwrap(), "token", &origin);
                fleet.push(tokens.l1_capacity(l1).hot_copies(3).hot_threshold(0).build().unwrap());
            }
            sleep(secs(5)).await;
            for tokens in fleet.iter().cycle().take(20) {
                assert_eq!(version(tokens, 1).await, 1);
            }
            origin.bump(1);
            origin.set_latency(millis(load));
            let caller = async |(number, tokens): (u64, &Rows)| {
                sleep(millis(10 * number)).await;
                assert_eq!(reject(tokens, 1).await, Delivery::Confirmed);
                version(tokens, 1).await
            };
            assert_eq!(join_all((0..30).zip(fleet.iter().cycle()).map(caller)).await, [2; 30]);
            assert_eq!(origin.loads(), 2, "the first token and one more, with loads of {load} ms");
        });
    }
}

#[test]
fn a_refresh_goes_on_and_is_stored_while_its_old_value_is_served_no_more() {
    for has_redis in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([1]);
            let client =
                if has_redis { sim.client().await } else { sim.client_without_redis().await };
            let tokens = rows(&client, "token", &origin).ttl(secs(10)).jitter(0.0).build().unwrap();
            version(&tokens, 1).await;
            sleep(secs(9)).await;
            origin.bump(1);
            origin.set_latency(millis(300));
            assert_eq!(version(&tokens, 1).await, 1);
            sleep(millis(100)).await;

            reject(&tokens, 1).await;
            assert_eq!(version(&tokens, 1).await, 2);
            sleep(millis(10)).await;
            reject(&tokens, 1).await;
            assert_eq!(tokens.lookup(&1).await.unwrap().source(), Source::L1);
            assert_eq!((origin.loads(), tokens.stats().refused_commits), (2, 0));
        });
    }
}

#[test]
fn a_token_that_is_rejected_before_its_commit_is_removed_after_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let tokens = rows(&sim.client().await, "token", &origin).build().unwrap();
        for rejected in 1..20 {
            assert_eq!(version(&tokens, 1).await, rejected);
            origin.bump(1);
            reject(&tokens, rejected).await;
        }
    });
}

#[test]
fn other_instances_drop_it_and_an_outage_only_delays_that() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, link) = (Origin::with_rows([1]), sim.link());
        let ours = rows(&link.client().build().await.unwrap(), "token", &origin).build().unwrap();
        let theirs = rows(&sim.client().await, "token", &origin).build().unwrap();
        for (rejected, delivery) in [(1, Delivery::Confirmed), (2, Delivery::Queued)] {
            assert_eq!((version(&ours, 1).await, version(&theirs, 1).await), (rejected, rejected));
            origin.bump(1);
            if delivery == Delivery::Queued {
                link.inject(LinkFault::Cut);
            }
            assert_eq!(reject(&ours, rejected).await, delivery);
            assert_eq!(version(&ours, 1).await, rejected + 1);
            link.mend();
            sleep(secs(3)).await;
            assert_eq!(version(&theirs, 1).await, rejected + 1);
        }
    });
}
