//! Sentinel, Cluster, TLS and ACLs, as `docs/deployment.md` describes them.

mod access;
mod addresses;
mod credentials;
mod demotion;
mod every_feature;
mod instance;
mod managed;
mod partitions;
mod resharding;
mod sentinel;
mod shards;
mod tls;
mod traffic;
mod transport;

use std::time::Duration;

/// A deadline that a busy machine does not reach, and that is well short of `l1_ttl`.
const PATIENCE: Duration = Duration::from_secs(20);

/// Redis keys of the namespace `shop`. A new cluster has each on a different shard.
const BUS: &str = "shop:#bus";
const TAG_LOG: &str = "shop:#tags";
const RECORD: &str = "shop:#record:{shop:row}";

/// The Redis key of a row's entry.
fn entry(id: u64) -> String {
    format!("shop:row:{id}")
}
