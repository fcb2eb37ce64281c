//! A router whose handler counts its calls, and a way to ask it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use seawall::{Client, KeyspaceBuilder, TestClock};
use seawall_tower::{CacheLayer, Page, PageKey};
use tokio::time::sleep;
use tower_service::Service;

pub(crate) type Pages = KeyspaceBuilder<PageKey, Page>;

pub(crate) async fn layer(more: impl FnOnce(Pages) -> Pages) -> CacheLayer {
    layer_with_clock(&TestClock::new(), more).await
}

pub(crate) async fn layer_with_clock(
    clock: &TestClock,
    more: impl FnOnce(Pages) -> Pages,
) -> CacheLayer {
    let client = Client::builder("shop").clock(clock).build().await.unwrap();
    CacheLayer::new(more(client.keyspace("page"))).unwrap()
}

#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) router: Router,
    calls: Arc<AtomicU32>,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

impl Site {
    /// Every path has this handler, which takes 10 ms and is told the number of its call.
    pub(crate) fn new<R: IntoResponse>(
        cache: CacheLayer,
        handler: impl Fn(u32, Request) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        let calls = Arc::<AtomicU32>::default();
        let counted = {
            let calls = Arc::clone(&calls);
            move |request| async move {
                let call = calls.fetch_add(1, SeqCst) + 1;
                sleep(Duration::from_millis(10)).await;
                handler(call, request).into_response()
            }
        };
        Self { router: Router::new().route("/{*path}", any(counted).layer(cache)), calls }
    }

    pub(crate) fn calls(&self) -> u32 {
        self.calls.load(SeqCst)
    }

    /// `line` is a URI, with a method before it unless that is `GET`.
    pub(crate) async fn send(&self, line: &str, headers: &[(&str, &str)]) -> Response {
        let (method, uri) = line.split_once(' ').unwrap_or(("GET", line));
        let request =
            headers.iter().fold(Request::builder(), |it, (name, value)| it.header(*name, *value));
        self.router
            .clone()
            .call(request.method(method).uri(uri).body(Body::empty()).unwrap())
            .await
            .unwrap()
    }

    pub(crate) async fn ask(&self, line: &str, headers: &[(&str, &str)]) -> Answer {
        let (head, body) = self.send(line, headers).await.into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Answer { status: head.status, headers: head.headers, body }
    }

    pub(crate) async fn body(&self, line: &str, headers: &[(&str, &str)]) -> String {
        self.ask(line, headers).await.body
    }
}

pub(crate) fn header(request: &Request, name: &str) -> String {
    request.headers().get(name).map_or("", |it| it.to_str().unwrap()).into()
}
