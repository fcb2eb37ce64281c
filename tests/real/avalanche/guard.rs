//! The origin guard's limits and refusals. None of it needs Redis.

use std::sync::{Arc, OnceLock};

use seawall::{OriginGuard, Rate};
use tokio::time::timeout;

use super::*;

async fn waiting(client: &Client, loads: usize) {
    eventually("the loads queue", PATIENCE, async || state(client).waiting_loads == loads).await;
}

#[tokio::test]
async fn keyspaces_that_share_a_guard_share_its_limit() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..50));
    let guard = OriginGuard::builder().max_concurrent_loads(3).build().unwrap();
    let [a, b] = ["a", "b"].map(|it| named(&client, it, &origin).guard(&guard).build().unwrap());
    origin.set_latency(millis(2));

    let (a, b) = tokio::join!(read_all(&a, 0..50), read_all(&b, 0..50));
    assert!(a.iter().chain(&b).all(Result::is_ok));
    assert_eq!((origin.loads(), origin.peak_concurrency()), (100, 3));
}

#[tokio::test]
async fn a_read_that_gets_no_permit_in_time_is_refused_while_redis_is_down() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let client = connect(server.url()).await;
    let rows =
        rows(&client, &origin).max_concurrent_loads(1).max_wait(millis(100)).build().unwrap();
    let hold = origin.hold_next_load();
    let first = start_read(&rows, 0);
    hold.held().await;

    assert_eq!(failure(&rows, 1).await, ErrorKind::Overloaded);
    server.kill();
    disconnected(&client).await;
    assert_eq!(failure(&rows, 1).await, ErrorKind::Overloaded);
    hold.release();
    first.await.unwrap().unwrap();
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn the_queue_holds_ten_thousand_loads() {
    let (client, origin) = (without_redis().await, Origin::new());
    let rows = rows(&client, &origin).max_concurrent_loads(1).max_wait(secs(60)).build().unwrap();
    let _hold = origin.hold_next_load();
    let _reads: Vec<_> = (0..=10_000).map(|id| start_read(&rows, id)).collect();
    waiting(&client, 10_000).await;

    assert_eq!(failure(&rows, 20_000).await, ErrorKind::QueueFull);
    assert_eq!((origin.loads(), state(&client).running_loads), (1, 1));
}

#[tokio::test]
async fn a_load_beyond_the_rate_is_refused() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..2));
    let hourly = Rate::new(1, secs(3600));
    let rows = rows(&client, &origin).load_rate(hourly).max_wait(millis(100)).build().unwrap();
    version(&rows, 0).await;
    assert_eq!(failure(&rows, 1).await, ErrorKind::RateLimited);
    assert_eq!((version(&rows, 0).await, origin.loads()), (1, 1));
}

#[tokio::test]
async fn a_refusal_is_an_overload_also_behind_a_loader_and_a_failed_load_is_not() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..2));
    let rows = rows(&client, &origin)
        .load_rate(Rate::new(1, secs(3600)))
        .max_wait(millis(100))
        .build()
        .unwrap();
    let own_rows = rows.clone();
    let pages = client
        .keyspace::<u64, u64>("page")
        .loader(move |id| {
            let rows = own_rows.clone();
            async move { rows.get(&id).await.map(|row| row.map(|row| row.version)) }
        })
        .build()
        .unwrap();

    let failed = rows.get_with(&0, async || Err(std::io::Error::other("down"))).await;
    assert!(!failed.unwrap_err().is_overload());
    assert!(rows.get(&1).await.unwrap_err().is_overload());
    let error = pages.get(&1).await.unwrap_err();
    assert_eq!((error.kind(), error.is_overload()), (ErrorKind::Origin, true));
}

#[tokio::test]
async fn callers_go_ahead_of_background_work() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..3));
    let rows = rows(&client, &origin).max_concurrent_loads(1).build().unwrap();
    let (running, caller) = (origin.hold_next_load_of(0), origin.hold_next_load_of(2));
    let _first = start_read(&rows, 0);
    running.held().await;

    let overtake = async {
        waiting(&client, 1).await;
        let _read = start_read(&rows, 2);
        waiting(&client, 2).await;
        running.release();
        caller.held().await;
        assert_eq!(origin.loads_of(1), 0);
        caller.release();
    };
    let (summary, ()) = tokio::join!(async { rows.warm([1]).await }, overtake);
    assert_eq!((summary.progress.loaded, origin.peak_concurrency()), (1, 1));
}

#[tokio::test]
async fn with_a_limit_of_one_a_loader_may_read_another_key_of_its_keyspace() {
    let server = Server::start().await;
    for client in [without_redis().await, connect(server.url()).await] {
        let this = Arc::new(OnceLock::<Rows>::new());
        let weak = Arc::downgrade(&this);
        let loader = move |id: u64| {
            let rows = weak.upgrade().unwrap().get().unwrap().clone();
            async move {
                let below = if id == 0 { 0 } else { rows.get(&(id - 1)).await?.unwrap().version };
                Ok::<_, Error>(Some(Row { id, version: below + 1 }))
            }
        };
        let rows = client.keyspace("row").loader(loader).max_concurrent_loads(1).build().unwrap();
        let rows = this.get_or_init(|| rows);
        assert_eq!(timeout(PATIENCE, version(rows, 3)).await.unwrap(), 4);
    }
}

#[tokio::test]
async fn max_wait_holds_for_every_key_of_a_large_batch() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..3));
    let rows = rows(&client, &origin).max_concurrent_loads(1).max_wait(millis(50)).build().unwrap();
    let hold = origin.hold_next_load_of(0);
    let single = async {
        hold.held().await;
        let refusal = timeout(PATIENCE / 2, failure(&rows, 2)).await;
        hold.release();
        refusal
    };
    let (many, single) = tokio::join!(rows.get_many(&[0, 1, 2]), single);
    assert_eq!((single, many[0].is_ok()), (Ok(ErrorKind::Overloaded), true));
}

#[tokio::test]
async fn a_caller_does_not_wait_behind_the_pins() {
    let (client, origin) = (without_redis().await, Origin::with_rows(0..20));
    let rows = rows(&client, &origin).max_concurrent_loads(1).build().unwrap();
    let first = origin.hold_next_load();
    (0..20).for_each(|id| rows.pin(&id).unwrap());
    first.held().await;

    let reads: Vec<_> = (0..20).map(|id| start_read(&rows, id)).collect();
    waiting(&client, 19).await;
    first.release();
    assert!(join_all(reads).await.into_iter().all(|answer| answer.unwrap().is_ok()));
}

#[tokio::test]
async fn a_key_that_is_in_one_batch_twice_is_not_taken_for_absent() {
    let (client, origin) = (without_redis().await, Origin::with_rows([0]));
    let rows = rows(&client, &origin).batch_loader(origin.batch_loader());
    let rows = rows.batch_window(PATIENCE / 2).max_batch_size(2).build().unwrap();
    let again = async {
        rows.invalidate(&0).await.unwrap();
        version(&rows, 0).await
    };
    assert_eq!(tokio::join!(version(&rows, 0), again), (1, 1));
    assert_eq!(origin.batch_sizes(), [1]);
}
