use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Client, Credentials, credentials};
use crate::env::Clock;
use crate::error::{BoxError, require};
use crate::instance::Instance;
use crate::observe::Exporter;
use crate::settings::ClientSettings;
use crate::{Config, Error};

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    settings: ClientSettings,
    config: Config,
    exporter: Option<Exporter>,
    /// In place of the system's.
    clock: Option<Clock>,
}

impl ClientBuilder {
    pub(super) fn new(namespace: String) -> Self {
        let settings = ClientSettings::new(namespace);
        Self { settings, config: Config::default(), exporter: None, clock: None }
    }

    /// Takes settings from a file or the environment. They override the code's, whether those are
    /// set before or after this call. A second call replaces the first.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Where Redis is: `redis://host:6379`, `redis-sentinel://a:26379,b:26379/mymaster`,
    /// `redis-cluster://a:6379,b:6379`, any of them with `rediss` for TLS, or `unix:///path`.
    ///
    /// Without it the client runs on L1 alone, and assumes that it is the only process.
    ///
    /// The user, password, port and database are optional, and an IPv6 address goes in brackets.
    /// Percent-encode `/`, `?`, `#`, `@`, `&`, `+` and `%` in a password, or give `username` and
    /// `password` as settings. In `redis://word@host` the word is the password, unless another is
    /// given, which makes it the user. A server that needs no password accepts a client that has
    /// one.
    ///
    /// A password is sent exactly as it is given. If Redis refuses it, the error points at what
    /// looks like an accident, such as a line break, a space or quotes. Quotes and spaces around a
    /// whole URL are dropped.
    ///
    /// The spellings of other clients work too:
    ///
    /// | For | Also accepted |
    /// |---|---|
    /// | The scheme | `valkey` for `redis`, `+` for `-`, `redis+ssl`, `redis+tls`, `redis+unix`, `redis-socket` |
    /// | More hosts | `?node=b:6379&node=c:6379` |
    /// | The database | `?db=`, `?database=` |
    /// | Credentials | `?user=`, `?username=`, `?pass=`, `?password=` |
    /// | The Sentinel service | `#mymaster`, `?sentinelServiceName=`, `?sentinelMasterId=` |
    /// | The sentinels' credentials | `?sentinelUsername=`, `?sentinelPassword=` |
    /// | The protocol | `?protocol=resp2` |
    ///
    /// Any other scheme or parameter fails `build`, by name. So does a value given twice and
    /// differently.
    ///
    /// # One server
    ///
    /// An address must lead to one server: the client does not use two connections that report
    /// different `run_id`s.
    ///
    /// A managed service fails over by moving its name to another server, and may leave the old
    /// sockets open to what is now a replica. The client asks for the server's role twice a second,
    /// and reconnects when that or a `READONLY` reply shows a replica. A write that meets the
    /// replica is `Queued`.
    ///
    /// No command is `CONFIG`, `KEYS`, `SCAN` or `PSUBSCRIBE`, and only one has keys in more than
    /// one slot: concurrent reads of small values share an `MGET`. If a sharding proxy or a managed
    /// service answers it with an error, that connection sends `GET`s from then on.
    ///
    /// # Sentinel
    ///
    /// List every sentinel, because the client does not discover others. It asks each for the
    /// primary four times a second and follows the newest answer, so a dead, frozen or lagging
    /// sentinel delays nothing. Commands and the subscription are on the new primary within 2 s of
    /// its promotion, also when the old one is frozen or still takes writes. Deletes that only the
    /// old primary saw are replayed.
    ///
    /// # Cluster
    ///
    /// One reachable node in the URL is enough. The slot map is read again every 5 s, and after a
    /// redirect or a fault. Nodes are reached by the addresses or host names that they announce.
    /// Replicas are not read.
    ///
    /// Resharding keeps hits and invalidations, also to a node that has just joined. While the slot
    /// of a keyspace's record is in migration, its Bloom filter can neither check nor add keys.
    /// Reads then treat it as when Redis is away, and writes are `Queued` until the slot has moved.
    ///
    /// A cluster does not guarantee to pass a message between its nodes. Every instance therefore
    /// publishes and subscribes on the node that owns the bus's slot.
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.settings.redis = Some(url.into());
        self
    }

    /// The Redis user, if it is not in the URL.
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.settings.connection.username = Some(username.into());
        self
    }

    /// The Redis password, if it is not in the URL.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.settings.connection.password = Some(password.into());
        self
    }

    /// Gets the Redis user and password from a function, for tokens that lapse and passwords that
    /// rotate. It excludes a fixed user or password, and does not apply to the sentinels.
    ///
    /// The function is called for new connections, once for all that open within a second, and when
    /// half of [`expires_in`](Credentials::expires_in) has passed. It has 10 s, or `connect_timeout`
    /// if that is longer. If it fails or panics it is called again every second; meanwhile the last
    /// credentials stay in use, and [`Client::health`] shows its error, which should hold no secret.
    /// At `build` its failure counts as an outage: see [`require_redis`](Self::require_redis).
    ///
    /// ```no_run
    /// # async fn run() -> Result<(), seawall::Error> {
    /// let client = seawall::Client::builder("shop")
    ///     .redis("rediss://cache.internal:6379")
    ///     .credentials(|| async {
    ///         let password = tokio::fs::read_to_string("/run/secrets/redis").await?;
    ///         std::io::Result::Ok(seawall::Credentials::new("shop", password.trim_end()))
    ///     })
    ///     .build()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// | When | What happens |
    /// |---|---|
    /// | A connection opens | The function is called, once for all connections within a second. If it takes longer than `connect_timeout`, the last credentials stand in while they are good. |
    /// | Half of `expires_in` has passed | The function is called, and each connection sends `AUTH` on its open socket. Nothing reconnects, and no notice is missed. |
    /// | The function fails, panics or takes 10 s | It is called again every second. Open connections stay open, and new ones use the last credentials until they lapse. After that it is an outage, and reads go to L1 and the origin. |
    /// | It fails at `build` | The client starts without Redis, unless `require_redis` is set. Credentials that Redis refuses fail `build` either way. |
    /// | Redis refuses a renewal | The connection stays logged in as it was, and tries new credentials every second. |
    ///
    /// With `expires_in` the subscription uses RESP3, because RESP2 takes no `AUTH` from a
    /// subscriber. A server without RESP3 may close the subscription when its token lapses, which
    /// costs one gap in the notices.
    pub fn credentials<F, E>(mut self, function: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.settings.connection.credentials = Some(credentials::provider(function));
        self
    }

    /// The sentinels' own user, if it is not in the URL.
    pub fn sentinel_username(mut self, username: impl Into<String>) -> Self {
        self.settings.connection.sentinel_username = Some(username.into());
        self
    }

    /// The sentinels' own password, if it is not in the URL.
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.settings.connection.sentinel_password = Some(password.into());
        self
    }

    /// A PEM file of the authorities to trust, in place of the system's, or of the server's own
    /// self-signed certificate. This file and the next two are read again for each connection.
    ///
    /// The same settings serve for the sentinels. seawall uses rustls's ring provider for its own
    /// connections and installs no default, so a program may link aws-lc-rs as well.
    ///
    /// | Case | What happens |
    /// |---|---|
    /// | A file is renewed | The next connection uses it. A file that is missing or cut short, or a certificate beside another's key, leaves the last good one in use, with a warning. The system's roots are read once. |
    /// | The server's certificate is self-signed | Give it as `tls_ca_file`. It must be X.509 version 3 and in date, and if it has alternative names, one must match. |
    /// | A cluster or a sentinel announces addresses that the certificate lacks | `tls_server_name` is the name to verify, and to send, on every connection. |
    /// | The URL and the port disagree about TLS | `build` fails, and it or `health()` says which scheme to use. To find that out, a failed handshake is followed by one greeting of the other kind, with no password. |
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.connection.tls_ca_file = Some(path.into());
        self
    }

    /// A PEM file with the client's certificate chain.
    pub fn tls_cert_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.connection.tls_cert_file = Some(path.into());
        self
    }

    /// A PEM file with that certificate's private key.
    pub fn tls_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.connection.tls_key_file = Some(path.into());
        self
    }

    /// The name that every server's certificate must have, in place of the host that it is reached
    /// at. It is for a cluster that announces addresses which its certificate does not cover.
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.settings.connection.tls_server_name = Some(name.into());
        self
    }

    /// How long a connection may take to open, TLS included. Logging in may then take as long again,
    /// or one `command_timeout`. 1 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection.connect_timeout = timeout;
        self
    }

    /// How long a command may take, and so the most that trouble in Redis adds to a read. A command
    /// is tried once. 500 ms by default.
    ///
    /// A command times out when its connection has owed a reply and given none for
    /// `command_timeout`, or when heartbeats show that every round trip takes longer than that.
    /// Time in which the process is too busy to read its sockets counts for a tenth.
    ///
    /// The client's own queue is not an outage. In a burst, or behind large values, a read waits
    /// for its turn until `max_wait` (for one `command_timeout` at least), and only then goes on
    /// without Redis. A write waits for as long as Redis answers.
    ///
    /// Only whole replies count, so one value must cross the network within `command_timeout`.
    /// Concurrent reads share a reply while their keyspace's values have been at most 32 KiB for a
    /// minute. If many values of megabytes are then read at once, by single reads, that one burst
    /// can time out.
    pub fn command_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection.command_timeout = timeout;
        self
    }

    /// Makes `build` fail if Redis cannot be reached. By default the client starts without it, and
    /// attaches when it appears. Refused credentials fail `build` either way.
    pub fn require_redis(mut self, required: bool) -> Self {
        self.settings.connection.require_redis = required;
        self
    }

    /// How long [`Client::shutdown`] waits for writes. 2 s by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// The most memory for writes that may have to be replayed. Past it, the keyspace with the most
    /// of them is cleared in place of its replay. 256 MiB by default, which carries a minute's outage
    /// at 10,000 distinct keys a second, and at least 1 KiB.
    ///
    /// | It holds | Until |
    /// |---|---|
    /// | Writes that Redis has not confirmed | Their replay |
    /// | Confirmed writes, which a failover or a restart from disk can still lose | Their server has answered 30 s later. If another process takes that server's place first, they are replayed. The other shards' writes are not |
    /// | Repeats for `replica_lag` | They are due |
    ///
    /// A proxy can keep its sockets open through a failover. To notice that, a writer advances a
    /// small key, a *watermark*, behind its deletes: at most ten times a second for each sixteenth
    /// of the Cluster slots. If one goes back, or the server stops answering before it is advanced,
    /// the writes since are replayed within about a second. A failover can still go unseen if it
    /// loses no more than the last 100 ms of a writer's deletes and interrupts nothing, or if the
    /// proxy has more than about 16 shards.
    ///
    /// A key is held once however often it is written, and its repeats once for each 50 ms. It
    /// counts as its length and 128 bytes more. The default `journal_max_bytes` of 256 MiB
    /// therefore holds 1.6 million keys of 36 bytes, where a minute's outage at 10,000 distinct
    /// keys a second needs 900,000.
    ///
    /// While Redis answers, a write waits up to 5 s for its keyspace's repeats to make room. Past
    /// the bound no invalidation is lost: the keyspace that takes the most room gives up its keys,
    /// and is cleared when they would have been replayed. Tags count as one keyspace. A warning,
    /// the counter `journal_overflows`, the finding `overflow` and an alert say so.
    pub fn journal_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.journal_max_bytes = bytes;
        self
    }

    /// Reports metrics through a meter of `opentelemetry` 0.33. Get the meter after its provider
    /// is set up: one from before reports nothing.
    ///
    /// A hit costs no more with it, and the meter does not keep the client alive.
    ///
    /// A client that is dropped or shut down stops reporting its counters and gauges. The SDK
    /// cannot remove a callback, so each client ever built leaves a few small ones in the meter. A
    /// later version of `opentelemetry` will get a feature and a method of its own beside these.
    #[cfg(feature = "opentelemetry-0-33")]
    pub fn meter_0_33(mut self, meter: &opentelemetry_0_33::metrics::Meter) -> Self {
        self.exporter = Some(crate::observe::exporter_0_33(meter.clone()));
        self
    }

    /// Puts keys and tags in spans. Off by default, because they may be personal data.
    ///
    /// The spans `read`, `wait`, `write` and `refresh` then have a field `key` with up to 16 keys
    /// or tags.
    pub fn trace_keys(mut self, on: bool) -> Self {
        self.settings.trace_keys = on;
        self
    }

    /// Ages values by a clock that a test advances. Redis has its own, so the two exclude each other.
    #[cfg(feature = "test-util")]
    pub fn clock(mut self, clock: &crate::TestClock) -> Self {
        self.clock = Some(clock.0.clone());
        self
    }

    /// Runs on tokio's clock, which can be paused, and reaches Redis through `network`.
    #[cfg(feature = "__simulation")]
    #[doc(hidden)]
    pub fn simulated(
        mut self,
        network: std::sync::Arc<dyn seawall_l2_redis::transport::Network>,
    ) -> Self {
        (self.settings.connection.network, self.clock) = (Some(network), Some(Clock::simulated()));
        self
    }

    /// Connects, or names the setting that is wrong. The client's tasks run on the tokio runtime
    /// that this is called on.
    ///
    /// Any thread or runtime may call it while that one runs. Once that runtime is gone, or has run
    /// nothing for about 3 s, calls that need it fail with `Closed`, and `health().closed` is set.
    /// Each `#[tokio::test]` has its own runtime, so build a client in each test and not in a
    /// `static`. One case is not noticed: `Handle::block_on` on a current-thread runtime that
    /// nothing drives waits for ever, as tokio's own timers do there.
    ///
    /// `build` fails with `RedisRefused`, and the server's reason, for a wrong password, an
    /// untrusted certificate, a URL for another kind of server, or a user who cannot run scripts,
    /// publish or use the namespace's keys. It fails too if scripts may not call `TIME`. That holds
    /// whatever `require_redis` says. A refusal that comes later, or of `subscribe`, shows in
    /// `Client::health()`.
    pub async fn build(self) -> Result<Client, Error> {
        let Self { mut settings, config, exporter, clock } = self;
        let coded = settings.clone();
        let sections = config.apply(&mut settings);
        settings.check()?;
        let agree = settings.redis.is_none() || clock.as_ref().is_none_or(Clock::is_simulated);
        require(agree, "clock", "cannot be used with `redis`")?;
        let clock = clock.unwrap_or_else(Clock::system);
        Instance::start(coded, settings, sections, clock, exporter).await.map(Client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("namespace", &self.settings.namespace)
            .finish_non_exhaustive()
    }
}
