//! Forming a cluster, changing its members, and reading who owns what in it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::servers::Servers;
use crate::wait::Wait;
use crate::{Server, ServerBuilder};

const NODE: &[&str] = &[
    "cluster-node-timeout 2000",
    "cluster-require-full-coverage no",
    "cluster-replica-validity-factor 0",
    "cluster-allow-replica-migration no",
];

/// A line of `CLUSTER NODES`, less what differs from one observer to another.
#[derive(Clone, PartialEq)]
pub(super) struct Member {
    pub(super) id: String,
    /// Tells the servers apart. Under TLS, newer ones list their client port as 0.
    bus_port: u16,
    /// The id of its primary, if it is a replica.
    follows: Option<String>,
    pub(super) slots: Vec<RangeInclusive<u16>>,
}

impl Member {
    pub(super) fn is(&self, server: &Server) -> bool {
        self.bus_port == server.cluster_bus_port()
    }
}

#[derive(Debug)]
pub(super) struct Cluster {
    servers: Arc<Servers>,
    /// The primaries with their replicas. A failover swaps the roles within a pair.
    pairs: Vec<[Server; 2]>,
}

impl Cluster {
    pub(super) async fn start(servers: Arc<Servers>) -> Self {
        let mut cluster = Self { servers, pairs: Vec::new() };
        cluster.form().await;
        cluster
    }

    async fn form(&mut self) {
        let count = if self.servers.settings().replicas { 6 } else { 3 };
        let mut nodes = Vec::new();
        for epoch in 1..=count {
            let node = self.start_node().await;
            node.command(["CLUSTER", "SET-CONFIG-EPOCH", &epoch.to_string()]).await;
            nodes.push(node);
        }
        let thirds = [("0", "5460"), ("5461", "10922"), ("10923", "16383")];
        for (node, (first, last)) in nodes.iter().zip(thirds) {
            node.command(["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
        }
        for (index, node) in nodes.iter().enumerate() {
            introduce(node, &nodes[..index]).await;
        }
        self.settled_members().await;

        for (replica, primary) in nodes[3..].iter().zip(&nodes) {
            replica.command(["CLUSTER", "REPLICATE", &node_id(primary).await]).await;
            self.pairs.push([primary.clone(), replica.clone()]);
        }
        for [primary, _] in &self.pairs {
            self.servers.replica_of(primary).await;
        }
        let wait = Wait::until("every node knows the replicas");
        while self.settled_members().await.iter().filter(|node| node.follows.is_none()).count() > 3
        {
            wait.pause().await;
        }
    }

    async fn start_node(&self) -> Server {
        let node = |server: ServerBuilder| {
            NODE.iter().fold(server.cluster_node(), |server, line| server.config(*line))
        };
        self.servers.start(node).await
    }

    pub(super) async fn add_node(&self) -> Server {
        let others = self.servers.all();
        let node = self.start_node().await;
        introduce(&node, &others).await;
        self.settled_members().await;
        node
    }

    /// Kills a node that has no slots, and has the others forget it.
    pub(super) async fn forget_node(&self, node: &Server, id: &str) {
        node.kill();
        self.servers.remove(node);
        for server in self.servers.all() {
            // Newer servers pass the word on, so this one may have forgotten the node already.
            if let Err(error) = server.try_command(["CLUSTER", "FORGET", id]).await {
                assert!(error.to_string().contains("Unknown node"), "cannot forget: {error}");
            }
        }
        self.settled_members().await;
    }

    pub(super) async fn primaries(&self) -> Vec<Server> {
        let members = self.members().await;
        let mut servers = self.servers.all();
        servers.retain(|server| {
            members.iter().any(|member| member.is(server) && !member.slots.is_empty())
        });
        servers
    }

    pub(super) async fn owner_of_slot(&self, slot: u16) -> Server {
        let members = self.members().await;
        let owner = members.iter().find(|node| node.slots.iter().any(|run| run.contains(&slot)));
        let owner = owner.expect("the slot has an owner");
        self.servers
            .all()
            .into_iter()
            .find(|server| owner.is(server))
            .expect("the owner is a member")
    }

    pub(super) async fn successor(&self, old: &Server) -> Server {
        let pair = self.pairs.iter().find(|pair| pair.contains(old));
        let pair = pair.expect("a cluster needs `replicas()` to fail over");
        let new = if pair[0] == *old { &pair[1] } else { &pair[0] };
        let promoted = |node: &Member| node.is(new) && !node.slots.is_empty();
        let wait = Wait::until("the replica takes over the slots");
        while !self.settled_members().await.iter().any(promoted) {
            wait.pause().await;
        }
        new.clone()
    }

    /// The members according to the first node that answers.
    async fn members(&self) -> Vec<Member> {
        for server in self.servers.all() {
            if let Some(members) = members_seen_by(&server).await {
                return members;
            }
        }
        panic!("no node of the cluster is running");
    }

    /// The members, once every running node knows them all, agrees on them, and is serving.
    pub(super) async fn settled_members(&self) -> Vec<Member> {
        let wait = Wait::until("the cluster's nodes agree");
        loop {
            let servers = self.servers.all();
            let mut views = Vec::new();
            for server in &servers {
                if server.is_running() {
                    let info = server.try_command(["CLUSTER", "INFO"]).await;
                    let serving = info.is_ok_and(|info| info.text().contains("cluster_state:ok"));
                    views.push(members_seen_by(server).await.filter(|_| serving));
                }
            }
            views.dedup();
            if let [Some(members)] = &views[..]
                && members.len() == servers.len()
            {
                return members.clone();
            }
            wait.pause().await;
        }
    }
}

/// Has `node` meet each of `others` itself, which is quicker than gossip.
async fn introduce(node: &Server, others: &[Server]) {
    for other in others {
        let (port, bus) = (other.port().to_string(), other.cluster_bus_port().to_string());
        node.command(["CLUSTER", "MEET", "127.0.0.1", &port, &bus]).await;
    }
}

pub(super) async fn node_id(node: &Server) -> String {
    node.command(["CLUSTER", "MYID"]).await.text()
}

async fn members_seen_by(node: &Server) -> Option<Vec<Member>> {
    let table = node.try_command(["CLUSTER", "NODES"]).await.ok()?.text();
    let mut members: Vec<_> = table.lines().filter_map(parse_member).collect();
    members.sort_by_key(|member| member.bus_port);
    Some(members)
}

/// Reads `id host:port@bus flags primary ping pong epoch link slots..`.
fn parse_member(line: &str) -> Option<Member> {
    let fields: Vec<_> = line.split(' ').collect();
    let [id, address, flags, primary, _, _, _, _, slots @ ..] = &fields[..] else { return None };
    if flags.contains("handshake") {
        return None;
    }
    // A slot in migration is also listed in brackets, which do not parse as a run.
    let slots = slots.iter().filter_map(|run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    Some(Member {
        id: (*id).to_owned(),
        bus_port: address.split(['@', ',']).nth(1)?.parse().ok()?,
        follows: (*primary != "-").then(|| (*primary).to_owned()),
        slots: slots.collect(),
    })
}
