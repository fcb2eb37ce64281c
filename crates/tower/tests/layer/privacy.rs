//! Nobody gets another's response, also not by waiting for the same load.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::site::{Site, header, layer};

/// Fifty users ask at once, twice, and each must be told their own name.
async fn each_gets_their_own(site: &Site, path: &str, name: &str) {
    let ask = async |user: u32| {
        assert_eq!(site.body(path, &[(name, &user.to_string())]).await, user.to_string())
    };
    for _ in 0..2 {
        let began = Instant::now();
        join_all((0..50).map(&ask)).await;
        assert!(began.elapsed() < Duration::from_millis(100), "they have queued");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_credentials_neither_gets_a_page_nor_leaves_one() {
    for name in ["cookie", "authorization", "x-api-key"] {
        let site = Site::new(layer(|it| it).await, move |_, it| header(&it, name));
        each_gets_their_own(&site, "/account", name).await;
        assert_eq!(site.body("/account", &[]).await, "");
        each_gets_their_own(&site, "/account", name).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_not_for_everybody_reaches_only_its_own_caller() {
    for (status, name, value, counts) in [
        (200, "set-cookie", "session=1", false),
        (200, "cache-control", "max-age=5, Private", false),
        (200, "cache-control", "no-store", false),
        (200, "cache-control", "no-cache=\"x\"", false),
        (403, "x", "x", false),
        (200, "vary", "x-user", true),
        (200, "vary", "*", true),
        (200, "content-encoding", "gzip", true),
    ] {
        let (cache, status) = (layer(|it| it).await, StatusCode::from_u16(status).unwrap());
        let site =
            Site::new(cache.clone(), move |_, it| (status, [(name, value)], header(&it, "x-user")));
        each_gets_their_own(&site, "/page", "x-user").await;
        assert_eq!(site.calls(), 100, "{name}: {value}");
        assert_eq!(cache.pages().stats().uncacheable_loads > 0, counts, "{name}: {value}");
    }
}

#[tokio::test(start_paused = true)]
async fn per_user_keeps_a_page_for_each_and_public_hides_who_asks() {
    let identify = |it: &axum::http::request::Parts| {
        Some(it.headers.get("cookie")?.to_str().ok()?.to_owned()).filter(|name| name != "forged")
    };
    let site = Site::new(layer(|it| it).await.per_user(identify), |_, it| header(&it, "cookie"));
    each_gets_their_own(&site, "/account", "cookie").await;
    assert_eq!(site.calls(), 50);
    assert_eq!(site.ask("/account", &[("cookie", "1")]).await.headers["cache-control"], "private");
    assert_eq!(
        [site.body("/account", &[("cookie", "forged")]).await, site.body("/account", &[]).await],
        ["forged", ""]
    );

    let cache = layer(|it| it).await.per_user(|_| Some("ann".into()));
    let site = Site::new(cache, |_, it| ([("vary", "cookie")], header(&it, "cookie")));
    each_gets_their_own(&site, "/account", "cookie").await;

    let site = Site::new(layer(|it| it).await.public(), |call, it| {
        format!("{call}{}", header(&it, "cookie"))
    });
    assert_eq!(
        [site.body("/home", &[("cookie", "a")]).await, site.body("/home", &[]).await],
        ["1", "1"]
    );
}
