//! Hot keys never make a reader wait, and never melt one Redis node.

mod at_scale;
mod copies;
mod detection;
mod interleavings;
mod network;
mod pins;
mod reload;
mod renewal;
mod warm_up;

use std::time::Duration;

use seawall::{Client, Keyspace, KeyspaceBuilder, TestClock};
use seawall_tests::PATIENCE;
use seawall_tests::{Origin, Row};

type Rows = Keyspace<u64, Row>;
type Builder = KeyspaceBuilder<u64, Row>;

const SECOND: Duration = Duration::from_secs(1);

async fn connect(url: &str) -> Client {
    let client = Client::builder("shop").redis(url).require_redis(true);
    client.connect_timeout(PATIENCE).command_timeout(PATIENCE).build().await.unwrap()
}

/// A client without Redis, whose values age when the test says so.
async fn on_a_test_clock() -> (Client, TestClock) {
    let clock = TestClock::new();
    (Client::builder("shop").clock(&clock).build().await.unwrap(), clock)
}

/// A keyspace with exact lifetimes, in which a held load does not time out.
fn rows(client: &Client, origin: &Origin) -> Builder {
    let rows = client.keyspace("row").loader(origin.loader());
    rows.jitter(0.0).load_timeout(PATIENCE * 4).max_wait(PATIENCE)
}

async fn version(rows: &Rows, id: u64) -> Option<u64> {
    rows.get(&id).await.unwrap().map(|row| row.version)
}

/// The version that is cached and within its lifetime. It causes no load.
async fn fresh_version(rows: &Rows, id: u64) -> Option<u64> {
    let found = rows.peek(&id).await.unwrap().filter(|found| !found.is_stale())?;
    found.value().map(|row| row.version)
}
