//! The servers of a deployment that hold data, whatever its topology.

use parking_lot::Mutex;

use crate::wait::Wait;
use crate::{Certificates, Server, ServerBuilder};

/// What a test has chosen with a [`DeploymentBuilder`](super::DeploymentBuilder).
#[derive(Debug, Default)]
pub(super) struct Settings {
    pub(super) replicas: bool,
    pub(super) password: Option<String>,
    pub(super) sentinel_password: Option<String>,
    pub(super) tls: Option<Certificates>,
    pub(super) lines: Vec<String>,
}

impl Settings {
    /// A server with this password and the deployment's TLS.
    pub(super) fn secured(&self, password: Option<&str>) -> ServerBuilder {
        let mut builder = Server::builder();
        if let Some(password) = password {
            builder = builder.password(password);
        }
        if let Some(certificates) = &self.tls {
            builder = builder.tls(certificates);
        }
        builder
    }
}

#[derive(Debug)]
pub(super) struct Servers {
    settings: Settings,
    started: Mutex<Vec<Server>>,
}

impl Servers {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, started: Mutex::default() }
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Oldest first.
    pub(super) fn all(&self) -> Vec<Server> {
        self.started.lock().clone()
    }

    /// Starts one more. The test's own lines of configuration override what `role` sets.
    pub(super) async fn start(&self, role: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Server {
        let builder = role(self.settings.secured(self.settings.password.as_deref()));
        let server = self.settings.lines.iter().fold(builder, ServerBuilder::config).start().await;
        self.started.lock().push(server.clone());
        server
    }

    pub(super) fn remove(&self, server: &Server) {
        self.started.lock().retain(|other| other != server);
    }

    pub(super) async fn replica_of(&self, primary: &Server) -> Server {
        let following = format!("master_port:{}", primary.port());
        let wait = Wait::until("the primary has a replica");
        loop {
            for server in self.all() {
                if server.replication_says(&following).await
                    && server.replication_says("master_link_status:up").await
                {
                    return server;
                }
            }
            wait.pause().await;
        }
    }
}
