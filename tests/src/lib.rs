//! The harness for seawall's scenarios, benchmarks and drills: real servers on loopback, a faulty
//! network in front of them, and an origin that counts its loads.
//!
//! | To | Use |
//! |---|---|
//! | start, freeze, kill or restart one server, and run commands on it | [`Server`] |
//! | have an address where nothing listens yet | [`ReservedAddress`] |
//! | start, crash, restart or replicate a database, and run SQL on it | [`Database`] |
//! | slow down, stall or redirect the traffic of a database | [`Tunnel`] |
//! | start, kill or restart NATS | [`Nats`] |
//! | use TLS | [`Certificates`] |
//! | run Sentinel or Cluster, fail over and reshard | [`Deployment`], [`on_every_topology!`] |
//! | cut off, delay or silence one client, or hold one of its commands | [`Link`], [`Proxied`] |
//! | give a cache something to load, and hold or fail a load | [`Origin`] |
//! | force an interleaving | [`Hold`] |
//! | wait for a condition | [`eventually`] |
//! | have a smaller copy of a long scenario for CI | [`small_or_full`] |
//!
//! The harness panics when it cannot do what it is asked, and after waiting 30 s for anything, so a
//! missing server fails a test. It needs a unix system and a tokio runtime whose clock is not
//! paused. It shares no code with seawall, so it is an independent witness.

mod address;
mod admin;
mod certificates;
mod database;
mod deployment;
mod hold;
mod link;
#[cfg(doctest)]
mod manual;
mod nats;
mod origin;
#[cfg(test)]
mod self_tests;
mod server;
mod size;
mod wait;

pub use address::ReservedAddress;
pub use admin::{Admin, Reply};
pub use certificates::Certificates;
pub use database::{Database, Postgres};
#[cfg(feature = "sql")]
pub use database::{MySql, Pool};
pub use deployment::{Deployment, DeploymentBuilder, Migration, Proxied, Topology, slot_of};
pub use hold::Hold;
pub use link::{Link, Traffic, Tunnel};
pub use nats::Nats;
pub use origin::{Behaviour, Load, Origin, OriginError, Row};
pub use server::{Server, ServerBuilder, redis_cli, redis_server};
pub use size::small_or_full;
pub use wait::{PATIENCE, eventually};
