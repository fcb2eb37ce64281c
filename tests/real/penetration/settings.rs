//! Bad settings and bad keys.

use std::time::Duration;

use seawall::{Client, ErrorKind, Rate};
use seawall_tests::{Origin, Row, Server};

use crate::instance::{Instance, Settings};
use crate::penetration::filtered::listing;

#[tokio::test]
async fn impossible_settings_are_refused_by_name() {
    let client = Client::builder("shop").build().await.unwrap();
    let refuses = |name: &str, settings: &dyn Fn(Settings) -> Settings| {
        let error = settings(client.keyspace("row")).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(&format!("`{name}`")), "{error}");
    };
    // 128 MiB hold 74.68 million keys at this rate.
    for capacity in [0, 74_700_000, u64::MAX] {
        refuses("capacity", &|rows| rows.bloom(capacity, 0.001));
    }
    for rate in [0.0, 1.0, f64::NAN, -0.1, f64::INFINITY] {
        refuses("error_rate", &|rows| rows.bloom(1000, rate));
    }
    refuses("all_keys", &|rows| rows.all_keys(|| listing(&Origin::new())));
    refuses("bloom_max_age", &|rows| rows.bloom(1000, 0.01).bloom_max_age(Duration::ZERO));
    refuses("caller_rate", &|rows| rows.caller_rate(Rate::per_second(0)));
    refuses("absent_rate", &|rows| rows.absent_rate(Rate::per_second(0)));
    client.keyspace::<u64, Row>("row").bloom(74_600_000, 0.001).build().unwrap();
}

#[tokio::test]
async fn a_rebuild_needs_the_bloom_setting() {
    let origin = Origin::new();
    let plain = Instance::without_redis(&origin, |rows| rows).await;
    let error = plain.rows.rebuild_bloom(|| listing(&origin)).await.unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Config, "`bloom` is not set"));
    assert_eq!(plain.client.health().keyspaces[0].filter, None);
}

#[tokio::test]
async fn a_malformed_key_is_refused_before_any_io() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0, 1]));
    let row = origin.row(0).unwrap();
    let settings =
        |rows: Settings| rows.validate(|id| *id > 0).fallback(move |_, _| async move { Some(row) });
    let Instance { rows, .. } = Instance::with(&server.url(), &origin, settings).await;

    let errors = [
        rows.get(&0).await.unwrap_err(),
        rows.lookup(&0).await.unwrap_err(),
        rows.peek(&0).await.unwrap_err(),
        rows.get_with(&0, || Origin::new().load(0)).await.unwrap_err(),
        rows.get_many(&[0]).await.remove(0).unwrap_err(),
        rows.set(&0, row).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::InvalidKey; 6]);
    assert_eq!((server.command_count("get").await, origin.loads()), (0, 0));
    assert!(server.keys("shop:row:*").await.is_empty());

    let mixed = rows.get_many(&[0, 1]).await;
    assert!(mixed[0].is_err() && matches!(mixed[1], Ok(Some(_))));
}
