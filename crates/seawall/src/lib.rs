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
//!
//! # Bounds
//!
//! Every queue and table has a bound, so that an outage or a burst cannot exhaust the memory.
//!
//! | What | Bound | Beyond it |
//! |---|---|---|
//! | Flights, per keyspace | about 130,000 | `QueueFull` |
//! | Reads of a keyspace that are looking in Redis without a flight | About a million | They take flights |
//! | Flights of one `get_many` | 32,768 | It goes on in parts |
//! | Loads of one key, per instance | 2, and beside one that looks stuck 3 of its waiters' own loaders | Reads wait for one to end, within `max_wait` |
//! | Loads of all keyspaces | `max_total_loads`, and 100,000 waiting | They wait, within `max_wait` |
//! | Loads waiting for a guard | 10,000 | `QueueFull`; background work goes first, and under overload the oldest read |
//! | Loads waiting for a partition | 1,000, and 10,000 for all of a keyspace | `QueueFull` |
//! | Failing partitions, and slow ones, per keyspace | 16,384 each | The one that was asked for longest ago is forgotten |
//! | Refreshes under way, per keyspace | 256 | A later read tries again |
//! | In flight, per connection and queue | 2,048 commands or 8 MiB; 1,024 lease requests; 2 MiB of large commits | A read waits until `max_wait`, a write while Redis answers |
//! | One pipeline | 512 commands or 2 MiB | The rest follow it |
//! | Writes running | 10,000 intents, and 10,000 others | The callers wait for their turn |
//! | Dropped intents and `Changes` that await their last repeat | 100,000 names | They wait in the journal |
//! | Journal: queued and delayed writes | `journal_max_bytes` | The keyspace with the most is cleared in place of their replay |
//! | Lines of the change log, in Redis | 30 s of them, and 500,000 | The oldest are forgotten. A server that is away meanwhile loses its entries |
//! | Lines that an instance keeps to put back | The same, and 128 MiB | A failover that loses older ones voids its server's entries |
//! | Names in the mirror of the log, per keyspace | About 4 million, for 4,096 keyspaces | Older entries are misses, or are tested in Redis |
//! | Dependencies of one value | 1,024 | It depends on every write to the keyspace that has most of them, or on every tag |
//! | Changes remembered in Redis | 500,000 tags, and 250,000 keys of each keyspace that values depend on | Values that depend on them and have not been read since are misses |
//! | Other programs' notices that are yet to be logged | 100,000 names | It counts as a gap: L1 is checked against Redis |
//! | Tasks that move entries up those lists, per keyspace | 4,096 | The next check tries again |
//! | Callers tracked for `caller_rate` | 100,000 | The lightest is forgotten |
//! | Front table, per thread and keyspace | 65,536 slots of 64 bytes or a 32nd of `l1_max_bytes`, plus their keys of over 16 bytes. It is freed when its hits are few | Reads go to moka, as do those of an entry above both 4 KiB and a 1,024th of `l1_max_bytes` |
//! | Messages received and not yet handled | 1,024, and 8,192 once that has been exceeded | The missing lines are read from the log |
//! | Events that wait for a bus | 16 MiB | The write is `Queued` |
//! | Other instances on a bus | 4,096 | The one that was heard longest ago is forgotten |
//! | Followers in `health` | 64 | The rest are left out |
//! | A follower's keys | 16 MiB for one transaction, 16 MiB queued, and 4 MiB unconfirmed | The transaction is a clear; the others wait in the slot |
//! | Pins, per keyspace | 10,000 | `pin` fails |

mod answer;
mod api;
mod backend;
mod bus;
mod codec;
#[cfg(feature = "__command")]
#[doc(hidden)]
pub mod command_access;
mod engine;
mod env;
mod error;
mod extras;
mod filter;
#[cfg(feature = "__follower")]
#[doc(hidden)]
pub mod follower_access;
mod key;
mod log;
mod observe;
mod read;
mod registry;
mod settings;
mod upkeep;
mod write;

