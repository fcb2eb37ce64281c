//! A primary and a replica, watched by three sentinels.

use std::sync::Arc;

use super::servers::Servers;
use crate::wait::Wait;
use crate::{Reply, ReservedAddress, Server};

pub(super) const SERVICE: &str = "mymaster";

#[derive(Debug)]
pub(super) struct Sentinels {
    servers: Arc<Servers>,
    sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts the primary and the replica too.
    pub(super) async fn start(servers: Arc<Servers>) -> Self {
        let (settings, mut sentinels) = (servers.settings(), Vec::new());
        let primary = servers.start(|server| server).await;
        let following = format!("replicaof 127.0.0.1 {}", primary.port());
        let replica = servers.start(|server| server.config(following)).await;
        servers.replica_of(&primary).await;

        // Sentinels that are told of the replica and of each other skip seconds of discovery.
        let addresses: [_; 3] = std::array::from_fn(|_| ReservedAddress::new());
        let ports = addresses.each_ref().map(ReservedAddress::port);
        for address in addresses {
            let port = address.port();
            let mut lines = vec![
                format!("myid {port:040}"),
                format!("monitor {SERVICE} 127.0.0.1 {} 2", primary.port()),
                format!("down-after-milliseconds {SERVICE} 1000"),
                format!("failover-timeout {SERVICE} 3000"),
                format!("known-replica {SERVICE} 127.0.0.1 {}", replica.port()),
            ];
            for peer in ports.into_iter().filter(|&peer| peer != port) {
                lines.push(format!("known-sentinel {SERVICE} 127.0.0.1 {peer} {peer:040}"));
            }
            if let Some(password) = &settings.password {
                lines.push(format!("auth-pass {SERVICE} {password:?}"));
            }
            let mut builder = settings.secured(settings.sentinel_password.as_deref());
            for line in lines {
                builder = builder.config(format!("sentinel {line}"));
            }
            let sentinel = builder.sentinel().at(address).start().await;
            sentinels.push(sentinel);
        }

        let wait = Wait::until("every sentinel sees the replica");
        for sentinel in &sentinels {
            while !sees_a_healthy_replica(sentinel).await {
                wait.pause().await;
            }
        }
        Self { servers, sentinels }
    }

    pub(super) fn all(&self) -> &[Server] {
        &self.sentinels
    }

    pub(super) async fn primary(&self) -> Server {
        self.named_primaries().await.into_iter().next().expect("a sentinel is running")
    }

    pub(super) async fn order_failover(&self) {
        let sentinel = self.sentinels.iter().find(|sentinel| sentinel.is_running());
        let sentinel = sentinel.expect("a sentinel is running");
        // It refuses while an earlier failover is ending, or its news of the replica is old.
        let wait = Wait::until("the sentinel agrees to fail over");
        while sentinel.try_command(["SENTINEL", "FAILOVER", SERVICE]).await.is_err() {
            wait.pause().await;
        }
    }

    pub(super) async fn successor(&self, old: &Server) -> Server {
        let wait = Wait::until("every sentinel names a new primary");
        loop {
            let mut named = self.named_primaries().await;
            named.dedup();
            if let [new] = &named[..]
                && new != old
            {
                return new.clone();
            }
            wait.pause().await;
        }
    }

    /// The primary according to each running sentinel.
    async fn named_primaries(&self) -> Vec<Server> {
        let mut named = Vec::new();
        for sentinel in &self.sentinels {
            let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
            if let Ok(address) = sentinel.try_command(question).await {
                let port: u16 = address.array()[1].text().parse().expect("a port");
                let server = self.servers.all().into_iter().find(|server| server.port() == port);
                named.push(server.expect("the sentinel names one of our servers"));
            }
        }
        named
    }
}

async fn sees_a_healthy_replica(sentinel: &Server) -> bool {
    let replicas = sentinel.command(["SENTINEL", "REPLICAS", SERVICE]).await.array();
    replicas.iter().map(Reply::array).any(|fields| {
        let has = |name: &str, value: &str| {
            fields.chunks(2).any(|pair| pair[0].text() == name && pair[1].text() == value)
        };
        has("flags", "slave") && has("master-link-status", "ok")
    })
}
