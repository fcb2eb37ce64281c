//! A server's settings, and the configuration file that they become.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{CONFIG, Inner, SOCKET, Server};
use crate::admin::ADMIN;
use crate::{Certificates, ReservedAddress};

/// Settings for a [`Server`], from [`Server::builder`].
#[derive(Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    address: Option<ReservedAddress>,
    cluster_bus: Option<ReservedAddress>,
    password: Option<String>,
    tls: Option<Certificates>,
    ipv6: bool,
    sentinel: bool,
    lines: Vec<String>,
}

impl ServerBuilder {
    /// Adds a line of `redis.conf`, such as `"maxmemory 8mb"` or `"appendonly yes"`. It overrides
    /// the harness's own settings.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Listens on an address reserved earlier.
    pub fn at(mut self, address: ReservedAddress) -> Self {
        self.address = Some(address);
        self
    }

    /// Listens on `::1` instead of `127.0.0.1`.
    pub fn ipv6(mut self) -> Self {
        self.ipv6 = true;
        self
    }

    /// Requires this password of the default user. [`Server::url`] includes it.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.config(format!("requirepass {password:?}")).config(format!("masterauth {password:?}"))
    }

    /// Adds an ACL user with `rules` such as `"~app:* &* +@all"`.
    pub fn user(self, name: &str, password: &str, rules: &str) -> Self {
        self.config(format!("user {name} on {:?} {rules}", format!(">{password}")))
    }

    /// Speaks only TLS on its port, and asks for no client certificate.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.clone());
        self.config(format!("tls-cert-file {:?}", certificates.file("server.crt")))
            .config(format!("tls-key-file {:?}", certificates.file("server.key")))
            .config(format!("tls-ca-cert-file {:?}", certificates.ca()))
            .config("tls-replication yes")
            .config("tls-auth-clients no")
    }

    /// Speaks only TLS on its port, and requires a client certificate from the same authority.
    pub fn mutual_tls(self, certificates: &Certificates) -> Self {
        self.tls(certificates).config("tls-auth-clients yes")
    }

    pub(crate) fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self
    }

    pub(crate) fn cluster_node(mut self) -> Self {
        let bus = ReservedAddress::new();
        let port = bus.port();
        self.cluster_bus = Some(bus);
        let builder = self.config("cluster-enabled yes").config(format!("cluster-port {port}"));
        if builder.tls.is_some() { builder.config("tls-cluster yes") } else { builder }
    }

    /// Starts the server and waits until it answers.
    ///
    /// # Panics
    ///
    /// With the server's log, if it is missing or does not start.
    pub async fn start(self) -> Server {
        let directory = TempDir::with_prefix("seawall-").expect("a temporary directory");
        let reserved = self.address.unwrap_or_default();
        let mut address = reserved.address();
        if self.ipv6 {
            address = SocketAddr::from((Ipv6Addr::LOCALHOST, address.port()));
        }

        let mut lines = vec![
            format!("bind {}", address.ip()),
            match self.tls {
                Some(_) => format!("port 0\ntls-port {}", address.port()),
                None => format!("port {}", address.port()),
            },
            format!("dir {:?}", directory.path()),
            format!("unixsocket {:?}", directory.path().join(SOCKET)),
            format!("user {ADMIN} on >{ADMIN} ~* &* +@all"),
        ];
        if !self.sentinel {
            let fast = ["save \"\"", "repl-diskless-sync-delay 0", "repl-ping-replica-period 1"];
            lines.extend(fast.map(String::from));
        }
        lines.extend(self.lines);
        fs::write(directory.path().join(CONFIG), lines.join("\n") + "\n")
            .expect("the configuration is written");

        let server = Server(Arc::new(Inner {
            process: Mutex::new(None),
            address,
            password: self.password,
            tls: self.tls,
            sentinel: self.sentinel,
            cluster_bus: self.cluster_bus,
            directory,
            _reserved: reserved,
        }));
        server.launch().await;
        server
    }
}
