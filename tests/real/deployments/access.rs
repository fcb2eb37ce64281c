//! Passwords and permissions that are wrong.

use seawall::{ErrorKind, Source};
use seawall_tests::{Deployment, Origin, ReservedAddress, Server, eventually, on_every_topology};

use crate::deployments::PATIENCE;
use crate::deployments::clients::{assert_refused, patient};
use crate::deployments::every_feature::documented_acl;
use crate::instance::Instance;

async fn a_missing_permission_or_a_wrong_password_fails_the_start(deployment: Deployment) {
    let client = || patient(deployment.url()).username("seawall");
    for (rule, cause) in [
        ("resetchannels", "channel"),
        ("resetkeys", "key"),
        ("-@scripting", "'evalsha'"),
        ("-publish", "command"),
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
    let reader = Instance::build(client, &Origin::with_rows([1])).await;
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

#[tokio::test]
async fn a_refusal_points_at_what_pasting_did_to_the_password() {
    let server = Server::builder().password("secret%41+").start().await;
    let at = server.address();
    let client = || patient(format!("redis://{at}"));
    for (password, cause) in [
        ("secret%41+\n", "the password ends with a line break"),
        ("secret%41+\r\n", "line break"),
        (" secret%41+", "space"),
        ("secret%41+\u{a0}", "space"),
        ("\u{feff}secret%41+", "byte order mark"),
        ("\"secret%41+\"", "in quotes"),
        ("${REDIS_PASSWORD}", "placeholder"),
        ("secret%2541%2B", "only a URL decodes"),
        ("", "an empty one"),
    ] {
        assert_refused(client().password(password), cause).await;
    }
    assert_refused(client().username("default\n").password("secret%41+"), "user name ends").await;
    for url in [format!("redis://:secret%41+@{at}"), format!("redis://{at}?password=secret%2541+")]
    {
        assert_refused(patient(url), "from the URL").await;
    }
    for client in [client().password("secret%41+"), patient(format!("\"{}\"\n", server.url()))] {
        client.require_redis(true).build().await.unwrap();
    }
}

#[tokio::test]
async fn a_password_is_sent_as_it_was_given() {
    let password = " \"p@ss/w#rd?\" \n";
    let server = Server::builder().password(password).start().await;
    for client in [patient(server.url()), patient(format!("redis://{}", server.address()))] {
        client.password(password).require_redis(true).build().await.unwrap();
    }
}
