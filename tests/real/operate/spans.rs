use std::time::Duration;

use seawall::{Breaker, Config, Mode, TestClock};
use seawall_tests::{Behaviour, Link, Origin, Row, Server, eventually};
use tracing::{Instrument, Level, info_span};

use crate::operate::{PATIENCE, client, crowd, read_each, rows, trace};

async fn until_span(path: &str) {
    eventually(path, PATIENCE, async || !trace::so_far().at(path).is_empty()).await;
}

#[tokio::test]
async fn a_miss_shows_its_redis_calls_and_its_load_in_the_callers_trace() {
    trace::start();
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let client = client().redis(server.url()).build().await.unwrap();
    let loader = move |id| origin.load(id).instrument(info_span!("query"));
    let users = client.keyspace::<u64, Row>("user").loader(loader).build().unwrap();
    users.get(&1).instrument(info_span!("miss")).await.unwrap();
    users.get(&1).instrument(info_span!("hit")).await.unwrap();
    users.invalidate(&1).instrument(info_span!("update")).await.unwrap();

    let trace = trace::so_far();
    assert_eq!(trace.at("miss/seawall.read/seawall.load/query").len(), 1, "{trace:#?}");
    let calls = trace.at("miss/seawall.read/redis");
    assert!(calls.iter().any(|call| call.fields.contains(r#"db.operation.name="GET""#)));
    assert!(trace.at("update/seawall.write")[0].fields.contains(r#"keyspace="user""#));
    assert!(!trace.at("update/seawall.write/redis").is_empty());
    assert!(!trace.spans.iter().any(|span| span.path.starts_with("hit/")));
    assert!(trace.at("redis").is_empty(), "background calls start no trace");
    assert!(trace.spans.iter().all(|span| span.level == Level::INFO));
    for path in ["miss/seawall.read", "miss/seawall.read/seawall.load", "update/seawall.write"] {
        assert!(trace.at(path)[0].fields.contains("keys=1 "), "{:?}", trace.at(path));
    }
    assert!(calls[0].fields.contains(&format!("server.port={} ", server.port())), "{calls:?}");
}

#[tokio::test]
async fn reads_that_share_a_lookup_each_show_the_call_and_their_own_load() {
    trace::start();
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let client = client().redis(server.url()).build().await.unwrap();
    let users = rows(&client, "user", &origin).l1_capacity(0).build().unwrap();
    users.set(&1, origin.row(1).unwrap()).await.unwrap();
    tokio::join!(
        read_each(&users, [1]).instrument(info_span!("hit")),
        read_each(&users, [2]).instrument(info_span!("miss")),
    );

    let trace = trace::so_far();
    assert_eq!(server.command_count("mget").await, 1);
    for read in ["hit", "miss"] {
        let call = trace.at(&format!("{read}/seawall.read/redis"))[0];
        assert!(call.closed && call.fields.contains(r#"db.operation.name="MGET""#), "{call:?}");
    }
    assert!(trace.at("hit")[0].closed && trace.at("hit/seawall.read/seawall.load").is_empty());
    assert_eq!(trace.at("miss/seawall.read/seawall.load").len(), 1);
}

#[tokio::test]
async fn a_failed_call_has_an_error_status_and_the_servers_code() {
    for (reply, code) in [
        ("-CLUSTERDOWN down", "CLUSTERDOWN"),
        ("-LOADING the data", "LOADING"),
        ("-READONLY replica", "READONLY"),
    ] {
        trace::start();
        let (server, origin) = (Server::start().await, Origin::with_rows([1]));
        let link = Link::start(&server).await;
        let client = client().redis(link.url() + "/3").build().await.unwrap();
        let users = rows(&client, "user", &origin).build().unwrap();
        server
            .connect()
            .await
            .command(["EVAL", "redis.call('SELECT', 3) redis.call('LPUSH', 'shop:user:1', 1)", "0"])
            .await;
        link.replace("-WRONGTYPE Operat", reply);
        users.get(&1).instrument(info_span!("read")).await.unwrap();

        let trace = trace::so_far();
        let calls = trace.at("read/seawall.read/redis");
        let get = calls.iter().find(|call| call.fields.contains(r#"name="GET""#)).unwrap();
        for field in [
            "db.namespace=3 ".to_owned(),
            r#"otel.status_code="error""#.to_owned(),
            format!("error.type={code:?}"),
            format!("db.response.status_code={code:?}"),
        ] {
            assert!(get.fields.contains(&field), "{field} in {get:?}");
        }
    }
}

#[tokio::test]
async fn each_kind_of_wait_is_a_span_of_the_read_that_waits() {
    trace::start();
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let start = async || {
        let client = client().redis(server.url()).build().await.unwrap();
        rows(&client, "user", &origin).max_concurrent_loads(1).build().unwrap()
    };
    let (here, there) = (start().await, start().await);
    let hold = origin.hold_next_load();
    let others = async {
        hold.held().await;
        let release = async {
            until_span("joins/seawall.wait").await;
            until_span("queues/seawall.read/seawall.guard_wait").await;
            until_span("polls/seawall.read/seawall.lease_wait/redis").await;
            assert!(!trace::so_far().at("joins/seawall.wait")[0].closed);
            let polling = trace::so_far().at("polls/seawall.read/seawall.lease_wait")[0].clone();
            assert_eq!(polling.fields, "keys=1 ");
            hold.release();
        };
        tokio::join!(
            read_each(&here, [1]).instrument(info_span!("joins")),
            read_each(&here, [2]).instrument(info_span!("queues")),
            read_each(&there, [1]).instrument(info_span!("polls")),
            release,
        )
    };
    tokio::join!(read_each(&here, [1]), others);
}

#[tokio::test]
async fn a_refresh_links_to_the_read_that_caused_it() {
    trace::start();
    let (clock, origin) = (TestClock::new(), Origin::with_rows([1]));
    let client = client().clock(&clock).build().await.unwrap();
    let users = rows(&client, "user", &origin).ttl(Duration::from_secs(1000)).jitter(0.0);
    let users = users.build().unwrap();
    users.get(&1).await.unwrap();
    clock.advance(Duration::from_secs(850));
    users.get(&1).instrument(info_span!("request")).await.unwrap();

    until_span("seawall.refresh/seawall.load").await;
    assert_eq!(trace::so_far().at("seawall.refresh")[0].follows.as_deref(), Some("request"));
}

#[tokio::test]
async fn a_refresh_of_a_value_from_redis_does_not_keep_the_callers_span_open() {
    trace::start();
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let client = client().redis(server.url()).build().await.unwrap();
    let users = rows(&client, "user", &origin).l1_capacity(0).ttl(Duration::from_millis(20));
    let users = users.stale_while_revalidate(PATIENCE * 10).build().unwrap();
    users.set(&1, origin.row(1).unwrap()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;

    let hold = origin.hold_next_load();
    assert!(users.lookup(&1).instrument(info_span!("request")).await.unwrap().is_stale());
    hold.held().await;
    let trace = trace::so_far();
    assert!(trace.at("request")[0].closed);
    assert_eq!(trace.at("seawall.refresh")[0].follows.as_deref(), Some("request/seawall.read"));
    assert_eq!(trace.at("seawall.refresh/seawall.load").len(), 1);
}

#[tokio::test]
async fn keys_are_in_spans_when_asked_for() {
    trace::start();
    let client = client().trace_keys(true).build().await.unwrap();
    let origin = Origin::with_rows([42]);
    let users = rows(&client, "user", &origin).build().unwrap();
    crowd(&users, &origin, 42, 1).await;
    users.invalidate_many(&[42, 43]).await.unwrap();

    let trace = trace::so_far();
    for (path, key) in [("seawall.read", "42"), ("seawall.wait", "42"), ("seawall.write", "42 43")]
    {
        assert!(trace.at(path)[0].fields.contains(&format!("key={key:?}")), "{trace:#?}");
    }
}

fn warnings() -> Vec<String> {
    let logs = trace::so_far().logs.into_iter();
    logs.filter(|(level, _)| *level <= Level::WARN).map(|(_, text)| text).collect()
}

#[tokio::test]
async fn a_healthy_client_logs_no_warning_from_its_start_to_its_end() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10));
    trace::start();
    for shuts_down in [true, false] {
        let client = client().redis(server.url()).build().await.unwrap();
        let users = rows(&client, "user", &origin).tags(|_, _| vec!["all".into()]).build().unwrap();
        read_each(&users, 0..20).await;
        users.invalidate(&1).await.unwrap();
        users.set(&2, origin.bump(2)).await.unwrap();
        client.invalidate_tag("all").await.unwrap();
        users.clear().await.unwrap();
        read_each(&users, 0..20).await;
        if shuts_down {
            assert_eq!(client.shutdown().await.unconfirmed_writes, 0);
        }
        drop((users, client));
        // Past a heartbeat, so that every background task has had its turn.
        tokio::time::sleep(Duration::from_millis(1200)).await;
    }
    assert_eq!(warnings(), [""; 0]);
}

#[tokio::test]
async fn values_that_do_not_read_back_are_logged_once_with_their_keyspace() {
    #[derive(serde::Serialize, serde::Deserialize)]
    #[serde(tag = "kind")]
    enum Peer {
        Known { address: std::net::IpAddr },
    }
    let server = Server::start().await;
    trace::start();
    let client = client().redis(server.url()).build().await.unwrap();
    let load = async |_| Ok::<_, std::io::Error>(Some(Peer::Known { address: [10; 4].into() }));
    let peers = client.keyspace::<u64, Peer>("peer").loader(load).build().unwrap();
    for id in 0..5 {
        peers.get(&id).await.unwrap();
    }
    eventually("all are counted", PATIENCE, async || peers.stats().uncacheable_loads == 5).await;
    let [warning] = &warnings()[..] else { panic!("{:?}", warnings()) };
    assert!(warning.contains("peer") && warning.contains("cannot decode"), "{warning}");
}

#[tokio::test]
async fn an_outage_and_an_open_breaker_are_each_logged_once() {
    trace::start();
    let (server, origin) = (Server::start().await, Origin::with_rows(0..10_000));
    let link = Link::start(&server).await;
    let client = client().redis(link.url()).build().await.unwrap();
    let breaker = Breaker::default().min_calls(2).open_for(Duration::from_millis(5));
    let users = rows(&client, "user", &origin).breaker(breaker).build().unwrap();

    trace::start();
    link.cut();
    origin.set_behaviour(Behaviour::Fail);
    // Long enough for many probes of the origin, and several attempts to reconnect.
    for id in 0..150 {
        users.get(&id).await.unwrap_err();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    link.restore();
    origin.set_behaviour(Behaviour::Answer);
    let recovered = async || users.get(&999).await.is_ok() && client.health().is_healthy();
    eventually("all is well", PATIENCE, recovered).await;
    [Mode::Bypass, Mode::Bypass].into_iter().for_each(|mode| users.set_mode(mode));

    let logs = trace::so_far().logs;
    let logs: Vec<_> = logs.iter().filter(|(level, _)| *level <= Level::INFO).collect();
    for text in [
        "cannot reach Redis",
        "connected to Redis",
        "subscription is down",
        "subscription is live",
        "breaker opened",
        "breaker closed",
        "mode was changed",
    ] {
        let count = logs.iter().filter(|(_, log)| log.contains(text)).count();
        assert_eq!(count, 1, "{text}: {logs:#?}");
    }
    assert!(logs.len() < 15, "{logs:#?}");
}

#[tokio::test]
async fn no_password_key_or_value_is_in_a_log_a_span_an_error_or_debug_output() {
    // The key and the value are numbers, to use the keyspace type that is compiled already.
    const KEY: u64 = 7_355_608_111_222;
    const VALUE: u64 = 9_182_736_455_443;
    const PASSWORD: &str = "marker-of-a-password";
    let (server, origin) = (Server::builder().password(PASSWORD).start().await, Origin::new());
    let link = Link::start(&server).await;
    let row = origin.put(KEY, VALUE);
    trace::start();
    let mut shown = Vec::new();
    macro_rules! show {
        ($($value:expr),* $(,)?) => { $(shown.push(format!("{:?}", $value));)* };
    }

    let url = format!("redis://:{PASSWORD}@{}", link.address());
    for wrong in [format!("redis://:{PASSWORD}x@{}", link.address()), format!("{url}x/{PASSWORD}")]
    {
        let error = client().redis(wrong).build().await.unwrap_err();
        show!(error.to_string(), error);
    }
    let secrets =
        serde_json::json!({ "redis": url, "password": PASSWORD, "sentinel_password": PASSWORD });
    show!(serde_json::from_value::<Config>(secrets).unwrap());
    show!(serde_json::from_str::<Config>(&format!(r#"{{ "password": {VALUE} }}"#)).unwrap_err());
    let builder =
        client().config(serde_json::from_value(serde_json::json!({ "redis": url })).unwrap());
    show!(builder);
    let client = builder.build().await.unwrap();
    let users = rows(&client, "user", &origin).tags(|id, _| vec![format!("tag-{id}")]);
    let users = users.validate(|id| *id != KEY * 10);
    show!(client, client.guard("database"), client.invalidator("user"), users);
    let users = users.build().unwrap();

    let traffic = async {
        crowd(&users, &origin, KEY, 3).await;
        read_each(&users, [KEY; 2000]).await;
        show!(users, users.lookup(&KEY).await, users.peek(&KEY).await, users.stats());
        show!(users.set(&KEY, row).await, client.invalidate_tag(&format!("tag-{KEY}")).await);
        show!(users.get(&(KEY * 10)).await.unwrap_err());
        server.command(["SET", &format!("shop:user:{KEY}1"), &VALUE.to_string()]).await;
        server.command(["LPUSH", &format!("shop:user:{KEY}2"), &VALUE.to_string()]).await;
        read_each(&users, [KEY * 10 + 1, KEY * 10 + 2]).await;
        origin.set_behaviour(Behaviour::Fail);
        show!(users.get(&KEY).await.unwrap_err(), users.warm([KEY * 10 + 3]).await);
        let panics = || async { panic!("{KEY} {VALUE}") as std::io::Result<Option<Row>> };
        show!(users.get_with(&KEY, panics).await.unwrap_err());
        link.cut();
        show!(users.set(&KEY, row).await, users.invalidate(&KEY).await, client.health());
        link.restore();
        eventually("all is well", PATIENCE, async || client.health().is_healthy()).await;
        show!(client.diagnose(), client.diagnose().to_string(), client.shutdown().await);
    };
    traffic.instrument(info_span!("request")).await;

    let trace = trace::so_far();
    assert!(trace.spans.len() > 20 && !trace.logs.is_empty());
    shown.extend(trace.spans.into_iter().map(|span| span.fields));
    shown.extend(trace.logs.into_iter().map(|(_, log)| log));
    for marker in [PASSWORD.into(), KEY.to_string(), VALUE.to_string()] {
        let leaks: Vec<_> = shown.iter().filter(|text| text.contains(&marker)).collect();
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

#[tokio::test]
async fn a_dependency_that_is_declared_outside_a_loader_is_logged_once_with_its_line() {
    trace::start();
    (0..3).for_each(|_| seawall::depends_on_tag("sale"));
    let logs = trace::so_far().logs;
    let is_reported = |text: &str| text.contains("outside a loader") && text.contains("spans.rs:");
    assert!(matches!(&logs[..], [(Level::ERROR, text)] if is_reported(text)), "{logs:?}");
}
