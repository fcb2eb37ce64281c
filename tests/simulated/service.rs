//! What the scripted scenarios share.

use std::ops::Range;
use std::time::Duration;

use seawall::{Client, Config, Error, Keyspace, KeyspaceBuilder};
use seawall_sim::Topology;
use seawall_tests::{Origin, Row};
use tokio::time::sleep;

pub(crate) type Rows = Keyspace<u64, Row>;

pub(crate) const TOPOLOGIES: [Topology; 2] = [Topology::Single, Topology::Shards(3)];

pub(crate) fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A keyspace with the default settings.
pub(crate) fn rows(client: &Client, name: &str, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace(name).loader(origin.loader()).batch_loader(origin.batch_loader())
}

/// A keyspace whose value is a copy of what `inner` has for the same key.
pub(crate) fn copies(
    client: &Client,
    name: &str,
    inner: &Rows,
    batches: bool,
) -> KeyspaceBuilder<u64, Row> {
    let (inner, builder) = (inner.clone(), client.keyspace(name));
    if !batches {
        return builder.loader(move |id| {
            let inner = inner.clone();
            async move { Ok::<_, Error>(inner.get(&id).await?.as_deref().cloned()) }
        });
    }
    builder.batch_loader(move |ids: Vec<u64>| {
        let inner = inner.clone();
        async move {
            let rows: Result<Vec<_>, Error> = inner.get_many(&ids).await.into_iter().collect();
            Ok::<_, Error>(rows?.into_iter().flatten().map(|row| (row.id, Row::clone(&row))))
        }
    })
}

pub(crate) async fn version(rows: &Rows, id: u64) -> u64 {
    rows.get(&id).await.unwrap().unwrap().version
}

/// Reads the rows, lets their commits finish, and returns how many of them were loaded.
pub(crate) async fn loads_in_reading(rows: &Rows, origin: &Origin, ids: Range<u64>) -> usize {
    let before = origin.loads();
    for result in rows.get_many(&Vec::from_iter(ids)).await {
        assert!(result.unwrap().is_some());
    }
    sleep(millis(50)).await;
    origin.loads() - before
}

pub(crate) fn config(json: serde_json::Value) -> Config {
    serde_json::from_value(json).unwrap()
}
