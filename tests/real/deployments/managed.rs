//! Servers that are far away, or that allow scripts less than Redis does.

use std::time::Duration;

use seawall::{Client, Source};
use seawall_tests::{
    Certificates, Deployment, Link, Origin, Proxied, Server, Topology, on_every_topology,
};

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

/// Redis refuses `SAVE` in a script, with the words that a managed service has for `TIME` or `INFO`.
async fn scripts_need_neither_time_nor_info(deployment: Deployment) {
    let Proxied { url, links } = Proxied::start(&deployment).await;
    for link in &links {
        link.replace("call('INFO'", "call('SAVE'");
        link.replace("call('TIME'", "call('SAVE'");
    }
    let origin = Origin::with_rows([1, 2]);
    let writer = Instance::without_l1(patient(&url), &origin).await;
    let reader = Instance::build(patient(&url), &origin).await;
    writer.hits(1, Source::L2).await;
    writer.notifies(&reader, 1).await;

    // The load outlasts a lease's term, so this shows that both its grant and its renewal hold.
    let hold = origin.hold_next_load_of(2);
    let first = writer.begin(2);
    hold.held().await;
    let second = reader.begin(2);
    tokio::time::sleep(Duration::from_millis(2500)).await;
    hold.release();
    assert_eq!([first.await.unwrap(), second.await.unwrap()], [Some(1); 2]);
    assert_eq!(origin.loads_of(2), 1);
}
on_every_topology!(scripts_need_neither_time_nor_info);

#[tokio::test]
async fn a_server_without_a_clock_or_script_flags_fails_the_start_with_the_cause() {
    let server = Server::builder().user("blind", "secret", "~* &* +@all -time -info").start().await;
    assert_refused(patient(server.url()).username("blind").password("secret"), "'time'").await;
    for (text, by, cause) in [
        ("io_threads_active:", "dragonfly_version:", "is Dragonfly"),
        ("#!lua flags", "#?lua flags", "begins with `#!lua`"),
    ] {
        let link = Link::start(&server).await;
        link.replace(text, by);
        assert_refused(patient(link.url()), cause).await;
    }
}
