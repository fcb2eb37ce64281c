//! The reads of different callers, which are sent together.

use bytes::Bytes;
use seawall_l2_redis::transport::Reply;
use seawall_tests::{Link, slot_of};
use tracing::Span;

use super::*;
use crate::deployments::every_feature::documented_acl;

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

/// Hands each key's result to `deliver` as it arrives.
async fn get_each(
    redis: &Redis,
    keys: &[impl AsRef<str>],
    options: &ReadOptions,
    deliver: impl Fn(usize, Result<Value, Fault>) + Sync,
) {
    let callers =
        keys.iter().enumerate().map(|(place, key)| (place, bytes(key.as_ref()), Span::none()));
    let deliver = |(place, ..): (usize, Bytes, Span), reply: Result<Reply, Fault>| {
        deliver(place, reply.map(|it| it.value))
    };
    redis.get_each(callers.collect(), |(_, key, span)| (key, span), options, deliver).await;
}

async fn read_all(
    redis: &Redis,
    keys: &[impl AsRef<str>],
    options: &ReadOptions,
) -> Vec<Result<Value, Fault>> {
    let results = Mutex::new(vec![Err(Fault::Unavailable); keys.len()]);
    get_each(redis, keys, options, |place, result| results.lock()[place] = result).await;
    results.into_inner()
}

async fn read_together(redis: &Redis, keys: &[String]) {
    let values = read_all(redis, keys, &small()).await.into_iter().map(Result::unwrap);
    assert_eq!(Vec::from_iter(values), Vec::from_iter(keys.iter().map(|key| text(key))));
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
    assert_eq!(*record.calls.lock(), ["MGET", "GET"]);

    let tiny = small();
    (0..1000).for_each(|_| tiny.sizes.note_value(1));
    read_all(&redis, &keys, &tiny).await;
    assert_eq!(mgets_and_gets(&server).await, (11, 1), "64 keys a command");
}

#[tokio::test]
async fn a_missing_key_or_one_of_another_type_does_not_fail_its_group() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    redis.run(set("k")).await.unwrap();
    server.command(["RPUSH", "list", "x"]).await;
    let values = read_all(&redis, &["list", "k", "missing", "k"], &small()).await;
    let values = Vec::from_iter(values.into_iter().map(Result::unwrap));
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
    let client = seawall::Client::builder("shop").redis(link.url()).build().await.unwrap();
    let rows = client.keyspace::<u64, u64>("row").l1_capacity(0).build().unwrap();
    for id in 0..3 {
        rows.set(&id, id).await.unwrap();
    }

    // The reader that opened the group is cancelled while the reply is on its way.
    let reply = link.hold_reply("MGET");
    let cancelled = async {
        tokio::select! {
            biased;
            _ = rows.get(&0) => panic!("the reply was held"),
            _ = reply.held() => {}
        }
        reply.release();
    };
    let ((), first, second) = tokio::join!(biased; cancelled, rows.get(&1), rows.get(&2));
    assert_eq!([first, second].map(|it| *it.unwrap().unwrap()), [1, 2]);
    assert_eq!(server.command_count("mget").await, 1);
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
        let options = small();
        let (values, ()) = tokio::join!(read_all(&redis, &keys[..1], &options), async {
            let ran = async || server.command_count("get").await == 1;
            eventually("Redis has run the later read", PATIENCE, ran).await;
            reply.release();
        });
        assert_eq!(values[0].as_ref().unwrap(), &text("new"));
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
        assert!(read_all(&redis, &keys, options).await.iter().all(Result::is_ok));
        mgets_and_gets(&server).await
    };
    assert_eq!(commands_for(&ReadOptions::default()).await, (0, 8));

    let (mixed, other) = (small(), small());
    assert_eq!(commands_for(&mixed).await, (1, 0));
    read_all(&redis, &["large"], &mixed).await.remove(0).unwrap();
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
    let replies = read_all(&redis, &["k"; 10], &small()).await;
    assert!(replies.iter().all(|reply| matches!(reply, Err(Fault::Timeout))), "{replies:?}");
    assert_eq!(*record.calls.lock(), ["MGET"]);
}

#[tokio::test]
async fn each_shard_has_its_own_pipeline_and_a_frozen_one_delays_only_its_keys() {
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
    let mut others = Vec::new();
    for key in &keys[1..] {
        if deployment.owner_of(key).await != *frozen {
            others.push(key.clone());
        }
    }
    deployment.begin_migration(slot_of(moved), frozen).await.move_keys().await;
    frozen.freeze();

    // It thaws only when all of these have their results. The redirect is one.
    let (answered, options) = (Mutex::new(Vec::new()), ReadOptions::default());
    let reads = get_each(&redis, &keys, &options, |place, result| {
        match result {
            Ok(value) => assert_eq!(value, text(&keys[place])),
            Err(fault) => assert!(place == 0 && fault.is_redirect(), "{fault:?}"),
        }
        answered.lock().push(&keys[place]);
    });
    let thaw = async {
        let are_answered =
            async || others.iter().chain([moved]).all(|key| answered.lock().contains(&key));
        eventually("the healthy shards' keys are answered", PATIENCE, are_answered).await;
        assert_eq!(answered.lock().len(), others.len() + 1);
        frozen.thaw();
    };
    tokio::join!(reads, thaw);
    assert_eq!(answered.lock().len(), keys.len());
}
