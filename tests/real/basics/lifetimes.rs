//! Ordinary and unusual lifetimes.

use std::time::Duration;

use seawall::{Client, ErrorKind, Source, TestClock};
use seawall_tests::{Origin, Row, Server};
use tokio::time::sleep;

use crate::instance::{Instance, Settings, entry, stored};

type Tuning = fn(Settings) -> Settings;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NANOSECOND: Duration = Duration::from_nanos(1);

async fn time_to_live(server: &Server, id: u64) -> Duration {
    stored(server, id).await;
    match server.command(["PTTL", &entry(id)]).await.integer() {
        -1 => Duration::MAX,
        left => Duration::from_millis(left.try_into().unwrap()),
    }
}

async fn with_clock(origin: &Origin, settings: Tuning) -> (Instance, TestClock) {
    let clock = TestClock::new();
    let client = Client::builder("shop").clock(&clock).build().await.unwrap();
    (Instance::on(client, origin, settings), clock)
}

#[tokio::test]
async fn an_unusable_lifetime_or_jitter_fails_the_build_by_name() {
    let client = Client::builder("shop").build().await.unwrap();
    let rows = || client.keyspace::<u64, Row>("row");
    for (setting, rows) in [
        ("`ttl`", rows().ttl(Duration::ZERO)),
        ("`ttl`", rows().ttl(NANOSECOND)),
        ("`absent_ttl`", rows().absent_ttl(NANOSECOND)),
        ("`absent_ttl`", rows().absent_ttl(Duration::MAX)),
        ("`jitter`", rows().jitter(f64::NAN)),
        ("`jitter`", rows().jitter(2.0)),
        ("`jitter`", rows().jitter(1.0)),
        ("`jitter`", rows().jitter(-0.1)),
    ] {
        let error = rows.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(setting), "{error}");
    }
}

#[tokio::test]
async fn a_value_with_no_lifetime_is_returned_and_not_cached() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0, 1]));
    let a = Instance::with(&server.url(), &origin, |rows| {
        rows.ttl_for(|id, _| Duration::from_nanos(*id)).absent_ttl(Duration::ZERO)
    })
    .await;

    for (id, version) in [(0, Some(1)), (1, Some(1)), (2, None)] {
        assert_eq!((a.version(id).await, a.version(id).await), (version, version));
        assert_eq!(origin.loads_of(id), 2);
    }
    a.stop().await;
    assert!(server.keys("shop:row:*").await.is_empty());
}

#[tokio::test]
async fn long_lifetimes_hold_in_both_levels() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..4));
    let (month, century) = (30 * DAY, 100 * 365 * DAY);
    let cases: [(Tuning, _); 4] = [
        (|rows| rows.ttl(30 * DAY), month.mul_f64(0.89)..=month),
        (|rows| rows.ttl_for(|_, _| 30 * DAY), month.mul_f64(0.89)..=month),
        (|rows| rows.ttl(Duration::MAX), century.mul_f64(0.89)..=Duration::MAX),
        (|rows| rows.ttl_for(|_, _| Duration::MAX), century.mul_f64(0.89)..=Duration::MAX),
    ];
    for (id, (settings, expected)) in (0..).zip(cases) {
        let a = Instance::with(&server.url(), &origin, settings).await;
        let b = Instance::with(&server.url(), &origin, settings).await;
        assert_eq!(a.source(id).await, Source::Origin);
        let left = time_to_live(&server, id).await;
        assert!(expected.contains(&left), "row {id}: {left:?}");
        assert_eq!((b.source(id).await, b.source(id).await), (Source::L2, Source::L1));

        let (alone, clock) = with_clock(&origin, settings).await;
        assert_eq!(alone.source(id).await, Source::Origin);
        clock.advance(26 * DAY);
        assert!(alone.peek(&id).await.unwrap().is_some());
        clock.advance(5 * DAY);
        assert_eq!(alone.peek(&id).await.unwrap().is_some(), *expected.end() > month);
    }
}

