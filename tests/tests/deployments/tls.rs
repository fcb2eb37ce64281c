//! TLS, with a private authority and client certificates.

use seawall::{ClientBuilder, Source};
use seawall_tests::{Certificates, Deployment, Origin, Server, Topology};

use crate::instance::{Instance, assert_refused, patient};

async fn assert_shares_a_cache(client: impl Fn() -> ClientBuilder) {
    let origin = Origin::with_rows([1]);
    let writer = Instance::without_l1(client(), &origin).await;
    writer.hits(1, Source::L2).await;
    writer.notifies(&Instance::start(client(), &origin).await, 1).await;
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

#[cfg(feature = "both-tls-providers")]
#[tokio::test]
async fn tls_works_in_a_program_that_links_both_providers() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start().await;
    assert_shares_a_cache(|| patient(server.url()).tls_ca_file(certificates.ca())).await;
    // rustls cannot choose between the two, and seawall has not chosen for the whole process.
    #[allow(deprecated, reason = "this is the call that panics")]
    let choice = std::panic::catch_unwind(rustls::ClientConfig::builder);
    assert!(choice.is_err());
}
