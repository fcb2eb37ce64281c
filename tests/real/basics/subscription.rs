//! A subscription that fails, loudly or silently, keeps no old value.

use std::time::Duration;

use seawall::{Client, Delivery, ErrorKind, Source};
use seawall_tests::{Deployment, Link, Origin, Server, eventually, on_every_topology};

use crate::instance::{BUS, Instance, PATIENCE, TAG_LOG};

const BOUND: Duration = Duration::from_secs(3);

/// The reader has row 1 in L1, and misses the notice of its invalidation.
async fn assert_recovers(reader: &Instance, writer: &Instance, origin: &Origin) {
    origin.bump(1);
    assert_eq!(writer.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    assert_eq!(reader.version(1).await, Some(2));

    reader.reconnects().await;
    let trusts = async || reader.source(1).await == Source::L1;
    eventually("L1 is trusted again", PATIENCE, trusts).await;
    origin.bump(1);
    reader.hears(writer.invalidate(&1)).await;
    assert_eq!(reader.version(1).await, Some(3));
}

async fn a_killed_subscriber_drops_the_old_value_and_hears_again(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows([1]));
    let (a, b) = (Instance::start(&url, &origin).await, Instance::start(&url, &origin).await);
    assert_eq!(a.version(1).await, Some(1));
    a.holds(1).await;

    let killed = deployment.command_for(TAG_LOG, ["CLIENT", "KILL", "TYPE", "pubsub"]).await;
    assert!(killed.integer() >= 2);

    assert_recovers(&a, &b, &origin).await;
}
on_every_topology!(a_killed_subscriber_drops_the_old_value_and_hears_again);

#[tokio::test]
async fn a_silent_subscriber_drops_the_old_value_and_hears_again() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    assert_eq!(a.version(1).await, Some(1));
    a.holds(1).await;

    link.silence_current_subscribers();

    assert_recovers(&a, &b, &origin).await;
}

async fn server_with_user(rules: &str) -> (Server, String) {
    let server = Server::builder().user("shop", "secret", rules).start().await;
    let url = format!("redis://shop:secret@{}", server.address());
    (server, url)
}

#[tokio::test]
async fn a_refused_subscription_is_reported_and_never_trusted() {
    let (server, url) = server_with_user("~* &* +@all -subscribe").await;
    let origin = Origin::with_rows([1]);
    let a = Instance::start(&url, &origin).await;
    let b = Instance::start(&server.url(), &origin).await;

    let health = a.client.health();
    assert!(!health.is_healthy());
    let problem = health.subscription_problem.unwrap();
    assert!(problem.contains("NOPERM"), "{problem}");
    for version in 1..=3 {
        assert_eq!(a.version(1).await, Some(version));
        a.holds(1).await;
        origin.bump(1);
        assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    }

    server.command(["ACL", "SETUSER", "shop", "+subscribe"]).await;
    a.resubscribes(0).await;
    assert_eq!(a.version(1).await, Some(4));
}

#[tokio::test]
async fn a_user_without_the_channels_cannot_build_a_client() {
    let (_server, url) = server_with_user("~* resetchannels +@all").await;
    let client = Client::builder("shop").redis(url).require_redis(true);
    let client = client.connect_timeout(BOUND).command_timeout(BOUND);

    let error = client.build().await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::RedisRefused);
    assert!(error.to_string().contains("channels `shop:*`"), "{error}");
}

#[tokio::test]
async fn a_malformed_notice_is_counted_and_changes_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    assert_eq!(a.version(1).await, Some(1));
    a.holds(1).await;
    let malformed: [&[u8]; 8] = [
        b"",
        b"hello",
        b"\xff\x00\xfe",
        b"sw1",
        b"sw1 0 keys",
        b"sw1 nobody keys row 1",
        b"sw1 0 clear row not-hex",
        b"sw1 0 beat 1",
    ];

    for message in malformed {
        server.command([b"PUBLISH", BUS.as_bytes(), message]).await;
    }

    let counted = async || a.client.health().unreadable_notices == malformed.len() as u64;
    eventually("all are counted", PATIENCE, counted).await;
    assert_eq!(a.source(1).await, Source::L1);
    let b = Instance::start(&server.url(), &origin).await;
    origin.bump(1);
    a.hears(b.invalidate(&1)).await;
    assert_eq!(a.version(1).await, Some(2));
}

#[tokio::test]
async fn a_notice_from_a_later_release_makes_l1_unverified() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    assert_eq!(a.version(1).await, Some(1));
    a.holds(1).await;

    server.command(["PUBLISH", BUS, "sw3 whatever it may say"]).await;
    a.resubscribes(1).await;

    assert_eq!((a.source(1).await, origin.loads()), (Source::L2, 1));
}
