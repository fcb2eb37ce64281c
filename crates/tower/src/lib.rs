//! Caches a route's responses in a [`seawall`] keyspace, for axum and anything else on tower.
//!
//! ```
//! use std::time::Duration;
//!
//! use axum::Router;
//! use axum::routing::get;
//! use seawall_tower::CacheLayer;
//!
//! # async fn product() {}
//! # fn routes(client: seawall::Client) -> Result<Router, seawall::Error> {
//! let cache = CacheLayer::new(client.keyspace("page").ttl(Duration::from_secs(60)))?;
//! let routes = Router::new().route("/products/{id}", get(product).layer(cache));
//! # Ok(routes) }
//! ```
//!
//! The handler runs as the page's loader. So however many ask for a cold page, it is called once, and the page
//! depends on all that it reads through seawall: invalidating a row invalidates the pages that showed it, on
//! every instance. A handler that queries the database itself calls [`seawall::depends_on`].
//!
//! **A hit skips the handler and its extractors, so check who may see a page outside this layer.** The
//! layer cannot see what an outer one adds, such as a session's `Set-Cookie`. A handler that reads a session or an
//! identity from the request's extensions needs [`per_user`](CacheLayer::per_user), or must answer `no-store`.
//!
//! # Defaults
//!
//! | Case | What happens |
//! |---|---|
//! | `GET` and `HEAD` | A 200 is stored under its scheme, host, path and query. The order of the query's parameters does not count |
//! | Any other method | Goes straight to the handler |
//! | `Authorization`, `Cookie` or `X-Api-Key` in the request | Bypasses the cache, unless the layer is [`per_user`](CacheLayer::per_user) or [`public`](CacheLayer::public) |
//! | `Range`, `If-Match`, `If-Unmodified-Since`, an upgrade or a body in the request | Bypasses the cache |
//! | The client's `no-cache` | Is ignored, or anybody could reach the database |
//! | `Set-Cookie`, `private`, `no-store` or `no-cache` in the response | It goes to its own caller alone |
//! | `Vary` or `Content-Encoding` for a header that [`vary`](CacheLayer::vary) does not list | The same. It counts as an uncacheable load, and is logged once |
//! | A body over 1 MiB, one that takes over a second or has trailers, or an event stream | The same, and the rest is streamed |
//! | A 5xx | Goes to its own caller, and counts as a failure of the origin. Requests that waited for it get its status without its body |
//! | `If-None-Match` | Gets 304 if the page has that `ETag`. A page without one is given a hash of its body |
//! | The origin guard refuses | 503 with `Retry-After` |
//! | The handler runs past `load_timeout`, which is 15 s for pages | 504 |
//!
//! A request that bypasses the cache still takes the guard's permit, so a made-up cookie cannot flood the
//! database. After a response that cannot be stored, requests for that page do not wait for each other for 2 s.
//!
//! Each answer says in `Cache-Status` where it came from, and a page has its `Age`. The keyspace's `ttl` is a
//! page's lifetime: `max-age` is left to the caches downstream.

mod answer;
mod body;
mod key;
mod layer;
mod page;
mod policy;
mod service;

pub use self::body::Body;
pub use self::key::PageKey;
pub use self::layer::CacheLayer;
pub use self::page::Page;
pub use self::service::Cache;
