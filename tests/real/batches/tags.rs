//! After `invalidate_tag`, no read method serves an entry with the tag. The others stay hits.

use std::time::Duration;

use seawall::{Delivery, ErrorKind, Source};
use seawall_tests::{Behaviour, Deployment, Link, Origin, Row, Server, eventually};
use tokio::time::sleep;

use crate::batches::results::batching;
use crate::batches::tagged::{Group, tagging, tags};
use crate::batches::wires::Wires;
use crate::instance::{Instance, PATIENCE, Settings, connect, stored};

async fn a_tag_is_gone_on_every_instance(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let a = tagging(&url, &origin, |rows| rows).await;
    let b = tagging(&url, &origin, |rows| rows).await;
    let without_l1 = tagging(&url, &origin, |rows| rows.l1_capacity(0)).await;
    let without_tags = batching(&url, &origin, |rows| rows).await;
    for group in 0..5 {
        Group(group).cache(&origin, &[&a, &b, &without_tags]).await;
    }

    b.hears(a.client.invalidate_tag("odd")).await;
    eventually("all have heard", PATIENCE, async || without_tags.client.health().notices > 0).await;

    let newcomer = tagging(&url, &origin, |rows| rows).await;
    for (group, instance) in (0..).zip([&a, &b, &newcomer, &without_l1, &without_tags]) {
        Group(group).assert_only_odd_are_gone(instance, &origin).await;
    }
    // What is loaded afterwards has the same tag, and is cached again.
    assert_eq!((a.source(1).await, b.source(1).await), (Source::L1, Source::L2));
    assert_eq!((a.source(0).await, b.source(0).await), (Source::L1, Source::L1));
}

async fn a_tag_spans_keyspaces_absences_and_sets_but_not_namespaces(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    let a = tagging(&url, &origin, |rows| rows).await;
    let sibling = a.client.keyspace::<u64, Row>("sibling").tags(tags).build().unwrap();
    let plain = a.client.keyspace::<u64, Row>("plain").build().unwrap();
    let abroad = connect("abroad", &url).await;
    let abroad = abroad.keyspace::<u64, Row>("row").tags(tags).l1_capacity(0).build().unwrap();
    assert_eq!(a.version(1).await, None);
    a.holds(1).await;
    let row = origin.bump(1);
    for rows in [&sibling, &plain, &abroad] {
        rows.set(&1, row).await.unwrap();
    }
    assert!(sibling.peek(&1).await.unwrap().is_some());

    // The writer has no keyspace at all.
    a.hears(connect("shop", &url).await.invalidate_tag("odd")).await;

    assert_eq!(a.version(1).await, Some(1));
    assert!(sibling.peek(&1).await.unwrap().is_none());
    assert_eq!(plain.peek(&1).await.unwrap().unwrap().source(), Source::L1);
    assert_eq!(abroad.peek(&1).await.unwrap().unwrap().source(), Source::L2);
}

async fn a_tag_is_gone_from_the_stale_windows(deployment: Deployment) {
    const TTL: Duration = Duration::from_millis(100);
    let (url, origin) = (deployment.url(), Origin::new());
    let windows: [fn(Settings) -> Settings; 2] = [
        |rows| rows.ttl(TTL).stale_while_revalidate(PATIENCE * 10),
        |rows| rows.ttl(TTL).stale_if_error(PATIENCE * 10),
    ];
    for (first, settings) in [0, 3].into_iter().zip(windows) {
        origin.set_behaviour(Behaviour::Answer);
        let (a, b) =
            (tagging(&url, &origin, settings).await, tagging(&url, &origin, settings).await);
        Group(first).cache(&origin, &[&a]).await;
        Group(first + 1).cache(&origin, &[&b]).await;
        Group(first + 2).cache(&origin, &[&a]).await;
        origin.set_behaviour(Behaviour::Fail);
        sleep(TTL * 2).await;

        b.hears(a.client.invalidate_tag("odd")).await;

        let newcomer = tagging(&url, &origin, settings).await;
        for (group, instance) in (first..).map(Group).zip([&a, &b, &newcomer]) {
            group.assert_odd(instance, &origin, Err(ErrorKind::Origin)).await;
            let even = instance.lookup(&group.ids().start).await.unwrap();
            assert_eq!((even.value().unwrap().version, even.is_stale()), (1, true));
        }
    }
}

