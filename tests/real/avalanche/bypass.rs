//! Turning the cache off on one instance.

use seawall::{Delivery, Mode};

use super::*;

#[tokio::test]
async fn reads_go_to_the_origin_under_its_guard_and_store_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).max_concurrent_loads(2).build().unwrap();
    prime(&rows, &server, 0..1).await;
    rows.set_mode(Mode::Bypass);
    assert_eq!(state(&client).mode, Mode::Bypass);

    origin.set_latency(millis(2));
    for _ in 0..2 {
        for answer in read_all(&rows, 0..20).await {
            assert_eq!(answer.unwrap().source(), Source::Origin);
        }
    }
    assert_eq!((origin.loads(), origin.peak_concurrency()), (41, 2));
    assert_eq!(server.keys("shop:row:*").await, [b"shop:row:0"]);

    rows.set_mode(Mode::Normal);
    assert_eq!((source(&rows, 0).await, source(&rows, 1).await), (Source::L2, Source::Origin));
}

#[tokio::test]
async fn writes_still_invalidate() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let caching = rows(&connect(server.url()).await, &origin).build().unwrap();
    let bypassed = rows(&connect(server.url()).await, &origin).mode(Mode::Bypass).build().unwrap();
    prime(&caching, &server, 0..2).await;

    origin.bump(0);
    assert_eq!(bypassed.invalidate(&0).await.unwrap(), Delivery::Confirmed);
    assert_eq!(bypassed.set(&1, origin.bump(1)).await.unwrap(), Delivery::Confirmed);
    assert!(server.keys("shop:row:*").await.is_empty());
    eventually("the other instance hears", PATIENCE, async || {
        version(&caching, 0).await == 2 && version(&caching, 1).await == 2
    })
    .await;
}
