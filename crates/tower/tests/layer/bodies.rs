//! A body that is too large, too slow or broken is passed on, and never stored in part.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::site::{Site, layer};

#[tokio::test(start_paused = true)]
async fn a_body_of_100_mb_is_streamed_with_little_over_a_megabyte_held() {
    let made = Arc::<AtomicUsize>::default();
    let own_made = Arc::clone(&made);
    let site = Site::new(layer(|it| it).await, move |_, _| {
        let made = Arc::clone(&own_made);
        Body::from_stream(stream::iter(0..1000).map(move |_| {
            made.fetch_add(100_000, SeqCst);
            io::Result::Ok(Bytes::from_static(&[7; 100_000]))
        }))
    });
    let mut received = 0;
    for _ in 0..2 {
        let mut chunks = site.send("/export", &[]).await.into_body().into_data_stream();
        while let Some(chunk) = chunks.next().await {
            assert!(made.load(SeqCst) - received <= 1_100_000);
            received += chunk.unwrap().len();
        }
    }
    assert_eq!((received, site.calls()), (200_000_000, 2));
}

#[tokio::test(start_paused = true)]
async fn an_event_stream_begins_at_once_and_another_endless_body_after_a_second() {
    for (kind, delay) in [("text/event-stream", 10), ("text/plain", 1010)] {
        let endless =
            || Body::from_stream(stream::iter([io::Result::Ok("first")]).chain(stream::pending()));
        let site =
            Site::new(layer(|it| it).await, move |_, _| ([("content-type", kind)], endless()));
        let began = Instant::now();
        let mut chunks = site.send("/events", &[]).await.into_body().into_data_stream();
        assert_eq!(chunks.next().await.unwrap().unwrap(), "first");
        assert_eq!(began.elapsed().as_millis(), delay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_off_reaches_its_caller_so_and_nobody_else() {
    let site = Site::new(layer(|it| it).await, |call, _| {
        let end = if call == 1 { Err(io::Error::other("broken")) } else { Ok(" and end") };
        Body::from_stream(stream::iter([Ok("start"), end]))
    });
    let (first, second) = tokio::join!(site.send("/page", &[]), site.body("/page", &[]));
    assert!(to_bytes(first.into_body(), usize::MAX).await.is_err());
    assert_eq!(second, "start and end");
}

#[tokio::test(start_paused = true)]
async fn when_a_client_hangs_up_a_request_that_waited_for_it_calls_the_handler() {
    let site = Site::new(layer(|it| it).await, |call, _| call.to_string());
    let (gone, patient) = tokio::join!(
        timeout(Duration::from_millis(5), site.body("/page", &[])),
        site.body("/page", &[])
    );
    assert!(gone.is_err());
    assert_eq!([patient, site.body("/page", &[]).await], ["2", "2"]);
}
