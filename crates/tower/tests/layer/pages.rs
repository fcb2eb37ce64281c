//! Which requests get one page, and what its headers say.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::ACCEPT_LANGUAGE;
use axum::routing::get;
use futures_util::future::join_all;
use seawall::{Client, TestClock};
use seawall_tests::{Origin, Server};
use seawall_tower::CacheLayer;
use tokio::time::sleep;

use crate::site::{Site, header, layer, layer_with_clock};

#[tokio::test(start_paused = true)]
async fn each_page_is_cached_once_under_its_host_whole_path_and_query() {
    let mut site = Site::new(layer(|it| it).await, |call, _| call.to_string());
    site.router = Router::new().nest("/a", site.router.clone()).nest("/b", site.router);
    let long = |end: char| format!("/a/{}{end}", "x".repeat(8192));
    let requests = [
        ("/a/1", &[][..], "1"),
        ("/b/1", &[], "2"),
        ("/a/1", &[("cache-control", "no-cache")], "1"),
        ("/a/1", &[("host", "one.test")], "3"),
        ("/a/1", &[("host", "two.test")], "4"),
        ("http://one.test/a/1", &[("upgrade", "h2c")], "3"),
        ("/a/1", &[("host", "one.test"), ("x-forwarded-host", "three.test")], "5"),
        ("/a/1", &[("host", "one.test"), ("forwarded", "for=192.0.2.1;proto=https")], "6"),
        ("/a/1", &[("host", "one.test"), ("forwarded", "for=192.0.2.2;proto=https")], "6"),
        ("/a/1?x=1&y=2&x=3", &[], "7"),
        ("/a/1?y=2&x=1&x=3", &[], "7"),
        ("/a/1?x=3&y=2&%78=1", &[], "8"),
        (&long('a'), &[], "9"),
        (&long('b'), &[], "10"),
        (&long('a'), &[], "9"),
        ("PUT /a/1", &[], "11"),
    ];
    for (line, headers, expected) in requests {
        assert_eq!(site.body(line, headers).await, expected, "{line:.40} {headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn head_and_a_known_etag_are_answered_from_the_page_even_if_they_come_first() {
    let clock = TestClock::new();
    let site = Site::new(layer_with_clock(&clock, |it| it).await, |_, it| {
        format!("{} {}", it.method(), header(&it, "if-none-match"))
    });

    let head = site.ask("HEAD /page", &[("if-none-match", "\"other\"")]).await;
    assert_eq!((&*head.body, head.headers["content-length"].to_str().unwrap()), ("", "4"));
    assert_eq!(head.headers["cache-status"], "seawall; fwd=miss; stored");

    clock.advance(Duration::from_secs(3));
    let page = site.ask("/page", &[]).await;
    assert_eq!(page.body, "GET ");
    assert_eq!([&page.headers["age"], &page.headers["cache-status"]], ["3", "seawall; hit"]);

    let known = format!("\"other\", W/{}", page.headers["etag"].to_str().unwrap());
    for path in ["/page", "/cold-page-with-the-same-body"] {
        let answer = site.ask(path, &[("if-none-match", &known)]).await;
        assert_eq!((answer.status, &*answer.body), (StatusCode::NOT_MODIFIED, ""));
        assert_eq!(answer.headers["etag"], page.headers["etag"]);
    }
    assert_eq!(site.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn declared_headers_parameters_and_statuses_count_and_the_handler_sees_no_other_parameter() {
    let cache =
        layer(|it| it.ttl(Duration::from_secs(1))).await.vary([ACCEPT_LANGUAGE]).query(["page"]);
    let site = Site::new(cache.statuses([StatusCode::NOT_FOUND]), |_, it| {
        (StatusCode::NOT_FOUND, format!("{} {}", it.uri(), header(&it, "accept-language")))
    });

    assert_eq!(site.body("/list?junk=1&page=2", &[]).await, "/list?page=2 ");
    assert_eq!(site.body("/list?page=2&junk=2", &[]).await, "/list?page=2 ");
    let german = site.ask("/list?page=2", &[("accept-language", "de")]).await;

    assert_eq!((german.status, &*german.body), (StatusCode::NOT_FOUND, "/list?page=2 de"));
    assert_eq!(german.headers["vary"], "accept-language");
    assert_eq!(site.calls(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_cold_page_is_made_once_for_two_instances_and_goes_with_its_row() {
    let (redis, origin, mut sites) = (Server::start().await, Origin::with_rows([1]), Vec::new());
    let calls = Origin::with_rows([1]);
    for _ in 0..2 {
        let client =
            Client::builder("shop").redis(redis.url()).command_timeout(Duration::from_secs(5));
        let client = client.build().await.unwrap();
        let rows = client.keyspace("row").loader(origin.loader()).build().unwrap();
        let (own_rows, count) = (rows.clone(), calls.loader());
        let handler = move || async move {
            count(1).await.unwrap();
            sleep(Duration::from_millis(900)).await;
            own_rows.get(&1).await.unwrap().unwrap().version.to_string()
        };
        let cache =
            CacheLayer::new(client.keyspace("page").max_wait(Duration::from_secs(20))).unwrap();
        let mut site = Site::new(cache.clone(), |_, _| ());
        site.router = Router::new().route("/page", get(handler).layer(cache));
        sites.push((site, rows));
    }

    let bodies = join_all((0..2000).map(|number| sites[number % 2].0.body("/page", &[]))).await;
    assert!(bodies.iter().all(|body| body == "1"));
    assert_eq!(calls.loads(), 1);

    origin.bump(1);
    sites[0].1.invalidate(&1).await.unwrap();
    assert_eq!(sites[1].0.body("/page", &[]).await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_not_stored_still_has_its_length_and_its_304() {
    let site = Site::new(layer(|it| it).await, |_, _| {
        ([("cache-control", "no-cache"), ("etag", "\"a\"")], "page")
    });
    assert_eq!(site.ask("HEAD /one", &[]).await.headers["content-length"], "4");
    assert_eq!(
        site.ask("/two", &[("if-none-match", "\"a\"")]).await.status,
        StatusCode::NOT_MODIFIED
    );
}
