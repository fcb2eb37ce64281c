//! Users and passwords that come from a function.
//!
//! A token is an ACL user of its own, as Vault makes them. Deleting the user closes the connections
//! that are still logged in as it, which is what a managed service does when a token lapses.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use seawall::{Client, ClientBuilder, Credentials, Delivery, ErrorKind, Source};
use seawall_tests::{
    Deployment, Link, Origin, ReservedAddress, Server, eventually, on_every_topology,
};
use tokio::time::sleep;

use crate::deployments::PATIENCE;
use crate::deployments::clients::{assert_refused, patient};
use crate::deployments::every_feature::documented_acl;
use crate::instance::Instance;

#[derive(Default)]
struct Issuer {
    servers: Vec<Server>,
    life: Option<Duration>,
    delay: Duration,
    issued: AtomicUsize,
    fails: AtomicBool,
    wrong: AtomicBool,
}

impl Issuer {
    fn of(servers: Vec<Server>, life: Option<Duration>) -> Arc<Self> {
        Arc::new(Self { servers, life, ..Self::default() })
    }

    fn client(self: &Arc<Self>, url: String) -> ClientBuilder {
        let this = self.clone();
        patient(url).credentials(move || this.clone().issue())
    }

    async fn issue(self: Arc<Self>) -> Result<Credentials, &'static str> {
        sleep(self.delay).await;
        if self.fails.load(SeqCst) {
            return Err("the vault is sealed");
        }
        let user = format!("token-{}", self.issued.fetch_add(1, SeqCst) + 1);
        let mut acl = Vec::from_iter(documented_acl("seawall").into_iter().map(String::from));
        acl[2].clone_from(&user);
        for server in &self.servers {
            server.command(acl.clone()).await;
        }
        let password = if self.wrong.load(SeqCst) { "secret\n" } else { "secret" };
        Ok(self.life.into_iter().fold(Credentials::new(user, password), Credentials::expires_in))
    }

    /// The ids of the connections that are logged in with one of the first `tokens`.
    async fn connections(&self, tokens: usize) -> Vec<String> {
        let mut ids = Vec::new();
        for server in &self.servers {
            for line in server.command(["CLIENT", "LIST"]).await.text().lines() {
                if (1..=tokens).any(|number| line.contains(&format!(" user=token-{number} "))) {
                    ids.push(format!("{} {}", server.port(), line.split(' ').next().unwrap()));
                }
            }
        }
        ids.sort();
        ids
    }

    async fn revoke(&self, tokens: usize) {
        for server in &self.servers {
            for number in 1..=tokens {
                server.command(["ACL", "DELUSER", &format!("token-{number}")]).await;
            }
        }
    }
}

async fn reports(client: &Client, cause: &str) {
    eventually(cause, PATIENCE, async || {
        let health = client.health();
        assert!(!format!("{health:?}").contains("secret"), "{health:?}");
        health.nodes.iter().all(|node| node.problem.as_ref().is_some_and(|it| it.contains(cause)))
    })
    .await;
}

async fn open_connections_renew_their_token_and_miss_nothing(deployment: Deployment) {
    let issuer = Issuer::of(deployment.servers(), Some(Duration::from_secs(1)));
    let origin = Origin::with_rows([1, 2]);
    let reader = Instance::build(issuer.client(deployment.url()), &origin).await;
    let writer = Instance::build(patient(deployment.url()), &origin).await;
    writer.notifies(&reader, 1).await;
    reader.hits(2, Source::L1).await;
    let (before, connections) = (reader.client.health(), issuer.connections(1000).await);

    let mut writes = 0;
    for _ in 0..3 {
        let old = issuer.issued.load(SeqCst);
        eventually("every connection has a newer token", PATIENCE, async || {
            assert_eq!(writer.write(1).await, Delivery::Confirmed);
            writes += 1;
            issuer.connections(old).await.is_empty()
        })
        .await;
        issuer.revoke(old).await;
    }
    let all_heard = async || reader.client.health().notices == before.notices + writes;
    eventually("every notice is heard", PATIENCE, all_heard).await;
    assert_eq!(issuer.connections(1000).await, connections);
    assert_eq!((reader.client.health().gaps, reader.source(2).await), (before.gaps, Source::L1));
    reader.notifies(&writer, 1).await;
}
on_every_topology!(open_connections_renew_their_token_and_miss_nothing);

