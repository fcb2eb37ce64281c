//! A client's own settings.

use std::time::Duration;

use seawall_l2_redis::transport::ConnectSettings;

use crate::Error;
use crate::error::require;

const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct ClientSettings {
    pub(crate) namespace: String,
    pub(crate) redis: Option<String>,
    /// Its `url` is filled in from `redis`.
    pub(crate) connection: ConnectSettings,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) trace_keys: bool,
    pub(crate) journal_max_bytes: usize,
}

impl ClientSettings {
    pub(crate) fn new(namespace: String) -> Self {
        let (connection, shutdown_timeout) = (ConnectSettings::new(""), Duration::from_secs(2));
        Self {
            namespace,
            redis: None,
            connection,
            shutdown_timeout,
            trace_keys: false,
            journal_max_bytes: 256 << 20,
        }
    }

    /// The first setting in which `other` differs, and that cannot change in a running client.
    pub(crate) fn fixed_difference(&self, other: &Self) -> Option<&'static str> {
        macro_rules! compare {
            ($a:expr, $b:expr => $($name:ident),*) => {
                [$((stringify!($name), $a.$name != $b.$name)),*]
            };
        }
        let own = compare!(self, other => namespace, redis, journal_max_bytes);
        let connection = compare! { self.connection, other.connection =>
            username, password, sentinel_username, sentinel_password, tls_ca_file, tls_cert_file,
            tls_key_file, tls_server_name, connect_timeout, command_timeout, require_redis
        };
        own.into_iter().chain(connection).find(|(_, differs)| *differs).map(|(name, _)| name)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let connection = &self.connection;
        require(!self.namespace.is_empty(), "namespace", "must not be empty")?;
        require(self.journal_max_bytes >= 1 << 10, "journal_max_bytes", "must be at least 1 KiB")?;
        for (setting, timeout) in [
            ("connect_timeout", connection.connect_timeout),
            ("command_timeout", connection.command_timeout),
        ] {
            let usable = (Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout);
            require(usable, setting, "must be between 1 ms and an hour")?;
        }
        if self.redis.is_some() {
            return Ok(());
        }
        [
            ("require_redis", connection.require_redis),
            ("username", connection.username.is_some()),
            ("password", connection.password.is_some()),
            ("credentials", connection.credentials.is_some()),
            ("sentinel_username", connection.sentinel_username.is_some()),
            ("sentinel_password", connection.sentinel_password.is_some()),
            ("tls_ca_file", connection.tls_ca_file.is_some()),
            ("tls_cert_file", connection.tls_cert_file.is_some()),
            ("tls_key_file", connection.tls_key_file.is_some()),
            ("tls_server_name", connection.tls_server_name.is_some()),
        ]
        .into_iter()
        .try_for_each(|(setting, set)| require(!set, setting, "is set, but `redis` is not"))
    }
}
