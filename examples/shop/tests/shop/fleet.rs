//! Two copies of the shop on one PostgreSQL and one Redis.

use seawall_tests::{Database, Postgres, Server, eventually};
use serde_json::{Value, json};

use crate::PATIENCE;
use crate::service::Service;

const KETTLE: &str = "/tenants/1/products/1";
const TEAPOT: &str = "/tenants/1/products/2";
const LIST: &str = "/tenants/1/products";

struct Fleet {
    a: Service,
    b: Service,
    redis: Server,
    postgres: Postgres,
}

impl Fleet {
    async fn start() -> Self {
        let (postgres, redis) = (Postgres::start().await, Server::start().await);
        let arguments = ["--database", &postgres.url(), "--redis", &redis.url()];
        let (a, b) = (Service::start(&arguments).await, Service::start(&arguments).await);
        tokio::join!(a.until_ready(), b.until_ready());
        Self { a, b, redis, postgres }
    }
}

/// `PATIENCE` is shorter than every lifetime in `shop.toml`, so expiry cannot be the cause.
async fn until_shown(service: &Service, path: &str, pointer: &str, value: Value) {
    let shown = async || service.read(path).await.pointer(pointer) == Some(&value);
    eventually(&format!("{path} shows {value}"), PATIENCE, shown).await;
}

#[tokio::test]
async fn an_update_through_one_copy_is_read_through_the_other() {
    let Fleet { a, b, .. } = &Fleet::start().await;
    for service in [a, b] {
        assert_eq!(service.read(KETTLE).await["cents"], 2400);
        assert_eq!(service.read(TEAPOT).await["cents"], 1800);
        assert_eq!(service.read(LIST).await[0]["cents"], 2400);
        assert_eq!(service.read("/banner").await, "Welcome");
    }
    let loads = b.metric(&["seawall_loads_total", "\"product\""]).await;
    assert_eq!(loads, 0.0, "the second copy reads what the first has cached");

    assert_eq!(a.put(KETTLE, json!({ "name": "Kettle", "cents": 3000 })).await, 204);
    assert_eq!(a.read(KETTLE).await["cents"], 3000);
    assert_eq!(b.read(KETTLE).await["cents"], 3000);
    assert_eq!(b.read(LIST).await[0]["cents"], 3000);

    assert_eq!(b.post("/tenants/1/discount", json!({ "percent": 50 })).await, 204);
    assert_eq!(b.read(TEAPOT).await["cents"], 900);
    until_shown(a, KETTLE, "/cents", json!(1500)).await;
    until_shown(a, TEAPOT, "/cents", json!(900)).await;
    until_shown(a, LIST, "/1/cents", json!(900)).await;

    assert_eq!(a.put("/banner", json!("Half price")).await, 204);
    until_shown(b, "/banner", "", json!("Half price")).await;
}

#[tokio::test]
async fn a_user_who_has_just_registered_is_found_on_both_copies() {
    let Fleet { a, b, .. } = &Fleet::start().await;
    for (number, (here, there)) in [(a, b), (b, a)].repeat(5).into_iter().enumerate() {
        let user = json!({ "login": format!("user{number}"), "name": "A customer" });
        let path = format!("/users/user{number}");
        for service in [here, there] {
            assert_eq!(service.status(&path).await, 404);
        }
        assert_eq!(here.post("/users", user.clone()).await, 201);
        assert_eq!(there.read(&path).await, user);
        assert_eq!(here.read(&path).await, user);
    }
    for service in [a, b] {
        let rejected = service.metric(&["seawall_reads_total", "\"user\"", "\"filter\""]).await;
        assert_eq!(rejected, 10.0, "the filter answered while they were unknown");
    }
}

#[tokio::test]
async fn both_copies_keep_answering_when_redis_is_killed() {
    let Fleet { a, b, redis, .. } = &Fleet::start().await;
    for service in [a, b] {
        service.read(KETTLE).await;
    }

    redis.kill();
    let user = json!({ "login": "latecomer", "name": "A customer" });
    assert_eq!(a.post("/users", user.clone()).await, 201);
    for service in [a, b] {
        assert_eq!(service.read(KETTLE).await["cents"], 2400);
        assert_eq!(service.read(TEAPOT).await["cents"], 1800);
        assert_eq!(service.read(LIST).await[1]["name"], "Teapot");
        assert_eq!(service.read("/banner").await, "Welcome");
        assert_eq!(service.read("/users/latecomer").await, user);
        for number in 0..20 {
            let status = service.status(&format!("/users/unknown{number}")).await;
            assert_eq!(status, 404, "{}", service.log());
        }
        until_shown(service, "/health", "/healthy", json!(false)).await;
    }
    assert_eq!(a.put(KETTLE, json!({ "name": "Kettle", "cents": 3000 })).await, 204);
    assert_eq!(a.read(KETTLE).await["cents"], 3000);

    redis.restart().await;
    until_shown(b, KETTLE, "/cents", json!(3000)).await;
    tokio::join!(a.until_ready(), b.until_ready());
    assert_eq!(b.read("/users/latecomer").await, user);
}

#[tokio::test]
async fn without_the_database_what_is_cached_is_served_and_the_rest_is_503() {
    let Fleet { a, b, postgres, .. } = &mut Fleet::start().await;
    a.read(KETTLE).await;

    postgres.kill();
    assert_eq!(b.read(KETTLE).await["cents"], 2400);
    assert_eq!(b.read("/banner").await, "Welcome", "it is pinned, though nobody had read it");
    let statuses = tokio::join!(
        b.status(TEAPOT),
        b.status("/tenants/1/products/99"),
        b.put("/banner", json!("Closed")),
    );
    assert_eq!(statuses, (503, 503, 503));
}
