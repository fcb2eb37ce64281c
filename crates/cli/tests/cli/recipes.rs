//! The shell scripts of `docs/other-writers.md`, run as printed with the real `redis-cli`.

use std::os::unix::fs::symlink;
use std::process::Output;
use std::time::Duration;
use std::{env, fs};

use futures_util::{StreamExt, stream};
use seawall::{Codec, Source};
use seawall_tests::{
    Deployment, Origin, OriginError, ReservedAddress, Row, Server, eventually, on_every_topology,
    redis_cli,
};
use tempfile::TempDir;
use tokio::process::Command;

use crate::PATIENCE;
use crate::service::{Service, client, hits, keyspace};
use crate::tool::stdout_of_success;

const PAGE: &str = include_str!("../../../../docs/other-writers.md");

/// Runs the page's script whose first line names this file.
async fn run(name: &str, url: &str, arguments: &[&str]) -> Output {
    let script = PAGE[PAGE.find(&format!("# {name} ")).unwrap()..].split("```").next().unwrap();
    // Valkey's tool has another name.
    let (directory, cli) = (TempDir::new().unwrap(), redis_cli());
    if let Ok(cli) = fs::canonicalize(&cli) {
        symlink(cli, directory.path().join("redis-cli")).unwrap();
    }
    let path = format!("{}:{}", directory.path().display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.env("PATH", path).env("REDIS_URL", url).args(["-c", script, name, "shop"]);
    shell.args(arguments).output().await.unwrap()
}

async fn invalidate(url: &str, id: u64) {
    stdout_of_success(run("invalidate.sh", url, &["row", &id.to_string()]).await);
}

async fn read(url: &str, keyspace: &str, id: &str, schema: &str) -> String {
    stdout_of_success(run("read.sh", url, &[keyspace, id, schema]).await).trim().to_owned()
}

async fn a_script_invalidates_a_key_and_reads_an_entry(deployment: Deployment) {
    let service = Service::start(&deployment).await;
    let url = deployment.primaries().await[0].url();
    service.obeys(async |id| invalidate(&url, id).await).await;
    let row: Row = serde_json::from_str(&read(&url, "row", "1", "0").await).unwrap();
    assert_eq!(Some(row), service.origin.row(1));
}
on_every_topology!(a_script_invalidates_a_key_and_reads_an_entry);

#[tokio::test]
async fn a_row_created_during_a_build_of_the_filter_is_in_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let rows = keyspace(&client(&server.url()).await, "row", &origin).bloom(1000, 1e-6);
    let rows = rows.build().unwrap();
    let listing = async {
        origin.bump(2);
        invalidate(&server.url(), 2).await;
        1
    };
    rows.rebuild_bloom(|| stream::once(listing).map(Ok::<_, OriginError>)).await.unwrap();
    hits(&rows, &origin, 3, Source::Filter).await;
    hits(&rows, &origin, 2, Source::L2).await;
    assert_eq!(rows.stats().filter_misses, 0);

    // A bitmap that is lost must not grow back with one key in it.
    server.command(["DEL", "shop:#filter:{shop:row}"]).await;
    invalidate(&server.url(), 2).await;
    assert!(server.keys("shop:#filter*").await.is_empty());
}

#[tokio::test]
async fn only_an_entry_that_counts_is_read() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let (client, url) = (client(&server.url()).await, &server.url());
    let json = |name| keyspace(&client, name, &origin).codec(Codec::Json);
    let rows = json("row").schema_version(7).build().unwrap();
    let tagged = json("tagged").tags(|_, _| vec!["sale".into()]).build().unwrap();
    let packed = keyspace(&client, "packed", &origin).build().unwrap();
    for (rows, id) in [(&rows, 1), (&rows, 2), (&tagged, 1), (&packed, 1)] {
        hits(rows, &origin, id, Source::L2).await;
    }
    server.command(["SET", "shop:row:4", "not an entry"]).await;

    assert_eq!(read(url, "row", "1", "7").await, r#"{"id":1,"version":1}"#);
    assert_eq!(read(url, "row", "2", "7").await, "absent");
    for [keyspace, id, schema] in [
        ["row", "1", "8"],
        ["row", "3", "7"],
        ["row", "4", "7"],
        ["tagged", "1", "0"],
        ["packed", "1", "0"],
        ["unknown", "1", "0"],
    ] {
        assert_eq!(read(url, keyspace, id, schema).await, "miss", "{keyspace} {id}");
    }
    rows.clear().await.unwrap();
    assert_eq!(read(url, "row", "1", "7").await, "miss");

    let brief = json("brief").ttl(Duration::from_millis(1)).stale_if_error(Duration::MAX);
    let brief = brief.build().unwrap();
    eventually("a stale entry is stored", PATIENCE, async || {
        brief.get(&1).await.unwrap();
        server.command(["STRLEN", "shop:brief:1"]).await.integer() > 16
    })
    .await;
    let missed = async || read(url, "brief", "1", "0").await == "miss";
    eventually("the stale entry is a miss", PATIENCE, missed).await;
}

#[tokio::test]
async fn a_step_that_fails_fails_the_script() {
    let nowhere = ReservedAddress::new();
    assert!(!run("invalidate.sh", &nowhere.url(), &["row", "1"]).await.status.success());
    let server = Server::start().await;
    for command in ["-del", "-hgetall", "-publish"] {
        server.command(["ACL", "SETUSER", "default", "+@all", command]).await;
        let output = run("invalidate.sh", &server.url(), &["row", "1"]).await;
        assert!(!output.status.success(), "{command}");
    }
}
