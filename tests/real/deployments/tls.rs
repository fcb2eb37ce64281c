//! TLS, with a private authority and client certificates.

use std::fs;

use seawall::{Client, ClientBuilder, ErrorKind, Source};
use seawall_tests::{
    Certificates, Deployment, Link, Origin, ReservedAddress, Server, Topology, eventually,
    on_every_topology,
};

use crate::deployments::PATIENCE;
use crate::deployments::clients::{assert_refused, patient};
use crate::instance::Instance;

async fn assert_shares_a_cache(client: impl Fn() -> ClientBuilder) {
    let origin = Origin::with_rows([1]);
    let writer = Instance::without_l1(client(), &origin).await;
    writer.hits(1, Source::L2).await;
    writer.notifies(&Instance::build(client(), &origin).await, 1).await;
}

#[tokio::test]
async fn the_certificates_of_both_sides_are_checked() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let server = Server::builder().mutual_tls(&ours).start().await;
    let anonymous = || patient(server.url()).tls_ca_file(ours.ca());
    let holding = |certificates: &Certificates| {
        anonymous()
            .tls_cert_file(certificates.client_certificate())
            .tls_key_file(certificates.client_key())
    };
    assert_shares_a_cache(|| holding(&ours)).await;
    assert_refused(holding(&ours).tls_ca_file(theirs.ca()), "InvalidCertificate").await;
    assert_refused(holding(&theirs), "UnknownCA").await;
    // The server's alert comes after the handshake, and races the client's first command.
    for _ in 0..10 {
        assert_refused(anonymous(), "CertificateRequired").await;
    }
}

async fn secured(topology: Topology) -> (Deployment, Certificates) {
    let certificates = Certificates::generate();
    let builder = Deployment::builder(topology).tls(&certificates).password("data");
    let deployment = builder.sentinel_password("watch").start().await;
    let client = |url| patient(url).tls_ca_file(certificates.ca());
    assert_shares_a_cache(|| client(deployment.url())).await;
    assert_refused(client(deployment.url().replace("data", "secret")), "WRONGPASS").await;
    let stranger = Certificates::generate();
    let untrusting = patient(deployment.url()).tls_ca_file(stranger.ca());
    assert_refused(untrusting, "InvalidCertificate").await;
    assert_refused(patient(deployment.url().replace("rediss", "redis")), "TLS: this port requires")
        .await;
    (deployment, certificates)
}

#[tokio::test]
async fn a_cluster_works_with_tls_and_a_password() {
    secured(Topology::Cluster).await;
}

#[tokio::test]
async fn sentinels_work_with_tls_and_a_password_of_their_own() {
    let (deployment, certificates) = secured(Topology::Sentinel).await;
    let client = |url| patient(url).tls_ca_file(certificates.ca());
    assert_refused(client(deployment.url().replace("watch", "secret")), "WRONGPASS").await;
    assert_refused(client(deployment.url().replace("mymaster", "other")), "No such").await;
}

async fn tls_to_a_plain_port_is_named(deployment: Deployment) {
    let certificates = Certificates::generate();
    let client = Client::builder("shop").redis(deployment.url().replacen("redis", "rediss", 1));
    assert_refused(client.tls_ca_file(certificates.ca()), "TLS: this port speaks plain").await;
}
on_every_topology!(tls_to_a_plain_port_is_named);

#[tokio::test]
async fn health_names_tls_when_a_port_comes_to_require_it() {
    let (certificates, plain) = (Certificates::generate(), Server::start().await);
    let secured = Server::builder().tls(&certificates).start().await;
    let link = Link::start(&plain).await;
    let client = patient(link.url()).build().await.unwrap();
    link.redirect(&secured);
    link.drop_connections();
    let named = async || format!("{:?}", client.health().nodes).contains("TLS: this port requires");
    eventually("health names TLS", PATIENCE, named).await;
}

async fn with_each_topology(test: impl AsyncFn(Topology)) {
    tokio::join!(test(Topology::Single), test(Topology::Sentinel), test(Topology::Cluster));
}

#[tokio::test]
async fn a_name_can_stand_in_for_the_announced_addresses() {
    with_each_topology(async |topology| {
        let certificates = Certificates::for_names(&["*.cache.example"]);
        let deployment = Deployment::builder(topology).tls(&certificates).start().await;
        let client = || patient(deployment.url()).tls_ca_file(certificates.ca());
        assert_refused(client(), "`tls_server_name`").await;
        assert_refused(client().tls_server_name("a.other.example"), "NotValidForName").await;
        let config = || toml::from_str("tls_server_name = 'a.cache.example'").unwrap();
        assert_shares_a_cache(|| client().config(config())).await;
    })
    .await;

    let nowhere = ReservedAddress::new();
    for (scheme, name) in [("redis", "a.example"), ("rediss", "a.example:6380"), ("rediss", "")] {
        let client = patient(format!("{scheme}://{}", nowhere.address())).tls_server_name(name);
        let error = client.build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("tls_server_name"), "{error}");
    }
}

