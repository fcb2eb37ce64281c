use std::collections::BTreeSet;
use std::sync::Arc;

use seawall::{ErrorKind, Mode, Rate};
use seawall_tests::{Behaviour, Link, Origin, Server, eventually};

use crate::operate::collector::Collector;
use crate::operate::{PATIENCE, client, read_each, rows};

#[tokio::test]
async fn one_miss_and_two_hits_are_counted_as_just_that() {
    let (server, collector, origin) =
        (Server::start().await, Collector::new(), Origin::with_rows([1]));
    let client = client().redis(server.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let users = rows(&client, "user", &origin).build().unwrap();
    read_each(&users, [1, 1, 1]).await;
    users.peek(&1).await.unwrap();

    let metrics = collector.collect();
    assert_eq!(metrics.sum("seawall.reads", &["shop", "user"]), 3);
    assert_eq!(metrics.sum("seawall.reads", &["origin"]), 1);
    assert_eq!(metrics.sum("seawall.reads", &["l1"]), 2);
    for name in ["seawall.loads", "seawall.load.duration"] {
        assert_eq!(metrics.sum(name, &[]), 1);
        assert_eq!(metrics.sum(name, &["user", "read", "found"]), 1);
    }
    let [get] = metrics.select("db.client.operation.duration", &["GET"])[..] else { panic!() };
    assert_eq!(get.value, 1);
    assert_eq!(get.attributes["db.system.name"], "redis");
    assert_eq!(get.attributes["server.address"], "127.0.0.1");
    assert_eq!(get.attributes["server.port"], server.port().to_string());
    assert!(!get.attributes.contains_key("error.type"));
}

#[tokio::test]
async fn each_kind_of_answer_refusal_and_state_has_its_own_series() {
    let (server, collector) = (Server::start().await, Collector::new());
    let origin = Origin::with_rows([1, 2, 3]);
    let other = client().redis(server.url()).build().await.unwrap();
    let theirs = rows(&other, "user", &origin).build().unwrap();
    theirs.set(&1, origin.row(1).unwrap()).await.unwrap();
    let client = client().redis(server.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let users = rows(&client, "user", &origin).caller_rate(Rate::new(1, PATIENCE * 100));
    let users = users.build().unwrap();

    server.command(["SET", "shop:user:2", "not an entry"]).await;
    read_each(&users, [1, 2, 9, 9]).await;
    origin.set_behaviour_of(3, Behaviour::Fail);
    let caller = users.for_caller("crawler");
    assert_eq!(caller.get(&3).await.unwrap_err().kind(), ErrorKind::Origin);
    assert_eq!(caller.get(&4).await.unwrap_err().kind(), ErrorKind::CallerLimited);
    theirs.invalidate(&7).await.unwrap();
    eventually("the notice is heard", PATIENCE, async || client.health().notices == 2).await;
    users.set_mode(Mode::Bypass);

    let metrics = collector.collect();
    for (name, values, expected) in [
        ("seawall.reads", &[][..], 6),
        ("seawall.reads", &["l2"], 1),
        ("seawall.reads", &["origin"], 2),
        ("seawall.reads", &["absent"], 1),
        ("seawall.reads", &["error"], 2),
        ("seawall.loads", &["found"], 1),
        ("seawall.loads", &["absent"], 1),
        ("seawall.loads", &["failed"], 1),
        ("seawall.refused_loads", &[], 1),
        ("seawall.refused_loads", &["caller_limited"], 1),
        ("seawall.decode_failures", &[], 1),
        ("seawall.notices", &[], 2),
        ("seawall.bypass", &[], 1),
        ("seawall.breaker.state", &[], 1),
        ("seawall.breaker.state", &["closed"], 1),
    ] {
        assert_eq!(metrics.sum(name, values), expected, "{name} {values:?}");
    }
}

#[tokio::test]
async fn trouble_in_redis_shows_by_its_kind() {
    let (server, collector, origin) =
        (Server::start().await, Collector::new(), Origin::with_rows([1]));
    let link = Link::start(&server).await;
    let client = client().redis(link.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let users = rows(&client, "user", &origin).build().unwrap();
    users.invalidate(&1).await.unwrap();
    assert_eq!(collector.collect().sum("seawall.redis.reachable", &[]), 1);

    server.command(["CONFIG", "SET", "maxmemory", "1"]).await;
    users.get(&1).await.unwrap();
    let metrics = collector.collect();
    let refused = metrics.select("db.client.operation.duration", &["OOM"]);
    assert_eq!(refused[0].attributes["error.type"], "OOM");
    assert_eq!(refused[0].attributes["db.response.status_code"], "OOM");

    link.cut();
    users.invalidate(&1).await.unwrap();
    eventually("the outage shows", PATIENCE, async || {
        let metrics = collector.collect();
        let names =
            ["seawall.redis.reachable", "seawall.subscription.live", "seawall.journal.depth"];
        names.map(|name| metrics.sum(name, &[])) == [0, 0, 1]
            && metrics.sum("seawall.log.vouches", &[]) == 0
            && metrics.sum("seawall.diagnosis", &["avalanche"]) == 1
    })
    .await;
}

#[tokio::test]
async fn a_server_that_refuses_writes_and_a_late_follower_show() {
    let (server, collector, origin) = (Server::start().await, Collector::new(), Origin::new());
    let client = client().redis(server.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let _users = rows(&client, "user", &origin).build().unwrap();
    assert_eq!(collector.collect().sum("seawall.redis.writable", &[]), 1);

    let report = "1 0 10000 7 4096 2 ";
    server.command(["HSET", "shop:#followers", "seawall_shop", report]).await;
    let _replica = server.refuse_writes_for_lack_of_replicas().await;

    eventually("it is heard of", PATIENCE, async || !client.health().followers.is_empty()).await;
    eventually("both show", PATIENCE, async || {
        let metrics = collector.collect();
        let follower = |name| metrics.sum(&format!("seawall.follower.{name}"), &["seawall_shop"]);
        ["healthy", "lag", "retained_wal", "clears"].map(follower) == [0, 7, 4096, 2]
            && follower("heartbeat_age") > 10_000
            && ["seawall.redis.reachable", "seawall.redis.writable"].map(|it| metrics.sum(it, &[]))
                == [1, 0]
    })
    .await;
}

#[tokio::test]
async fn four_hundred_keyspaces_keep_their_labels() {
    let (collector, origin) = (Collector::new(), Origin::with_rows([1]));
    let client = client().meter_0_33(&collector.meter()).build().await.unwrap();
    let build = |number| rows(&client, &format!("rows {number}"), &origin).bloom(10, 0.01).build();
    let keyspaces = Vec::from_iter((0..400).map(|number| build(number).unwrap()));
    for rows in &keyspaces {
        read_each(rows, [1, 1, 2, 2]).await;
    }
    let metrics = collector.collect();
    assert!(metrics.0.iter().all(|it| !it.attributes.contains_key("otel.metric.overflow")));
    assert_eq!(metrics.select("seawall.loads", &[]).len(), 800);
    assert_eq!(metrics.sum("seawall.loads", &["rows 399", "read", "found"]), 1);
    assert!(metrics.select("seawall.diagnosis", &[]).is_empty());
}

#[tokio::test]
async fn a_hundred_thousand_keys_add_no_series() {
    let (collector, origin) = (Collector::new(), Origin::with_rows(0..=100_000));
    let client = client().meter_0_33(&collector.meter()).build().await.unwrap();
    let users = rows(&client, "user", &origin).batch_loader(origin.batch_loader());
    let users = users.l1_capacity(0).build().unwrap();
    users.get(&0).await.unwrap();
    let before = collector.collect().0.len();

    for ids in Vec::from_iter(1..=100_000).chunks(500) {
        users.get_many(ids).await;
    }
    let metrics = collector.collect();
    assert_eq!(metrics.sum("seawall.loads", &["found"]), 100_001);
    assert_eq!(metrics.0.len(), before);
}

#[tokio::test]
async fn two_clients_both_report_and_a_dropped_one_frees_its_memory() {
    let (server, collector) = (Server::start().await, Collector::new());
    let (meter, origin) = (collector.meter(), Origin::with_rows([1, 2]));
    let start = async || {
        let client = client().redis(server.url()).meter_0_33(&meter).build().await.unwrap();
        rows(&client, "user", &origin).build().unwrap()
    };
    let (first, second) = (start().await, start().await);
    read_each(&first, [1, 1]).await;
    read_each(&second, [2; 5]).await;
    let hits = || {
        let metrics = collector.collect();
        BTreeSet::from_iter(metrics.select("seawall.reads", &["l1"]).iter().map(|it| it.value))
    };
    assert_eq!(hits(), [1, 4].into());

    let value = Arc::downgrade(&second.get(&2).await.unwrap().unwrap());
    assert!(value.upgrade().is_some(), "L1 holds it");
    drop(second);
    eventually("its values are freed", PATIENCE, async || value.upgrade().is_none()).await;
    eventually("its series end", PATIENCE, async || hits() == [1].into()).await;
    let clients = || collector.collect().select("seawall.journal.depth", &[]).len();
    eventually("the client itself is gone", PATIENCE, async || clients() == 1).await;
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_are_reported() {
    let (server, collector, origin) =
        (Server::start().await, Collector::new(), Origin::with_rows([1]));
    let client = client().redis(server.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let guard = client.guard("database").fleet_concurrent_loads(8).build().unwrap();
    let users = rows(&client, "user", &origin).guard(&guard).bloom(100, 0.01).build().unwrap();
    users.get(&1).await.unwrap();
    let link = Link::start(&server).await;
    let other = self::client().redis(link.url()).build().await.unwrap();
    let theirs = rows(&other, "user", &origin).build().unwrap();
    eventually("a write waits for the other instance", PATIENCE, async || {
        theirs.get(&1).await.unwrap();
        link.set_latency(std::time::Duration::from_millis(150));
        users.invalidate(&1).await.unwrap();
        client.health().held_up.is_some()
    })
    .await;
    server.command(["HSET", "shop:#followers", "seawall_shop", "1 0 10000 0 0 0 "]).await;
    eventually("it is heard of", PATIENCE, async || !client.health().followers.is_empty()).await;

    let rows = include_str!("../../../docs/observability.md").lines();
    let first_cells = rows.filter_map(|row| row.strip_prefix("| `")?.split('|').next());
    let names = first_cells.flat_map(|cell| cell.split('`'));
    let documented: BTreeSet<_> =
        names.filter(|name| name.starts_with("seawall.") || name.starts_with("db.")).collect();
    let metrics = collector.collect();
    let yet_to_occur = ["diagnosis", "overrides", "refused_loads", "shadow.reads", "verified"];
    let yet_to_occur = yet_to_occur.map(|name| format!("seawall.{name}"));
    let reported = metrics.0.iter().map(|it| &it.name).chain(&yet_to_occur);
    assert_eq!(BTreeSet::from_iter(reported.map(String::as_str)), documented);
}
