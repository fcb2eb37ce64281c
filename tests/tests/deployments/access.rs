//! Passwords and permissions that are wrong.

use seawall::{ErrorKind, Source};
use seawall_tests::{Deployment, Origin, ReservedAddress, Server, eventually, on_every_topology};

use crate::PATIENCE;
use crate::every_feature::documented_acl;
use crate::instance::{Instance, assert_refused, patient};

async fn a_missing_permission_or_a_wrong_password_fails_the_start(deployment: Deployment) {
    let client = || patient(deployment.url()).username("seawall");
    for (rule, cause) in [
        ("resetchannels", "channel"),
        ("resetkeys", "key"),
        ("-@scripting", "'evalsha'"),
        ("-publish", "command"),
        ("-time", "'time'"),
        ("resetpass", "WRONGPASS"),
    ] {
        for server in deployment.servers() {
            server.command(documented_acl("seawall").into_iter().chain([rule])).await;
        }
        let client = || client().password("secret");
        assert_refused(client(), cause).await;
        assert_refused(client().require_redis(true), cause).await;
    }
}
on_every_topology!(a_missing_permission_or_a_wrong_password_fails_the_start);

#[tokio::test]
async fn a_refused_subscription_shows_in_health() {
    let server = Server::start().await;
    server.command(documented_acl("seawall").into_iter().chain(["-subscribe"])).await;
    let client = patient(server.url()).username("seawall").password("secret");
    let reader = Instance::start(client, &Origin::with_rows([1])).await;
    let problem = reader.client.health().subscription_problem.unwrap();
    assert!(problem.contains("NOPERM") && problem.contains("'subscribe'"), "{problem}");
    reader.hits(1, Source::L2).await;
}

#[tokio::test]
async fn a_password_that_is_missing_is_a_refusal_and_one_that_is_not_needed_is_not() {
    let (locked, open) = (Server::builder().password("right").start().await, Server::start().await);
    assert_refused(patient(format!("redis://{}", locked.address())), "NOAUTH").await;
    for url in [locked.address(), open.address()].map(|at| format!("redis://right@{at}")) {
        Instance::without_l1(patient(url), &Origin::with_rows([1])).await.hits(1, Source::L2).await;
    }
}

#[tokio::test]
async fn a_password_refused_after_a_degraded_start_shows_in_health() {
    let address = ReservedAddress::new();
    let client = || patient(address.url()).password("wrong");
    let error = client().require_redis(true).build().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RedisUnavailable);

    let client = client().build().await.unwrap();
    let _server = Server::builder().at(address).password("right").start().await;
    eventually("health names the cause", PATIENCE, async || {
        client.health().nodes[0].problem.as_ref().unwrap().contains("WRONGPASS")
    })
    .await;
}
