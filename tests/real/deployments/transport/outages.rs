//! One server that freezes, stalls or restarts.

use seawall_tests::Link;

use super::*;

#[tokio::test]
async fn a_thaw_brings_no_flood_of_old_commands() {
    let server = Server::start().await;
    let (redis, _) = connect(ConnectSettings::new(server.url())).await;
    served(&redis, "k").await;
    server.freeze();
    while redis.reachable(b"k") {
        join_all((0..5000).map(|_| redis.run(set("k")))).await;
        // Commands that are turned away at once let no other task run, not even the pings.
        tokio::task::yield_now().await;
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
async fn a_connection_for_writes_that_alone_falls_silent_is_replaced() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let (redis, record) = connect(ConnectSettings::new(link.url())).await;
    served(&redis, "k").await;
    let _never_released = link.hold_request("stuck");
    assert!(matches!(redis.run(set("stuck")).await, Err(Fault::Timeout)));
    assert!(matches!(redis.run(set("k")).await, Err(Fault::Unavailable)));
    eventually("writes work again", PATIENCE, async || redis.run(set("k")).await.is_ok()).await;
    assert_eq!(record.changes(), 0);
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

    server.kill();
    eventually("the loss is seen", PATIENCE, async || !redis.reachable(b"k")).await;
    server.restart().await;
    served(&redis, "k").await;
    assert_eq!(record.changes(), 1);
}

#[tokio::test]
async fn a_server_that_refuses_info_counts_as_changed_after_any_reconnection() {
    let server = Server::builder().user("shop", "p", "~* +@all -info").start().await;
    let (redis, record) = connect(patient(format!("redis://shop:p@{}", server.address()))).await;
    server.command(["CLIENT", "KILL", "USER", "shop"]).await;
    eventually("the change is reported", PATIENCE, async || record.changes() == 1).await;
    served(&redis, "k").await;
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
    // Each ping also asks for the time, and begins once the last has ended.
    let asked = async || server.command_count("time").await;
    let before = asked().await;
    eventually("a ping sees it", PATIENCE, async || asked().await > before + 1).await;

    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    link.drop_connections();
    assert_eq!(next(&mut subscription).await, None);
    served(&redis, "k").await;
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn a_subscriber_that_falls_behind_is_told_of_the_gap_and_has_more_room_from_then_on() {
    static FLOOD: Script = Script::new("for n = 1, 5000 do redis.call('PUBLISH', 'bus', n) end");
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    redis.run(Command::script(&FLOOD, vec![bytes("bus")])).await.unwrap();
    // Time passes while the subscriber reads nothing.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(next(&mut subscription).await, None);
    assert_eq!(next(&mut subscription).await, None);

    let mut subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    redis.run(Command::script(&FLOOD, vec![bytes("bus")])).await.unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    for number in 1..=5000 {
        assert_eq!(next(&mut subscription).await, Some(bytes(&number.to_string())));
    }
}
