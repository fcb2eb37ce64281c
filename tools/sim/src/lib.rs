//! A deterministic simulator: real clients on one thread and a paused clock, against a model of
//! Redis that runs their real scripts. A seed decides everything, so a run repeats exactly.
//!
//! [`random::run`] makes one run of random operations and faults, for the checker. A scripted test
//! uses [`Simulation::run`]:
//!
//! | To | Use |
//! |---|---|
//! | start a client | [`Simulation::client`], or [`Link::client`] to change its settings |
//! | slow down or break one client's network | [`Link`] |
//! | freeze, pause, kill, restart, flush or fail over a server, or run a command on it | [`Shard`] |
//! | count commands and scripts | [`Simulation::take_counts`] |
//! | give a keyspace a loader, and count, hold or fail its loads | `seawall_tests::Origin` |
//! | let time pass, or measure it | `tokio::time` |
//!
//! ```
//! use seawall::Delivery;
//! use seawall_sim::{LinkFault, Simulation, Topology};
//!
//! Simulation::run(1, Topology::Single, async |sim| {
//!     let link = sim.link();
//!     let client = link.client().build().await.unwrap();
//!     link.inject(LinkFault::Cut);
//!     assert_eq!(client.invalidator("user").invalidate(&7).await.unwrap(), Delivery::Queued);
//!     link.mend();
//!     tokio::time::sleep(std::time::Duration::from_secs(2)).await;
//!     assert_eq!(client.health().queued_writes, 0);
//! });
//! ```

mod network;
pub mod random;
pub mod redis;
mod simulation;

pub use network::{Counts, Executed, Link, LinkFault, Shard};
pub use simulation::{Simulation, Topology};
