//! A whole deployment behind links.

use super::{Deployment, Topology};
use crate::Link;
use crate::wait::Wait;

/// A [`Link`] in front of every server that a client will talk to.
///
/// The servers announce the links' ports from then on, so a [`Deployment`] can no longer find its
/// cluster's primaries.
pub struct Proxied {
    /// As [`Deployment::url`], through the links.
    pub url: String,
    /// The primaries' links, and then a sentinel's.
    pub links: Vec<Link>,
}

impl Proxied {
    /// Starts the links, and waits until the servers announce them.
    pub async fn start(deployment: &Deployment) -> Self {
        let (primaries, mut links) = (deployment.primaries().await, Vec::new());
        for primary in &primaries {
            links.push(Link::start(primary).await);
        }
        let (first, port) = (&primaries[0], |link: &Link| link.address().port().to_string());
        let url = match deployment.topology() {
            Topology::Single => links[0].url(),
            Topology::Sentinel => {
                let (sentinel, port) = (&deployment.sentinels()[0], port(&links[0]));
                // With this quorum it never fails over.
                sentinel.command(["SENTINEL", "MONITOR", "proxied", "127.0.0.1", &port, "9"]).await;
                links.push(Link::start(sentinel).await);
                first.url_with("-sentinel", &format!("{}/proxied", links[1].address()))
            }
            Topology::Cluster => {
                for (primary, link) in primaries.iter().zip(&links) {
                    for setting in ["cluster-announce-port", "cluster-announce-tls-port"] {
                        primary.command(["CONFIG", "SET", setting, &port(link)]).await;
                    }
                }
                let wait = Wait::until("every node knows the links' ports");
                for primary in &primaries {
                    loop {
                        let nodes = primary.command(["CLUSTER", "NODES"]).await.text();
                        if links.iter().all(|link| nodes.contains(&format!(":{}@", port(link)))) {
                            break;
                        }
                        wait.pause().await;
                    }
                }
                first.url_with("-cluster", &links[0].address().to_string())
            }
        };
        Self { url, links }
    }
}
