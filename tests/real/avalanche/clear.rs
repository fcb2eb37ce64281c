//! `clear()`, and what it must survive.

use seawall::Delivery;
use seawall_tests::Link;

use super::*;

#[tokio::test]
async fn a_clear_visits_no_entry_and_touches_nothing_else() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..50));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).build().unwrap();
    let others = named(&client, "other", &origin).l1_capacity(0).build().unwrap();
    version(&others, 0).await;
    prime(&rows, &server, 0..50).await;
    server.command(["SET", "foreign", "kept"]).await;
    origin.bump(0);

    server.reset_command_counts().await;
    assert_eq!(rows.clear().await.unwrap(), Delivery::Confirmed);
    let counts = server.command_counts().await;
    for command in ["keys", "scan", "flushdb", "flushall", "del", "unlink"] {
        assert!(!counts.contains_key(command), "{counts:?}");
    }
    assert_eq!((version(&rows, 0).await, version(&others, 0).await), (2, 1));
    assert_eq!(server.command(["GET", "foreign"]).await.text(), "kept");
}

#[tokio::test]
async fn a_clear_beats_a_load_in_flight_here_and_elsewhere() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let clients = [connect(server.url()).await, connect(server.url()).await];
    let [here, there] = clients.each_ref().map(|it| rows(it, &origin).build().unwrap());
    let holds = [origin.hold_next_load_of(0), origin.hold_next_load_of(1)];
    let reads = [start_read(&here, 0), start_read(&there, 1)];
    for (id, hold) in (0..).zip(&holds) {
        hold.held().await;
        origin.bump(id);
    }

    assert_eq!(here.clear().await.unwrap(), Delivery::Confirmed);
    eventually("the notice arrives", PATIENCE, async || clients[1].health().notices > 0).await;
    drop(holds);
    join_all(reads).await;
    for rows in [&here, &there] {
        assert_eq!((version(rows, 0).await, version(rows, 1).await), (2, 2));
    }
}

#[tokio::test]
async fn cleared_data_stays_gone_when_redis_loses_the_record() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..2));
    let client = connect(server.url()).await;
    let old = rows(&client, &origin).build().unwrap();
    prime(&old, &server, 0..2).await;
    origin.bump(0);
    origin.bump(1);
    old.clear().await.unwrap();
    assert_eq!(server.command(["DEL", RECORD]).await.integer(), 1);
    assert!(is_stored(&server, 0).await && is_stored(&server, 1).await);

    let new = rows(&connect(server.url()).await, &origin).build().unwrap();
    assert_eq!((version(&new, 0).await, version(&old, 1).await), (2, 2));
}

#[tokio::test]
async fn an_instance_whose_subscription_is_silent_obeys_a_clear_at_once() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let link = Link::start(&server).await;
    let (writer, deaf) = (connect(server.url()).await, connect(link.url()).await);
    let rows = rows(&deaf, &origin).build().unwrap();
    prime(&rows, &server, 0..1).await;

    link.silence_subscribers();
    origin.bump(0);
    writer.invalidator("row").clear().await.unwrap();
    assert_eq!(version(&rows, 0).await, 2);
}

#[tokio::test]
async fn a_clear_made_while_cut_off_is_replayed() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let link = Link::start(&server).await;
    let written = rows(&connect(link.url()).await, &origin).build().unwrap();
    let read = rows(&connect(server.url()).await, &origin).build().unwrap();
    prime(&written, &server, 0..1).await;
    prime(&read, &server, 0..1).await;

    link.cut();
    origin.bump(0);
    assert_eq!(written.clear().await.unwrap(), Delivery::Queued);
    link.restore();
    eventually("the other instance stops", secs(2), async || {
        assert_eq!(version(&written, 0).await, 2);
        version(&read, 0).await == 2
    })
    .await;
}

#[tokio::test]
async fn replaying_a_clear_that_survived_a_restart_changes_nothing() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..5));
    let client = connect(server.url()).await;
    let rows = rows(&client, &origin).build().unwrap();
    rows.clear().await.unwrap();
    prime(&rows, &server, 0..5).await;
    let generation = server.command(["HGET", RECORD, "generation"]).await.text();

    server.snapshot().await;
    server.kill();
    disconnected(&client).await;
    server.restart_from_snapshot().await;
    healthy(&client).await;
    assert_eq!(server.command(["HGET", RECORD, "generation"]).await.text(), generation);
    read_all(&rows, 0..5).await;
    assert_eq!(origin.loads(), 5);
}

#[tokio::test]
async fn a_clear_that_a_restart_loses_is_replayed() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let client = connect(server.url()).await;
    let written = rows(&client, &origin).build().unwrap();
    prime(&written, &server, 0..1).await;
    server.snapshot().await;
    origin.bump(0);
    assert_eq!(written.clear().await.unwrap(), Delivery::Confirmed);

    server.kill();
    disconnected(&client).await;
    server.restart_from_snapshot().await;
    healthy(&client).await;
    let read = rows(&connect(server.url()).await, &origin).build().unwrap();
    assert_eq!((version(&read, 0).await, version(&written, 0).await), (2, 2));
}

#[tokio::test]
async fn a_program_that_seeds_fastrand_can_clear_twice() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let rows = rows(&connect(server.url()).await, &origin).build().unwrap();
    for _ in 0..2 {
        prime(&rows, &server, 0..1).await;
        let new = origin.bump(0);
        fastrand::seed(7);
        rows.clear().await.unwrap();
        assert_eq!(version(&rows, 0).await, new.version);
    }
}
