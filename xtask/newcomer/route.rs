//! A cached route and a cached function, as a new user would write them. `cargo xtask package` runs it.

use axum::body::Body;
use axum::http::Request;
use axum::{Router, routing::get};
use seawall::{Client, Keyspace};
use tower::ServiceExt;

#[derive(Clone, seawall::Key)]
struct Name(u32);

#[seawall::cached(names, skip(names))]
async fn text_of(names: &Keyspace<Name, String>, name: Name) -> anyhow::Result<String> {
    Ok(format!("name {}", name.0))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::builder("newcomer").build().await?;
    let names = client.keyspace("name").build()?;
    let page = move || async move { text_of(&names, Name(7)).await.unwrap().to_string() };
    let cache = seawall_tower::CacheLayer::new(client.keyspace("page"))?;
    let routes = Router::new().route("/", get(page).layer(cache));
    for _ in 0..2 {
        let response = routes.clone().oneshot(Request::new(Body::empty())).await?;
        println!("{}", response.headers()["cache-status"].to_str()?);
    }
    Ok(())
}
