//! `seawall override` and `seawall status`.

use std::time::Duration;

use seawall::{Client, Mode, Source};
use seawall_tests::{Deployment, Origin, Server, eventually, on_every_topology};
use serde_json::json;

use crate::PATIENCE;
use crate::service::{client, hits, keyspace};
use crate::tool::{Tool, assert_failed};

async fn reaches(client: &Client, mode: Mode) {
    eventually("the mode changes", PATIENCE, async || client.health().keyspaces[0].mode == mode)
        .await;
}

async fn the_fleet_follows_an_override_until_it_is_lifted(deployment: Deployment) {
    let (tool, origin) = (Tool(deployment.url()), Origin::with_rows([1]));
    let first = client(&deployment.url()).await;
    let guard = first.guard("database").fleet_concurrent_loads(8).build().unwrap();
    let rows = keyspace(&first, "a row", &origin).guard(&guard).build().unwrap();
    hits(&rows, &origin, 1, Source::L2).await;

    let set = ["override", "a row", "mode=bypass", "load_rate=500", "breaker.open_for=1h 5m"];
    let stored = tool.json(&[&set[..], &["--for", "2h"]].concat()).await;
    assert_eq!(stored["for_ms"], 7_200_000);
    tool.text(&["override", "a row", "soft_timeout=1s", "--for", "1m"]).await;
    reaches(&first, Mode::Bypass).await;
    let later = client(&deployment.url()).await;
    let _rows = keyspace(&later, "a row", &origin).build().unwrap();
    assert_eq!(later.health().keyspaces[0].mode, Mode::Bypass);

    eventually("the status shows who follows", PATIENCE, async || {
        let status = tool.json(&["status"]).await;
        let followers = status["overrides"].as_array().unwrap().iter().map(|it| &it["followed_by"]);
        let refuses =
            |place: usize| status["instances"][place]["overrides"][3]["problem"].is_string();
        Vec::from_iter(followers) == [2, 2, 2, 0] && refuses(0) && refuses(1)
    })
    .await;
    let text = tool.text(&["status"]).await;
    for part in [
        env!("CARGO_PKG_VERSION"),
        "healthy",
        "database 0/",
        "(share ",
        "`a row` is in bypass mode",
        "refuses the override of `soft_timeout` in `a row`: `soft_timeout` needs `stale_if_error`",
        "mode=bypass",
        "1h 59m",
        "2 of 2",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }

    let lifted = tool.json(&["override", "a row", "--lift", "mode", "breaker"]).await;
    assert_eq!(lifted["settings"].as_array().unwrap().len(), 2);
    reaches(&first, Mode::Normal).await;
    tool.text(&["override", "a row", "--lift"]).await;
    later.shutdown().await;
    let status = tool.json(&["status"]).await;
    assert_eq!(
        (&status["overrides"], status["instances"].as_array().unwrap().len()),
        (&json!([]), 1)
    );
}
on_every_topology!(the_fleet_follows_an_override_until_it_is_lifted);

#[tokio::test]
async fn an_override_can_be_made_in_a_full_redis_and_lapses_in_a_dead_one() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let client = client(&server.url()).await;
    hits(&keyspace(&client, "row", &origin).build().unwrap(), &origin, 1, Source::L2).await;
    let _rows = keyspace(&client, "row", &origin).build().unwrap();
    server.command(["CONFIG", "SET", "maxmemory", "1"]).await;

    Tool(server.url()).text(&["override", "row", "mode=shadow", "--for", "6s"]).await;
    reaches(&client, Mode::Shadow).await;
    server.kill();
    tokio::time::sleep(Duration::from_millis(500)).await;
    reaches(&client, Mode::Normal).await;
}

#[tokio::test]
async fn a_typing_error_is_named_and_nothing_is_stored() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let (tool, client) = (Tool(server.url()), client(&server.url()).await);
    hits(&keyspace(&client, "row", &origin).build().unwrap(), &origin, 1, Source::L2).await;
    for (arguments, status, cause) in [
        ("rwo ttl=1m --for 1h", 1, "no keyspace `rwo`"),
        ("row tll=1m --for 1h", 1, "unknown field `tll`"),
        ("row mode=bypass ttl=1x --for 1h", 1, "ttl: `1x` is not a duration"),
        ("row ttl=30 --for 1h", 1, "`30` is not a duration"),
        ("row ttl=0 --for 1h", 1, "`ttl` must be at least"),
        ("row ttl --for 1h", 1, "`ttl` is not NAME=VALUE"),
        ("row ttl=1m ttl=2m --for 1h", 1, "`ttl` is given twice"),
        ("row ttl=1s absent_ttl=1m --for 1h", 1, "must not be longer"),
        ("row mode=off --for 1h", 1, "unknown variant `off`"),
        ("row verify=2 --for 1h", 1, "`verify` must be"),
        ("row max_concurrent_loads=0 --for 1h", 1, "must be at least 1"),
        ("row breaker.threshold=7 --for 1h", 1, "`breaker.threshold`"),
        ("row hot_copies=0 --for 1h", 1, "`hot_copies` cannot change"),
        ("row replica_lag=0 --for 1h", 1, "`replica_lag` cannot change"),
        ("row bloom.capacity=1 --for 1h", 1, "`bloom` cannot change"),
        ("row --lift", 1, "has no override"),
        ("row ttl=1m --for 2", 2, "--for"),
        ("row ttl=1m --for 30M", 2, "lower case"),
        ("row ttl=1m --for 31d", 2, "30 days"),
        ("row ttl=1m", 2, "--for"),
    ] {
        let arguments = Vec::from_iter(["override"].into_iter().chain(arguments.split(' ')));
        assert_failed(&tool.run(&arguments).await, status, cause);
    }
    assert_eq!(server.command(["EXISTS", "shop:#overrides"]).await.integer(), 0);
}

#[tokio::test]
async fn the_status_shows_a_silent_instance_and_a_late_follower() {
    let server = Server::start().await;
    let tool = Tool(server.url());
    assert!(tool.text(&["status"]).await.starts_with("No instance"));

    let now = server.command(["TIME"]).await.array()[0].text().parse::<u64>().unwrap() * 1000;
    let status = format!(r#"1 {} {{"version":"9.9.9","queued_writes":7,"new":1}}"#, now - 20_000);
    let hash = format!("shop:#status:{}", now / 60_000);
    server.command(["HSET", &hash, "ab", &status, "cd", "2 of a later format"]).await;
    server.command(["HSET", "shop:#followers", "seawall_shop", "1 0 10000 7 4096 2 "]).await;
    let (text, json) = (tool.text(&["status"]).await, tool.json(&["status"]).await);
    assert!(["9.9.9", "silent for 2", "7 ms", "late"].iter().all(|it| text.contains(it)), "{text}");
    assert_eq!((&json["instances"], &json["silent"][0]["queued_writes"]), (&json!([]), &json!(7)));
    assert_eq!(json["followers"][0]["lag_ms"], 7);
}