async fn a_tag_is_gone_after_a_gap_in_the_subscription(deployment: Deployment) {
    let (wires, origin) = (Wires::start(&deployment).await, Origin::new());
    let a = tagging(&wires.url, &origin, |rows| rows).await;
    Group(0).cache(&origin, &[&a]).await;
    Group(1).cache(&origin, &[&a]).await;
    let writer = connect("shop", &wires.url).await;

    wires.links.iter().for_each(Link::silence_subscribers);
    assert_eq!(writer.invalidate_tag("odd").await.unwrap(), Delivery::Confirmed);
    let noticed = async || a.client.health().subscription_problem.is_some();
    eventually("the silence is noticed", PATIENCE, noticed).await;
    Group(0).assert_only_odd_are_gone(&a, &origin).await;

    wires.links.iter().for_each(Link::restore);
    wires.links.iter().for_each(Link::drop_connections);
    a.reconnects().await;
    Group(1).assert_only_odd_are_gone(&a, &origin).await;
}

on_single_and_cluster!(
    a_tag_is_gone_on_every_instance,
    a_tag_spans_keyspaces_absences_and_sets_but_not_namespaces,
    a_tag_is_gone_from_the_stale_windows,
    a_tag_is_gone_after_a_gap_in_the_subscription,
);

#[tokio::test]
async fn a_tag_that_redis_does_not_confirm_is_gone_here_and_replayed() {
    let (server, origin) = (Server::start().await, Origin::new());
    let link = Link::start(&server).await;
    let a = tagging(&link.url(), &origin, |rows| rows).await;
    let b = tagging(&server.url(), &origin, |rows| rows).await;
    Group(0).cache(&origin, &[&a]).await;
    Group(1).cache(&origin, &[&b]).await;

    link.cut();
    assert_eq!(a.client.invalidate_tag("odd").await.unwrap(), Delivery::Queued);
    Group(0).assert_only_odd_are_gone(&a, &origin).await;

    link.restore();
    eventually("the replay is heard", PATIENCE, async || b.client.health().notices > 0).await;
    Group(1).assert_only_odd_are_gone(&b, &origin).await;
}

#[tokio::test]
async fn an_entry_from_before_the_keyspace_had_tags_is_a_miss() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let before = batching(&server.url(), &origin, |rows| rows).await;
    assert_eq!(before.version(1).await, Some(1));
    stored(&server, 1).await;
    origin.bump(1);

    assert_eq!(tagging(&server.url(), &origin, |rows| rows).await.version(1).await, Some(2));
}

#[tokio::test]
async fn a_tag_may_be_any_text_and_is_never_taken_for_another() {
    const TAGS: [&str; 8] = ["", "a b", "a", "a%20b", "#birth", "#floor", "{标签}", "a\r\n"];
    let (server, origin) = (Server::start().await, Origin::with_rows(0..8));
    let settings = |rows: Settings| rows.tags(|id, _| vec![TAGS[*id as usize].into()]);
    let a = Instance::with(&server.url(), &origin, settings).await;
    let writer = connect("shop", &server.url()).await;
    assert!(a.get_many(&origin.ids()).await.iter().all(Result::is_ok));
    a.holds(8).await;

    for (gone, tag) in (0..).zip(TAGS) {
        a.hears(writer.invalidate_tag(tag)).await;
        let newcomer = Instance::with(&server.url(), &origin, settings).await;
        for (instance, id) in (0..8).flat_map(|id| [(&a, id), (&newcomer, id)]) {
            assert_eq!(instance.peek(&id).await.unwrap().is_some(), id > gone, "{tag:?}, row {id}");
        }
    }
}

#[tokio::test]
async fn an_entry_is_cached_with_any_number_of_tags_but_not_with_one_that_is_too_long() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..4));
    let many = |count: u32| (0..count).map(|n| n.to_string()).collect();
    let tags = move |id: &u64, _: Option<&Row>| match id {
        0 => many(256),
        1 => vec!["x".repeat(1024)],
        2 => many(20_000),
        _ => vec!["x".repeat(1025)],
    };
    let a = Instance::with(&server.url(), &origin, |rows| rows.tags(tags)).await;

    for (id, loads) in (0..).zip([1, 1, 1, 2]) {
        assert_eq!((a.version(id).await, a.version(id).await), (Some(1), Some(1)));
        assert_eq!(origin.loads_of(id), loads, "row {id}");
    }
    let error = a.client.invalidate_tag(&"x".repeat(1025)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidKey);
}
