//! What a loader can say of its dependencies, and loaders of other kinds.

use std::convert::Infallible;

use futures_util::future::BoxFuture;
use seawall::{Error, Keyspace, Reload, depends_on, depends_on_tag, tracked, untracked};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::sleep;

use super::{HOUR, Instance, Write, lasting, number};
use crate::service::{Rows, copies, millis, secs, version};

fn numbers(
    instance: &Instance,
    load: fn(Rows, u64) -> BoxFuture<'static, u64>,
) -> Keyspace<u64, u64> {
    let rows = instance.rows.clone();
    let load = move |id| {
        let loading = load(rows.clone(), id);
        async { Ok::<_, Infallible>(Some(loading.await)) }
    };
    instance.client.keyspace("number").ttl(HOUR).loader(load).build().unwrap()
}

/// Whether a value that this loader has made for the key 1 is loaded again after a write of row 1.
fn is_voided(load: fn(Rows, u64) -> BoxFuture<'static, u64>) -> bool {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let instance = Instance::start(sim, &origin).await;
        let numbers = numbers(&instance, load);
        version(&instance.rows, 1).await;
        number(&numbers, 1).await;
        number(&numbers, 1).await;
        assert_eq!(numbers.stats().loads, 1);
        Write::Key.make(&instance, &origin, 1).await;
        number(&numbers, 1).await;
        numbers.stats().loads == 2
    })
}

#[test]
fn a_read_counts_unless_it_is_untracked_or_in_a_task_that_is_not_tracked() {
    assert!(is_voided(|rows, id| Box::pin(async move { rows.peek(&id).await.map_or(0, |_| 1) })));
    assert!(!is_voided(|rows, id| Box::pin(async move { untracked(version(&rows, id)).await })));
    assert!(is_voided(|rows, id| Box::pin(async move {
        untracked(version(&rows, id)).await + version(&rows, id).await
    })));
    assert!(!is_voided(|rows, id| Box::pin(async move {
        tokio::spawn(async move { version(&rows, id).await }).await.unwrap()
    })));
    assert!(is_voided(|rows, id| Box::pin(async move {
        tokio::spawn(tracked(async move { version(&rows, id).await })).await.unwrap()
    })));
}

#[test]
fn a_task_that_outlives_its_loader_reads_like_any_other() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, (tell, told)) = (sim.client().await, tokio::sync::oneshot::channel());
        let numbers = client.keyspace::<u64, u64>("number").build().unwrap();
        let own = numbers.clone();
        let load = async || {
            tokio::spawn(tracked(async move {
                sleep(secs(1)).await;
                own.invalidate(&1).await.unwrap();
                tell.send(own.get_with(&1, async || Ok::<_, Infallible>(Some(2))).await).unwrap();
            }));
            Ok::<_, Infallible>(Some(1))
        };
        numbers.get_with(&1, load).await.unwrap();
        assert_eq!(told.await.unwrap().unwrap().as_deref(), Some(&2));
    });
}

#[test]
fn a_feed_with_any_number_of_names_is_cached_and_invalidated() {
    for (count, write) in
        [300, 20_000].into_iter().flat_map(|it| [(it, Write::Key), (it, Write::Tag)])
    {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([count - 1]);
            let start = async || {
                let instance = Instance::start(sim, &origin).await;
                let feeds = numbers(&instance, |rows, count| {
                    for id in 0..count {
                        depends_on(&rows, &id);
                        depends_on_tag(&format!("t{id}"));
                    }
                    Box::pin(async { 0 })
                });
                (instance, feeds)
            };
            let loads_in_reading = async |feeds: &Keyspace<u64, u64>| {
                let before = feeds.stats().loads;
                number(feeds, count).await;
                feeds.stats().loads - before
            };
            let ((a, feeds_a), (_b, feeds_b)) = (start().await, start().await);
            a.client.invalidator("other").invalidate(&1).await.unwrap();
            for expected in [(1, 0), (0, 0)] {
                assert_eq!(
                    (loads_in_reading(&feeds_a).await, loads_in_reading(&feeds_b).await),
                    expected
                );
            }
            write.make(&a, &origin, count - 1).await;
            assert_eq!(
                (loads_in_reading(&feeds_b).await, loads_in_reading(&feeds_a).await),
                (1, 0)
            );
            sleep(secs(60)).await;
            assert_eq!(loads_in_reading(&start().await.1).await, 0);
            write.make(&a, &origin, count - 1).await;
            sleep(secs(60)).await;
            assert_eq!(loads_in_reading(&start().await.1).await, 1, "{count}, {write:?}");
        });
    }
}

#[test]
fn every_value_of_a_batch_depends_on_all_that_the_batch_read() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1, 2]);
        let instance = Instance::start(sim, &origin).await;
        let batched = lasting(copies(&instance.client, "batched", &instance.rows, true));
        assert!(batched.get_many(&[1, 2]).await.iter().all(Result::is_ok));
        sleep(millis(50)).await;
        assert!(batched.peek(&2).await.unwrap().is_some());
        Write::Key.make(&instance, &origin, 1).await;
        assert!(batched.peek(&2).await.unwrap().is_none());
    });
}

#[test]
fn a_value_that_its_reloader_finds_unchanged_keeps_its_dependencies() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let instance = Instance::start(sim, &origin).await;
        let pages =
            copies(&instance.client, "reloaded", &instance.rows, false).ttl(secs(10)).jitter(0.0);
        let pages = pages.reloader(async |_, _| Ok::<_, Error>(Reload::Unchanged)).build().unwrap();
        for pause in [secs(9), millis(50)] {
            version(&pages, 1).await;
            sleep(pause).await;
        }
        assert_eq!(pages.stats().loads, 2);
        Write::Key.make(&instance, &origin, 1).await;
        assert_eq!(version(&pages, 1).await, 2);
    });
}

#[test]
fn a_value_from_a_lagging_replica_is_loaded_again_if_its_dependency_had_just_changed() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, replica) = (sim.client().await, Origin::with_rows([1]));
        let (rows, queried) = (client.invalidator("row"), replica.clone());
        let lists = lasting(client.keyspace("list").replica_lag(secs(2)).loader(move |id| {
            depends_on(&rows, &id);
            queried.load(id)
        }));
        let sites = lasting(copies(&client, "site", &lists, false));
        client.invalidator("row").invalidate(&1).await.unwrap();
        assert_eq!(version(&sites, 1).await, 1);
        sleep(secs(2)).await;
        replica.bump(1);
        sleep(millis(200)).await;
        assert_eq!(version(&sites, 1).await, 2);
        sleep(secs(60)).await;
        assert_eq!((version(&lists, 1).await, replica.loads()), (2, 2));
    });
}
