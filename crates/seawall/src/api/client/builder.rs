use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Client;
use crate::api::credentials::{self, Credentials};
use crate::engine::{Instance, Surroundings};
use crate::error::BoxError;
use crate::settings::{ClientSettings, setters, with_client_settings};
use crate::{Bus, Config, Consistency, Error};

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    settings: ClientSettings,
    config: Config,
    surroundings: Surroundings,
}

impl ClientBuilder {
    pub(super) fn new(namespace: String) -> Self {
        let settings = ClientSettings { namespace, ..ClientSettings::default() };
        Self { settings, config: Config::default(), surroundings: Surroundings::default() }
    }

    with_client_settings!(setters[settings]);

    /// Takes settings from a file or the environment. They override the code's, whether those are
    /// set before or after this call. A second call replaces the first.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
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
    /// | Half of `expires_in` has passed | The function is called, and each connection sends `AUTH` on its open socket. Nothing reconnects. |
    /// | The function fails, panics or takes 10 s | It is called again every second. Open connections stay open, and new ones use the last credentials until they lapse. After that it is an outage, and reads go to L1 and the origin. |
    /// | It fails at `build` | The client starts without Redis, unless `require_redis` is set. Credentials that Redis refuses fail `build` either way. |
    /// | Redis refuses a renewal | The connection stays logged in as it was, and tries new credentials every second. |
    ///
    /// With `expires_in` the subscription uses RESP3, because RESP2 takes no `AUTH` from a
    /// subscriber. A server without RESP3 may close the subscription when its token lapses, which
    /// costs each read a round trip until it is back.
    pub fn credentials<F, E>(mut self, function: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.surroundings.credentials = Some(credentials::provider(function));
        self
    }

    /// Shares invalidations with the other instances over a message queue or a database, for a service that has
    /// no Redis. Keys, tags, `clear`, dependencies, intents and followers work as they do with Redis.
    ///
    /// The client is [`Eventual`](Consistency::Eventual): a write returns once the bus has brought it back, and
    /// the others have it at about that time. Each instance loads for itself, under its own guard. A setting
    /// that needs Redis fails `build`. The manual's page `docs/buses.md` has the bounds.
    ///
    /// If the bus cannot be reached, the client starts without it, and [`Client::health`] says why.
    pub fn bus(mut self, bus: impl Bus) -> Self {
        self.surroundings.bus = Some(std::sync::Arc::new(bus));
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
        self.surroundings.exporter = Some(crate::observe::exporter_0_33(meter.clone()));
        self
    }

    /// Ages values by a clock that a test advances. Redis has its own, so the two exclude each other.
    #[cfg(feature = "test-util")]
    pub fn clock(mut self, clock: &crate::TestClock) -> Self {
        self.surroundings.clock = Some(clock.0.clone());
        self
    }

    /// Runs on tokio's clock, which can be paused, and reaches Redis through `network`.
    #[cfg(feature = "__simulation")]
    #[doc(hidden)]
    pub fn simulated(mut self, network: std::sync::Arc<dyn crate::backend::Network>) -> Self {
        self.surroundings.network = Some(network);
        self.clock_speed(1.0)
    }

    /// In the simulator, the clock that ages entries and ends the trust in L1 runs so many times as fast as tokio's.
    #[cfg(feature = "__simulation")]
    #[doc(hidden)]
    pub fn clock_speed(mut self, speed: f64) -> Self {
        self.surroundings.clock = Some(crate::env::Clock::simulated(speed));
        self
    }

    /// Connects, or names the setting that is wrong. The client's tasks run on the tokio runtime
    /// that this is called on.
    ///
    /// Any thread or runtime may call it while that one runs. Once that runtime is gone, calls that
    /// need it fail with `Closed`, and `health().closed` is set. Each `#[tokio::test]` has its own
    /// runtime, so build a client in each test and not in a `static`. While nothing drives a
    /// current-thread runtime, such calls wait, as tokio's own timers do there.
    ///
    /// `build` fails with `RedisRefused`, and the server's reason, for a wrong password, an
    /// untrusted certificate, a URL for another kind of server, or a user who cannot run scripts,
    /// publish or use the namespace's keys. It fails too on Dragonfly, and before Redis 7.0. That holds
    /// whatever `require_redis` says. A refusal that comes later, or of `subscribe`, shows in
    /// `Client::health()`.
    pub async fn build(self) -> Result<Client, Error> {
        Instance::start(self.settings, self.config, self.surroundings).await.map(Client)
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("namespace", &self.settings.namespace)
            .finish_non_exhaustive()
    }
}
