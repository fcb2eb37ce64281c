//! Several invalidations that follow one commit.

use futures_util::FutureExt;
use seawall::{Client, Delivery, ErrorKind, Keyspace, Source};
use seawall_tests::{Link, Origin, Row, Server, eventually};
use tokio::sync::oneshot;

use crate::instance::{Instance, PATIENCE, entry, stored};

fn pages(client: &Client, origin: &Origin) -> Keyspace<u64, Row> {
    let pages = client.keyspace("page").loader(origin.loader());
    pages.tags(|id, _| vec![format!("page-{id}")]).build().unwrap()
}

async fn version(pages: &Keyspace<u64, Row>, id: u64) -> u64 {
    pages.get(&id).await.unwrap().unwrap().version
}

#[tokio::test]
async fn keys_of_several_keyspaces_and_tags_go_on_every_instance_and_nothing_else_does() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=4));
    let (a, b) = (
        Instance::start(&server.url(), &origin).await,
        Instance::start(&server.url(), &origin).await,
    );
    let (pages_a, pages_b) = (pages(&a.client, &origin), pages(&b.client, &origin));
    for id in 1..=4 {
        assert_eq!((b.version(id).await, version(&pages_b, id).await), (Some(1), 1));
        origin.bump(id);
    }

    let mut changes = a.client.changes();
    changes.key(&*a, &1).key(&a.client.invalidator("row"), "2").key(&pages_a, &1).tag("page-3");
    assert_eq!(changes.after(async { 7 }).await.unwrap(), (7, Delivery::Confirmed));

    eventually("the last one arrives", PATIENCE, async || version(&pages_b, 3).await == 2).await;
    for (id, row, page) in [(1, 2, 2), (2, 2, 1), (3, 1, 2), (4, 1, 1)] {
        assert_eq!((b.version(id).await, version(&pages_b, id).await), (Some(row), page));
    }
}

#[tokio::test]
async fn a_later_keyspace_waits_for_the_earlier_one() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=4));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let pages = pages(&a.client, &origin);
    assert_eq!(version(&pages, 1).await, 1);
    eventually("L1 is filled", PATIENCE, async || pages.stats().l1_entries == 1).await;

    let hold = link.hold_request(entry(1));
    let mut changes = a.client.changes();
    changes.key(&*a, &1).key(&pages, &1);
    let write = tokio::spawn(changes.apply());
    hold.held().await;
    assert_eq!(pages.lookup(&1).await.unwrap().source(), Source::L1);
    hold.release();

    assert_eq!(write.await.unwrap().unwrap(), Delivery::Confirmed);
    assert_eq!(pages.lookup(&1).await.unwrap().source(), Source::Origin);
}

#[tokio::test]
async fn they_outlive_a_dropped_request_and_a_shutdown_waits_for_them() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=4));
    let a = Instance::start(&server.url(), &origin).await;
    for id in [1, 2] {
        a.version(id).await;
        stored(&server, id).await;
    }
    let (commit, committed) = oneshot::channel::<()>();
    let mut changes = a.client.changes();
    changes.key(&*a, &1).tag("between").key(&*a, &2);
    assert!(changes.after(committed).now_or_never().is_none());

    let mut shutdown = Box::pin(a.client.shutdown());
    assert!((&mut shutdown).now_or_never().is_none());
    commit.send(()).unwrap();

    assert_eq!(shutdown.await.unconfirmed_writes, 0);
    assert!(server.keys("shop:row:*").await.is_empty());
}

#[tokio::test]
async fn one_delivery_is_queued_if_any_part_is() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=4));
    let a = Instance::start(&server.url(), &origin).await;
    server.command(["ACL", "SETUSER", "default", "resetkeys", "~shop:#*", "~shop:page:*"]).await;

    let mut changes = a.client.changes();
    changes.key(&*a, &1).key(&a.client.invalidator("page"), &1);

    assert_eq!(changes.apply().await.unwrap(), Delivery::Queued);
    assert_eq!(a.client.health().queued_writes, 1);
}

#[tokio::test]
async fn a_mistake_stops_a_commit_that_has_not_begun_but_loses_no_other_key() {
    let origin = Origin::with_rows(1..=4);
    let a = Instance::on(Client::builder("shop").build().await.unwrap(), &origin, |rows| rows);
    let stranger = Client::builder("other").build().await.unwrap().invalidator("row");
    a.version(1).await;
    origin.bump(1);

    let mut changes = a.client.changes();
    changes.key(&stranger, &1);
    let refused = changes.after(async { unreachable!("the commit") }).await.map(|((), it)| it);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Config);

    let mut changes = a.client.changes();
    changes.tag(&"x".repeat(2000)).key(&*a, &1);
    assert_eq!(changes.apply().await.unwrap_err().kind(), ErrorKind::InvalidKey);
    assert_eq!(a.version(1).await, Some(2));
}
