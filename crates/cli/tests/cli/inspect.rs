//! `seawall inspect`.

use std::time::Duration;

use seawall::{Codec, Source};
use seawall_tests::{Origin, Server, eventually};
use serde_json::json;

use crate::PATIENCE;
use crate::service::{client, hits, keyspace};
use crate::tool::Tool;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn an_entry_is_decoded_for_a_user_who_may_only_read() {
    let server = Server::builder().user("viewer", "secret", "~shop:* +@read +ping +time");
    let (server, origin) = (server.start().await, Origin::with_rows([1]));
    let client = client(&server.url()).await;
    let tool = Tool(format!("redis://viewer:secret@{}", server.address()));
    let row = json!({"id": 1, "version": 1});
    for (name, codec, value) in [
        ("message_pack", Codec::MessagePack, Some(&row)),
        ("json", Codec::Json, Some(&row)),
        ("bincode", Codec::Bincode, None),
    ] {
        let rows = keyspace(&client, name, &origin).codec(codec).schema_version(7);
        let rows = rows.ttl(HOUR).jitter(0.0).stale_if_error(HOUR).build().unwrap();
        hits(&rows, &origin, 1, Source::L2).await;
        let entry = tool.json(&["inspect", name, "1"]).await;
        assert_eq!(entry.get("value"), value);
        assert!(entry["state"] == "fresh" && entry["codec"] == name, "{entry}");
        assert!(entry["schema_version"] == 7 && entry["lease_ms"].is_null(), "{entry}");
        let ms = |field: &str| entry[field].as_u64().unwrap();
        assert_eq!(ms("age_ms") + ms("fresh_for_ms"), 3_600_000);
        assert!((7_100_000..=7_200_000).contains(&ms("expires_in_ms")), "{entry}");

        hits(&rows, &origin, 2, Source::L2).await;
        let entry = tool.json(&["inspect", name, "2"]).await;
        assert!(entry["absent"] == true && entry.get("value").is_none(), "{entry}");
    }
    let text = tool.text(&["inspect", "json", "1"]).await;
    assert!(text.ends_with("value       {\"id\":1,\"version\":1}\n"), "{text}");
    assert_eq!(tool.json(&["inspect", "json", "3"]).await["state"], "missing");

    let tagged = keyspace(&client, "tagged", &origin).tags(|_, _| vec!["sale".into()]);
    hits(&tagged.build().unwrap(), &origin, 1, Source::L2).await;
    let entry = tool.json(&["inspect", "tagged", "1"]).await;
    assert!(entry["state"] == "unknown" && entry["tags"] == json!(["sale"]), "{entry}");
}

#[tokio::test]
async fn a_running_load_shows_as_a_lease_and_an_old_value_as_stale() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let rows = keyspace(&client(&server.url()).await, "row", &origin).load_timeout(HOUR);
    let rows = rows.ttl(Duration::from_millis(50)).stale_while_revalidate(Duration::MAX);
    let (rows, tool) = (rows.build().unwrap(), Tool(server.url()));
    let inspect = async || tool.json(&["inspect", "row", "1"]).await;

    let load = origin.hold_next_load();
    let (row, ()) = tokio::join!(rows.get(&1), async {
        load.held().await;
        let entry = inspect().await;
        assert!(entry["state"] == "missing" && entry["lease_ms"].is_u64(), "{entry}");
        load.release();
    });
    row.unwrap();
    eventually("the value is stale", PATIENCE, async || inspect().await["state"] == "stale").await;
    let entry = inspect().await;
    assert!(entry["fresh_for_ms"] == 0 && entry["expires_in_ms"].is_null(), "{entry}");
}

#[tokio::test]
async fn a_page_shows_what_it_depends_on_and_the_change_that_voided_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let (client, tool) = (client(&server.url()).await, Tool(server.url()));
    let (rows, inner) = (client.invalidator("the row"), origin.clone());
    let pages = client.keyspace("page").l1_capacity(0).loader(move |id: u64| {
        seawall::depends_on(&rows, &("a:b", id));
        seawall::depends_on_tag("sale");
        inner.load(id)
    });
    let pages = pages.build().unwrap();
    for id in [1, 2] {
        hits(&pages, &origin, id, Source::L2).await;
    }
    let entry = tool.json(&["inspect", "page", "1"]).await;
    let row = json!({"kind": "key", "keyspace": "the row", "key": ["a:b", "1"]});
    assert!(entry["depends_on"] == json!([row]) && entry["tags"] == json!(["sale"]), "{entry}");
    assert!(entry["state"] == "fresh" && entry["voided_by"].is_null(), "{entry}");

    let mut changes = client.changes();
    changes.key(&client.invalidator("the row"), &("a:b", 1));
    let intent = changes.begin().await.unwrap();
    assert_eq!(tool.json(&["inspect", "page", "1"]).await["voided_by"]["is_open"], true);
    intent.finish().await.unwrap();
    let text = tool.text(&["inspect", "page", "1"]).await;
    assert!(text.contains("state       dependency changed"), "{text}");
    assert!(
        text.contains(r#"voided by   a write to the key ["a:b", "1"] of "the row", at 20"#),
        "{text}"
    );
    assert_eq!(tool.json(&["inspect", "page", "2"]).await["state"], "fresh");
}
