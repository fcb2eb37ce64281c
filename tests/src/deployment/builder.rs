//! A deployment's settings.

use super::servers::Settings;
use super::{Deployment, Topology};
use crate::Certificates;

/// Settings for a [`Deployment`], from [`Deployment::builder`].
#[derive(Debug)]
#[must_use]
pub struct DeploymentBuilder {
    topology: Topology,
    settings: Settings,
}

impl DeploymentBuilder {
    pub(super) fn new(topology: Topology) -> Self {
        Self { topology, settings: Settings::default() }
    }

    /// Gives each primary of a cluster a replica. Other topologies are unchanged.
    pub fn replicas(mut self) -> Self {
        self.settings.replicas = true;
        self
    }

    /// Requires this password on every server that holds data.
    pub fn password(mut self, password: &str) -> Self {
        self.settings.password = Some(password.to_owned());
        self
    }

    /// Requires this password on the sentinels.
    pub fn sentinel_password(mut self, password: &str) -> Self {
        self.settings.sentinel_password = Some(password.to_owned());
        self
    }

    /// Makes every server and sentinel speak only TLS.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.settings.tls = Some(certificates.clone());
        self
    }

    /// Adds a line of `redis.conf`, such as `"user app on >secret ~* &* +@all"`, to every server
    /// that holds data. It overrides the harness's own settings.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.settings.lines.push(line.into());
        self
    }

    /// Starts the deployment, and waits until it can serve and fail over.
    pub async fn start(self) -> Deployment {
        Deployment::form(self.topology, self.settings).await
    }
}
