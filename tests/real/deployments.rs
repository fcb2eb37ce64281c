//! Sentinel, Cluster, TLS and ACLs, as `docs/deployment.md` describes them.

mod access;
mod addresses;
mod clients;
mod credentials;
mod demotion;
mod every_feature;
mod managed;
mod partitions;
mod resharding;
mod sentinel;
mod shards;
mod tls;
mod traffic;
mod transport;

use seawall_tests::PATIENCE;

use crate::instance::{BUS, RECORD, TAG_LOG, entry};
