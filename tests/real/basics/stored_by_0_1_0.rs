//! What the first release stored still opens. The file beside this one has every Redis key that an
//! instance of 0.1.0 left, once for each codec. Its entries live for 90 years.

use std::collections::BTreeMap;
use std::convert::Infallible;

use seawall::{Client, FilterState, Source};
use seawall_tests::{PATIENCE, Server, eventually};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Hex(String),
    Hash(BTreeMap<String, String>),
    SortedSet(BTreeMap<String, String>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Row {
    key: String,
    author: String,
    length: usize,
}

fn row(key: &str, author: &str) -> Row {
    Row { key: key.into(), author: author.into(), length: key.len() }
}

async fn restore(server: &Server, key: &str, stored: Stored) {
    match stored {
        Stored::Hex(hex) => {
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let bytes = Vec::from_iter((0..hex.len()).step_by(2).map(byte));
            server.command([b"SET", key.as_bytes(), &bytes]).await;
        }
        Stored::Hash(fields) => {
            for (field, mut value) in fields {
                // A filter counts only on the server that it was built on.
                if field == "filter" {
                    let id = server.info("master_replid").await.unwrap();
                    value.replace_range(value.len() - id.len().., &id);
                }
                server.command(["HSET", key, &field, &value]).await;
            }
        }
        Stored::SortedSet(members) => {
            for (member, score) in members {
                server.command(["ZADD", key, &score, &member]).await;
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct RowWithMore {
    key: String,
    author: String,
    length: usize,
    deleted_at: Option<u64>,
}

#[tokio::test]
async fn an_entry_that_lacks_a_new_field_is_loaded_again() {
    let mut codecs: BTreeMap<String, BTreeMap<String, Stored>> =
        serde_json::from_str(include_str!("stored_by_0_1_0.json")).unwrap();
    let server = Server::start().await;
    for (key, stored) in codecs.remove("message_pack").unwrap() {
        restore(&server, &key, stored).await;
    }
    let client = crate::instance::connect("shop", &server.url()).await;
    let rows = client.keyspace::<String, RowWithMore>("row").schema_version(7);
    let rows = rows.ttl(std::time::Duration::MAX).build().unwrap();
    let new =
        RowWithMore { key: "plain".into(), author: "now".into(), length: 5, deleted_at: Some(5) };
    let found = rows.get_with("plain", async || Ok::<_, Infallible>(Some(new))).await;
    assert_eq!(found.unwrap().unwrap().deleted_at, Some(5));
}

#[tokio::test]
async fn entries_records_tags_and_filters_open_in_every_codec() {
    let codecs: BTreeMap<String, BTreeMap<String, Stored>> =
        serde_json::from_str(include_str!("stored_by_0_1_0.json")).unwrap();
    assert_eq!(codecs.len(), 3);
    for (codec, keys) in codecs {
        let (server, is_tagged) = (Server::start().await, codec == "json");
        for (key, stored) in keys {
            restore(&server, &key, stored).await;
        }
        let config = json!({ "keyspaces": { "row": {
            "codec": codec, "schema_version": 7, "ttl": "90y", "absent_ttl": "90y", "bloom_max_age": "90y",
        }}});
        let client = Client::builder("shop").config(serde_json::from_value(config).unwrap());
        let client = client.redis(server.url()).command_timeout(PATIENCE).build().await.unwrap();
        let mut rows = client.keyspace::<String, Row>("row").bloom(10, 0.000_001);
        if is_tagged {
            rows = rows.tags(|key, _| vec![format!("tag of {key}")]);
        }
        let load =
            async |key: String| Ok::<_, Infallible>((key == "listed").then(|| row(&key, "now")));
        let rows = rows.loader(load).build().unwrap();
        let is_ready = async || client.health().keyspaces[0].filter == Some(FilterState::Ready);
        eventually("the filter is ready", PATIENCE, is_ready).await;

        for key in ["plain", "a b:c#{d}%é\n"] {
            let found = rows.lookup(key).await.unwrap();
            assert_eq!(
                (found.source(), &**found.value().unwrap()),
                (Source::L2, &row(key, "0.1.0"))
            );
        }
        let source = async |key| rows.lookup(key).await.unwrap().source();
        assert_eq!(source("absent").await, Source::L2, "{codec}");
        assert_eq!(source("listed").await, Source::Origin, "{codec}");
        assert_eq!(source("not listed").await, Source::Filter, "{codec}");
        // Its tag was invalidated, and the filter was built without it.
        assert_eq!(source("voided").await, if is_tagged { Source::Filter } else { Source::L2 });
    }
}
