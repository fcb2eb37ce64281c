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
mod bloom;
mod client;
mod clock;
mod codec;
mod config;
mod diagnosis;
mod error;
mod flight;
mod guard;
mod health;
mod key;
mod keyspace;
#[cfg(feature = "opentelemetry-0-33")]
mod metrics;
mod observed;
mod read;
mod spans;
mod stats;
mod write;

pub use answer::{Delivery, Lookup, Reload, Source};
pub use client::{Client, ClientBuilder, Invalidator, Shutdown};
#[cfg(feature = "test-util")]
pub use clock::TestClock;
pub use codec::Codec;
pub use config::Config;
pub use diagnosis::{Diagnosis, Failure, Finding, KeyspaceDiagnosis};
pub use error::{Error, ErrorKind};
pub use guard::{Breaker, OriginGuard, OriginGuardBuilder, Rate};
pub use health::{BreakerState, FilterState, Health, KeyspaceHealth, NodeHealth};
pub use key::{Key, KeyWriter};
pub use keyspace::{AfterWait, Keyspace, KeyspaceBuilder, Mode, Warm, WarmProgress, WarmSummary};
pub use stats::{HotKey, Reads, Stats};

/// What a keyspace can hold: any type that serde can write and read, and that threads can share.
pub trait Value: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static {}

impl<V: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static> Value for V {}
