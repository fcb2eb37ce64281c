//! A handler that fails, and a guard that refuses.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::future::join_all;
use seawall::TestClock;

use crate::site::{Site, layer, layer_with_clock};

#[tokio::test(start_paused = true)]
async fn a_5xx_is_passed_on_and_not_stored_and_a_stale_page_can_stand_in() {
    let (second, clock) = (Duration::from_secs(1), TestClock::new());
    let site = Site::new(
        layer_with_clock(&clock, |it| it.ttl(second).stale_if_error(60 * second)).await,
        |call, _| match call {
            2 => (StatusCode::OK, "page"),
            _ => (StatusCode::BAD_GATEWAY, "a secret cause"),
        },
    );

    let (own, waiter) = tokio::join!(site.ask("/page", &[]), site.ask("/page", &[]));
    assert_eq!((own.status, &*own.body), (StatusCode::BAD_GATEWAY, "a secret cause"));
    assert_eq!((waiter.status, &*waiter.body), (StatusCode::BAD_GATEWAY, ""));
    assert_eq!(site.body("/page", &[]).await, "page");

    clock.advance(2 * second);
    let stale = site.ask("/page", &[]).await;
    assert_eq!((&*stale.body, site.calls()), ("page", 3));
    assert_eq!(stale.headers["cache-status"], "seawall; hit; detail=stale");
}

#[tokio::test(start_paused = true)]
async fn what_the_guard_refuses_gets_503_with_a_cookie_or_without() {
    let cache = layer(|it| it.max_concurrent_loads(1).max_wait(Duration::from_millis(15))).await;
    let site = Site::new(cache, |_, _| "page");
    for headers in [&[][..], &[("cookie", "junk")]] {
        let answers =
            join_all((0..10).map(async |page| site.ask(&format!("/{page}"), headers).await)).await;
        let refused = Vec::from_iter(answers.iter().filter(|it| it.status != StatusCode::OK));
        assert_eq!(refused.len(), 8);
        assert!(refused.iter().all(|it| it.status == 503 && it.headers["retry-after"] == "1"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_runs_past_the_load_timeout_gets_504() {
    let site =
        Site::new(layer(|it| it.load_timeout(Duration::from_millis(5))).await, |_, _| "page");
    assert_eq!(site.ask("/page", &[]).await.status, StatusCode::GATEWAY_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn one_bad_url_that_users_keep_asking_for_does_not_open_the_breaker() {
    let site = Site::new(layer(|it| it).await, |_, it| match it.uri().path() {
        "/bad" => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::OK,
    });
    for _ in 0..100 {
        assert_eq!(
            site.ask("/bad", &[("cookie", "a")]).await.status,
            StatusCode::INTERNAL_SERVER_ERROR
        );
    }
    assert_eq!(site.ask("/good", &[("cookie", "a")]).await.status, StatusCode::OK);
}
