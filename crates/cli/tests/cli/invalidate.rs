//! `seawall invalidate`.

use std::time::Duration;

use seawall::Source;
use seawall_tests::{Deployment, Origin, Server, eventually, on_every_topology};
use serde_json::json;

use crate::PATIENCE;
use crate::service::{Service, client, hits, keyspace};
use crate::tool::Tool;

async fn a_key_a_tag_and_a_keyspace_are_inspected_and_invalidated(deployment: Deployment) {
    let (service, tool) = (Service::start(&deployment).await, Tool(deployment.url()));
    let origin = &service.origin;
    service
        .obeys(async |id| {
            let result = tool.json(&["invalidate", "key", "row", &id.to_string()]).await;
            assert_eq!(result, json!({"invalidated": "key", "name": format!("shop:row:{id}")}));
        })
        .await;
    assert_eq!(tool.json(&["inspect", "row", "1"]).await["value"], json!(origin.row(1)));

    let tagged = keyspace(&service.client, "tagged", origin).l1_capacity(100);
    let tagged = tagged.tags(|id, _| vec![format!("shelf {id}")]).build().unwrap();
    for id in ["2", "3"] {
        hits(&tagged, origin, id.parse().unwrap(), Source::L1).await;
        let stored = async || tool.json(&["inspect", "tagged", id]).await["state"] == "fresh";
        eventually("the entry is stored", PATIENCE, stored).await;
    }
    origin.bump(2);
    let shown = tool.json(&["inspect", "tagged", "2"]).await;
    let tag = shown["tags"][0].as_str().unwrap();
    assert_eq!(tool.text(&["invalidate", "tag", tag]).await, "invalidated tag shelf 2\n");
    assert_eq!(tool.json(&["inspect", "tagged", "2"]).await["state"], "tag_invalidated");
    assert_eq!(tool.json(&["inspect", "tagged", "3"]).await["state"], "fresh");
    hits(&tagged, origin, 2, Source::L1).await;

    service.holds(4).await;
    origin.bump(4);
    tool.text(&["invalidate", "keyspace", "row"]).await;
    assert_eq!(tool.json(&["inspect", "row", "4"]).await["state"], "cleared");
    service.holds(4).await;
}
on_every_topology!(a_key_a_tag_and_a_keyspace_are_inspected_and_invalidated);

#[tokio::test]
async fn a_key_is_given_in_parts_or_as_redis_shows_it() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let rows = keyspace(&client(&server.url()).await, "a row", &origin).build().unwrap();
    rows.get(&1).await.unwrap();
    let tool = Tool(server.url());
    for (key, name) in [
        (&["a:b", "-7"][..], "shop:a%20row:a%3Ab:-7"),
        (&["--escaped", "a%3ab:%00%FF"], "shop:a%20row:a%3Ab:%00%FF"),
        (&["100%", "{é}"], "shop:a%20row:100%25:%7B%C3%A9%7D"),
        (&[""], "shop:a%20row:"),
    ] {
        server.command(["SET", name, "old"]).await;
        let found = tool.json(&[&["inspect", "a row"], key].concat()).await;
        assert_eq!((&found["key"], &found["state"]), (&json!(name), &json!("unreadable")));
        assert_eq!(tool.json(&[&["invalidate", "key", "a row"], key].concat()).await["name"], name);
        assert!(server.command(["GET", name]).await.is_nil());
    }
}

#[tokio::test]
async fn the_write_is_repeated_after_the_readers_replica_lag() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let client = client(&server.url()).await;
    let rows = keyspace(&client, "row", &origin).replica_lag(Duration::from_millis(1500));
    let rows = rows.tags(|_, _| vec!["sale".into()]).build().unwrap();
    rows.get(&1).await.unwrap();
    let tool = Tool(server.url());
    tokio::join!(
        tool.text(&["invalidate", "key", "row", "1"]),
        tool.text(&["invalidate", "keyspace", "row"]),
        tool.text(&["invalidate", "tag", "sale"]),
    );
    eventually("each comes twice", PATIENCE, async || client.health().notices == 6).await;
}