#[tokio::test]
async fn a_self_signed_certificate_vouches_for_itself_alone() {
    with_each_topology(async |topology| {
        let [ours, theirs] = [(); 2].map(|()| Certificates::self_signed(&[], 2999));
        let deployment = Deployment::builder(topology).tls(&ours).start().await;
        assert_shares_a_cache(|| patient(deployment.url()).tls_ca_file(ours.ca())).await;
        let client = patient(deployment.url()).tls_ca_file(theirs.ca());
        assert_refused(client, "InvalidCertificate").await;
    })
    .await;

    for (name, expires, refusal) in [
        ("127.0.0.1", 2999, None),
        ("127.0.0.1", 2020, Some("Expired")),
        ("other.example", 2999, Some("NotValidForName")),
    ] {
        let own = Certificates::self_signed(&[name], expires);
        let server = Server::builder().tls(&own).start().await;
        let client = || patient(server.url()).tls_ca_file(own.ca());
        match refusal {
            Some(cause) => assert_refused(client(), cause).await,
            None => assert_shares_a_cache(client).await,
        }
    }
}

#[tokio::test]
async fn renewed_files_are_used_and_half_written_ones_are_not() {
    with_each_topology(async |topology| {
        let [old, new, ours] = [(); 3].map(|()| Certificates::generate());
        let files = |it: &Certificates| [it.ca(), it.client_certificate(), it.client_key()];
        let install = |from: &Certificates| {
            for (from, to) in files(from).iter().zip(files(&ours)) {
                fs::copy(from, to).unwrap();
            }
        };
        install(&old);
        let builder = Deployment::builder(topology).tls(&old).config("tls-auth-clients yes");
        let deployment = builder.start().await;
        let [ca, certificate, key] = files(&ours);
        let client = patient(deployment.url()).tls_ca_file(&ca).tls_cert_file(&certificate);
        let reader = Instance::without_l1(client.tls_key_file(&key), &Origin::with_rows([1])).await;
        let reconnect = async || {
            reader.becomes_healthy().await;
            let gaps = reader.client.health().gaps;
            for server in deployment.servers() {
                server.command(["CLIENT", "KILL", "USER", "default"]).await;
            }
            eventually("it notices", PATIENCE, async || reader.client.health().gaps > gaps).await;
            reader.becomes_healthy().await;
        };

        // The new certificate is beside the old key, and the new bundle is cut off in a first line.
        fs::copy(new.client_certificate(), &certificate).unwrap();
        fs::write(&ca, fs::read_to_string(new.ca()).unwrap() + "-----BEGIN CE").unwrap();
        reconnect().await;
        fs::write(&ca, &fs::read(new.ca()).unwrap()[..200]).unwrap();
        fs::remove_file(&key).unwrap();
        reconnect().await;

        install(&new);
        let [certificate, key] = new.server_files().map(|file| file.display().to_string());
        let ca = new.ca().display().to_string();
        let files = ["tls-cert-file", &certificate, "tls-key-file", &key, "tls-ca-cert-file", &ca];
        for server in deployment.servers() {
            server.command(["CONFIG", "SET"].into_iter().chain(files)).await;
        }
        reconnect().await;
        reader.hits(1, Source::L2).await;
    })
    .await;
}

#[tokio::test]
async fn files_are_read_as_editors_save_them_and_a_key_is_never_quoted() {
    let certificates = Certificates::generate();
    let server = Server::builder().mutual_tls(&certificates).start().await;
    let [ca, certificate, key] =
        [certificates.ca(), certificates.client_certificate(), certificates.client_key()];
    for file in [&ca, &certificate, &key] {
        let indented = fs::read_to_string(file).unwrap().replace('\n', " \r\n    ");
        fs::write(file, format!("\u{feff}{indented}")).unwrap();
    }
    let client = || patient(server.url()).tls_ca_file(&ca).tls_cert_file(&certificate);
    assert_shares_a_cache(|| client().tls_key_file(&key)).await;
    let error = client().tls_key_file(fs::read_to_string(&key).unwrap()).build().await.unwrap_err();
    assert!(error.to_string().ends_with("the path of a file, not its content"), "{error}");
}

#[cfg(feature = "both-tls-providers")]
#[tokio::test]
async fn tls_works_in_a_program_that_links_both_providers() {
    // It needs a process of its own, because a bus over NATS does choose a provider for the whole process.
    const ALONE: &str = "SEAWALL_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("links_both_providers").env(ALONE, "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start().await;
    assert_shares_a_cache(|| patient(server.url()).tls_ca_file(certificates.ca())).await;
    // rustls cannot choose between the two, and seawall has not chosen for the whole process.
    #[allow(deprecated, reason = "this is the call that panics")]
    let choice = std::panic::catch_unwind(rustls::ClientConfig::builder);
    assert!(choice.is_err());
}
