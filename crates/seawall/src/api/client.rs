mod builder;

use std::fmt;
use std::sync::Arc;

pub use self::builder::ClientBuilder;
use crate::codec::Encoding;
use crate::engine::Instance;
use crate::key::name_of;
use crate::{
    Changes, Config, Delivery, Diagnosis, Error, Health, Invalidator, Key, KeyspaceBuilder,
    OriginGuardBuilder, Value, ValueCodec,
};

/// A service's connection to its cache. Clones share it, and so does every keyspace built from it.
#[derive(Clone)]
pub struct Client(Arc<Instance>);

/// What [`Client::shutdown`] could not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shutdown {
    /// Invalidations, and their repeats for `replica_lag`, that Redis has not confirmed. Other
    /// instances may serve those old values until their `ttl`.
    pub unconfirmed_writes: usize,
}

impl Client {
    /// Starts a client for a namespace. Instances with the same namespace share their entries, and
    /// every Redis key that starts with it and a colon is seawall's.
    pub fn builder(namespace: impl Into<String>) -> ClientBuilder {
        ClientBuilder::new(namespace.into())
    }

    /// Starts a keyspace: one kind of data, with its loader and its policies.
    pub fn keyspace<K: Key + Clone, V: Value>(
        &self,
        name: impl Into<String>,
    ) -> KeyspaceBuilder<K, V> {
        KeyspaceBuilder::new(Arc::clone(&self.0), name.into(), Encoding::serde::<V>())
    }

    /// Starts a keyspace whose values have no serde implementation, such as Protobuf messages or
    /// ready-made bytes.
    pub fn keyspace_with_codec<K: Key + Clone, V: Send + Sync + 'static>(
        &self,
        name: impl Into<String>,
        codec: impl ValueCodec<V>,
    ) -> KeyspaceBuilder<K, V> {
        KeyspaceBuilder::new(Arc::clone(&self.0), name.into(), Encoding::custom(codec))
    }

    /// Starts a keyspace whose values cannot be encoded at all, such as compiled templates. Each
    /// instance loads them for itself, under the guard, and obeys the fleet's invalidations. None is
    /// stored in Redis.
    ///
    /// With nothing in Redis to check them against, entries are loaded again after a gap in the
    /// subscription, and `l1_ttl` limits only how long an instance that is cut off serves them.
    /// `l1_max_bytes` counts only the keys, unless there is a [`weigher`](KeyspaceBuilder::weigher).
    /// Shadow mode can tell two such values apart only after [`verify`](KeyspaceBuilder::verify).
    pub fn local_keyspace<K: Key + Clone, V: Send + Sync + 'static>(
        &self,
        name: impl Into<String>,
    ) -> KeyspaceBuilder<K, V> {
        KeyspaceBuilder::new(Arc::clone(&self.0), name.into(), Encoding::Local)
    }

    /// Starts a guard for keyspaces to [share](KeyspaceBuilder::guard), which the section
    /// `guards.NAME` of the [`Config`] overrides. Building the same name again, with
    /// the same settings, gives the same guard.
    pub fn guard(&self, name: impl Into<String>) -> OriginGuardBuilder {
        OriginGuardBuilder::named(name.into(), Arc::clone(self.0.live_settings()))
    }

    /// Fails, naming them, if the [`Config`] has sections for keyspaces or guards
    /// that have not been built. Call it when start-up is over, to catch a misspelt name.
    pub fn check_config(&self) -> Result<(), Error> {
        self.0.live_settings().check_used()
    }

    /// Puts this configuration in the place of the one that the client has, all or nothing. What it
    /// leaves out goes back to the code's value, except that the connection's settings may be left out.
    ///
    /// Lifetimes, stale windows, the timeouts of loads, guard limits and modes can change. A shorter
    /// lifetime applies to the entries that are cached already, and a guard's limit to new loads.
    /// The error names a value that is wrong, or a setting that cannot change in a running client.
    /// A section that nothing was built from is kept for later, and logged.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let client = seawall::Client::builder("shop").build().await?;
    /// let prices = client.keyspace::<u64, u32>("price").build()?;
    /// client.reconfigure(serde_json::from_str(r#"{"keyspaces": {"price": {"ttl": "10s"}}}"#)?)?;
    /// # Ok(()) }
    /// ```
    pub fn reconfigure(&self, config: Config) -> Result<(), Error> {
        self.0.reconfigure(config)
    }

    /// A handle that invalidates a keyspace, for a service that does not read it.
    ///
    /// If no instance has ever built a keyspace of this name, a write logs a warning and shows in
    /// [`Health::unknown_keyspaces`].
    pub fn invalidator(&self, keyspace: &str) -> Invalidator {
        Invalidator::new(Arc::clone(&self.0), self.0.writer().registry().record(&name_of(keyspace)))
    }

    /// Invalidates every entry that has this [tag](KeyspaceBuilder::tags), in every keyspace of
    /// the namespace, and every load that is running and turns out to have it. The work does not
    /// depend on how many there are.
    ///
    /// Once polled, it finishes even if the future is dropped.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<Delivery, Error> {
        let mut changes = self.changes();
        changes.tag(tag);
        changes.apply().await
    }

    /// Starts a list of keys and tags to invalidate together, after one commit.
    pub fn changes(&self) -> Changes {
        Changes::new(Arc::clone(&self.0))
    }

    #[cfg(feature = "__follower")]
    #[doc(hidden)]
    pub fn __follower_access(&self) -> crate::follower_access::Access {
        crate::follower_access::Access::new(Arc::clone(&self.0))
    }

    /// The state of Redis, the subscription, the journal and each keyspace. It does no I/O.
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// Says, for each keyspace, whether the last minute shows penetration, breakdown or an
    /// avalanche, with the evidence and the setting that would help. It does no I/O.
    pub fn diagnose(&self) -> Diagnosis {
        Diagnosis {
            keyspaces: self.0.snapshot().keyspaces.into_iter().map(|it| it.diagnosis).collect(),
        }
    }

    /// Finishes the running and queued writes and waits for the open intents, for at most `shutdown_timeout`, and closes every
    /// connection. From its start, reads and writes fail with [`Closed`](crate::ErrorKind::Closed),
    /// except for the invalidations that are made inside a running `invalidate_after`. It may be
    /// called again.
    pub async fn shutdown(&self) -> Shutdown {
        Shutdown { unconfirmed_writes: self.0.shutdown().await }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.0.writer().registry().namespace();
        f.debug_struct("Client").field("namespace", &namespace).finish_non_exhaustive()
    }
}
