//! Single reads that are issued together. On a test's one thread, `join_all` issues all of its reads
//! before the task that sends them can run.

use futures_util::FutureExt;
use seawall_tests::{Link, slot_of};

use super::*;
use crate::every_feature::documented_acl;

/// Stores `count` keys, each as its own value.
async fn stored(redis: &Redis, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|n| format!("shop:{n}")).collect();
    let replies = redis.run_all(keys.iter().map(|key| set(key)).collect()).await;
    assert!(replies.iter().all(Result::is_ok));
    keys
}

/// For a keyspace that has seen a small value.
fn small() -> ReadOptions {
    let options = ReadOptions::default();
    options.sizes.note_value(1);
    options
}

async fn read(redis: &Redis, key: &str) -> Value {
    redis.get(bytes(key), &small()).await.unwrap().value
}

async fn read_together(redis: &Redis, keys: &[String]) {
    join_all(keys.iter().map(async |key| assert_eq!(read(redis, key).await, text(key)))).await;
}

async fn mgets_and_gets(server: &Server) -> (u64, u64) {
    (server.command_count("mget").await, server.command_count("get").await)
}

#[tokio::test]
async fn concurrent_reads_share_a_command_and_a_lone_read_is_a_get() {
    let server = Server::start().await;
    let (redis, record) = connect(patient(server.url())).await;
    let keys = stored(&redis, 70).await;
    record.calls.lock().clear();

    read_together(&redis, &keys).await;
    assert_eq!(mgets_and_gets(&server).await, (9, 0), "eight keys a command");
    read_together(&redis, &keys[..1]).await;
    assert_eq!(mgets_and_gets(&server).await, (9, 1));
    assert_eq!(*record.calls.lock(), ["PIPELINE", "PIPELINE", "PIPELINE", "GET"]);
}

#[tokio::test]
async fn a_missing_key_or_one_of_another_type_does_not_fail_its_group() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    redis.run(set("k")).await.unwrap();
    server.command(["RPUSH", "list", "x"]).await;
    let values = join_all(["list", "k", "missing", "k"].map(|key| read(&redis, key))).await;
    assert_eq!(values, [Value::Nil, text("k"), Value::Nil, text("k")]);
}

#[tokio::test]
async fn a_user_without_mget_is_refused_once_and_still_shares_pipelines() {
    let server = Server::start().await;
    server.command(documented_acl("seawall")).await;
    let link = Link::start(&server).await;
    let url = format!("redis://seawall:secret@{}", link.address());
    let (redis, record) = connect(patient(url)).await;
    let keys = stored(&redis, 10).await;
    record.calls.lock().clear();

    read_together(&redis, &keys).await;
    let _never_released = link.hold_request("MGET");
    read_together(&redis, &keys).await;
    assert_eq!(mgets_and_gets(&server).await, (0, 20));
    assert_eq!(*record.calls.lock(), ["PIPELINE", "PIPELINE"]);
}

#[tokio::test]
async fn a_cancelled_reader_takes_nothing_from_its_group() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let (redis, _) = connect(patient(link.url())).await;
    let keys = stored(&redis, 3).await;

    // The reader that opens the group is cancelled before it is sent, and its key is left out.
    assert!(read(&redis, &keys[0]).now_or_never().is_none());
    read_together(&redis, &keys[1..2]).await;
    assert_eq!(mgets_and_gets(&server).await, (0, 1));

    // It is cancelled while the reply is on its way.
    let reply = link.hold_reply("MGET");
    let cancelled = async {
        tokio::select! {
            biased;
            _ = read(&redis, &keys[0]) => panic!("the reply was held"),
            _ = reply.held() => {}
        }
        reply.release();
    };
    tokio::join!(cancelled, read_together(&redis, &keys[1..]));
    assert_eq!(mgets_and_gets(&server).await, (1, 1));
}

#[tokio::test]
async fn a_later_read_is_sent_while_a_group_is_in_flight_and_sees_later_writes() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    let (redis, _) = connect(patient(link.url())).await;
    let keys = stored(&redis, 2).await;
    let reply = link.hold_reply("MGET");
    tokio::join!(read_together(&redis, &keys), async {
        reply.held().await;
        server.command(["SET", &keys[0], "new"]).await;
        let (value, ()) = tokio::join!(read(&redis, &keys[0]), async {
            let ran = async || server.command_count("get").await == 1;
            eventually("Redis has run the later read", PATIENCE, ran).await;
            reply.release();
        });
        assert_eq!(value, text("new"));
    });
}

#[tokio::test]
async fn only_the_reads_of_entries_that_are_known_to_be_small_share_a_command() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let keys = stored(&redis, 8).await;
    server.command(["SET", "large", &"x".repeat(400_000)]).await;
    let commands_for = async |options: &ReadOptions| {
        server.reset_command_counts().await;
        join_all(keys.iter().map(async |key| redis.get(bytes(key), options).await.unwrap())).await;
        mgets_and_gets(&server).await
    };
    assert_eq!(commands_for(&ReadOptions::default()).await, (0, 8));

    let (mixed, other) = (small(), small());
    assert_eq!(commands_for(&mixed).await, (1, 0));
    redis.get(bytes("large"), &mixed).await.unwrap();
    assert_eq!(commands_for(&mixed).await, (0, 8));
    assert_eq!(commands_for(&other).await, (1, 0));
}

#[tokio::test]
async fn a_frozen_server_fails_a_group_with_one_timeout() {
    let server = Server::start().await;
    let (redis, record) = connect(ConnectSettings::new(server.url())).await;
    served(&redis, "k").await;
    record.calls.lock().clear();
    server.freeze();
    let options = small();
    let replies = join_all((0..10).map(|_| redis.get(bytes("k"), &options))).await;
    assert!(replies.iter().all(|reply| matches!(reply, Err(Fault::Timeout))), "{replies:?}");
    assert_eq!(*record.calls.lock(), ["PIPELINE"]);
}

#[tokio::test]
async fn each_shard_has_its_own_groups_and_a_frozen_one_delays_only_its_keys() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    let keys = stored(&redis, 30).await;
    record.calls.lock().clear();
    read_together(&redis, &keys).await;
    assert_eq!(*record.calls.lock(), ["PIPELINE"; 3]);

    // One key is redirected from a healthy shard to the frozen one.
    let (moved, primaries) = (&keys[0], deployment.primaries().await);
    let source = deployment.owner_of(moved).await;
    let frozen = primaries.iter().find(|node| **node != source).unwrap();
    let (mut delayed, mut others) = (vec![moved.clone()], Vec::new());
    for key in &keys[1..] {
        let is_delayed = deployment.owner_of(key).await == *frozen;
        if is_delayed { &mut delayed } else { &mut others }.push(key.clone());
    }
    deployment.begin_migration(slot_of(moved), frozen).await.move_keys().await;
    frozen.freeze();
    tokio::join!(read_together(&redis, &delayed), async {
        read_together(&redis, &others).await;
        frozen.thaw();
    });
}
