//! One server that freezes, dies, restarts or turns read-only.

use seawall_tests::{Link, ReservedAddress};

use super::*;

#[tokio::test]
async fn at_most_three_commands_wait_on_a_frozen_server() {
    let server = Server::start().await;
    let (redis, record) = connect(ConnectSettings::new(server.url())).await;
    served(&redis, "k").await;
    server.freeze();
    for _ in 0..3 {
        assert!(redis.run(get("k")).await.is_err());
    }
    assert!(matches!(redis.run(get("k")).await, Err(Fault::Unavailable)));
    assert!(!redis.reachable(b"k") && !redis.health()[0].reachable);
    server.thaw();
    served(&redis, "k").await;
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn a_thaw_brings_no_flood_of_old_commands() {
    let server = Server::start().await;
    let (redis, _) = connect(ConnectSettings::new(server.url())).await;
    served(&redis, "k").await;
    server.freeze();
    while redis.reachable(b"k") {
        join_all((0..5000).map(|_| redis.run(set("k")))).await;
    }
    server.thaw();
    served(&redis, "k").await;
    assert!(server.command_count("set").await <= 2048);
}

#[tokio::test]
async fn a_stall_of_this_process_keeps_the_connection() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let (redis, _) = connect(ConnectSettings::new(link.url())).await;
    served(&redis, "k").await;
    link.reset_traffic();
    let heartbeat = link.hold_reply("TIME");
    heartbeat.held().await;
    std::thread::sleep(Duration::from_millis(1200));
    link.set_latency(Duration::from_millis(5));
    tokio::time::sleep(Duration::from_millis(5)).await;
    heartbeat.finish().await;
    served(&redis, "k").await;
    assert_eq!(link.traffic().connections, 0);
}

#[tokio::test]
async fn a_restart_is_a_change_of_server_and_a_dropped_connection_is_not() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let (redis, record) = connect(patient(link.url())).await;
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    link.drop_connections();
    assert_eq!(next(&mut subscription).await, None);
    served(&redis, "k").await;
    assert_eq!(record.changes(), 0);

    let before = Instant::now();
    served(&redis, "k").await;
    server.kill();
    eventually("the loss is seen", PATIENCE, async || !redis.reachable(b"k")).await;
    let after = Instant::now();
    server.restart().await;
    served(&redis, "k").await;
    assert!(matches!(record.changes.lock()[..], [last] if before < last && last < after));
}

#[tokio::test]
async fn a_server_that_refuses_info_counts_as_changed_after_any_reconnection() {
    let server = Server::builder().user("app", "p", "~* +@all -info").start().await;
    let (redis, record) = connect(patient(format!("redis://app:p@{}", server.address()))).await;
    server.command(["CLIENT", "KILL", "USER", "app"]).await;
    eventually("the change is reported", PATIENCE, async || record.changes() == 1).await;
    served(&redis, "k").await;
}

#[tokio::test]
async fn a_server_that_appears_later_is_used() {
    let address = ReservedAddress::new();
    let (redis, record) = connect(ConnectSettings::new(address.url())).await;
    assert!(matches!(redis.run(get("k")).await, Err(Fault::Unavailable)));
    let _server = Server::builder().at(address).start().await;
    served(&redis, "k").await;
    assert!(redis.health()[0].round_trip.is_some());
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn a_primary_that_turns_replica_behind_its_address_is_left_without_any_traffic() {
    let (old, new) = (Server::start().await, Server::start().await);
    new.command(["SET", "k", "new"]).await;
    let link = Link::start(&old).await;
    let (redis, record) = connect(patient(link.url())).await;
    link.redirect(&new);
    old.command(["REPLICAOF", "127.0.0.1", &new.port().to_string()]).await;
    eventually("the change is reported", PATIENCE, async || record.changes() == 1).await;
    eventually("a write lands", PATIENCE, async || redis.run(set("k")).await.is_ok()).await;
    assert_eq!(new.command(["GET", "k"]).await.text(), "k");
}

#[tokio::test]
async fn a_busy_server_is_an_outage() {
    let server = Server::builder().config("busy-reply-threshold 10").start().await;
    let (redis, record) = connect(patient(server.url())).await;
    let (mut looper, mut killer) = (server.connect().await, server.connect().await);
    let endless = looper.command(["EVAL", "while true do end", "0"]);
    tokio::join!(endless, async {
        eventually("the node is out", PATIENCE, async || {
            assert!(!matches!(redis.run(get("k")).await, Err(Fault::Refused(_))));
            !redis.reachable(b"k")
        })
        .await;
        connect(ConnectSettings::new(server.url())).await;
        killer.command(["SCRIPT", "KILL"]).await;
    });
    served(&redis, "k").await;
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn gaining_a_first_replica_is_not_a_change_of_server() {
    let (server, replica) = (Server::start().await, Server::start().await);
    let link = Link::start(&server).await;
    let (redis, record) = connect(patient(link.url())).await;
    let id = server.info("master_replid").await;
    replica.command(["REPLICAOF", "127.0.0.1", &server.port().to_string()]).await;
    eventually("the id changes", PATIENCE, async || server.info("master_replid").await != id).await;
    let changed = Instant::now();
    eventually("a heartbeat sees it", PATIENCE, async || redis.oldest_good_reply() > changed).await;

    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    link.drop_connections();
    assert_eq!(next(&mut subscription).await, None);
    served(&redis, "k").await;
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn a_subscriber_that_falls_behind_is_told_of_the_gap() {
    static FLOOD: Script = Script::new("for n = 1, 5000 do redis.call('PUBLISH', 'bus', n) end");
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    redis.run(Command::script(&FLOOD, vec![bytes("bus")])).await.unwrap();
    // Time passes while the subscriber reads nothing.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(next(&mut subscription).await, None);
    assert_eq!(next(&mut subscription).await, None);
}
