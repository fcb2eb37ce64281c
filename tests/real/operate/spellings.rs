//! A configuration as templates, Helm and people really write it gives the settings of its plain form.

use std::collections::HashMap;
use std::time::Duration;

use figment::Figment;
use figment::providers::{Format, Serialized, Yaml};
use seawall::{Config, ErrorKind, Mode, Source, TestClock};
use seawall_tests::{Origin, Server};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::operate::{client, rows, trace};

/// A key's path, and its value as it would stand in YAML.
type Settings<'a> = &'a [(&'a str, &'a str)];

#[derive(Deserialize)]
struct Service {
    cache: Config,
}

/// `flatten` buffers the input, so the format never hears what type a setting has.
#[derive(Deserialize)]
struct Flattened {
    #[serde(flatten)]
    service: Service,
}

fn each_reading<T: DeserializeOwned>(settings: Settings) -> [Result<T, String>; 5] {
    let (mut tree, mut variables, mut figment) = (json!({}), HashMap::new(), Figment::new());
    for (path, value) in settings {
        let path = format!("cache.{path}");
        *path.split('.').fold(&mut tree, |table, key| &mut table[key]) =
            format!("<{value}>").into();
        variables.insert(path.to_uppercase().replace('.', "__"), value.to_string());
        // As figment's `Env` does, which can only read the process's own variables.
        let parsed: figment::value::Value = value.parse().unwrap();
        figment = figment.merge(Serialized::default(&path, parsed));
    }
    let yaml = tree.to_string().replace("\"<", " ").replace(">\"", " ").replace(":{", ": {");
    let by_config = |source: Box<dyn config::Source + Send + Sync>| {
        let built = config::Config::builder().add_source(vec![source]).build();
        built.and_then(config::Config::try_deserialize).map_err(|it| it.to_string())
    };
    let as_json: Value = Figment::from(Yaml::string(&yaml)).extract().unwrap();
    [
        by_config(Box::new(config::File::from_str(&yaml, config::FileFormat::Yaml))),
        by_config(Box::new(config::Environment::default().separator("__").source(Some(variables)))),
        Figment::from(Yaml::string(&yaml)).extract().map_err(|it| it.to_string()),
        figment.extract().map_err(|it| it.to_string()),
        serde_json::from_str(&as_json.to_string()).map_err(|it| it.to_string()),
    ]
}

fn readings(settings: Settings) -> Vec<Result<Config, String>> {
    let nested = each_reading::<Service>(settings).map(|it| Ok(it?.cache));
    let flattened = each_reading::<Flattened>(settings).map(|it| Ok(it?.service.cache));
    nested.into_iter().chain(flattened).collect()
}

fn plain(toml: &str) -> Config {
    toml::from_str(toml).unwrap()
}

#[test]
fn every_spelling_gives_the_settings_of_the_plain_form() {
    for (path, value, expected) in [
        ("keyspaces.a.bloom.capacity", "1e+06", "1000000"),
        ("keyspaces.a.l1_capacity", "1_000", "1000"),
        ("keyspaces.a.l1_max_bytes", "6.7108864e+07", "'64MiB'"),
        ("keyspaces.a.jitter", "0", "0.0"),
        ("keyspaces.a.mode", "Bypass", "'bypass'"),
        ("keyspaces.a.codec", "JSON", "'json'"),
        ("keyspaces.a.codec", "MessagePack", "'message_pack'"),
        ("keyspaces.a.compression", "off", "'none'"),
        ("keyspaces.a.stale_if_error", "off", "'0s'"),
        ("keyspaces.a.absent_ttl", "OFF", "0"),
        ("keyspaces.a.refresh_ahead", "off", "0.0"),
        ("keyspaces.a.max_ttl", "None", "'none'"),
        ("keyspaces.a.breaker", "off", "{ enabled = false }"),
        ("guards.a.load_rate", "no limit", "'off'"),
        ("require_redis", "True", "true"),
        ("namespace", "2024", "'2024'"),
        ("tls_ca_file", "", ""),
        ("password", "", ""),
        ("keyspaces.a.ttl", "", ""),
        ("keyspaces.a.load_rate.loads", "", ""),
    ] {
        let line = if expected.is_empty() { String::new() } else { format!("{path} = {expected}") };
        for (reader, config) in readings(&[(path, value)]).into_iter().enumerate() {
            assert_eq!(config, Ok(plain(&line)), "{path}: {value} by reader {reader}");
        }
    }
}

