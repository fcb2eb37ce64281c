//! What the caller says about the deployment.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Network, Provider};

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
    /// Gives the user and the password for each connection, in place of fixed ones.
    pub credentials: Option<Provider>,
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
    /// The name that every server's certificate must have, in place of its address.
    pub tls_server_name: Option<String>,
    /// The limit on opening a socket, TLS included, and then again on logging in.
    pub connect_timeout: Duration,
    /// The limit on one command.
    pub command_timeout: Duration,
    /// Whether an unreachable Redis is an error at start-up.
    pub require_redis: bool,
    /// Pings are sent at whole intervals from this moment. A client that times its other periodic work
    /// from it too wakes once for all of it.
    pub epoch: Instant,
    /// How the keys begin that the transport's own scripts name. They are never read or written.
    pub probe_prefix: String,
    /// Opens the connections in place of real sockets, for a simulation.
    pub network: Option<Arc<dyn Network>>,
}

impl ConnectSettings {
    /// The defaults: 1 s to connect, 500 ms for a command, and a degraded start.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            username: None,
            password: None,
            credentials: None,
            sentinel_username: None,
            sentinel_password: None,
            tls_ca_file: None,
            tls_cert_file: None,
            tls_key_file: None,
            tls_server_name: None,
            connect_timeout: Duration::from_secs(1),
            command_timeout: Duration::from_millis(500),
            require_redis: false,
            epoch: Instant::now(),
            probe_prefix: String::new(),
            network: None,
        }
    }
}
