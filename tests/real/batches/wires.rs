//! A link before every node of a deployment, and a count of round trips that needs no timing.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall_tests::{Deployment, Hold, Link, Topology, eventually};
use tokio::time::timeout;

use crate::instance::PATIENCE;

/// A command that a call causes, as opposed to a heartbeat or a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sent {
    Get,
    Claim,
    Store,
    Delete,
    Line,
    TagCheck,
}

impl Sent {
    fn of(request: &[u8]) -> Option<Self> {
        let request = String::from_utf8_lossy(request);
        let has = |word: &str| request.split("\r\n").any(|part| part == word);
        let has_entry = request.contains("\r\nshop:row:");
        Some(match () {
            () if request.contains(" keys row ") || request.contains(" tags ") => Self::Line,
            () if has("shop:#tags") && !request.contains("shop:#log") => Self::TagCheck,
            () if has("GET") => Self::Get,
            () if has("DEL") => Self::Delete,
            () if has_entry && has("renew") => return None,
            () if has_entry && has("store") => Self::Store,
            () if has_entry => Self::Claim,

            () => return None,
        })
    }
}

/// The commands that are all sent before any of them is answered, over all nodes.
pub(crate) type RoundTrip = &'static [(Sent, usize)];

pub(crate) struct Wires {
    pub(crate) links: Vec<Link>,
    pub(crate) url: String,
}

impl Wires {
    /// A cluster's nodes announce their links' ports, so from now on every client goes through them.
    pub(crate) async fn start(deployment: &Deployment) -> Self {
        let (servers, mut links) = (deployment.servers(), Vec::new());
        for server in &servers {
            links.push(Link::start(server).await);
        }
        if deployment.topology() == Topology::Single {
            return Self { url: links[0].url(), links };
        }
        let ports: Vec<_> = links.iter().map(|link| link.address().port().to_string()).collect();
        for (server, port) in servers.iter().zip(&ports) {
            server.command(["CONFIG", "SET", "cluster-announce-port", port]).await;
        }
        for server in &servers {
            eventually("the node knows every new port", PATIENCE, async || {
                let nodes = server.command(["CLUSTER", "NODES"]).await.text();
                ports.iter().all(|port| nodes.contains(&format!(":{port}@")))
            })
            .await;
        }
        Self { url: format!("redis-cluster://{}", links[0].address()), links }
    }

    /// Asserts that `call` ends after the round trips `awaited`, that `behind` follow, and that it
    /// sends nothing else. Each node's replies are held until a round trip's commands have all
    /// been sent, so a client that waited for one reply before its next command would get stuck.
    pub(crate) async fn assert_cost<T>(
        &self,
        call: impl Future<Output = T>,
        awaited: &[RoundTrip],
        behind: &[RoundTrip],
    ) -> T {
        let sent = Arc::new(Mutex::new(BTreeMap::new()));
        let count = |link: &Link| {
            let sent = Arc::clone(&sent);
            link.hold_request_if(move |request| {
                if let Some(kind) = Sent::of(request) {
                    *sent.lock().entry(kind).or_insert(0) += 1;
                }
                false
            })
        };
        let _counting: Vec<_> = self.links.iter().map(count).collect();

        let (mut holds, mut expected) = (self.hold_replies(), BTreeMap::new());
        let mut step = async |trips: &[RoundTrip]| {
            for trip in trips {
                trip.iter().for_each(|(kind, n)| *expected.entry(*kind).or_insert(0) += n);
                let all_sent = eventually("a round trip is sent", PATIENCE * 2, async || {
                    sent.lock().values().sum::<usize>() >= expected.values().sum()
                });
                let _ = timeout(PATIENCE / 2, all_sent).await;
                assert_eq!(*sent.lock(), expected, "up to {trip:?}");
                drop(std::mem::replace(&mut holds, self.hold_replies()));
            }
        };
        let (output, ()) = tokio::join!(timeout(PATIENCE, call), step(awaited));
        let output = output.expect("the call waits for one more round trip");
        step(behind).await;
        assert_eq!(*sent.lock(), expected);
        output
    }

    fn hold_replies(&self) -> Vec<Hold> {
        let hold = |link: &Link| link.hold_reply_if(|request| Sent::of(request).is_some());
        self.links.iter().map(hold).collect()
    }
}
