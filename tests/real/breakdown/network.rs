//! A deployment with a [`Link`] in front of every node.

use futures_util::future::{join_all, select_all};
use seawall_tests::{Deployment, Hold, Link, Server, Topology, eventually};

use crate::breakdown::PATIENCE;

pub(crate) struct Network {
    deployment: Deployment,
    links: Vec<Link>,
}

/// The same hold on each node.
pub(crate) struct Holds(Vec<Hold>);

impl Network {
    /// A cluster's nodes announce their links' ports, so clients are routed through them.
    pub(crate) async fn start(topology: Topology) -> Self {
        let deployment = Deployment::start(topology).await;
        let nodes = deployment.servers();
        let links = join_all(nodes.iter().map(Link::start)).await;
        if topology == Topology::Cluster {
            let ports = Vec::from_iter(links.iter().map(|link| link.address().port().to_string()));
            for (node, port) in nodes.iter().zip(&ports) {
                node.command(["CONFIG", "SET", "cluster-announce-port", port]).await;
            }
            for node in &nodes {
                let announced = async || {
                    let known = node.command(["CLUSTER", "NODES"]).await.text();
                    ports.iter().all(|port| known.contains(&format!(":{port}@")))
                };
                eventually("every node knows the links", PATIENCE, announced).await;
            }
        }
        Self { deployment, links }
    }

    pub(crate) fn url(&self) -> String {
        match self.deployment.topology() {
            Topology::Cluster => format!("redis-cluster://{}", self.links[0].address()),
            _ => self.links[0].url(),
        }
    }

    pub(crate) fn nodes(&self) -> Vec<Server> {
        self.deployment.servers()
    }

    /// Holds, on each node, the next request that has all these parts.
    pub(crate) fn hold_request(&self, parts: &[&str]) -> Holds {
        Holds(self.links.iter().map(|link| link.hold_request_if(has_all(parts))).collect())
    }

    /// Holds, on each node, the reply to the next request that has all these parts.
    pub(crate) fn hold_reply(&self, parts: &[&str]) -> Holds {
        Holds(self.links.iter().map(|link| link.hold_reply_if(has_all(parts))).collect())
    }
}

impl Holds {
    pub(crate) async fn one_held(&self) {
        select_all(self.0.iter().map(|hold| Box::pin(hold.held()))).await;
    }
}

fn has_all(parts: &[&str]) -> impl FnMut(&[u8]) -> bool + Send + use<> {
    let parts = Vec::from_iter(parts.iter().map(ToString::to_string));
    move |request| parts.iter().all(|part| String::from_utf8_lossy(request).contains(part))
}
