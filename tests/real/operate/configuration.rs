use std::collections::HashMap;
use std::time::Duration;

use config::{Environment, File, FileFormat};
use futures_util::future::join_all;
use seawall::{Breaker, Client, Config, ErrorKind, FilterState, Mode, Source, TestClock};
use seawall_tests::{Behaviour, Origin, Server, eventually};

use crate::operate::{PATIENCE, client, read_each, rows};

const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn documented_file() -> &'static str {
    MANUAL.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

fn toml(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

fn yaml(text: &str) -> Result<Config, config::ConfigError> {
    config::Config::builder()
        .add_source(File::from_str(text, FileFormat::Yaml))
        .build()?
        .try_deserialize()
}

fn environment(variables: &[(&str, &str)]) -> Result<Config, config::ConfigError> {
    let variables: HashMap<_, _> = variables.iter().map(|&(k, v)| (k.into(), v.into())).collect();
    let source = Environment::with_prefix("CACHE").separator("__").source(Some(variables));
    config::Config::builder().add_source(source).build()?.try_deserialize()
}

async fn configured(text: &str) -> Client {
    client().config(toml(text)).build().await.unwrap()
}

#[tokio::test]
async fn the_documented_file_configures_a_client() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let file = documented_file().replace("redis://cache.internal:6379", &server.url());
    assert!(file.contains(&server.url()));
    let client = configured(&file.replace("250 ms", "5 s")).await;
    let _products = rows(&client, "product", &origin).build().unwrap();
    let banners = rows(&client, "banner", &origin).build().unwrap();
    client.check_config().unwrap();

    assert_eq!(client.health().keyspaces[1].filter, Some(FilterState::NotBuilt));
    banners.set(&1, origin.row(1).unwrap()).await.unwrap();
    let entry = server.command(["GET", "shop:banner:1"]).await.bytes();
    assert!(entry.ends_with(br#"{"id":1,"version":1}"#));
    let kept = server.command(["TTL", "shop:banner:1"]).await.integer();
    assert!((30..=70).contains(&kept), "`ttl` and the stale window: {kept}");
}

#[test]
fn windows_line_ends_and_a_byte_order_mark_change_nothing() {
    let (file, windows) = (documented_file(), documented_file().replace('\n', "\r\n"));
    assert_ne!(toml(file), Config::default());
    for saved in [format!("\u{feff}{file}"), format!("\u{feff}{windows}"), windows] {
        assert_eq!(toml(&saved), toml(file));
    }
}

#[test]
fn every_format_gives_the_same_settings() {
    let expected = toml(
        r#"require_redis = true
           password = "0123"
           [keyspaces.user]
           ttl = "1.5h"
           jitter = 0.2
           l1_capacity = 500
           l1_max_bytes = "64MiB"
           mode = "bypass"
           load_rate = { loads = 5, per = "500 ms" }"#,
    );
    let json = r#"{ "require_redis": true, "password": "0123", "keyspaces": { "user": {
        "ttl": "90m", "jitter": 0.2, "l1_capacity": 500, "l1_max_bytes": 67108864,
        "mode": "bypass", "load_rate": { "loads": 5, "per": "0.5s" } } } }"#;
    assert_eq!(serde_json::from_str::<Config>(json).unwrap(), expected);

    let file = "require_redis: true\r\npassword: '0123'\r\nkeyspaces:\r\n  user:\r\n    ttl: 1h 30m\r\n    \
        jitter: 0.2\r\n    l1_capacity: 500\r\n    l1_max_bytes: 64 MiB\r\n    mode: bypass\r\n    \
        load_rate: { loads: 5, per: 500ms }\r\n";
    assert_eq!(yaml(file).unwrap(), expected);

    let variables = [
        ("CACHE__REQUIRE_REDIS", "true"),
        ("CACHE__PASSWORD", "0123"),
        ("CACHE__KEYSPACES__USER__TTL", "5400 seconds"),
        ("CACHE__KEYSPACES__USER__JITTER", "0.2"),
        ("CACHE__KEYSPACES__USER__L1_CAPACITY", "500"),
        ("CACHE__KEYSPACES__USER__L1_MAX_BYTES", "67108864"),
        ("CACHE__KEYSPACES__USER__MODE", "bypass"),
        ("CACHE__KEYSPACES__USER__LOAD_RATE__LOADS", "5"),
        ("CACHE__KEYSPACES__USER__LOAD_RATE__PER", "500ms"),
    ];
    assert_eq!(environment(&variables).unwrap(), expected);
}

#[tokio::test]
async fn yaml_whose_lines_are_commented_out_overrides_nothing() {
    let config = yaml("guards:\nkeyspaces:\n  user:\n    # ttl: 5m\n").unwrap();
    let client = client().config(config).build().await.unwrap();
    client.check_config().unwrap();
    assert!(client.health().nodes.is_empty());
}

