use seawall_tests::{Server, eventually};

use crate::operate::collector::Collector;
use crate::operate::{PATIENCE, client, trace};

#[tokio::test]
async fn a_stale_entry_is_counted_logged_without_its_key_or_value_and_healed() {
    trace::start();
    let (server, collector) = (Server::start().await, Collector::new());
    let client = client().redis(server.url()).meter_0_33(&collector.meter()).build().await.unwrap();
    let loader = |_: String| async { std::io::Result::Ok(Some("new-value".to_owned())) };
    let users =
        client.keyspace::<String, String>("user").loader(loader).verify(1.0).build().unwrap();
    users.set("the-key", "old-value".into()).await.unwrap();

    let is_healed = async || *users.get("the-key").await.unwrap().unwrap() == "new-value";
    eventually("the entry heals", PATIENCE, is_healed).await;
    assert_eq!(collector.collect().sum("seawall.verified", &["user", "stale"]), 1);
    let logs = trace::so_far().logs;
    let (_, line) = logs.iter().find(|(_, line)| line.contains("stale")).unwrap();
    assert!(
        line.contains("user") && !line.contains("-value") && !line.contains("the-key"),
        "{line}"
    );
}
