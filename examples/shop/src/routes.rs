//! The HTTP interface.

use std::sync::Arc;

use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::Instrument;

use crate::database::{Product, Tenant, User};
use crate::failure::Failure;
use crate::shop::{HOME, Shop, is_login};

type App = State<Arc<Shop>>;
type Answer<T = Response> = Result<T, Failure>;

pub(crate) fn router(shop: Arc<Shop>, registry: Registry) -> Router {
    // A page goes with every row that its handler has read.
    let cached = || shop.pages.clone();
    Router::new()
        .route("/users", post(register))
        .route("/users/{login}", get(user))
        .route("/tenants/{tenant}/products", get(products).layer(cached()))
        .route("/tenants/{tenant}/products/{id}", get(product).layer(cached()).put(put_product))
        .route("/tenants/{tenant}/discount", post(discount))
        .route("/banner", get(banner).put(set_banner))
        .route_layer(middleware::from_fn(traced))
        .route("/health", get(health))
        .route("/diagnosis", get(diagnosis))
        .route("/metrics", get(metrics).with_state(registry))
        .with_state(shop)
}

async fn user(shop: App, Path(login): Path<String>) -> Answer {
    found(shop.users.get_scoped(&login, || shop.loader.user(&login)).await?)
}

async fn register(shop: App, Json(user): Json<User>) -> Answer<StatusCode> {
    require(is_login(&user.login), "a login has 1 to 32 letters and digits")?;
    require_line(&user.name)?;
    shop.register(user).await?;
    Ok(StatusCode::CREATED)
}

async fn products(shop: App, Path(tenant): Path<Tenant>) -> Answer {
    found(shop.list(tenant).await?)
}

async fn product(shop: App, Path(key): Path<(Tenant, i64)>) -> Answer {
    found(shop.products.get(&key).await?)
}

#[derive(Deserialize)]
struct Offer {
    name: String,
    cents: u32,
}

async fn put_product(
    shop: App,
    Path((tenant, id)): Path<(Tenant, i64)>,
    Json(Offer { name, cents }): Json<Offer>,
) -> Answer<StatusCode> {
    require(id > 0, "an id is above zero")?;
    require_line(&name)?;
    shop.put_product(tenant, Product { id, name, cents: cents.into() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Discount {
    percent: u8,
}

async fn discount(
    shop: App,
    Path(tenant): Path<Tenant>,
    Json(Discount { percent }): Json<Discount>,
) -> Answer<StatusCode> {
    require(percent <= 100, "a discount is at most 100 percent")?;
    shop.discount(tenant, percent).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn banner(shop: App) -> Answer {
    found(shop.banners.get(HOME).await?)
}

async fn set_banner(shop: App, Json(message): Json<String>) -> Answer<StatusCode> {
    require_line(&message)?;
    shop.set_banner(message).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Always 200. Every copy loses Redis at the same moment, and they all go on answering, so a
/// failing probe would only turn a cache outage into a total one.
async fn health(shop: App) -> Response {
    let health = shop.client.health();
    Json(json!({ "healthy": health.is_healthy(), "cache": health })).into_response()
}

async fn diagnosis(shop: App) -> Response {
    Json(shop.client.diagnose()).into_response()
}

async fn metrics(registry: State<Registry>) -> Answer {
    let text = TextEncoder::new().encode_to_string(&registry.gather());
    let text = text.map_err(|error| Failure::Unavailable(error.into()))?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}

/// The parent of seawall's spans. It names the route and not the path, which holds a key.
async fn traced(route: MatchedPath, request: Request, next: Next) -> Response {
    let span = tracing::info_span!("request", method = %request.method(), route = route.as_str());
    next.run(request).instrument(span).await
}

fn found(row: Option<Arc<impl Serialize>>) -> Answer {
    Ok(Json(&*row.ok_or(Failure::NotFound)?).into_response())
}

fn require(holds: bool, problem: &'static str) -> Answer<()> {
    if holds { Ok(()) } else { Err(Failure::Invalid(problem)) }
}

fn require_line(text: &str) -> Answer<()> {
    let is_line = (1..=200).contains(&text.len()) && !text.contains(char::is_control);
    require(is_line, "a name or a message is one line of 1 to 200 bytes")
}
