//! What an operator sees and sets: configuration files, metrics, spans, logs and the diagnosis.

mod collector;
mod configuration;
mod diagnosis;
mod metrics;
mod spans;
mod spellings;
mod test_util;
mod trace;
mod verify;

use std::time::Duration;

use seawall::{Client, ClientBuilder, KeyspaceBuilder};
use seawall_tests::PATIENCE;
use seawall_tests::{Origin, Row};

type Rows = seawall::Keyspace<u64, Row>;

/// Every test starts here, so the subscriber is in place before any span is first used.
fn client() -> ClientBuilder {
    trace::install();
    let long = Duration::from_secs(5);
    Client::builder("shop").connect_timeout(long).command_timeout(long)
}

fn rows(client: &Client, name: &str, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace(name).load_timeout(PATIENCE).max_wait(PATIENCE).loader(origin.loader())
}

async fn read_each(rows: &Rows, ids: impl IntoIterator<Item = u64>) {
    for id in ids {
        rows.get(&id).await.unwrap();
    }
}

/// Lets `readers` reads join one load of `id` before it ends.
async fn crowd(rows: &Rows, origin: &Origin, id: u64, readers: u64) {
    let (hold, before) = (origin.hold_next_load_of(id), rows.stats().shared_reads);
    let reads = futures_util::future::join_all((0..=readers).map(|_| rows.get(&id)));
    let release = async {
        hold.held().await;
        let waiting = async || rows.stats().shared_reads == before + readers;
        seawall_tests::eventually("all are waiting", PATIENCE, waiting).await;
        hold.release();
    };
    assert!(tokio::join!(reads, release).0.iter().all(Result::is_ok));
}
