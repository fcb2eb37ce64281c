//! `seawall doctor`.

use std::collections::BTreeSet;

use seawall::Source;
use seawall_tests::{
    Deployment, Link, Origin, Proxied, Server, Topology, eventually, on_every_topology,
};
use serde_json::Value;

use crate::PATIENCE;
use crate::service::{client, hits, keyspace};
use crate::tool::{Tool, assert_failed};

/// The `ACL SETUSER` command of `docs/deployment.md`.
pub(crate) fn documented_acl() -> Vec<&'static str> {
    let page = include_str!("../../../../docs/deployment.md");
    let command = &page[page.find("ACL SETUSER seawall ").unwrap()..];
    command.split("```").next().unwrap().split_whitespace().collect()
}

struct Report(Vec<Value>);

impl Report {
    async fn of(tool: &Tool, arguments: &[&str]) -> Self {
        let output = tool.run(&[&["doctor", "--json"], arguments].concat()).await;
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let report = Self(report["findings"].as_array().unwrap().clone());
        match report.checks("fail").as_str() {
            "" => assert!(output.status.success(), "{output:?}"),
            failed => assert_failed(&output, 1, &failed.replace(' ', ", ")),
        }
        report
    }

    /// The checks with this status. A slow round trip is the machine's doing.
    fn checks(&self, status: &str) -> String {
        let findings = self.0.iter().filter(|finding| finding["status"] == status);
        let mut checks: BTreeSet<_> = findings.map(|it| it["check"].as_str().unwrap()).collect();
        checks.retain(|check| status == "fail" || *check != "round_trip");
        Vec::from_iter(checks).join(" ")
    }

    #[track_caller]
    fn has(&self, check: &str, status: &str, detail: &str) {
        let findings: Vec<_> = self.0.iter().filter(|it| it["check"] == check).collect();
        let matches =
            |it: &&Value| it["status"] == status && it["detail"].as_str().unwrap().contains(detail);
        assert!(findings.iter().any(matches), "expected {status}, {detail}: {findings:?}");
    }
}

async fn every_primary_is_checked_and_what_is_forbidden_is_unknown(deployment: Deployment) {
    let origin = Origin::with_rows(1..=10);
    let rows = keyspace(&client(&deployment.url()).await, "row", &origin).build().unwrap();
    for id in 1..=40 {
        hits(&rows, &origin, id, Source::L2).await;
    }
    let big = "shop:row:big";
    deployment.command_for(big, ["SETRANGE", big, "1048575", "x"]).await;
    deployment.command_for("shopping:1", ["SETRANGE", "shopping:1", "2000000", "x"]).await;
    deployment.command_for("shop:list", ["RPUSH", "shop:list", "x"]).await;
    // The client writes its status meanwhile.
    let keys_but_statuses = async || {
        let keys = deployment.keys("*").await.into_iter();
        Vec::from_iter(keys.filter(|key| !key.starts_with(b"shop:#status:")))
    };
    let (tool, keys) = (Tool(deployment.url()), keys_but_statuses().await);

    let report = Report::of(&tool, &[]).await;
    let warnings = "absent big_keys eviction flushall memory persistence replication";
    assert_eq!(report.checks("warn"), warnings);
    assert_eq!(report.checks("unknown") + &report.checks("fail"), "");
    report.has("absent", "warn", "30 of 41 entries");
    report.has("big_keys", "warn", "shop:row:big, with 1048576 bytes");
    report.has("flushall", "warn", "`default`");
    for check in ["round_trip", "scripts", "info", "deletes", "pub_sub"] {
        let nodes = report.0.iter().filter(|it| it["check"] == check).count();
        assert_eq!(nodes, deployment.primaries().await.len());
    }
    assert_eq!(keys_but_statuses().await, keys);

    deployment.command_on_primaries(documented_acl()).await;
    let report = Report::of(&tool, &["--username", "seawall", "--password", "secret"]).await;
    assert_eq!(report.checks("ok"), "acl deletes info pub_sub scripts server");
    let coverage = if deployment.topology() == Topology::Cluster { " coverage" } else { "" };
    assert_eq!(report.checks("unknown"), format!("absent big_keys{coverage} flushall"));
}
on_every_topology!(every_primary_is_checked_and_what_is_forbidden_is_unknown);

