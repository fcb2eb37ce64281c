//! What reads cost Redis and the other instances.

use seawall::Source;
use seawall_tests::{Link, Origin, Server};

use crate::basics::tap::Tap;
use crate::instance::{BUS, Instance, entry};

#[tokio::test]
async fn a_hit_in_redis_is_one_get_and_a_hit_in_l1_is_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let link = Link::start(&server).await;
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&link.url(), &origin).await;
    for id in 0..100 {
        assert_eq!(a.version(id).await, Some(1));
    }
    a.holds(100).await;
    let tap = Tap::on(&link);
    link.reset_traffic();
    let began = std::time::Instant::now();

    for id in 0..100 {
        assert_eq!((b.source(id).await, b.source(id).await), (Source::L2, Source::L1));
    }

    // Heartbeats and the record are the rest, a few commands a second.
    let background = link.traffic().requests - 100;
    assert!(background as u64 <= 10 * (began.elapsed().as_secs() + 1), "{background} more");
    assert_eq!(tap.count("GET"), 100);
    assert!((0..100).all(|id| tap.count(&entry(id)) == 1));
}

#[tokio::test]
async fn reads_evict_nothing_from_other_instances() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20));
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let mut bus = server.connect().await;
    bus.command(["SUBSCRIBE", BUS]).await;
    for id in 0..30 {
        a.version(id).await;
    }
    a.holds(30).await;

    // B gets hits in Redis, loads of keys that A holds, loads of others, and absences.
    for id in 10..25 {
        server.command(["DEL", &entry(id)]).await;
    }
    for id in 0..40 {
        b.version(id).await;
    }
    b.holds(40).await;

    server.command(["PUBLISH", BUS, "the first message"]).await;
    assert_eq!(bus.receive().await.array()[2].text(), "the first message");
    for id in 0..30 {
        assert_eq!(a.source(id).await, Source::L1);
    }
}
