//! The library without its default features. `cargo xtask ci` runs these tests.

#![cfg(not(feature = "tls"))]

use std::process::Command;

use seawall::{Client, ErrorKind};
use seawall_tests::Server;

#[tokio::test]
async fn a_url_with_tls_is_an_error_that_names_the_feature_and_nothing_is_sent() {
    let server = Server::start().await;
    server.reset_command_counts().await;
    for scheme in ["rediss", "rediss-cluster", "redis+tls", "valkeys"] {
        let url = format!("{scheme}://:secret@{}", server.address());
        let error = Client::builder("shop").redis(url).build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("feature `tls`"), "{scheme}: {error}");
    }
    assert_eq!(server.command_count("auth").await + server.command_count("hello").await, 0);
}

#[tokio::test]
async fn the_quickstart_runs_on_redis() {
    let server = Server::start().await;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--quiet", "--no-default-features", "--example", "quickstart"]);
    // Build scripts watch these, so Cargo would build the dependencies again.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    let output = cargo.env("REDIS_URL", server.url()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    for line in ["reads: 1000, loads: 1", "B reads 100 points"] {
        assert!(printed.lines().any(|it| it == line), "{printed}");
    }
}
