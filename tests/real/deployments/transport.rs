//! What the transport guarantees and a client's answers would not show.

mod outages;
mod shared_reads;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_l2_redis::transport::{
    Command, ConnectSettings, Fault, Observer, ReadOptions, Redis, Script, Subscription, Value,
};
use seawall_tests::{Deployment, Server, Topology, eventually};
use tokio::time::timeout;

use crate::deployments::PATIENCE;

static READ: Script = Script::new("return {1, redis.call('GET', KEYS[1]), ARGV[1]}");

#[derive(Default)]
struct Record {
    changes: Mutex<usize>,
    calls: Mutex<Vec<&'static str>>,
}

impl Observer for Record {
    fn server_changed(&self, _: &seawall_l2_redis::transport::Slots) {
        *self.changes.lock() += 1;
    }

    fn call_ended(
        &self,
        operation: &'static str,
        _: &str,
        _: Duration,
        _: Option<&seawall_l2_redis::transport::Failure>,
    ) {
        self.calls.lock().push(operation);
    }
}

impl Record {
    fn changes(&self) -> usize {
        *self.changes.lock()
    }
}

/// Timeouts that a busy machine does not reach.
fn patient(url: impl Into<String>) -> ConnectSettings {
    ConnectSettings {
        connect_timeout: PATIENCE,
        command_timeout: PATIENCE,
        require_redis: true,
        ..ConnectSettings::new(url)
    }
}

async fn connect(settings: ConnectSettings) -> (Redis, Arc<Record>) {
    let record = Arc::new(Record::default());
    (Redis::connect(settings, record.clone()).await.unwrap(), record)
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

fn text(text: &str) -> Value {
    Value::Bytes(bytes(text))
}

fn get(key: &str) -> Command {
    Command::new("GET", bytes(key))
}

/// Stores a key as its own value.
fn set(key: &str) -> Command {
    Command::new("SET", bytes(key)).arg(bytes(key))
}

async fn served(redis: &Redis, key: &str) {
    eventually("the key is served", PATIENCE, async || redis.run(get(key)).await.is_ok()).await;
}

async fn next(subscription: &mut Subscription) -> Option<Bytes> {
    timeout(PATIENCE, subscription.next()).await.unwrap()
}

#[tokio::test]
async fn pipelines_keep_their_order_across_nodes_and_isolate_errors() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    let keys: Vec<_> = (0..2000).map(|n| format!("key{n}")).collect();
    assert!(
        redis.run_all(keys.iter().map(|key| set(key)).collect()).await.iter().all(Result::is_ok)
    );

    let mut commands: Vec<_> = keys.iter().map(|key| get(key)).collect();
    commands.push(Command::new("LLEN", bytes("key1")));
    commands.push(Command::script(&READ, vec![bytes("key2")]).int(7));
    commands.push(get("absent"));
    let replies = redis.run_all(commands).await;
    let value = |index: usize| replies[index].as_ref().unwrap().value.clone();
    assert!(keys.iter().enumerate().all(|(index, key)| value(index) == text(key)));
    assert!(matches!(&replies[2000], Err(Fault::Refused(why)) if why.starts_with("WRONGTYPE")));
    assert_eq!(value(2001), Value::Array(vec![Value::Int(1), text("key2"), text("7")]));
    assert_eq!(value(2002), Value::Nil);
    assert!(record.calls.lock().iter().all(|&operation| operation == "PIPELINE"));
    assert!(redis.run_all(Vec::new()).await.is_empty());
    assert_eq!(record.changes(), 0);
}

#[tokio::test]
async fn messages_arrive_in_order_until_the_client_is_closed() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let mut subscription = redis.subscribe(b"bus", vec!["bus".into(), "b".into()]).await.unwrap();
    for payload in [&b"\xff\x00"[..], b"12", b"QUEUED", b""] {
        redis.run(Command::new("PUBLISH", bytes("bus")).arg(payload)).await.unwrap();
        assert_eq!(next(&mut subscription).await.unwrap(), payload);
    }
    redis.close();
    assert!(matches!(redis.run(get("k")).await, Err(Fault::Unavailable)));
    assert_eq!(next(&mut subscription).await, None);
}

#[tokio::test]
async fn a_reply_carries_the_servers_clock() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    eventually("the clocks agree", PATIENCE, async || {
        redis.run(get("k")).await.unwrap().now_ms.abs_diff(now()) <= 5
    })
    .await;
}

#[tokio::test]
async fn a_burst_of_readers_waits_its_turn() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let replies = join_all((0..10_000).map(|_| redis.run(get("k")))).await;
    assert!(replies.iter().all(Result::is_ok));
}

#[tokio::test]
async fn cancelled_commands_give_their_room_back() {
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    redis.run(set("k")).await.unwrap();
    for _ in 0..5000 {
        futures_util::FutureExt::now_or_never(redis.run(get("other")));
    }
    assert_eq!(redis.run(get("k")).await.unwrap().value, text("k"));
}

#[tokio::test]
async fn dropping_the_client_ends_every_task_and_socket() {
    let server = Server::start().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let (redis, _) = connect(patient(server.url())).await;
    let _subscription = redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    drop(redis);
    eventually("nothing is left", PATIENCE, async || {
        tasks() == before && server.info("connected_clients").await.unwrap() == "1"
    })
    .await;
}

#[tokio::test]
async fn replies_come_back_unchanged_alone_and_in_a_pipeline() {
    static SHAPES: Script = Script::new("return {0, {}, {false}, {{ARGV[1]}}}");
    let server = Server::start().await;
    let (redis, _) = connect(patient(server.url())).await;
    let large = "x".repeat(8 << 20);
    for word in ["", "nil", "QUEUED", "OK", "12", "MOVED 1 a:1", &large] {
        let command = Command::script(&SHAPES, vec![bytes("k")]).arg(bytes(word));
        let list = Value::Array;
        let shapes = [list(vec![]), list(vec![Value::Nil]), list(vec![list(vec![text(word)])])];
        let expected = list([Value::Int(0)].into_iter().chain(shapes).collect());
        assert!(redis.run(command.clone()).await.unwrap().value == expected);

        let redis = redis.clone();
        let commands = vec![Command::new("SET", bytes("k")).arg(bytes(word)), get("k"), command];
        let replies = tokio::spawn(async move { redis.run_all(commands).await }).await.unwrap();
        let values: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().value).collect();
        assert!(values == [text("OK"), text(word), expected]);
    }
}

#[tokio::test]
async fn a_redirect_to_a_promoted_replica_is_a_change_of_server() {
    let deployment = Deployment::builder(Topology::Cluster).replicas().start().await;
    let old = deployment.owner_of("k").await;
    let heir = deployment.replica_of(&old).await;
    let (redis, record) = connect(patient(deployment.url())).await;
    heir.command(["CLUSTER", "FAILOVER"]).await;
    eventually("the heir answers", PATIENCE, async || {
        let _ = redis.run(get("k")).await;
        heir.command_count("get").await > 0
    })
    .await;
    assert!(record.changes() > 0);
}