pub use answer::{Delivery, Lookup, Reload, Source};
#[cfg(feature = "derive")]
#[doc(hidden)]
pub use api::attribute_access;
#[cfg(feature = "__layer")]
#[doc(hidden)]
pub use api::layer_access;
pub use api::{
    Changes, Client, ClientBuilder, Credentials, Intent, Invalidator, KeyTarget, Keyspace,
    KeyspaceBuilder, OriginGuard, OriginGuardBuilder, Shutdown, Warm, WarmSummary, depends_on,
    depends_on_tag, tracked, untracked,
};
#[cfg(feature = "test-util")]
pub use bus::MemoryBus;
pub use bus::{Bus, BusError, BusMessages};
pub use codec::{Codec, Compression, Value, ValueCodec};
#[cfg(feature = "test-util")]
pub use env::TestClock;
#[cfg(feature = "__simulation")]
#[doc(hidden)]
pub use env::seed_thread;
pub use error::{Error, ErrorKind};
pub use extras::WarmProgress;
pub use key::{Key, KeyWriter};
pub use observe::diagnosis::{Diagnosis, Failure, Finding, KeyspaceDiagnosis};
pub use observe::health::{
    BreakerState, FilterState, FleetShare, FollowerHealth, Health, HeldUp, KeyspaceHealth,
    NodeHealth,
};
pub use observe::stats::{HotKey, Reads, ShadowReads, Stats, Verified};
#[cfg(feature = "derive")]
pub use seawall_derive::Key;
/// Caches what an async function or method returns, in a [`Keyspace`]. It needs the feature `derive`.
///
/// ```
/// use std::sync::Arc;
///
/// # struct Pool;
/// # impl Pool { async fn find_name(&self, _: u32, _: u64) -> anyhow::Result<Option<String>> { Ok(None) } }
/// struct Shop {
///     names: seawall::Keyspace<(u32, u64), String>,
/// }
///
/// impl Shop {
///     #[seawall::cached(self.names, skip(db))]
///     async fn name(&self, db: &Pool, tenant: u32, id: u64) -> anyhow::Result<Option<Arc<String>>> {
///         Ok(db.find_name(tenant, id).await?.map(Arc::new))
///     }
///
///     async fn after_rename(&self, tenant: u32, id: u64) -> anyhow::Result<()> {
///         self.names.invalidate(&(tenant, id)).await?;
///         Ok(())
///     }
/// }
/// ```
///
/// The first argument is any expression that gives a keyspace. The function's body is the loader of a
/// [`get_scoped`](Keyspace::get_scoped), so it may borrow, its result depends on all that it reads through
/// the cache, and the one call that finds a value due for a refresh waits for that.
///
/// # The key
///
/// It is the tuple of the arguments that `skip` does not list, or that one argument if there is only one. A
/// reference counts as its owned form. `key = expression` gives another key, and must name each of those
/// arguments. **`self` is not in the key**: if it holds a tenant, write `key = (self.tenant, id)`.
///
/// # The result
///
/// | For a keyspace of `V` | A hit | An absence |
/// |---|---|---|
/// | `Result<Option<Arc<V>>, E>` | Shares the value | Is cached |
/// | `Result<Arc<V>, E>` | Shares the value | Cannot be returned |
/// | `Result<Option<V>, E>`, `Result<V, E>` | Clones the value | As above |
///
/// `E` must implement `From<seawall::Error>`. The call whose body fails gets its own error. Calls that have
/// waited for it get an [`Error`] with that error's text, and so do later ones while the key keeps failing.
/// [`is_origin_failure`](KeyspaceBuilder::is_origin_failure) can excuse an error such as "forbidden", if `E`
/// implements `std::error::Error` or `AsRef<dyn Error + Send + Sync>`. Then each call runs its own body.
#[cfg(feature = "derive")]
pub use seawall_derive::cached;
#[cfg(feature = "__simulation")]
#[doc(hidden)]
pub use seawall_invalidation::shorten_sweep;
pub use settings::{AfterWait, Breaker, Config, Consistency, Mode, OverrideHealth, Rate};
