//! The rules of `ARCHITECTURE.md`, each in an interleaving where no other rule stands in for it.
//! Rules 2 and 3, on marks and the sweep, are tested in `freshness`.

use std::time::Duration;

use seawall::{Client, Delivery, Source};
use seawall_tests::{Link, Origin, Server, eventually};
use tokio::time::{sleep, timeout};

use crate::instance::{BUS, Instance, PATIENCE, entry, stored};

/// Waits until the instance has heard all that was published so far, by publishing a message that
/// it counts and ignores.
async fn catch_up(server: &Server, instance: &Instance) {
    let ignored = || instance.client.health().unreadable_notices;
    let before = ignored();
    server.command(["PUBLISH", BUS, "marker"]).await;
    eventually("the marker arrives", PATIENCE, async || ignored() > before).await;
}

#[tokio::test]
async fn rule_1_a_load_whose_token_is_gone_is_not_stored() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let hold = origin.hold_next_load();
    let early = a.begin(1);
    hold.held().await;

    origin.bump(1);
    assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    hold.release();
    assert_eq!(early.await.unwrap(), Some(1));
    a.stop().await;

    assert_eq!(b.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_1_a_load_without_a_lease_is_not_stored() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    link.cut();
    let hold = origin.hold_next_load();
    let early = a.begin(1);
    hold.held().await;

    origin.bump(1);
    assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    link.restore();
    a.reconnects().await;
    hold.release();
    assert_eq!(early.await.unwrap(), Some(1));
    a.stop().await;

    assert_eq!(b.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_4_the_notice_follows_the_deletes() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2, 3]));
    let link = Link::start(&server).await;
    let writer = Instance::start(&link.url(), &origin).await;
    let reader = Instance::start(&server.url(), &origin).await;
    for id in 1..=3 {
        assert_eq!(reader.version(id).await, Some(1));
        stored(&server, id).await;
        let row = origin.bump(id);
        let delete = link.hold_request(entry(id));
        let write = async {
            match id {
                1 => writer.invalidate(&id).await,
                2 => writer.invalidate_many(&[id, 100]).await,
                _ => writer.set(&id, row).await,
            }
        };
        // After an early notice, this read would bring the old value back into L1 for good.
        let read = async {
            delete.held().await;
            catch_up(&server, &reader).await;
            assert_eq!(reader.version(id).await, Some(1));
            delete.release();
        };
        assert_eq!(tokio::join!(write, read).0.unwrap(), Delivery::Confirmed);

        catch_up(&server, &reader).await;
        assert_eq!(reader.version(id).await, Some(2), "row {id}");
    }
}

/// Without Redis there is no lease that could refuse the load.
#[tokio::test]
async fn rule_5_nobody_joins_a_spoiled_flight_and_it_fills_nothing() {
    let origin = Origin::with_rows([1]);
    let a = Instance::on(Client::builder("shop").build().await.unwrap(), &origin, |rows| rows);
    let hold = origin.hold_next_load();
    let early = a.begin(1);
    hold.held().await;

    origin.bump(1);
    a.invalidate(&1).await.unwrap();
    let late = timeout(PATIENCE / 4, a.version(1)).await;
    assert_eq!(late.expect("the read has joined the spoiled flight"), Some(2));
    hold.release();
    assert_eq!(early.await.unwrap(), Some(1));

    assert_eq!(a.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_5_a_notice_spoils_a_flight_whose_answer_is_on_the_wire() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    assert_eq!(b.version(1).await, Some(1));
    stored(&server, 1).await;
    let reply = link.hold_reply(entry(1));
    let early = a.begin(1);
    reply.held().await;

    origin.bump(1);
    a.hears(b.invalidate(&1)).await;
    reply.release();
    assert_eq!(early.await.unwrap(), Some(2));

    assert_eq!(a.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_5_a_line_that_the_subscription_missed_spoils_a_flight_too() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let hold = origin.hold_next_load();
    let early = a.begin(1);
    hold.held().await;

    link.silence_current_subscribers();
    origin.bump(1);
    assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    link.drop_connections();
    a.reconnects().await;
    assert_eq!(a.version(1).await, Some(2));
    hold.release();

    assert_eq!((early.await.unwrap(), a.version(1).await), (Some(1), Some(2)));
}

#[tokio::test]
async fn rule_6_the_writer_drops_its_own_entry_after_the_deletes() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    assert_eq!(b.version(1).await, Some(1));
    stored(&server, 1).await;
    assert_eq!(a.version(100).await, None);
    origin.bump(1);

    // Meanwhile a read finds the old value in Redis, and puts it in L1.
    let delete = link.hold_request(entry(1));
    let read = async {
        delete.held().await;
        let during = a.version(1).await;
        delete.release();
        during
    };
    let (delivery, during) = tokio::join!(a.invalidate(&1), read);
    assert_eq!((delivery.unwrap(), during), (Delivery::Confirmed, Some(1)));

    assert_eq!(a.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_7_each_read_asks_the_log_while_the_subscription_is_not_live() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    link.silence_subscribers();
    sleep(Duration::from_secs(3)).await;

    assert_eq!(a.version(1).await, Some(1));
    a.holds(1).await;
    origin.bump(1);
    assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);

    assert_eq!(a.version(1).await, Some(2));
}

#[tokio::test]
async fn rule_7_what_was_missed_is_read_from_the_log() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    assert_eq!((a.version(1).await, a.version(2).await), (Some(1), Some(1)));
    a.holds(2).await;

    link.cut();
    origin.bump(1);
    assert_eq!(b.invalidate(&1).await.unwrap(), Delivery::Confirmed);
    link.restore();
    a.reconnects().await;

    assert_eq!(a.version(1).await, Some(2));
    assert_eq!(origin.loads_of(2), 1);
    a.hits(2, Source::L1).await;
}