#[tokio::test]
async fn the_recommended_settings_pass_and_each_departure_is_named() {
    let settings = [
        ["maxmemory", "64mb"],
        ["maxmemory-policy", "allkeys-lfu"],
        ["appendonly", "yes"],
        ["appendfsync", "everysec"],
        ["min-replicas-to-write", "1"],
        ["min-replicas-max-lag", "10"],
    ];
    let mut builder = Server::builder();
    for line in [["rename-command FLUSHALL", "''"], ["rename-command FLUSHDB", "''"]] {
        builder = builder.config(line.join(" "));
    }
    let server = settings.iter().fold(builder, |it, line| it.config(line.join(" "))).start().await;
    let tool = Tool(server.url());
    let alone = tool.run(&["doctor"]).await;
    assert_eq!(alone.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&alone.stderr).contains("min-replicas-to-write"));

    let replica = Server::builder().config(format!("replicaof 127.0.0.1 {}", server.port()));
    let _replica = replica.start().await;
    let in_touch = async || server.info("min_slaves_good_slaves").await.unwrap() == "1";
    eventually("the replica is in touch", PATIENCE, in_touch).await;
    let origin = Origin::with_rows(1..=5);
    let rows = keyspace(&client(&server.url()).await, "row", &origin).build().unwrap();
    for id in 1..=5 {
        hits(&rows, &origin, id, Source::L2).await;
    }
    let report = Report::of(&tool, &["--sample", "3"]).await;
    assert_eq!(["warn", "fail", "unknown"].map(|status| report.checks(status)), ["", "", ""]);
    report.has("absent", "ok", "0 of 3 entries");
    assert!(tool.text(&["doctor"]).await.contains("\n  ok       eviction     allkeys-lfu\n"));

    for (change, check, status, detail) in [
        ("maxmemory-policy volatile-ttl", "eviction", "warn", "leases"),
        ("maxmemory-policy allkeys-random", "eviction", "warn", "record"),
        ("appendfsync always", "persistence", "warn", "always"),
        ("appendonly no save 3600_1", "persistence", "warn", "snapshots only"),
        ("min-replicas-max-lag 60", "replication", "warn", "is 60"),
        ("min-replicas-to-write 2", "replication", "fail", "writes are refused"),
        ("min-replicas-to-write 2", "deletes", "fail", "NOREPLICAS"),
        ("min-replicas-to-write 0", "replication", "warn", "without min-replicas-to-write"),
        ("maxmemory-policy noeviction maxmemory 1", "memory", "fail", "nothing is evicted"),
    ] {
        let words = ["CONFIG", "SET"].into_iter().chain(change.split(' '));
        server.command(words.map(|word| word.replace('_', " "))).await;
        Report::of(&tool, &[]).await.has(check, status, detail);
    }
}

#[tokio::test]
async fn each_permission_that_the_documented_user_lacks_is_named() {
    let server = Server::start().await;
    let tool = Tool(format!("redis://seawall:secret@{}", server.address()));
    let unused = ["+select", "+time", "+info", "+cluster|slots", "+cluster|info", "+asking"];
    let acl = documented_acl();
    for rule in acl.iter().filter(|rule| rule.starts_with('+') && !unused.contains(rule)) {
        server.command(acl.iter().filter(|kept| *kept != rule)).await;
        let output = tool.run(&["doctor"]).await;
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let quoted = format!("'{}'", &rule[1..]);
        assert!(
            text.split_whitespace().any(|word| word == *rule || word == quoted),
            "{rule}: {text}"
        );
    }
    for (rule, failed) in [("resetchannels", "acl pub_sub"), ("-@scripting", "pub_sub scripts")] {
        server.command(acl.iter().chain([&rule])).await;
        assert_eq!(Report::of(&tool, &[]).await.checks("fail"), failed);
    }
    server.command(acl.iter().chain([&"-zadd"])).await;
    Report::of(&tool, &[]).await.has("acl", "fail", "every keyspace needs +zadd");
}

#[tokio::test]
async fn a_user_who_is_switched_off_cannot_flush() {
    let server = Server::builder().user("admin", "secret", "~* &* +@all -flushall -flushdb");
    let server = server.start().await;
    server.command(["ACL", "SETUSER", "default", "off"]).await;
    server.command(["ACL", "SETUSER", "harness", "-flushall", "-flushdb"]).await;
    let tool = Tool(format!("redis://admin:secret@{}", server.address()));
    Report::of(&tool, &[]).await.has("flushall", "ok", "no user");
}

async fn what_one_node_lacks_is_found_on_that_node(deployment: Deployment) {
    let last = deployment.primaries().await.len() - 1;
    let Proxied { url, links } = Proxied::start(&deployment).await;
    let (tool, link) = (Tool(url), &links[last]);
    for (text, by, check, status, detail) in [
        ("INFO\r\n", "INFX\r\n", "info", "warn", "every reconnection costs a replay"),
        ("=no-writes\nreturn", "=no-wrixes\nreturn", "scripts", "fail", "flag"),
        ("SUBSCRIBE\r\n", "SUBSCRIBX\r\n", "pub_sub", "fail", "SUBSCRIBE failed"),
    ] {
        link.replace(text, by);
        let report = Report::of(&tool, &[]).await;
        report.has(check, status, detail);
        let found = report.0.iter().filter(|it| it["check"] == check && it["status"] != "ok");
        assert_eq!(Vec::from_iter(found.map(|it| &it["node"])), [&link.address().to_string()]);
    }
}
on_every_topology!(what_one_node_lacks_is_found_on_that_node);

#[tokio::test]
async fn servers_and_policies_that_put_the_promises_at_risk_are_named() {
    let server = Server::builder().config("maxmemory-policy allkeys-lru").start().await;
    for (text, by, check, detail) in [
        ("allkeys-lru", "allkeys-lrm", "eviction", "record"),
        ("allkeys-lru", "allkeys-new", "eviction", "not known"),
        ("redis_git_sha1:", "garnet_version:", "server", "not atomic"),
        ("used_memory_dataset:", "crdt_config_version:", "server", "active-active"),
        ("master_replid:", "master_other1:", "info", "no master_replid"),
    ] {
        let link = Link::start(&server).await;
        link.replace(text, by);
        Report::of(&Tool(link.url()), &[]).await.has(check, "warn", detail);
    }
}

#[tokio::test]
async fn a_server_that_cannot_save_fails() {
    let server = Server::builder().config("save 3600 1").start().await;
    let directory = server.command(["CONFIG", "GET", "dir"]).await.array()[1].text();
    std::fs::create_dir(format!("{directory}/dump.rdb")).unwrap();
    server.command(["BGSAVE"]).await;
    let failed = async || server.info("rdb_last_bgsave_status").await.unwrap() == "err";
    eventually("saving fails", PATIENCE, failed).await;
    let output = Tool(server.url()).run(&["doctor"]).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(format!("{output:?}").contains("MISCONF"), "{output:?}");
}
