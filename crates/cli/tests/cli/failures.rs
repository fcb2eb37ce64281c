//! Every failure has a message that names its cause, and a status that is not zero.

use seawall::Source;
use seawall_tests::{Certificates, Deployment, Origin, ReservedAddress, Server, Topology};

use crate::doctor::documented_acl;
use crate::service::{client, hits, keyspace};
use crate::tool::{Tool, assert_failed, bare, stdout_of_success};

const COMMANDS: [&[&str]; 5] = [
    &["doctor"],
    &["inspect", "row", "1"],
    &["invalidate", "key", "row", "1"],
    &["invalidate", "tag", "sale"],
    &["invalidate", "keyspace", "row"],
];

#[tokio::test]
async fn there_is_no_default_address() {
    for command in COMMANDS {
        let output = bare().args(command).args(["--namespace", "shop"]).output().await.unwrap();
        assert_failed(&output, 2, "--redis");
    }
}

#[tokio::test]
async fn bad_arguments_are_named_and_the_help_shows_no_password() {
    let nowhere = ReservedAddress::new();
    let tool = Tool(format!("redis://:secret@{}", nowhere.address()));
    for [option, value] in [["--timeout", "5"], ["--timeout", "0s"], ["--namespace", ""]] {
        assert_failed(&tool.run(&["doctor", option, value]).await, 2, option);
    }
    let url = format!("http://:secret@{}", nowhere.address());
    tool.fails(&["doctor", "--redis", &url], "`http`").await;

    let mut help = bare();
    for variable in ["SEAWALL_REDIS", "SEAWALL_PASSWORD", "SEAWALL_SENTINEL_PASSWORD"] {
        help.env(variable, "secret");
    }
    let help = stdout_of_success(help.args(["doctor", "--help"]).output().await.unwrap());
    assert!(help.contains("SEAWALL_PASSWORD") && !help.contains("secret"), "{help}");
}

#[tokio::test]
async fn a_server_that_is_absent_frozen_or_locked_fails_every_command() {
    let (nowhere, frozen) = (ReservedAddress::new(), Server::start().await);
    let (at, locked) = (nowhere.address(), Server::builder().password("right").start().await);
    frozen.freeze();
    for command in COMMANDS {
        for url in ["redis://", "redis-cluster://", "redis-sentinel://"] {
            let service = if url.contains("sentinel") { "/mymaster" } else { "" };
            Tool(format!("{url}:secret@{at}{service}")).fails(command, "cannot reach Redis").await;
        }
        let impatient = [command, &["--timeout", "50ms"]].concat();
        Tool(frozen.url()).fails(&impatient, "cannot reach Redis").await;
        Tool(format!("redis://:secret@{}", locked.address())).fails(command, "WRONGPASS").await;
    }
}

#[tokio::test]
async fn a_mistyped_keyspace_or_namespace_is_an_error_and_leaves_nothing_behind() {
    let server = Server::start().await;
    for command in COMMANDS.into_iter().filter(|command| command.contains(&"row")) {
        Tool(server.url()).fails(command, "no keyspace `row` in the namespace `shop`").await;
    }
    let mistyped = ["invalidate", "tag", "sale", "--namespace", "shpo"];
    Tool(server.url()).fails(&mistyped, "no change log in the namespace `shpo`").await;
    assert!(server.keys("*").await.is_empty());
}

#[tokio::test]
async fn a_delete_that_redis_refuses_is_a_failure() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let rows = keyspace(&client(&server.url()).await, "row", &origin).build().unwrap();
    hits(&rows, &origin, 1, Source::L2).await;
    server.command(documented_acl().into_iter().chain(["-del"])).await;
    let tool = Tool(format!("redis://seawall:secret@{}", server.address()));
    tool.fails(&["invalidate", "key", "row", "1"], "did not confirm").await;
}

#[tokio::test]
async fn a_dead_shard_fails_what_needs_it() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let origin = Origin::with_rows([1]);
    let rows = keyspace(&client(&deployment.url()).await, "row", &origin).build().unwrap();
    hits(&rows, &origin, 1, Source::L2).await;
    let dead = deployment.owner_of("shop:#tags").await;
    let mut id = 0;
    while deployment.owner_of(format!("shop:row:{id}")).await != dead {
        id += 1;
    }
    dead.kill();

    let (tool, id, address) = (Tool(deployment.url()), id.to_string(), dead.address().to_string());
    tool.fails(&["doctor"], "round_trip").await;
    tool.fails(&["inspect", "row", &id], "cannot read the entry").await;
    tool.fails(&["invalidate", "key", "row", &id], &address).await;
    tool.fails(&["invalidate", "tag", "sale"], &address).await;
    tool.fails(&["invalidate", "keyspace", "row"], &address).await;
}

#[tokio::test]
async fn certificates_and_the_sentinels_password_reach_both_kinds_of_connection() {
    let certificates = Certificates::for_names(&["cache.example"]);
    let deployment = Deployment::builder(Topology::Sentinel).tls(&certificates);
    let deployment = deployment.config("tls-auth-clients yes").sentinel_password("watch");
    let deployment = deployment.start().await;
    let tool = Tool(deployment.url().split('?').next().unwrap().to_owned());
    let files = [certificates.ca(), certificates.client_certificate(), certificates.client_key()];
    let [ca, certificate, key] = files.each_ref().map(|file| file.to_str().unwrap());
    let login = ["--sentinel-username", "default", "--sentinel-password", "watch"];
    let trust = ["--tls-ca-file", ca, "--tls-server-name", "cache.example"];
    let identity = ["--tls-cert-file", certificate, "--tls-key-file", key];
    deployment.command_on_primaries(["ZADD", "shop:#tags", "0", "#lag"]).await;
    for command in [&["doctor"][..], &["invalidate", "tag", "sale"]] {
        tool.text(&[command, &trust, &login, &identity].concat()).await;
        tool.fails(&[command, &trust, &identity].concat(), "NOAUTH").await;
        tool.fails(&[command, &trust, &login].concat(), "CertificateRequired").await;
    }
}
