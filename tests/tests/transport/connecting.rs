//! Addresses, credentials and TLS.

use seawall_l2_redis::transport::ConnectError;
use seawall_tests::{Certificates, ReservedAddress, Topology};

use super::*;

async fn assert_refused(settings: ConnectSettings, cause: &str) {
    let settings = ConnectSettings { require_redis: false, ..settings };
    match Redis::connect(settings, Arc::new(Record::default())).await.err() {
        Some(ConnectError::Refused(why)) => {
            assert!(why.contains(cause) && !why.contains("secret"), "expected {cause}: {why}");
        }
        other => panic!("expected a refusal for {cause}: {other:?}"),
    }
}

#[tokio::test]
async fn ipv6_unix_sockets_and_databases_work() {
    let server = Server::builder().ipv6().password("p@/ss").start().await;
    let (tcp, _) = connect(patient(format!("{}/3", server.url()))).await;
    tcp.run(set("k")).await.unwrap();
    let url = format!("unix://{}?db=3&password=p%40%2Fss", server.unix_socket().display());
    let (unix, _) = connect(patient(url)).await;
    assert_eq!(unix.run(get("k")).await.unwrap().value, text("k"));
    assert!(server.keys("*").await.is_empty());
}

#[tokio::test]
async fn wrong_credentials_and_databases_are_refusals() {
    let server = Server::builder().password("right").user("mute", "p", "+ping").start().await;
    let at = server.address();
    assert_refused(patient(format!("redis://:secret@{at}")), "WRONGPASS").await;
    assert_refused(patient(format!("redis://{at}")), "NOAUTH").await;
    assert_refused(patient(format!("redis://mute:@{at}")), "WRONGPASS").await;
    assert_refused(patient(format!("redis://mute:p@{at}")), "'time'").await;
    assert_refused(patient(format!("redis://:right@{at}/99")), "DB index").await;
    assert_refused(patient(format!("redis-cluster://:right@{at}")), "not a Cluster").await;

    let open = Server::start().await;
    assert_refused(patient(format!("redis-sentinel://{}/m", open.address())), "SENTINEL").await;
}

#[tokio::test]
async fn a_cluster_node_behind_a_plain_url_is_a_refusal() {
    let server = Server::builder().config("cluster-enabled yes");
    let bus = ReservedAddress::new();
    let server = server.config(format!("cluster-port {}", bus.port())).start().await;
    assert_refused(patient(server.url()), "redis-cluster://").await;
}

#[tokio::test]
async fn a_small_acl_works_and_a_denied_channel_is_a_refusal() {
    let rules = "~* resetchannels &bus +ping +time +get +subscribe";
    let server = Server::builder().user("app", "p", rules).start().await;
    let (redis, _) = connect(patient(format!("redis://app:p@{}", server.address()))).await;
    redis.run(get("k")).await.unwrap();
    redis.subscribe(b"bus", vec!["bus".into()]).await.unwrap();
    let denied = redis.subscribe(b"bus", vec!["bus".into(), "other".into()]).await.err();
    assert!(matches!(&denied, Some(Fault::Refused(why)) if why.contains("NOPERM")), "{denied:?}");
}

#[tokio::test]
async fn credentials_refused_after_a_degraded_start_show_in_health() {
    let address = ReservedAddress::new();
    let url = format!("redis://:wrong@{}", address.address());
    let required = Redis::connect(patient(&url), Arc::new(Record::default())).await;
    assert!(matches!(required.err(), Some(ConnectError::Unreachable(_))));

    let (redis, _) = connect(ConnectSettings::new(url)).await;
    let _server = Server::builder().at(address).password("right").start().await;
    eventually("health names the cause", PATIENCE, async || {
        redis.health()[0].problem.as_ref().unwrap().contains("WRONGPASS")
    })
    .await;
}

#[tokio::test]
async fn tls_checks_the_certificates_of_both_sides() {
    let certificates = Certificates::generate();
    let server = Server::builder().mutual_tls(&certificates).start().await;
    let mutual = ConnectSettings {
        tls_ca_file: Some(certificates.ca()),
        tls_cert_file: Some(certificates.client_certificate()),
        tls_key_file: Some(certificates.client_key()),
        ..patient(server.url())
    };
    connect(mutual.clone()).await.0.run(set("k")).await.unwrap();

    let stranger = Certificates::generate();
    let untrusted = ConnectSettings { tls_ca_file: Some(stranger.ca()), ..mutual.clone() };
    assert_refused(untrusted, "InvalidCertificate").await;
    let anonymous = ConnectSettings { tls_cert_file: None, tls_key_file: None, ..mutual };
    for _ in 0..20 {
        assert_refused(anonymous.clone(), "CertificateRequired").await;
    }
}

#[tokio::test]
async fn sentinel_and_cluster_work_with_tls_and_passwords() {
    let certificates = Certificates::generate();
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let builder = Deployment::builder(topology).tls(&certificates).password("data");
        let deployment = builder.sentinel_password("watch").start().await;
        let settings =
            |url| ConnectSettings { tls_ca_file: Some(certificates.ca()), ..patient(url) };
        connect(settings(deployment.url())).await.0.run(set("k")).await.unwrap();
        assert_refused(settings(deployment.url().replace("data", "secret")), "WRONGPASS").await;
        if matches!(topology, Topology::Sentinel) {
            assert_refused(settings(deployment.url().replace("watch", "secret")), "WRONGPASS")
                .await;
            assert_refused(settings(deployment.url().replace("mymaster", "x")), "No such").await;
        }
    }
}
