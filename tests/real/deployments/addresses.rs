//! The ways to name a server.

use seawall::Source;
use seawall_tests::{Deployment, Origin, ReservedAddress, Server, Topology};

use crate::deployments::clients::{assert_refused, patient};
use crate::deployments::every_feature::documented_acl;
use crate::instance::Instance;

#[tokio::test]
async fn ipv6_and_a_unix_socket_lead_to_the_same_database() {
    let server = Server::builder().ipv6().start().await;
    server.command(documented_acl("seawall").into_iter().chain([">p@/ss"])).await;
    let origin = Origin::with_rows([1]);
    let tcp = format!("redis://seawall:p%40%2Fss@{}/3", server.address());
    let unix = format!("unix://{}?db=3", server.unix_socket().display());
    let tcp = Instance::build(patient(tcp), &origin).await;
    let unix = Instance::without_l1(patient(unix), &origin).await;
    unix.hits(1, Source::L2).await;
    assert_eq!(tcp.source(1).await, Source::L2);
    unix.notifies(&tcp, 1).await;
    assert!(server.keys("*").await.is_empty());
}

#[tokio::test]
async fn a_url_for_another_kind_of_server_is_a_refusal() {
    let server = Server::start().await;
    let at = server.address();
    assert_refused(patient(format!("redis://{at}/99")), "DB index").await;
    assert_refused(patient(format!("redis-cluster://{at}")), "not a Cluster").await;
    assert_refused(patient(format!("redis-sentinel://{at}/mymaster")), "SENTINEL").await;

    let bus = ReservedAddress::new();
    let node = Server::builder().config("cluster-enabled yes");
    let node = node.config(format!("cluster-port {}", bus.port())).start().await;
    assert_refused(patient(node.url()), "redis-cluster://").await;
}

#[tokio::test]
async fn one_node_leads_to_the_others_by_their_announced_names() {
    let deployment = Deployment::builder(Topology::Cluster)
        .config("cluster-announce-hostname localhost")
        .config("cluster-preferred-endpoint-type hostname");
    let deployment = deployment.start().await;
    let url = format!("redis-cluster://{}", deployment.servers()[1].address());
    let reader = Instance::without_l1(patient(url), &Origin::with_rows([1])).await;
    seawall_tests::eventually(
        "every node is reached by name",
        crate::deployments::PATIENCE,
        async || {
            let nodes = reader.client.health().nodes;
            nodes.iter().filter(|node| node.reachable && node.address.contains("localhost")).count()
                == 3
        },
    )
    .await;
    reader.hits(1, Source::L2).await;
}
