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
    pub fn journal_max_bytes(mut self, bytes: usize) -> Self {
        self.settings.journal_max_bytes = bytes;
        self
    }

    /// Reports metrics through a meter of `opentelemetry` 0.33. Get the meter after its provider
    /// is set up: one from before reports nothing.
    ///
    /// A hit costs no more with it, and the meter does not keep the client alive.
    #[cfg(feature = "opentelemetry-0-33")]
    pub fn meter_0_33(mut self, meter: &opentelemetry_0_33::metrics::Meter) -> Self {
        self.exporter = Some(crate::observe::exporter_0_33(meter.clone()));
        self
    }

    /// Puts keys and tags in spans. Off by default, because they may be personal data.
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
