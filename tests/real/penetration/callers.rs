//! `caller_rate`.

use std::time::Duration;

use seawall::{ErrorKind, Rate, Source};
use seawall_tests::{Link, Origin, Server};

use crate::instance::{Instance, Settings};
use crate::penetration::filtered::{FilterChecks, filtered};
use crate::penetration::unknown_ids;

fn three_loads(rows: Settings) -> Settings {
    rows.caller_rate(Rate::new(3, Duration::from_secs(3600)))
}

#[tokio::test]
async fn a_caller_pays_for_loads_and_not_for_hits() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10));
    let other = Instance::with(&server.url(), &origin, |rows| rows).await;
    other.rows.warm([9]).await;
    let Instance { rows, .. } = Instance::with(&server.url(), &origin, three_loads).await;

    let crawler = rows.for_caller("203.0.113.7");
    for id in [0, 0, 0, 0, 1, 1000, 1000] {
        crawler.get(&id).await.unwrap();
    }
    let again = rows.for_caller("203.0.113.7");
    assert_eq!(again.get(&2).await.unwrap_err().kind(), ErrorKind::CallerLimited);
    assert_eq!((origin.loads_of(2), rows.stats().refused_loads), (0, 1));
    assert_eq!(crawler.lookup(&0).await.unwrap().source(), Source::L1);
    assert_eq!(crawler.lookup(&9).await.unwrap().source(), Source::L2);

    assert!(rows.for_caller("203.0.113.8").get(&2).await.unwrap().is_some());
    assert!(rows.get_many(&[3, 4, 5, 6]).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn each_key_of_a_batch_is_a_load_and_a_rejection_is_free() {
    let origin = Origin::with_rows(0..10);
    let settings = |rows| filtered(three_loads(rows)).batch_loader(origin.batch_loader());
    let instance = Instance::without_redis(&origin, settings).await;
    instance.rebuild().await;
    let caller = instance.rows.for_caller(7);

    let rejected = caller.get_many(&unknown_ids(5, 50)).await;
    assert!(rejected.iter().all(|row| matches!(row, Ok(None))));
    let results = caller.get_many(&[0, 1, 2, 3, 4]).await;
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, true, true, false, false]);
}

#[tokio::test]
async fn a_refused_leader_does_not_fail_the_reads_that_joined_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10));
    let link = Link::start(&server).await;
    let Instance { rows, .. } = Instance::with(&link.url(), &origin, three_loads).await;
    let crawler = rows.for_caller("crawler");
    crawler.get_many(&[0, 1, 2]).await;

    for (id, other) in [(7, rows.for_caller("customer")), (8, rows.clone())] {
        let look = link.hold_request(format!("shop:row:{id}"));
        let release = async {
            look.held().await;
            look.release();
        };
        // The first read of a key only looks in Redis, and the second leads its flight.
        let (_, led, joined, ()) =
            tokio::join!(biased; crawler.get(&id), crawler.get(&id), other.get(&id), release);
        assert_eq!((joined.unwrap().unwrap().id, origin.loads_of(id)), (id, 1));
        // A read that no rate limits pays for the whole flight.
        let refusal = (id == 7).then_some(ErrorKind::CallerLimited);
        assert_eq!(led.err().map(|error| error.kind()), refusal);
    }
}
