//! A deployment's settings.

use parking_lot::Mutex;

use super::{Deployment, Topology};
use crate::{Certificates, Server, ServerBuilder};

/// Settings for a [`Deployment`], from [`Deployment::builder`].
#[derive(Debug)]
#[must_use]
pub struct DeploymentBuilder {
    pub(super) topology: Topology,
    pub(super) replicas: bool,
    pub(super) password: Option<String>,
    pub(super) sentinel_password: Option<String>,
    tls: Option<Certificates>,
    lines: Vec<String>,
}

impl DeploymentBuilder {
    pub(super) fn new(topology: Topology) -> Self {
        Self {
            topology,
            replicas: false,
            password: None,
            sentinel_password: None,
            tls: None,
            lines: Vec::new(),
        }
    }

    /// Gives each primary of a cluster a replica. Other topologies are unchanged.
    pub fn replicas(mut self) -> Self {
        self.replicas = true;
        self
    }

    /// Requires this password on every server that holds data.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self
    }

    /// Requires this password on the sentinels.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.sentinel_password = Some(password.to_owned());
        self
    }

    /// Makes every server and sentinel speak only TLS.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = Some(certificates.clone());
        self
    }

    /// Adds a line of `redis.conf`, such as `"user app on >secret ~* &* +@all"`, to every server
    /// that holds data. It overrides the harness's own settings.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Starts the deployment, and waits until it can serve and fail over.
    pub async fn start(self) -> Deployment {
        let mut deployment = Deployment {
            settings: self,
            servers: Mutex::default(),
            sentinels: Vec::new(),
            pairs: Vec::new(),
        };
        match deployment.topology() {
            Topology::Single => drop(deployment.start_server(&[]).await),
            Topology::Sentinel => deployment.form_sentinel().await,
            Topology::Cluster => deployment.form_cluster().await,
        }
        deployment
    }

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

impl Deployment {
    /// Starts one more server that holds data. The test's own lines override `defaults`.
    pub(super) async fn start_server(&self, defaults: &[&str]) -> Server {
        let settings = &self.settings;
        let mut builder = settings.secured(settings.password.as_deref());
        if settings.topology == Topology::Cluster {
            builder = builder.cluster_node();
        }
        for line in defaults.iter().copied().chain(settings.lines.iter().map(String::as_str)) {
            builder = builder.config(line);
        }
        let server = builder.start().await;
        self.servers.lock().push(server.clone());
        server
    }
}