async fn a_failing_function_is_an_outage_that_health_explains(deployment: Deployment) {
    let (issuer, origin) = (Issuer::of(deployment.servers(), None), Origin::with_rows([1, 2]));
    issuer.fails.store(true, SeqCst);
    let client = || issuer.client(deployment.url());
    let error = client().require_redis(true).build().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RedisUnavailable);
    assert!(error.to_string().contains("`credentials` function failed: the vault is sealed"));

    let reader = Instance::without_l1(client(), &origin).await;
    for id in [1, 2] {
        reports(&reader.client, "the vault is sealed").await;
        assert!(reader.is_current(id).await);
        issuer.fails.store(false, SeqCst);
        reader.becomes_healthy().await;
        reader.hits(id, Source::L2).await;
        issuer.fails.store(true, SeqCst);
        issuer.revoke(issuer.issued.load(SeqCst)).await;
    }
}
on_every_topology!(a_failing_function_is_an_outage_that_health_explains);

async fn a_slow_function_is_called_once_for_all_connections(deployment: Deployment) {
    let (servers, delay) = (deployment.servers(), Duration::from_millis(1500));
    let issuer = Arc::new(Issuer { servers, delay, ..Issuer::default() });
    let client = issuer.client(deployment.url()).connect_timeout(Duration::from_secs(1));
    let reader = Instance::without_l1(client.require_redis(true), &Origin::with_rows([1])).await;
    assert_eq!(issuer.issued.load(SeqCst), 1);
    reader.hits(1, Source::L2).await;

    issuer.revoke(1).await;
    let back = async || !issuer.connections(1000).await.is_empty();
    eventually("a new token is in use", PATIENCE, back).await;
    reader.becomes_healthy().await;
}
on_every_topology!(a_slow_function_is_called_once_for_all_connections);

#[tokio::test]
async fn attempts_on_a_dead_server_do_not_each_ask_for_a_token() {
    let server = Server::start().await;
    let issuer = Issuer::of(vec![server.clone()], Some(Duration::from_secs(3600)));
    let link = Link::start(&server).await;
    let reader = Instance::without_l1(issuer.client(link.url()), &Origin::with_rows([1])).await;
    reader.becomes_healthy().await;
    link.cut();
    tokio::time::sleep(Duration::from_secs(2)).await;
    // One at the start, and at most one for each of the three connections that were lost.
    assert!(issuer.issued.load(SeqCst) <= 4, "{}", issuer.issued.load(SeqCst));
}

#[tokio::test]
async fn a_renewal_that_fails_or_is_refused_shows_in_health_and_closes_nothing() {
    let server = Server::start().await;
    let issuer = Issuer::of(vec![server.clone()], Some(Duration::from_secs(1)));
    let reader = Instance::without_l1(issuer.client(server.url()), &Origin::with_rows([1])).await;
    reader.becomes_healthy().await;
    let connections = issuer.connections(1000).await;
    for (fault, cause) in [(&issuer.fails, "sealed"), (&issuer.wrong, "ends with a line break")] {
        fault.store(true, SeqCst);
        reports(&reader.client, cause).await;
        reader.hits(1, Source::L2).await;
        fault.store(false, SeqCst);
        let cleared = async || reader.client.health().nodes[0].problem.is_none();
        eventually("the problem is gone", PATIENCE, cleared).await;
    }
    assert_eq!(issuer.connections(1000).await, connections);
    issuer.wrong.store(true, SeqCst);
    assert_refused(issuer.client(server.url()), "WRONGPASS").await;
}

#[tokio::test]
async fn a_server_without_resp3_still_has_a_subscription() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    link.replace("HELLO", "HALLO");
    let (issuer, origin) =
        (Issuer::of(vec![server.clone()], Some(PATIENCE)), Origin::with_rows([1]));
    let reader = Instance::build(issuer.client(link.url()), &origin).await;
    Instance::build(patient(server.url()), &origin).await.notifies(&reader, 1).await;
}

#[tokio::test]
async fn a_function_excludes_a_fixed_login_and_needs_redis() {
    let nowhere = ReservedAddress::new();
    let credentials = Credentials::new("shop", "secret").expires_in(Duration::MAX);
    assert!(!format!("{credentials:?}").contains("secret"));
    for client in [
        Client::builder("shop"),
        patient(nowhere.url()).password("secret"),
        patient(nowhere.url()).username("shop"),
        patient(format!("redis://shop:secret@{}", nowhere.address())),
    ] {
        let answer = Ok::<_, &str>(credentials.clone());
        let error = client.credentials(move || ready(answer.clone())).build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("`credentials`"), "{error}");
    }
}