#[tokio::test]
async fn every_wait_and_window_may_be_as_long_as_a_duration_can() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let endless = |rows: Settings| {
        let rows = rows.ttl(Duration::MAX).absent_ttl(Duration::MAX).l1_ttl(Duration::MAX);
        let rows = rows.stale_while_revalidate(Duration::MAX).stale_if_error(Duration::MAX);
        rows.load_timeout(Duration::MAX).max_wait(Duration::MAX)
    };
    let a = Instance::with(&server.url(), &origin, endless).await;
    let b = Instance::with(&server.url(), &origin, endless).await;

    for instance in [&a, &b, &a, &b] {
        assert_eq!((instance.version(1).await, instance.version(2).await), (Some(1), None));
    }
    assert_eq!(origin.loads(), 2);
}

#[tokio::test]
async fn a_value_from_redis_expires_by_the_time_of_its_load() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let ttl = Duration::from_secs(2);
    let settings = |rows: Settings| rows.ttl(ttl).jitter(0.0).refresh_ahead(0.0);
    let a = Instance::with(&server.url(), &origin, settings).await;
    let b = Instance::with(&server.url(), &origin, settings).await;
    assert_eq!(a.version(1).await, Some(1));
    let expired = sleep(ttl + ttl / 20);

    sleep(ttl / 4).await;
    assert_eq!(b.source(1).await, Source::L2);
    expired.await;

    assert!(a.peek(&1).await.unwrap().is_none() && b.peek(&1).await.unwrap().is_none());
}

#[tokio::test]
async fn an_absence_has_a_lifetime_of_its_own() {
    let (server, origin) = (Server::start().await, Origin::new());
    let a = Instance::with(&server.url(), &origin, |rows| rows.ttl(DAY).absent_ttl(DAY / 24)).await;
    assert_eq!(a.version(1).await, None);
    assert!((DAY / 30..=DAY / 24).contains(&time_to_live(&server, 1).await));
}

#[tokio::test]
async fn keys_loaded_together_expire_spread_over_the_jitter_window() {
    const KEYS: u64 = 300;
    let (server, origin) = (Server::start().await, Origin::with_rows(0..KEYS));
    let settings = |rows: Settings| rows.ttl(10 * DAY).jitter(0.5).refresh_ahead(0.0);
    let ids: Vec<_> = (0..KEYS).collect();
    // A day of the window gets 60 keys on average. The odds of fewer than 20 are one in 10^10.
    let assert_spread = |by_day: [u64; 11]| {
        assert_eq!(by_day[6..].iter().sum::<u64>(), KEYS, "{by_day:?}");
        assert!(by_day[6..].iter().all(|keys| *keys >= 20), "{by_day:?}");
    };

    let shared = Instance::with(&server.url(), &origin, settings).await;
    assert!(shared.get_many(&ids).await.iter().all(Result::is_ok));
    let mut in_redis = [0; 11];
    for id in 0..KEYS {
        // A minute makes up for the time since the load.
        let left = time_to_live(&server, id).await + Duration::from_secs(60);
        in_redis[left.as_secs().div_ceil(DAY.as_secs()).min(10) as usize] += 1;
    }
    assert_spread(in_redis);

    let (alone, clock) = with_clock(&origin, settings).await;
    assert!(alone.get_many(&ids).await.iter().all(Result::is_ok));
    let (mut in_l1, mut left) = ([0; 11], KEYS);
    for (day, expired) in in_l1.iter_mut().enumerate().skip(1) {
        // The window opens a minute after the fifth look.
        clock.advance(match day {
            5 => DAY - Duration::from_secs(60),
            6 => DAY + Duration::from_secs(60),
            _ => DAY,
        });
        let mut cached = 0;
        for id in &ids {
            cached += u64::from(alone.peek(id).await.unwrap().is_some());
        }
        *expired = std::mem::replace(&mut left, cached) - cached;
    }
    assert_spread(in_l1);
}
