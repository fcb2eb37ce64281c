use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use seawall_l2_redis::transport::ConnectSettings;

use super::{Client, Hub};
use crate::clock::Clock;
use crate::error::require;
use crate::stats::{Exporter, Recorder};
use crate::{Config, Error};

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    pub(super) namespace: String,
    pub(super) redis: Option<String>,
    /// Its `url` is filled in from `redis`.
    pub(super) connection: ConnectSettings,
    pub(super) shutdown_timeout: Duration,
    pub(super) trace_keys: bool,
    config: Config,
    exporter: Option<Exporter>,
    pub(super) test_clock: Option<Clock>,
    pub(super) recorder: Option<Arc<dyn Recorder>>,
}

impl ClientBuilder {
    pub(super) fn new(namespace: String) -> Self {
        Self {
            namespace,
            redis: None,
            connection: ConnectSettings::new(""),
            shutdown_timeout: Duration::from_secs(2),
            trace_keys: false,
            config: Config::default(),
            exporter: None,
            test_clock: None,
            recorder: None,
        }
    }

    pub(crate) fn namespace(mut self, namespace: String) -> Self {
        self.namespace = namespace;
        self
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
        self.redis = Some(url.into());
        self
    }

    /// The Redis user, if it is not in the URL.
    pub fn username(mut self, username: impl Into<String>) -> Self {
        self.connection.username = Some(username.into());
        self
    }

    /// The Redis password, if it is not in the URL.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.connection.password = Some(password.into());
        self
    }

    /// The sentinels' own user, if it is not in the URL.
    pub fn sentinel_username(mut self, username: impl Into<String>) -> Self {
        self.connection.sentinel_username = Some(username.into());
        self
    }

    /// The sentinels' own password, if it is not in the URL.
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.connection.sentinel_password = Some(password.into());
        self
    }

    /// A PEM file of the authorities to trust, in place of the system's.
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.connection.tls_ca_file = Some(path.into());
        self
    }

    /// A PEM file with the client's certificate chain.
    pub fn tls_cert_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.connection.tls_cert_file = Some(path.into());
        self
    }

    /// A PEM file with that certificate's private key.
    pub fn tls_key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.connection.tls_key_file = Some(path.into());
        self
    }

    /// How long a connection may take to open. 200 ms by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connection.connect_timeout = timeout;
        self
    }

    /// How long a command may take, and so the most that trouble in Redis adds to a read. A command
    /// is tried once. 500 ms by default.
    pub fn command_timeout(mut self, timeout: Duration) -> Self {
        self.connection.command_timeout = timeout;
        self
    }

    /// Makes `build` fail if Redis cannot be reached. By default the client starts without it, and
    /// attaches when it appears. Refused credentials fail `build` either way.
    pub fn require_redis(mut self, required: bool) -> Self {
        self.connection.require_redis = required;
        self
    }

    /// How long [`Client::shutdown`] waits for writes. 2 s by default.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Reports metrics through a meter of `opentelemetry` 0.33. Get the meter after its provider
    /// is set up: one from before reports nothing.
    ///
    /// A hit costs no more with it, and the meter does not keep the client alive.
    #[cfg(feature = "opentelemetry-0-33")]
    pub fn meter_0_33(mut self, meter: &opentelemetry_0_33::metrics::Meter) -> Self {
        self.exporter = Some(crate::metrics::exporter_0_33(meter.clone()));
        self
    }

    /// Puts keys and tags in spans. Off by default, because they may be personal data.
    pub fn trace_keys(mut self, on: bool) -> Self {
        self.trace_keys = on;
        self
    }

    /// Ages values by a clock that a test advances. Redis has its own, so the two exclude each other.
    #[cfg(feature = "test-util")]
    pub fn clock(mut self, clock: &crate::TestClock) -> Self {
        self.test_clock = Some(clock.0.clone());
        self
    }

    /// Connects, or names the setting that is wrong. The client's tasks run on the tokio runtime
    /// that this is called on.
    pub async fn build(mut self) -> Result<Client, Error> {
        let (mut settings, sections) = std::mem::take(&mut self.config).apply(self);
        settings.check()?;
        settings.recorder = settings.exporter.take().map(|export| export(&settings.namespace));
        let hub = Hub::start(settings, sections).await?;
        hub.recorder.iter().for_each(|recorder| recorder.observe(Arc::downgrade(&hub)));
        Ok(Client(hub))
    }

    fn check(&self) -> Result<(), Error> {
        let connection = &self.connection;
        require(!self.namespace.is_empty(), "namespace", "must not be empty")?;
        for (setting, timeout) in [
            ("connect_timeout", connection.connect_timeout),
            ("command_timeout", connection.command_timeout),
        ] {
            let usable = (Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout);
            require(usable, setting, "must be between 1 ms and an hour")?;
        }
        if self.redis.is_some() {
            return require(self.test_clock.is_none(), "clock", "cannot be used with `redis`");
        }
        [
            ("require_redis", connection.require_redis),
            ("username", connection.username.is_some()),
            ("password", connection.password.is_some()),
            ("sentinel_username", connection.sentinel_username.is_some()),
            ("sentinel_password", connection.sentinel_password.is_some()),
            ("tls_ca_file", connection.tls_ca_file.is_some()),
            ("tls_cert_file", connection.tls_cert_file.is_some()),
            ("tls_key_file", connection.tls_key_file.is_some()),
        ]
        .into_iter()
        .try_for_each(|(setting, set)| require(!set, setting, "is set, but `redis` is not"))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
