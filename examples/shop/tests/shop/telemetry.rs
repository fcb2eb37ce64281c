//! What the shop tells its operators.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::Uri;
use parking_lot::Mutex;
use rustix::process::Signal;
use seawall_tests::eventually;
use serde_json::json;
use tokio::net::TcpListener;

use crate::PATIENCE;
use crate::service::Service;

#[tokio::test]
async fn metrics_count_reads_by_where_they_were_answered() {
    let shop = Service::start(&[]).await;
    for _ in 0..5 {
        shop.read("/tenants/1/products/1").await;
    }
    assert_eq!(shop.metric(&["seawall_reads_total", "\"page\""]).await, 5.0);
    assert!(shop.metric(&["seawall_reads_total", "\"page\"", "\"l1\""]).await > 0.0);
    assert_eq!(shop.metric(&["seawall_loads_total", "\"product\""]).await, 1.0);
}

#[tokio::test]
async fn the_diagnosis_names_a_crawl_of_absent_ids() {
    let shop = Service::start(&[]).await;
    let names_it = async || shop.read("/diagnosis").await.to_string().contains("penetration");
    assert!(!names_it().await);

    for id in 1_000..1_200 {
        assert_eq!(shop.status(&format!("/tenants/1/products/{id}")).await, 404);
    }
    eventually("the diagnosis is penetration", PATIENCE, names_it).await;
}

#[tokio::test]
async fn a_collector_has_the_metrics_and_spans_when_the_shop_has_stopped() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let inbox = Arc::clone(&received);
    let collect = async move |uri: Uri, body: Bytes| inbox.lock().push((uri, body));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(collect)).into_future());

    let mut shop = Service::start(&["--otlp", &endpoint]).await;
    assert_eq!(shop.post("/users", json!({ "login": "hidden", "name": "Private" })).await, 201);
    shop.read("/users/hidden").await;
    shop.signal(Signal::TERM);
    shop.until_stopped().await;

    // Protocol buffers carry strings as they are.
    let text_at = |path: &str| -> String {
        let received = received.lock();
        let bodies = received.iter().filter(|(uri, _)| uri.path() == path);
        bodies.map(|(_, body)| String::from_utf8_lossy(body)).collect()
    };
    let (metrics, traces) = (text_at("/v1/metrics"), text_at("/v1/traces"));
    assert!(metrics.contains("seawall.reads"), "{metrics:?}");
    assert!(traces.contains("/users/{login}") && traces.contains("seawall.load"), "{traces:?}");
    // The attribute `keys`, whose value is field 3 of an `AnyValue`: the integer 1.
    assert!(traces.contains("\x04keys\x12\x02\x18\x01"), "{traces:?}");
    for text in [metrics, traces] {
        assert!(!text.contains("hidden") && !text.contains("Private"), "{text:?}");
    }
}
