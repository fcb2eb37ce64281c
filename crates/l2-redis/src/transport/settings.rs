//! What the caller says about the deployment.

use std::path::PathBuf;
use std::time::Duration;

use super::ConnectError;

/// Keeps every deadline far from overflowing an `Instant`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// How to reach Redis. It holds passwords, so it is not `Debug`.
#[derive(Clone)]
pub struct ConnectSettings {
    /// A `redis://`, `redis-sentinel://` or `redis-cluster://` URL, a `rediss` form of one, or a
    /// `unix://` path.
    pub url: String,
    /// The ACL user, if the URL names none.
    pub username: Option<String>,
    /// The password, if the URL holds none.
    pub password: Option<String>,
    /// The ACL user on the sentinels.
    pub sentinel_username: Option<String>,
    /// The password of the sentinels.
    pub sentinel_password: Option<String>,
    /// PEM certificates to trust in place of the system's roots.
    pub tls_ca_file: Option<PathBuf>,
    /// The client's PEM certificate chain.
    pub tls_cert_file: Option<PathBuf>,
    /// The client's PEM private key.
    pub tls_key_file: Option<PathBuf>,
    /// The limit on opening a socket, TLS included.
    pub connect_timeout: Duration,
    /// The limit on one command.
    pub command_timeout: Duration,
    /// Whether an unreachable Redis is an error at start-up.
    pub require_redis: bool,
}

impl ConnectSettings {
    /// The defaults: 200 ms to connect, 500 ms for a command, and a degraded start.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            username: None,
            password: None,
            sentinel_username: None,
            sentinel_password: None,
            tls_ca_file: None,
            tls_cert_file: None,
            tls_key_file: None,
            connect_timeout: Duration::from_millis(200),
            command_timeout: Duration::from_millis(500),
            require_redis: false,
        }
    }

    pub(super) fn check_timeouts(&self) -> Result<(), ConnectError> {
        for (name, timeout) in
            [("connect_timeout", self.connect_timeout), ("command_timeout", self.command_timeout)]
        {
            if timeout.is_zero() || timeout > LONGEST_TIMEOUT {
                return Err(ConnectError::Invalid(format!(
                    "{name} must be more than zero and at most a day"
                )));
            }
        }
        Ok(())
    }
}
