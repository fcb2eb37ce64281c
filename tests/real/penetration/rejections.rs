//! What a complete filter rejects, and what it never does.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use seawall::{Client, FilterState, Source, TestClock};
use seawall_tests::{Deployment, Link, Origin, Server, eventually, on_every_topology};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::instance::{Instance, Settings};
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered};
use crate::penetration::{FILTER, PATIENCE, RECORD, SECOND, unknown_ids};

async fn a_row_created_on_any_instance_is_found_at_once(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..100));
    let builder = Instance::with(&url, &origin, filtered).await;
    let smaller = Instance::with(&url, &origin, |rows| rows.bloom(10, 0.1)).await;
    let plain = Instance::with(&url, &origin, |rows| rows).await;
    smaller.filter_reaches(FilterState::NotBuilt).await;
    smaller.rejects_nothing().await;
    builder.rebuild().await;
    smaller.filter_reaches(FilterState::Ready).await;

    for (writer, ids) in [(&builder, 100..150), (&smaller, 150..200), (&plain, 200..250)] {
        writer.create(ids.clone()).await;
        a_newcomer_finds(&url, &origin, ids).await;
    }
    let bare = Client::builder("shop").redis(&url).connect_timeout(PATIENCE);
    let bare = bare.command_timeout(PATIENCE).build().await.unwrap();
    bare.invalidator("row").invalidate(&origin.bump(250).id).await.unwrap();
    // The entry that `set` leaves would hide a missing add.
    plain.rows.set(&251, origin.bump(251)).await.unwrap();
    deployment.command_for("shop:row:251", ["DEL", "shop:row:251"]).await;
    a_newcomer_finds(&url, &origin, 250..252).await.rejects_unknown_ids().await;

    smaller.finds(0..100).await;
    smaller.rejects_unknown_ids().await;
}
on_every_topology!(a_row_created_on_any_instance_is_found_at_once);

#[tokio::test]
async fn a_key_that_the_copy_lacks_is_checked_in_redis_and_one_that_it_has_is_not() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..50));
    let link = Link::start(&server).await;
    let writer = Instance::with(&server.url(), &origin, filtered).await;
    writer.rebuild().await;
    let deaf = Instance::with(&link.url(), &origin, filtered).await;
    deaf.filter_reaches(FilterState::Ready).await;
    deaf.finds(0..50).await;
    assert_eq!(server.command_count("getbit").await, 0);

    link.silence_subscribers();
    for id in 100..150 {
        assert_eq!(deaf.rejections(&[id]).await, 1);
        writer.create(id..id + 1).await;
        deaf.finds([id]).await;
    }
}

#[tokio::test]
async fn a_filter_for_a_million_keys_takes_1_8_mb() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..500));
    let url = server.url();
    Instance::with(&url, &origin, |rows| rows.bloom(1_000_000, 0.001)).await.rebuild().await;
    assert_eq!(server.command(["STRLEN", FILTER]).await.integer(), 1_797_199);
    let mut keys = server.keys("*").await;
    keys.retain(|key| key.ends_with(b"{shop:row}"));
    assert_eq!(keys, [FILTER.as_bytes(), RECORD.as_bytes()]);

    // The bitmap travels in several pieces each way, and these keys have bits in all of them.
    let newcomer = Instance::with(&url, &origin, filtered).await;
    newcomer.filter_reaches(FilterState::Ready).await;
    newcomer.finds(0..500).await;
    assert_eq!(server.command_count("getbit").await, 0);
}

#[tokio::test]
async fn a_full_filter_keeps_its_error_rate_and_a_rejection_leaves_nothing_behind() {
    const IDS: usize = 20_000;
    let (server, origin) = (Server::start().await, Origin::with_rows(0..20_000));
    let settings = |rows: Settings| rows.bloom(20_000, 0.001).absent_ttl(SECOND * 600);
    let instance = Instance::with(&server.url(), &origin, settings).await;
    instance.rebuild().await;
    instance.rows.warm(0..100).await;
    origin.reset_counts();

    let (mut passed, began) = (IDS, Instant::now());
    for ids in unknown_ids(6, IDS).chunks(500) {
        passed -= instance.rejections(ids).await;
    }
    println!("{passed} of {IDS} unknown ids pass");
    assert!(passed <= IDS * 15 / 10_000);
    let audits = origin.loads() - passed;
    assert!((1..=1 + began.elapsed().as_secs() as usize).contains(&audits), "{audits} audits");

    assert!(server.keys("shop:row:*").await.len() <= 100 + passed);
    assert!(instance.rows.stats().l1_entries as usize <= 100 + passed);
    instance.finds(0..100).await;
    assert_eq!(origin.loads(), passed + audits);
}

#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<String>>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == Level::WARN {
            self.0.lock().push_str(&format!("{event:?}"));
        }
    }
}

#[tokio::test]
async fn the_audit_adds_and_reports_a_row_that_was_written_around_the_cache() {
    let warnings = Warnings::default();
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(warnings.clone()));
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10));
    let instance = Instance::with(&server.url(), &origin, filtered).await;
    instance.rebuild().await;
    origin.bump(10);
    instance.rejects_unknown_ids().await;

    let found = async || instance.rows.get(&10).await.unwrap().is_some();
    eventually("the audit finds the row", PATIENCE, found).await;
    // It waits for the add, which the read need not.
    instance.client.shutdown().await;
    assert_eq!(instance.rows.stats().filter_misses, 1);
    assert!(warnings.0.lock().contains("the Bloom filter hid a row"));
    a_newcomer_finds(&server.url(), &origin, 10..11).await;
}

#[tokio::test]
async fn without_redis_the_filter_lives_in_the_process_until_it_is_too_old() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..100));
    let client = Client::builder("shop").clock(&clock).build().await.unwrap();
    let instance = Instance::on(client, &origin, |rows| filtered(rows).l1_capacity(0));
    instance.rejects_nothing().await;
    let rebuild = instance.rebuild_halfway().await;
    instance.create(100..110).await;
    instance.rejects_nothing().await;
    assert_eq!(rebuild.finish().await.unwrap(), 100);

    instance.create(110..120).await;
    instance.finds(0..120).await;
    assert_eq!(instance.rows.lookup(&120).await.unwrap().source(), Source::Filter);

    clock.advance(SECOND * 24 * 3601);
    instance.rejects_nothing().await;
    instance.filter_reaches(FilterState::TooOld).await;
}
