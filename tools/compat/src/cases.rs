//! What two releases must be able to do on one Redis.
//!
//! In each case a *writer* stores or invalidates something, and a *reader* of the other release
//! must see it. To add a case, write a function and name it in [`CASES`]. If it needs a new command,
//! add that to `examples/instance.rs`.

use std::pin::Pin;
use std::time::Duration;

use seawall_tests::{Server, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::instance::Source::{Filter, L1, L2, Origin};
use crate::instance::{Answer, Instance, PATIENCE, Program};

type Case = fn(Pair) -> Pin<Box<dyn Future<Output = ()>>>;

macro_rules! cases {
    ($($case:ident,)*) => { &[$((stringify!($case), |pair| Box::pin($case(pair)))),*] };
}

pub(crate) const CASES: &[(&str, Case)] = cases![
    a_write_voids_hot_copies,
    the_filter_is_read_and_added_to,
    a_lease_is_waited_for,
    a_write_revokes_a_lease,
    entries_are_read_in_every_codec,
    tagged_entries_are_read,
    invalidate_is_obeyed,
    invalidate_many_is_obeyed,
    set_is_obeyed,
    invalidate_tag_is_obeyed,
    clear_is_obeyed,
    an_override_is_followed_and_compressed_entries_are_read,
];

/// A key with every kind of byte that is escaped in Redis and in a notice.
const KEY: &str = "a b:c#{d}%é\n";
/// The instance's origin has no row for a key that begins with `absent`.
const ABSENT: &str = "absent";
/// The load of a key that begins with `slow` lasts until the command `finish_load`.
const SLOW: &str = "slow";
/// The length of an entry that has a lease and no value yet.
const BARE_LEASE_BYTES: i64 = 16;

/// Which release plays which part.
pub(crate) struct Pair {
    pub(crate) writer: Program,
    pub(crate) reader: Program,
}

impl Pair {
    /// A new server, the writer and the reader. Both have these settings for their keyspace.
    async fn start(&self, settings: Value) -> (Server, Instance, Instance) {
        let server = Server::start().await;
        let writer = Instance::start(&self.writer, &server, settings.clone()).await;
        let reader = Instance::start(&self.reader, &server, settings).await;
        (server, writer, reader)
    }
}

async fn entries_are_read_in_every_codec(pair: Pair) {
    for codec in ["message_pack", "json", "bincode"] {
        entries_are_read(&pair, json!({ "codec": codec, "schema_version": 7 })).await;
    }
}

async fn tagged_entries_are_read(pair: Pair) {
    entries_are_read(&pair, json!({ "tagged": true })).await;
}

async fn entries_are_read(pair: &Pair, settings: Value) {
    let (server, mut writer, mut reader) = pair.start(settings.clone()).await;
    // So that the tag log's number, which a tagged entry carries, is not zero.
    writer.ask(&["invalidate_tag", "another tag"]).await;
    for key in ["plain", ABSENT] {
        load_and_store(&server, &mut writer, key).await;
    }
    writer.ask(&["set", KEY]).await;

    for key in ["plain", KEY] {
        assert_eq!(reader.lookup(key).await, writer.row_from(L2), "{key:?} with {settings}");
    }
    assert_eq!(reader.lookup(ABSENT).await, Answer { source: L2, author: None }, "{settings}");
    assert_eq!(reader.count("loads").await, 0);
}

async fn the_filter_is_read_and_added_to(pair: Pair) {
    let bloom = json!({ "bloom": { "capacity": 10_000, "error_rate": 0.000_001 } });
    let (server, mut writer, mut reader) = pair.start(bloom.clone()).await;
    writer.ask(&["rebuild_bloom", KEY]).await;
    filter_is_ready(&mut reader).await;
    assert_eq!(reader.lookup(ABSENT).await, Answer { source: Filter, author: None });
    assert_eq!(reader.lookup(KEY).await, reader.row_from(Origin));

    // The running reader learns of a new row from the notice.
    writer.ask(&["invalidate_many", "new", "newer"]).await;
    reader.reads_from(Origin, "new").await;
    // One that starts later has only the bits in Redis.
    let mut newcomer = Instance::start(&pair.reader, &server, bloom).await;
    filter_is_ready(&mut newcomer).await;
    assert_eq!(newcomer.lookup("absent too").await, Answer { source: Filter, author: None });
    assert_eq!(newcomer.lookup("newer").await, newcomer.row_from(Origin));
    // The audit, which loads some rejected keys, must not be what found the rows.
    assert_eq!(reader.count("filter_misses").await + newcomer.count("filter_misses").await, 0);
}

async fn a_write_voids_hot_copies(pair: Pair) {
    // With a threshold of zero every key is hot, so no read depends on an estimate.
    let settings = json!({ "hot_copies": 1, "hot_threshold": 0, "l1_capacity": 0 });
    let (server, mut writer, mut reader) = pair.start(settings).await;
    load_and_store(&server, &mut writer, "hot").await;

    // A copy lasts 2 s, so it would otherwise go without the write's doing.
    let copy = make_copy(&server, &mut reader).await;
    server.command([b"PERSIST", &copy[..]]).await;
    assert_eq!(reader.lookup("hot").await, writer.row_from(L2));

    writer.ask(&["invalidate", "hot"]).await;
    reader.reads_from(Origin, "hot").await;
    assert_eq!(reader.lookup("hot").await.author, reader.row_from(L2).author);
}

async fn a_lease_is_waited_for(pair: Pair) {
    let (_server, mut writer, mut reader) = pair.start(json!({})).await;
    writer.ask(&["begin_read", SLOW]).await;
    writer.ask(&["wait_for_load"]).await;
    reader.ask(&["begin_read", SLOW]).await;
    reader.counts_one("lease_waits").await;
    // Longer than a lease lasts, so that the reader has to honour its renewal too.
    sleep(Duration::from_millis(2500)).await;

    writer.ask(&["finish_load"]).await;
    assert_eq!(reader.reads_from(L1, SLOW).await, writer.row_from(L1).author);
    assert_eq!(reader.count("loads").await, 0);
}

async fn a_write_revokes_a_lease(pair: Pair) {
    let (_server, mut writer, mut reader) = pair.start(json!({})).await;
    reader.ask(&["begin_read", SLOW]).await;
    reader.ask(&["wait_for_load"]).await;
    writer.ask(&["set", SLOW]).await;
    reader.ask(&["finish_load"]).await;
    reader.counts_one("refused_commits").await;
    assert_eq!(reader.reads_from(L1, SLOW).await, writer.row_from(L1).author);
}

async fn invalidate_is_obeyed(pair: Pair) {
    is_obeyed(&pair, json!({}), &["invalidate", KEY], &[KEY], &["other"]).await;
}

async fn invalidate_many_is_obeyed(pair: Pair) {
    let write = ["invalidate_many", KEY, ABSENT];
    is_obeyed(&pair, json!({}), &write, &[KEY, ABSENT], &["other"]).await;
}

async fn invalidate_tag_is_obeyed(pair: Pair) {
    let write = ["invalidate_tag", &format!("tag of {KEY}")];
    is_obeyed(&pair, json!({ "tagged": true }), &write, &[KEY], &["other"]).await;
}

async fn clear_is_obeyed(pair: Pair) {
    is_obeyed(&pair, json!({}), &["clear"], &[KEY, ABSENT], &[]).await;
}

async fn an_override_is_followed_and_compressed_entries_are_read(pair: Pair) {
    let (server, mut writer, mut reader) = pair.start(json!({})).await;
    server
        .command(["HSET", "shop:#overrides", "row compression", "1 1 99999999999999 =zstd"])
        .await;
    let follows = async || writer.ask(&["health"]).await["keyspaces"][0]["overrides"] != json!([]);
    eventually("the writer compresses", PATIENCE, follows).await;
    let key = "long".repeat(200);
    load_and_store(&server, &mut writer, &key).await;
    assert!(server.command(["STRLEN", &format!("shop:row:{key}")]).await.integer() < 200);
    assert_eq!(reader.lookup(&key).await, writer.row_from(L2));
}

async fn set_is_obeyed(pair: Pair) {
    let (_server, mut writer, mut reader) = pair.start(json!({})).await;
    assert_eq!(reader.reads_from(L1, KEY).await, reader.row_from(L1).author);
    writer.ask(&["set", KEY]).await;
    let new_row = writer.row_from(L1);
    let arrived = async || reader.lookup(KEY).await == new_row;
    eventually("the reader's L1 has the writer's row", PATIENCE, arrived).await;
}

/// The reader has every key in both levels. After the write it loads the `dropped` keys again, and
/// still has the `kept` ones.
async fn is_obeyed(pair: &Pair, settings: Value, write: &[&str], dropped: &[&str], kept: &[&str]) {
    let (_server, mut writer, mut reader) = pair.start(settings).await;
    for key in dropped.iter().chain(kept) {
        reader.reads_from(L1, key).await;
    }
    writer.ask(write).await;
    for key in dropped {
        reader.reads_from(Origin, key).await;
    }
    for key in kept {
        assert_ne!(reader.lookup(key).await.source, Origin, "{key:?} was not invalidated");
    }
}

/// A load answers its reader first and is stored afterwards, so this waits for the entry.
async fn load_and_store(server: &Server, instance: &mut Instance, key: &str) {
    assert_eq!(instance.lookup(key).await.source, Origin);
    let name = format!("shop:row:{key}");
    let stored = async || server.command(["STRLEN", &name]).await.integer() > BARE_LEASE_BYTES;
    eventually(&format!("{name} is stored"), PATIENCE, stored).await;
}

async fn filter_is_ready(instance: &mut Instance) {
    let ready = async || instance.ask(&["health"]).await["keyspaces"][0]["filter"] == "ready";
    eventually("the filter is ready", PATIENCE, ready).await;
}

/// Reads the key `hot` until it has a copy with a value in it, and returns the copy's name.
async fn make_copy(server: &Server, instance: &mut Instance) -> Vec<u8> {
    let mut copy = Vec::new();
    let copied = async || {
        instance.lookup("hot").await;
        copy = server.keys("shop:row:hot#*").await.pop().unwrap_or_default();
        server.command([b"STRLEN", &copy[..]]).await.integer() > BARE_LEASE_BYTES
    };
    eventually("the hot key has a copy", PATIENCE, copied).await;
    copy
}