#[test]
fn a_flattened_config_leaves_its_neighbours_keys_alone_and_a_blank_guard_still_exists() {
    #[derive(Deserialize)]
    struct Beside {
        #[serde(flatten)]
        cache: Config,
        #[serde(flatten)]
        others: HashMap<String, Value>,
    }
    let json = json!({"trace_keys": "yes", "ports": [80], "guards": {"db": {"load_rate": null}}});
    let both: Beside = serde_json::from_value(json).unwrap();
    assert_eq!((both.cache, both.others.len()), (plain("trace_keys = true\n[guards.db]"), 1));
}

#[test]
fn a_wrong_name_or_number_is_refused_with_what_would_be_right() {
    for (path, value, cause) in [
        ("keyspaces.a.tll", "5m", "`ttl`, `max_ttl`"),
        ("keyspaces.a.breaker.treshold", "0.5", "`threshold`"),
        ("keyspaces.a.mode", "Bypas", "`normal`, `bypass`, `shadow`"),
        ("keyspaces.a.l1_capacity", "1.5", "expected u64"),
        ("keyspaces.a.ttl", "off", "with a unit"),
        ("keyspaces.a.ttl", "18446744073709551615s 1000ms", "too large"),
    ] {
        for error in readings(&[(path, value)]).into_iter().map(Result::unwrap_err) {
            assert!(error.contains("keyspaces.a.") && error.contains(cause), "{error}");
        }
    }
}

#[tokio::test]
async fn an_empty_redis_fails_unless_the_code_has_one_and_off_means_l1_alone() {
    let server = Server::start().await;
    for config in readings(&[("redis", "")]).into_iter().map(Result::unwrap) {
        let error = client().config(config.clone()).build().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains("`redis` is empty")
        );
        let coded = client().redis(server.url()).config(config).build().await.unwrap();
        assert_eq!(coded.health().nodes.len(), 1);
    }
    for config in readings(&[("redis", "off")]).into_iter().map(Result::unwrap) {
        let alone = client().redis(server.url()).config(config).build().await.unwrap();
        assert!(alone.health().nodes.is_empty());
    }
}

#[tokio::test]
async fn a_variable_reaches_a_name_that_it_cannot_spell_and_overrides_its_section() {
    let (clock, origin) = (TestClock::new(), Origin::with_rows([1]));
    let config = plain(
        "keyspaces.product-list = { ttl = '1s', guard = 'main-db' }
         keyspaces.product_list.ttl = '10h'
         keyspaces.userprofile.mode = 'bypass'
         keyspaces.ordres.ttl = '1s'
         guards.main_db.max_concurrent_loads = 3",
    );
    let client = client().config(config).clock(&clock).build().await.unwrap();
    let lists = rows(&client, "product-list", &origin).build().unwrap();
    let _profiles = rows(&client, "userProfile", &origin).build().unwrap();
    lists.get(&1).await.unwrap();
    clock.advance(Duration::from_secs(3600));
    assert_eq!(lists.lookup(&1).await.unwrap().source(), Source::L1);
    let health = client.health();
    assert_eq!((health.keyspaces[0].load_limit, health.keyspaces[1].mode), (3, Mode::Bypass));
    assert_eq!(health.unused_sections, ["keyspaces.ordres"]);

    let error = rows(&client, "product.list", &origin).build().unwrap_err().to_string();
    assert!(error.contains("`product.list` or for `product-list`"), "{error}");
}

#[tokio::test]
async fn without_redis_too_a_misspelt_invalidator_warns_once() {
    trace::start();
    let client = client().build().await.unwrap();
    let _users = rows(&client, "user", &Origin::new()).build().unwrap();
    for name in ["user", "users", "users"] {
        client.invalidator(name).invalidate(&1).await.unwrap();
    }
    assert_eq!(client.health().unknown_keyspaces, ["users"]);
    let logs = trace::so_far().logs;
    let [(_, warning)] = &logs[..] else { panic!("{logs:?}") };
    assert!(
        warning.contains("no instance has built") && warning.contains("\"users\""),
        "{warning}"
    );
}
