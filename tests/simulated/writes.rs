//! What every kind of write has in common.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::stream;
use seawall::{Delivery, Source};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::service::{millis, rows, secs, version};

const MOST_RUNNING: usize = 10_000;

#[test]
fn cancelled_requests_leave_a_bounded_number_of_commits_on_a_hung_database() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let users = rows(&sim.client().await, "user", &origin).build().unwrap();
        let started = Arc::new(AtomicUsize::new(0));
        for _ in 0..MOST_RUNNING + 500 {
            let started = started.clone();
            let hung = async move {
                started.fetch_add(1, SeqCst);
                pending::<()>().await;
            };
            timeout(millis(0), users.invalidate_after(&2, hung)).await.unwrap_err();
        }
        sleep(secs(1)).await;
        assert_eq!(started.load(SeqCst), MOST_RUNNING);

        // They must not keep other changes from being invalidated.
        assert_eq!(version(&users, 1).await, 1);
        origin.bump(1);
        assert_eq!(users.invalidate(&1).await.unwrap(), Delivery::Confirmed);
        assert_eq!(version(&users, 1).await, 2);
    });
}

#[test]
fn commits_that_fill_the_bound_can_still_make_writes_of_their_own() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, gate) = (sim.client_without_redis().await, Arc::new(Semaphore::new(0)));
        let users = client.invalidator("user");
        let writes = Vec::from_iter((0..=MOST_RUNNING).map(|id| {
            let (outer, inner, gate) = (users.clone(), users.clone(), gate.clone());
            let commit = async move {
                gate.acquire().await.unwrap().forget();
                inner.invalidate_after(&id, async {}).await.unwrap().1
            };
            tokio::spawn(async move { outer.invalidate_after(&id, commit).await.unwrap() })
        }));
        sleep(secs(1)).await;
        gate.add_permits(writes.len());
        for write in writes {
            assert_eq!(write.await.unwrap(), (Delivery::Confirmed, Delivery::Confirmed));
        }
    });
}

#[test]
fn invalidate_if_is_repeated_for_a_lagging_replica() {
    for has_redis in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            let client =
                if has_redis { sim.client().await } else { sim.client_without_redis().await };
            let replica = Origin::with_rows([1]);
            let tokens = rows(&client, "token", &replica).replica_lag(secs(2)).build().unwrap();
            assert_eq!(version(&tokens, 1).await, 1);

            tokens.invalidate_if(&1, |token| token.version == 1).await.unwrap();
            assert_eq!(version(&tokens, 1).await, 1, "the replica is still behind");
            replica.bump(1);
            sleep(secs(3)).await;
            assert_eq!(version(&tokens, 1).await, 2);

            tokens.invalidate_if(&1, |token| token.version == 1).await.unwrap();
            replica.reset_counts();
            sleep(secs(3)).await;
            assert_eq!((version(&tokens, 1).await, replica.loads()), (2, 0), "a newer value stays");
        });
    }
}

#[test]
fn a_new_row_passes_the_filter_once_it_is_invalidated() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0]);
        let all_keys = || stream::iter([Ok::<_, Infallible>(0)]);
        let start = async || {
            let rows = rows(&sim.client().await, "row", &origin);
            let rows = rows.bloom(1000, 0.001).all_keys(all_keys).build().unwrap();
            sleep(secs(15)).await;
            // The first is loaded all the same, as an audit.
            rows.get(&2).await.unwrap();
            rows
        };
        let first = start().await;
        assert_eq!(first.lookup(&1).await.unwrap().source(), Source::Filter);

        let row = origin.bump(1);
        first.invalidate(&1).await.unwrap();
        // An instance that has heard the write does not ask Redis's filter.
        sleep(secs(60)).await;
        assert_eq!(start().await.get(&1).await.unwrap().as_deref(), Some(&row));
    });
}
