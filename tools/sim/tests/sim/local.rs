//! `local_keyspace`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::TryFutureExt;
use seawall::{Client, Keyspace, KeyspaceBuilder};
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
                    _ => theirs.set(&1, Template(new.into())).await,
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
fn a_missed_notice_costs_3_s_and_being_cut_off_costs_l1_ttl() {
    for (fault, served, bound) in [(LinkFault::SilentSubscription, 1, 3), (LinkFault::Cut, 50, 60)]
    {
        Simulation::run(1, Topology::Single, async |sim| {
            let (origin, link) = (Origin::with_rows([1]), sim.link());
            let ours = templates(&link.client().build().await.unwrap(), &origin).build().unwrap();
            version(&ours).await;
            sleep(secs(300)).await;
            link.inject(fault);
            origin.bump(1);
            sim.client().await.invalidator("template").invalidate(&1).await.unwrap();
            sleep(secs(served)).await;
            assert_eq!(version(&ours).await, 1);
            sleep(secs(bound - served)).await;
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
