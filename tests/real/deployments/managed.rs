//! Servers that are far away, or that allow scripts less than Redis does.

use std::time::Duration;

use seawall::{Client, Source};
use seawall_tests::{
    Certificates, Deployment, Link, Origin, Proxied, Server, Topology, eventually,
    on_every_topology,
};

use crate::deployments::PATIENCE;
use crate::deployments::clients::{assert_refused, patient};
use crate::instance::Instance;

async fn connects_from_afar(topology: Topology) {
    let certificates = Certificates::generate();
    let deployment = Deployment::builder(topology).tls(&certificates).password("far").start().await;
    let Proxied { url, links } = Proxied::start(&deployment).await;
    links.iter().for_each(|link| link.set_latency(Duration::from_millis(180)));
    let database = if topology == Topology::Cluster { "" } else { "/3" };
    let client = Client::builder("shop").redis(url + database).tls_ca_file(certificates.ca());
    let reader = Instance::without_l1(client.require_redis(true), &Origin::with_rows([1])).await;
    assert!(reader.client.health().is_healthy(), "{:?}", reader.client.health());
    assert!(reader.is_current(1).await);
    reader.hits(1, Source::L2).await;
    assert_eq!(reader.origin.loads(), 1);
}

#[tokio::test]
async fn the_defaults_reach_a_server_180_ms_away() {
    connects_from_afar(Topology::Single).await;
}

#[tokio::test]
async fn the_defaults_reach_sentinels_180_ms_away() {
    connects_from_afar(Topology::Sentinel).await;
}

#[tokio::test]
async fn the_defaults_reach_a_cluster_180_ms_away() {
    connects_from_afar(Topology::Cluster).await;
}

/// Redis refuses `SAVE` in a script, with the words that a managed service has for `TIME`.
async fn scripts_need_time_but_not_info(deployment: Deployment) {
    let Proxied { url, links } = Proxied::start(&deployment).await;
    links.iter().for_each(|link| link.replace("call('INFO'", "call('SAVE'"));
    let origin = Origin::with_rows([1]);
    let writer = Instance::without_l1(patient(&url), &origin).await;
    writer.hits(1, Source::L2).await;
    writer.notifies(&Instance::build(patient(&url), &origin).await, 1).await;

    links.iter().for_each(|link| link.replace("call('TIME'", "call('SAVE'"));
    for server in deployment.servers() {
        server.command(["SCRIPT", "FLUSH"]).await;
    }
    assert_refused(patient(&url), "needs the TIME command inside scripts").await;
}
on_every_topology!(scripts_need_time_but_not_info);

#[tokio::test]
async fn health_names_time_after_a_degraded_start() {
    let server = Server::start().await;
    let link = Link::start(&server).await;
    link.replace("call('TIME'", "call('SAVE'");
    link.cut();
    let reader = Instance::build(patient(link.url()), &Origin::with_rows([1])).await;
    link.restore();
    eventually("health names TIME", PATIENCE, async || {
        reader.client.health().subscription_problem.unwrap().contains("TIME command")
    })
    .await;
    assert!(reader.is_current(1).await);
}