#[test]
fn a_bad_value_is_reported_by_name_in_every_format() {
    for (setting, value, cause) in [
        ("ttl", "30", "with a unit"),
        ("ttl", "\"30M\"", "lower case"),
        ("ttl", "1.5", "with a unit"),
        ("ttl", "\"-5s\"", "with a unit"),
        ("ttl", "\"1,5h\"", "with a unit"),
        ("ttl", "\"99999999999999999999d\"", "too large"),
        ("l1_max_bytes", "\"64 furlongs\"", "64 furlongs"),
        ("codec", "\"xml\"", "xml"),
        ("tll", "\"30m\"", "unknown field"),
    ] {
        let json = format!(r#"{{ "keyspaces": {{ "user": {{ "{setting}": {value} }} }} }}"#);
        let variable = format!("CACHE__KEYSPACES__USER__{}", setting.to_uppercase());
        let file = format!("[keyspaces.user]\n{setting} = {value}");
        for error in [
            toml::from_str::<Config>(&file).unwrap_err().to_string(),
            serde_json::from_str::<Config>(&json).unwrap_err().to_string(),
            yaml(&json).unwrap_err().to_string(),
            environment(&[(&variable, value.trim_matches('"'))]).unwrap_err().to_string(),
        ] {
            let path = format!("keyspaces.user.{setting}");
            assert!(error.contains(&path) && error.contains(cause), "{error}");
        }
    }
    assert_eq!(toml("shutdown_timeout = 0"), toml("shutdown_timeout = '0s'"));
}

#[test]
fn the_manual_lists_every_setting_that_a_file_takes() {
    let tables = Vec::from_iter(MANUAL.lines().filter(|line| line.starts_with('|'))).concat();
    for (file, least) in [("x = 1", 14), ("keyspaces.a.x = 1", 31), ("guards.a.x = 1", 3)] {
        let error = toml::from_str::<Config>(file).unwrap_err().to_string();
        let expected = error.split_once("expected one of").unwrap().1.lines().next().unwrap();
        let names = expected.split('`').skip(1).step_by(2);
        let names = Vec::from_iter(names.filter(|name| !["guards", "keyspaces"].contains(name)));
        assert!(names.len() >= least, "{error}");
        names.iter().for_each(|name| assert!(tables.contains(&format!("`{name}`")), "{name}"));
    }
}

#[tokio::test]
async fn a_file_overrides_what_it_sets_and_leaves_the_rest() {
    let (clock, origin, hour) =
        (TestClock::new(), Origin::with_rows([1]), Duration::from_secs(3600));
    let file = "keyspaces.user.ttl = '10h'\nkeyspaces.order.mode = 'bypass'";
    let client = client().config(toml(file)).clock(&clock).build().await.unwrap();
    let users = rows(&client, "user", &origin).ttl(hour).absent_ttl(hour * 5).build().unwrap();
    let _orders = rows(&client, "order", &origin).mode(Mode::Normal).build().unwrap();

    read_each(&users, [1, 2]).await;
    clock.advance(hour * 2);
    for id in [1, 2] {
        assert_eq!(users.lookup(&id).await.unwrap().source(), Source::L1);
    }
    assert_eq!(client.health().keyspaces[0].mode, Mode::Bypass);
}

#[tokio::test]
async fn a_file_overrides_client_settings_that_the_code_sets_afterwards() {
    let (server, origin) =
        (Server::builder().password("right").start().await, Origin::with_rows([1]));
    let builder = client().config(toml("namespace = 'staging'\npassword = 'right'"));
    let builder = builder.redis(format!("redis://{}", server.address())).password("wrong");
    let users = rows(&builder.build().await.unwrap(), "user", &origin).build().unwrap();
    users.set(&1, origin.row(1).unwrap()).await.unwrap();
    assert_eq!(server.keys("*:user:1").await, [b"staging:user:1"]);
}

#[tokio::test]
async fn a_files_breaker_overrides_only_the_fields_that_it_has() {
    let origin = Origin::new();
    origin.set_behaviour(Behaviour::Fail);
    for (breaker, fourth) in [
        ("min_calls = 2", ErrorKind::BreakerOpen),
        ("min_calls = 2, enabled = false", ErrorKind::Origin),
    ] {
        let client = configured(&format!("keyspaces.user.breaker = {{ {breaker} }}")).await;
        let in_code = Breaker::default().min_calls(1000).window(PATIENCE).open_for(PATIENCE);
        let users = rows(&client, "user", &origin).breaker(in_code).build().unwrap();
        for (id, kind) in (1..4).map(|id| (id, ErrorKind::Origin)).chain([(4, fourth)]) {
            assert_eq!(users.get(&id).await.unwrap_err().kind(), kind);
        }
    }
}

#[tokio::test]
async fn a_named_guard_is_one_guard_with_the_files_limits() {
    let origin = Origin::with_rows([1]);
    let client =
        configured("guards.db.max_concurrent_loads = 1\nkeyspaces.order.guard = 'db'").await;
    let database = || client.guard("db").max_concurrent_loads(50).build().unwrap();
    let users = rows(&client, "user", &origin).guard(&database()).build().unwrap();
    let carts = rows(&client, "cart", &origin).guard(&database()).build().unwrap();
    let orders = rows(&client, "order", &origin).max_concurrent_loads(9).build().unwrap();

    let hold = origin.hold_next_load();
    let release = async {
        let queued = async || client.health().keyspaces.iter().all(|it| it.waiting_loads == 2);
        eventually("two wait for one", PATIENCE, queued).await;
        hold.release();
    };
    tokio::join!(join_all([&users, &carts, &orders].map(|it| read_each(it, [1]))), release);
    assert_eq!((origin.loads(), origin.peak_concurrency()), (3, 1));

    let error = client.guard("db").breaker(Breaker::off()).build().unwrap_err();
    assert_eq!(error.to_string(), "guard `db`: it was built already, with other settings");
}

#[tokio::test]
async fn contradictions_are_reported_by_name() {
    for (section, message) in [
        ("ttl = '1m'\nabsent_ttl = '2m'", "`absent_ttl` must not be longer than `ttl`"),
        ("soft_timeout = '1s'", "`soft_timeout` needs `stale_if_error`"),
        ("jitter = 10", "`jitter` must be at least 0 and below 1"),
        ("bloom.capacity = 10", "`bloom` needs both `capacity` and `error_rate`"),
        ("guard = 'bd'", "`guard` is `bd`, but there is no section `guards.bd`"),
        ("guard = 'db'\nmax_concurrent_loads = 1", "`guard` is shared"),
        ("guard = 'none'", "guard `none`: `max_concurrent_loads` must be at least 1"),
    ] {
        let guards = "[guards.db]\n[guards.none]\nmax_concurrent_loads = 0";
        let client = configured(&format!("{guards}\n[keyspaces.user]\n{section}")).await;
        let error = rows(&client, "user", &Origin::new()).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().starts_with(&format!("keyspace `user`: {message}")), "{error}");
    }
    let error = client().config(toml("require_redis = true")).build().await.unwrap_err();
    assert_eq!(error.to_string(), "`require_redis` is set, but `redis` is not");
}

