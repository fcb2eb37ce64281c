//! The lease between instances: kept while its load runs, and worth nothing once it is lost.

use std::time::Duration;

use seawall::{AfterWait, ErrorKind};
use seawall_tests::{Behaviour, Link, Origin, Server, eventually};
use tokio::time::sleep;

use crate::basics::child::{self, Child, Parent};
use crate::instance::{Instance, PATIENCE, entry, stored};

const LEASE: Duration = Duration::from_secs(2);

async fn token(server: &Server) -> Vec<u8> {
    let token = server.command(["GETRANGE", &entry(1), "2", "9"]).await.bytes();
    assert!(token.iter().any(|byte| *byte != 0), "nobody holds the lease");
    token
}

#[tokio::test]
async fn another_instance_loads_within_a_lease_of_the_holders_death() {
    let origin = Origin::with_rows([1]);
    if let Some(url) = child::url() {
        let holder = Instance::start(&url, &origin).await;
        let hold = origin.hold_next_load();
        let _read = holder.begin(1);
        hold.held().await;
        return Parent::new().tell("loading").await;
    }
    let server = Server::start().await;
    let name = "basics::leases::another_instance_loads_within_a_lease_of_the_holders_death";
    // The read fails if the lease outlasts its term, with a second to spare for a busy machine.
    let survivor = Instance::with(&server.url(), &origin, |rows| {
        rows.max_wait(LEASE + Duration::from_secs(1)).after_wait(AfterWait::Fail)
    })
    .await;
    let mut holder = Child::start(name, &server.url(), &[]);
    assert_eq!(holder.news().await, "loading");

    holder.kill().await;

    let left = server.command(["PTTL", &entry(1)]).await.integer();
    assert!((1..=LEASE.as_millis() as i64).contains(&left), "{left} ms");
    assert_eq!(survivor.version(1).await, Some(1));
    assert_eq!((survivor.stats().lease_waits, origin.loads()), (1, 1));
    stored(&server, 1).await;
}

#[tokio::test]
async fn a_load_that_is_longer_than_the_lease_keeps_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let hold = origin.hold_next_load();
    let holder = a.begin(1);
    hold.held().await;
    let (first, waiter) = (token(&server).await, b.begin(1));

    sleep(LEASE.mul_f64(1.5)).await;
    assert_eq!(token(&server).await, first);
    hold.release();

    assert_eq!((holder.await.unwrap(), waiter.await.unwrap()), (Some(1), Some(1)));
    assert_eq!((origin.loads(), a.stats().refused_commits), (1, 0));
}

/// The first holder's renewals are held up until its lease has run out and B has taken it.
async fn the_successor_keeps_its_lease(first_load: Behaviour) {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let a = Instance::start(&link.url(), &origin).await;
    let b = Instance::start(&server.url(), &origin).await;
    let (renewal, first) = (link.hold_request("\r\nrenew\r\n"), origin.hold_next_load());
    origin.set_behaviour(first_load);
    let loser = a.clone();
    let lost = tokio::spawn(async move { loser.get(&1).await });
    first.held().await;

    origin.set_behaviour(Behaviour::Answer);
    origin.bump(1);
    let (second, successor) = (origin.hold_next_load(), b.begin(1));
    second.held().await;
    let successors = token(&server).await;
    renewal.finish().await;
    first.release();
    assert_eq!(lost.await.unwrap().is_ok(), first_load == Behaviour::Answer);
    a.stop().await;

    assert_eq!(token(&server).await, successors);
    assert_eq!(server.command(["STRLEN", &entry(1)]).await.integer(), 16, "a value is stored");
    second.release();
    assert_eq!(successor.await.unwrap(), Some(2));
    stored(&server, 1).await;
    assert_eq!(Instance::start(&server.url(), &origin).await.version(1).await, Some(2));
    assert_eq!(origin.loads(), 2);
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_does_not_store() {
    the_successor_keeps_its_lease(Behaviour::Answer).await;
}

#[tokio::test]
async fn a_holder_that_lost_its_lease_does_not_free_its_successors() {
    the_successor_keeps_its_lease(Behaviour::Fail).await;
}

#[tokio::test]
async fn after_max_wait_a_read_loads_without_storing_or_fails_as_busy() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let (url, wait) = (server.url(), Duration::from_millis(100));
    let holder = Instance::start(&url, &origin).await;
    let loads = Instance::with(&url, &origin, |rows| rows.max_wait(wait)).await;
    let fails =
        Instance::with(&url, &origin, |rows| rows.max_wait(wait).after_wait(AfterWait::Fail)).await;
    let hold = origin.hold_next_load();
    let _read = holder.begin(1);
    hold.held().await;
    let holders = token(&server).await;

    assert_eq!(fails.get(&1).await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(origin.loads(), 1);
    assert_eq!(loads.version(1).await, Some(1));
    assert_eq!(origin.loads(), 2);
    assert!(loads.peek(&1).await.unwrap().is_none());
    assert_eq!(token(&server).await, holders);

    hold.release();
    eventually("the holder's value is shared", PATIENCE, async || {
        fails.peek(&1).await.unwrap().is_some()
    })
    .await;
}
