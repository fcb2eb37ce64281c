//! `local_keyspace`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryFutureExt;
use seawall::{Client, Keyspace, KeyspaceBuilder, Source};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::service::{TOPOLOGIES, millis, secs};

/// It can be neither encoded nor cloned.
struct Template(AtomicU64);

fn templates(client: &Client, origin: &Origin) -> KeyspaceBuilder<u64, Template> {
    let load = origin.loader();
    let compile = move |id| load(id).map_ok(|row| row.map(|it| Template(it.version.into())));
    client.local_keyspace("template").loader(compile).tags(|_, _| vec!["all".into()])
}

async fn version(templates: &Keyspace<u64, Template>) -> u64 {
    templates.get(&1).await.unwrap().unwrap().0.load(Relaxed)
}

#[test]
fn it_obeys_the_fleet_lasts_its_ttl_and_stores_nothing_in_redis() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let (origin, other) = (Origin::with_rows([1]), sim.client().await);
            let ours = templates(&sim.client().await, &origin).build().unwrap();
            let theirs = templates(&other, &origin).build().unwrap();
            for write in 0..4 {
                version(&ours).await;
                let new = origin.bump(1).version;
                let written = match write {
                    0 => theirs.invalidate(&1).await,
                    1 => other.invalidate_tag("all").await,
                    2 => theirs.clear().await,
                    _ => {
                        // Otherwise it would only invalidate.
                        sleep(secs(31)).await;
                        theirs.set(&1, Template(new.into())).await
                    }
                };
                written.unwrap();
                sleep(millis(10)).await;
                assert_eq!(version(&ours).await, new);
            }
            sleep(secs(600)).await;
            assert_eq!((version(&ours).await, version(&theirs).await, origin.loads()), (5, 5, 5));
            let keys = sim.shards().into_iter().flat_map(|shard| shard.keys());
            assert_eq!(keys.filter(|key| !key.starts_with(b"soak:#")).count(), 0);
        });
    }
}

#[test]
fn a_silent_subscription_costs_nothing_and_being_cut_off_costs_l1_ttl() {
    for fault in [LinkFault::SilentSubscription, LinkFault::Cut] {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, link) = (Origin::with_rows([1]), sim.link());
            let ours = templates(&link.client().build().await.unwrap(), &origin).build().unwrap();
            version(&ours).await;
            sleep(secs(300)).await;
            link.inject(fault);
            origin.bump(1);
            sim.client().await.invalidator("template").invalidate(&1).await.unwrap();
            if fault == LinkFault::Cut {
                sleep(secs(50)).await;
                assert_eq!(version(&ours).await, 1);
                sleep(secs(10)).await;
            }
            assert_eq!(version(&ours).await, 2);
        });
    }
}

#[test]
fn a_setting_that_needs_redis_is_refused() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::new());
        let error = templates(&client, &origin).bloom(9, 0.1).build().unwrap_err().to_string();
        assert_eq!(error, "keyspace `template`: `bloom` is not for a local keyspace");
    });
}

#[test]
fn a_loader_takes_it_from_l1_but_shares_nothing_made_from_an_invalidated_value() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, link) = (Origin::with_rows([1]), sim.link());
        let start = |client: Client| {
            let templates = templates(&client, &origin).build().unwrap();
            let own = templates.clone();
            let render = move |_: u64| {
                let templates = own.clone();
                async move { std::io::Result::Ok(Some(version(&templates).await)) }
            };
            (templates, client.keyspace("page").loader(render).build().unwrap())
        };
        let (_, deaf) = start(link.client().build().await.unwrap());
        let (templates, pages) = start(sim.client().await);
        for page in 2..12 {
            deaf.get(&page).await.unwrap();
        }
        sleep(millis(10)).await;
        assert_eq!(pages.lookup(&11).await.unwrap().source(), Source::L2);
        assert_eq!(origin.loads(), 1);

        link.inject(LinkFault::SilentSubscription);
        origin.bump(1);
        templates.invalidate(&1).await.unwrap();
        pages.invalidate(&1).await.unwrap();
        deaf.get(&1).await.unwrap();
        sleep(millis(10)).await;
        assert_eq!(pages.get(&1).await.unwrap().as_deref(), Some(&2));
    });
}

#[test]
fn it_still_spares_the_origin_while_only_the_subscription_is_down() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, link) = (Origin::with_rows([1]), sim.link());
        let ours = templates(&link.client().build().await.unwrap(), &origin).build().unwrap();
        link.inject(LinkFault::SilentSubscription);
        for _ in 0..1000 {
            version(&ours).await;
            sleep(millis(10)).await;
        }
        assert!(origin.loads() <= 10, "{}", origin.loads());
    });
}

#[test]
fn a_writer_of_its_tags_learns_its_replica_lag() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let ours = templates(&sim.client().await, &origin).replica_lag(secs(2)).build().unwrap();
        let writer = sim.client().await;
        writer.invalidate_tag("all").await.unwrap();
        sleep(millis(10)).await;
        assert_eq!(version(&ours).await, 1);
        origin.bump(1);
        sleep(secs(3)).await;
        assert_eq!(version(&ours).await, 2);
    });
}