#[tokio::test]
async fn sections_that_nobody_built_are_reported() {
    let client =
        configured("[keyspaces.user]\n[keyspaces.ordres]\n[guards.db]\n[guards.api]").await;
    for name in ["user", "orders"] {
        rows(&client, name, &Origin::new()).build().unwrap();
    }
    client.guard("db").build().unwrap();
    assert_eq!(
        client.check_config().unwrap_err().to_string(),
        "nothing was built from the configuration's `keyspaces.ordres`, `guards.api`"
    );
}

#[tokio::test]
async fn the_manual_says_rightly_which_settings_can_change() {
    let values = "7; 0.25; true; '7s'; 'shadow'; 'fail'; 'json'; 'zstd'; 'eventual'; { loads = 7 }; \
        { min_calls = 7 }; { capacity = 7, error_rate = 0.1 }";
    let (mut prefix, mut checked) = ("", 0);
    for line in MANUAL.lines() {
        prefix = if line == "## Keyspace" { "keyspaces.user." } else { prefix };
        let cells = Vec::from_iter(line.split('|').map(|cell| cell.trim_matches([' ', '`'])));
        let [_, name, _, change @ ("live" | "fixed"), ..] = cells[..] else { continue };
        // Its table says what cannot change, and only a named guard has it.
        if name == "fleet_concurrent_loads" {
            continue;
        }
        let is_fixed = async |config| {
            let client = client().build().await.unwrap();
            let _database = client.guard("shadow").build().unwrap();
            let users = rows(&client, "user", &Origin::new()).partition_by(|id| *id);
            let _users = users.build().unwrap();
            client.reconfigure(config).is_err_and(|it| it.to_string().contains("cannot change"))
        };
        let files = values.split("; ").map(|value| format!("{prefix}{name} = {value}"));
        let configs = files.filter_map(|file| toml::from_str(&file).ok());
        let refusals = join_all(configs.map(is_fixed)).await;
        assert!(!refusals.is_empty(), "no value fits `{name}`");
        assert_eq!(refusals.contains(&true), change == "fixed", "{name}");
        checked += 1;
    }
    assert!(checked > 50, "{checked}");
}
