//! `all_keys`: one instance builds the filter whenever it is needed.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use seawall::{Client, FilterState, TestClock};
use seawall_tests::{Link, Origin, OriginError, Server, eventually};

use crate::instance::{Instance, Settings};
use crate::penetration::filtered::{FilterChecks, a_newcomer_finds, filtered, listing};
use crate::penetration::{FILTER, PATIENCE, SECOND};

/// Lists an origin's keys, and counts how often.
#[derive(Clone)]
struct Lister(Origin, Arc<AtomicUsize>);

impl Lister {
    fn of(origin: &Origin) -> Self {
        Self(origin.clone(), Arc::default())
    }

    fn serves(&self, rows: Settings) -> Settings {
        let Self(origin, count) = self.clone();
        rows.all_keys(move || {
            count.fetch_add(1, SeqCst);
            listing(&origin)
        })
    }

    fn listings(&self) -> usize {
        self.1.load(SeqCst)
    }
}

#[tokio::test]
async fn one_instance_builds_at_the_start_after_a_loss_and_over_capacity() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let (url, lister) = (server.url(), Lister::of(&origin));
    let start = |_| Instance::with(&url, &origin, |rows| lister.serves(rows.bloom(500, 0.000_1)));
    let fleet = join_all((0..3).map(start)).await;
    let size = async || server.command(["STRLEN", FILTER]).await.integer();
    join_all(fleet.iter().map(|instance| instance.filter_reaches(FilterState::Ready))).await;
    let first_size = size().await;
    assert_eq!(lister.listings(), 1);

    server.command(["DEL", FILTER]).await;
    eventually("it is built again", PATIENCE, async || size().await == first_size).await;
    assert_eq!(lister.listings(), 2);

    fleet[0].create(100..600).await;
    eventually("it grows", PATIENCE, async || size().await > first_size * 2).await;
    a_newcomer_finds(&url, &origin, 0..600).await.rejects_unknown_ids().await;
    assert_eq!(lister.listings(), 3);
}

#[tokio::test]
async fn an_instance_that_was_overtaken_by_another_build_does_not_repeat_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..100));
    let (link, lister) = (Link::start(&server).await, Lister::of(&origin));
    let quick = Instance::with(&server.url(), &origin, filtered).await;
    quick.rebuild().await;
    server.command(["DEL", FILTER]).await;

    let begin = link.hold_request("\r\nbegin\r\n");
    let slow = Instance::with(&link.url(), &origin, |rows| lister.serves(filtered(rows))).await;
    begin.held().await;
    quick.rebuild().await;
    begin.finish().await;
    let ended = async || server.keys("shop:#filter-*").await.is_empty();
    eventually("the second build ends", PATIENCE, ended).await;
    slow.filter_reaches(FilterState::Ready).await;
    assert_eq!(lister.listings(), 0);
}

#[tokio::test]
async fn the_filter_is_rebuilt_at_half_of_its_greatest_age() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows(0..100));
    let client = Client::builder("shop").clock(&clock).build().await.unwrap();
    let lister = Lister::of(&origin);
    let instance = Instance::on(client, &origin, |rows| {
        lister.serves(filtered(rows)).absent_ttl(Duration::ZERO).bloom_max_age(SECOND * 1000)
    });
    instance.filter_reaches(FilterState::Ready).await;
    origin.remove(7);
    assert_eq!(instance.rejections(&[7]).await, 0);

    clock.advance(SECOND * 501);
    instance.rejects_unknown_ids().await;
    eventually("the row leaves", PATIENCE, async || instance.rejections(&[7]).await == 1).await;
    assert_eq!(lister.listings(), 2);
}

#[tokio::test]
async fn a_listing_that_fails_is_tried_again() {
    let origin = Origin::with_rows(0..100);
    let (source, tries) = (origin.clone(), AtomicUsize::new(0));
    let all_keys = move || match tries.fetch_add(1, SeqCst) {
        0 => listing(&source).take(50).chain(stream::iter([Err(OriginError)])).boxed(),
        _ => listing(&source),
    };
    let instance = Instance::without_redis(&origin, |rows| filtered(rows).all_keys(all_keys)).await;
    instance.filter_reaches(FilterState::Ready).await;
    instance.finds(0..100).await;
    instance.rejects_unknown_ids().await;
}
