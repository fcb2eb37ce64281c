//! Outages: reads are answered, the origin's load stays bounded and invalidated data stays gone
//! when Redis or the origin fails.

mod breaker;
mod bursts;
mod bypass;
mod clear;
mod fleet;
mod guard;
mod journal;
mod managed;
mod redis_faults;
mod replica_lag;
mod stand_ins;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{
    Client, ClientBuilder, Error, ErrorKind, Keyspace, KeyspaceBuilder, KeyspaceHealth, Lookup,
    Source,
};
use seawall_tests::PATIENCE;
use seawall_tests::{Origin, Row, Server, eventually};
use tokio::task::JoinHandle;

use crate::instance::RECORD;

type Rows = Keyspace<u64, Row>;
type Answer = Result<Lookup<Row>, Error>;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A client that does not take a busy machine for an outage.
fn patient(url: String) -> ClientBuilder {
    Client::builder("shop").redis(url).connect_timeout(secs(5)).command_timeout(secs(5))
}

async fn connect(url: String) -> Client {
    attached(patient(url)).await
}

async fn attached(builder: ClientBuilder) -> Client {
    let client = builder.build().await.unwrap();
    healthy(&client).await;
    client
}

async fn without_redis() -> Client {
    Client::builder("shop").build().await.unwrap()
}

async fn healthy(client: &Client) {
    eventually("the client is healthy", PATIENCE, async || client.health().is_healthy()).await;
}

async fn disconnected(client: &Client) {
    eventually("the client sees the outage", PATIENCE, async || {
        let health = client.health();
        !health.nodes[0].reachable && health.subscription_problem.is_some()
    })
    .await;
}

/// The state of the keyspace whose name sorts first.
fn state(client: &Client) -> KeyspaceHealth {
    client.health().keyspaces.remove(0)
}

fn rows(client: &Client, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    named(client, "row", origin)
}

fn named(client: &Client, name: &str, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace(name).loader(origin.loader()).max_wait(PATIENCE).load_timeout(PATIENCE)
}

async fn version(rows: &Rows, id: u64) -> u64 {
    rows.get(&id).await.unwrap().unwrap().version
}

async fn source(rows: &Rows, id: u64) -> Source {
    rows.lookup(&id).await.unwrap().source()
}

async fn failure(rows: &Rows, id: u64) -> ErrorKind {
    rows.get(&id).await.unwrap_err().kind()
}

fn start_read(rows: &Rows, id: u64) -> JoinHandle<Answer> {
    let rows = rows.clone();
    tokio::spawn(async move { rows.lookup(&id).await })
}

/// Reads all the keys at once, each in a task of its own.
async fn read_all(rows: &Rows, ids: impl IntoIterator<Item = u64>) -> Vec<Answer> {
    let reads = join_all(ids.into_iter().map(|id| start_read(rows, id))).await;
    reads.into_iter().map(Result::unwrap).collect()
}

/// Whether Redis has a value for the row. A lease alone expires within seconds.
async fn is_stored(server: &Server, id: u64) -> bool {
    server.command(["PTTL", &format!("shop:row:{id}")]).await.integer() > 10_000
}

/// Reads the keys, and waits until Redis has them too.
async fn prime(rows: &Rows, server: &Server, ids: Range<u64>) {
    for id in ids {
        version(rows, id).await;
        eventually("the row is in Redis", PATIENCE, async || is_stored(server, id).await).await;
    }
}
