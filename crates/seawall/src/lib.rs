//! A multi-level cache: moka in the process, Redis behind it, and the policies that keep a
//! database alive through cache penetration, breakdown and avalanche.
//!
//! ```
//! use std::time::Duration;
//!
//! # async fn find_name(id: u64) -> std::io::Result<Option<String>> { Ok(Some(format!("user {id}"))) }
//! # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
//! // Add `.redis("redis://…")` to share the cache between instances.
//! let client = seawall::Client::builder("shop").build().await?;
//! let names = client
//!     .keyspace::<u64, String>("name")
//!     .ttl(Duration::from_secs(1800))
//!     .loader(find_name)
//!     .build()?;
//!
//! let name = names.get(&42).await?; // loads once, however many ask
//! assert_eq!(name.as_deref().map(String::as_str), Some("user 42"));
//! names.invalidate(&42).await?; // after the database commit
//! # Ok(()) }
//! ```
//!
//! A service builds one [`Client`] at start-up and one [`Keyspace`] for each kind of data.
//! [`KeyspaceBuilder`] lists every policy. The database is called the *origin*, the in-process
//! cache *L1*, and Redis *L2*.

mod answer;
mod background;
mod changes;
mod client;
mod codec;
#[cfg(feature = "__command")]
#[doc(hidden)]
pub mod command_access;
mod config;
mod env;
mod error;
mod fleet;
#[cfg(feature = "__follower")]
#[doc(hidden)]
pub mod follower_access;
mod guard;
mod instance;
mod invalidator;
mod key;
mod keyspace;
mod observe;
mod read;
mod settings;
mod write;

pub use answer::{Delivery, Lookup, Reload, Source};
pub use background::{Warm, WarmProgress, WarmSummary};
pub use changes::Changes;
pub use client::{Client, ClientBuilder, Credentials, Shutdown};
pub(crate) use codec::ThreadSafe;
pub use codec::{Codec, Compression, Value, ValueCodec};
pub use config::Config;
#[cfg(feature = "test-util")]
pub use env::TestClock;
#[cfg(feature = "__simulation")]
#[doc(hidden)]
pub use env::seed_thread;
pub use error::{Error, ErrorKind};
pub use guard::{OriginGuard, OriginGuardBuilder};
pub use invalidator::{Invalidator, KeyTarget};
pub use key::{Key, KeyWriter};
pub use keyspace::{Keyspace, KeyspaceBuilder};
pub use observe::diagnosis::{Diagnosis, Failure, Finding, KeyspaceDiagnosis};
pub use observe::health::{
    BreakerState, FilterState, FleetShare, FollowerHealth, Health, KeyspaceHealth, NodeHealth,
    OverrideHealth,
};
pub use observe::stats::{HotKey, Reads, ShadowReads, Stats, Verified};
#[cfg(feature = "derive")]
pub use seawall_derive::Key;
pub use settings::{AfterWait, Breaker, Mode, Rate};
