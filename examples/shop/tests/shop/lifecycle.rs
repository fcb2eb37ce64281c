//! Starting and stopping.

use std::fs;

use rustix::process::Signal;
use seawall_tests::{Database, Postgres, Server, eventually};
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::PATIENCE;
use crate::service::{Service, command};

#[tokio::test]
async fn a_write_that_is_running_at_sigterm_is_finished_and_invalidated() {
    let (postgres, redis) = (Postgres::start().await, Server::start().await);
    let mut shop = Service::start(&["--database", &postgres.url(), "--redis", &redis.url()]).await;
    let cached = async || redis.command(["EXISTS", "shop:product:1:1"]).await.integer() == 1;
    shop.until_ready().await;
    shop.read("/tenants/1/products/1").await;
    assert!(cached().await);

    // The lock holds the write back until the shop has stopped listening.
    let mut gate = PgConnection::connect(&postgres.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; LOCK products IN SHARE MODE").execute(&mut gate).await.unwrap();
    let write = shop.put("/tenants/1/products/1", json!({ "name": "Kettle", "cents": 3000 }));
    let stop = async {
        eventually("the write waits for the lock", PATIENCE, async || {
            let waiting = sqlx::query("SELECT 1 FROM pg_locks WHERE NOT granted");
            waiting.fetch_optional(&mut gate).await.unwrap().is_some()
        })
        .await;
        shop.signal(Signal::TERM);
        let address = shop.url.strip_prefix("http://").unwrap();
        let closed = async || TcpStream::connect(address).await.is_err();
        eventually("the shop stops listening", PATIENCE, closed).await;
        sqlx::raw_sql("COMMIT").execute(&mut gate).await.unwrap();
    };
    assert_eq!(tokio::join!(write, stop).0, 204);

    shop.until_stopped().await;
    assert!(!cached().await);
    assert!(shop.log().contains("every invalidation confirmed"), "{}", shop.log());
}

#[tokio::test]
async fn stopping_without_redis_says_what_was_not_confirmed() {
    let redis = Server::start().await;
    let mut shop = Service::start(&["--redis", &redis.url()]).await;
    redis.kill();
    assert_eq!(shop.put("/banner", json!("Closed")).await, 204);

    shop.signal(Signal::INT);
    shop.until_stopped().await;
    assert!(shop.log().contains("Redis did not confirm lost=1"), "{}", shop.log());
}

#[tokio::test]
async fn a_mistake_in_the_configuration_stops_the_start_and_is_named() {
    for (addition, name) in [
        ("[cache.keyspaces.usr]\nttl = '1m'", "usr"),
        ("[cache.keyspaces.user.breaker]\nthreshhold = 0.5", "threshhold"),
        ("[cache]\npasword = 'hunter2'", "pasword"),
    ] {
        let directory = TempDir::new().unwrap();
        let config = format!("{}\n{addition}", include_str!("../../shop.toml"));
        fs::write(directory.path().join("shop.toml"), config).unwrap();
        let run = command(&directory).args(["--config", "shop.toml"]).output();
        let output = timeout(PATIENCE, run).await.expect("the shop exits").unwrap();

        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{complaint}");
        assert!(complaint.contains(name) && !complaint.contains("hunter2"), "{complaint}");
    }
}
