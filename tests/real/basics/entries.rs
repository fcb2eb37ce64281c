//! What an entry can turn out to be: damaged, another key's, or another release's.

use seawall::{Codec, Source};
use seawall_tests::{Deployment, Origin, Row, Server, eventually, on_every_topology, words};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::instance::{Instance, PATIENCE, Settings, connect, entry, stored};

/// Redis has version 1 of each row and the origin has version 2, so a read shows which it believed.
struct Scene {
    server: Server,
    origin: Origin,
    writer: Instance,
    reader: Instance,
}

impl Scene {
    async fn start() -> Self {
        let (server, origin) = (Server::start().await, Origin::new());
        let writer = Instance::start(&server.url(), &origin).await;
        let reader = Instance::with(&server.url(), &origin, |rows| rows.l1_capacity(0)).await;
        Self { server, origin, writer, reader }
    }

    async fn entry(&self, id: u64) -> Vec<u8> {
        self.origin.put(id, 2);
        self.reader.hears(self.writer.set(&id, Row { id, version: 1 })).await;
        stored(&self.server, id).await
    }

    async fn plant(&self, id: u64, bytes: &[u8]) {
        self.server.command(words!["SET", entry(id), bytes]).await;
    }

    /// Asserts a miss whose load replaces the entry, and says whether it was counted.
    async fn miss(&self, id: u64) -> bool {
        let failures = self.reader.stats().decode_failures;
        assert_eq!(self.reader.version(id).await, Some(2), "row {id}");
        let counted = self.reader.stats().decode_failures > failures;
        let is_replaced = async || {
            let bytes = self.server.command(["GET", &entry(id)]).await.bytes();
            bytes.ends_with(b"version\x02") && bytes[..2] == [0xF5, 1]
        };
        eventually("the entry is replaced", PATIENCE, is_replaced).await;
        counted
    }
}

#[tokio::test]
async fn an_entry_truncated_anywhere_is_a_counted_miss() {
    let scene = Scene::start().await;
    for length in 0..scene.entry(100).await.len() {
        let id = length as u64;
        scene.plant(id, &scene.entry(id).await[..length]).await;
        // The first 16 bytes alone are a lease that has ended, which is no damage.
        assert_eq!(scene.miss(id).await, length != 16, "{length} bytes");
    }
}

#[tokio::test]
async fn an_entry_with_any_byte_of_its_body_changed_is_a_counted_miss() {
    let scene = Scene::start().await;
    for offset in 22..scene.entry(100).await.len() {
        let id = offset as u64;
        let mut bytes = scene.entry(id).await;
        bytes[offset] ^= 0x04;
        scene.plant(id, &bytes).await;
        assert!(scene.miss(id).await, "offset {offset}");
    }
}

#[tokio::test]
async fn what_is_not_this_keys_entry_in_this_format_is_a_counted_miss() {
    let scene = Scene::start().await;
    let another_keys = scene.entry(100).await;
    let mut later_format = scene.entry(1).await;
    later_format[1] = 2;
    for (id, bytes) in [(1, &later_format[..]), (2, &another_keys), (3, br#"{"id":3,"version":1}"#)]
    {
        scene.origin.put(id, 2);
        scene.plant(id, bytes).await;
        assert!(scene.miss(id).await, "row {id}");
    }

    scene.origin.put(4, 2);
    scene.server.command(["RPUSH", &entry(4), "a list"]).await;
    assert!(scene.miss(4).await);
}

#[tokio::test]
async fn another_codec_or_schema_version_is_a_counted_miss() {
    let (server, origin) = (Server::start().await, Origin::new());
    let releases: [fn(Settings) -> Settings; 4] = [
        |rows| rows,
        |rows| rows.codec(Codec::Json),
        |rows| rows.codec(Codec::Bincode),
        |rows| rows.schema_version(1),
    ];
    for (writes, writer) in releases.into_iter().enumerate() {
        let writer = Instance::with(&server.url(), &origin, writer).await;
        for (reads, reader) in releases.into_iter().enumerate() {
            let id = (writes * 10 + reads) as u64;
            origin.put(id, 2);
            writer.set(&id, Row { id, version: 1 }).await.unwrap();
            let reader = Instance::with(&server.url(), &origin, reader).await;

            let outcome = (reader.version(id).await, reader.stats().decode_failures);

            assert_eq!(outcome, if writes == reads { (Some(1), 0) } else { (Some(2), 1) }, "{id}");
        }
    }
}

#[tokio::test]
async fn a_delete_reaches_every_schema_version() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let old = Instance::start(&server.url(), &origin).await;
    let new = Instance::with(&server.url(), &origin, |rows| rows.schema_version(1)).await;
    for (version, (writer, reader)) in (1..).zip([(&old, &new), (&new, &old)]) {
        assert_eq!(reader.version(1).await, Some(version));
        reader.holds(1).await;

        origin.bump(1);
        reader.hears(writer.invalidate(&1)).await;

        assert!(server.command(["GET", &entry(1)]).await.is_nil());
        assert!(reader.peek(&1).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn two_schema_versions_honour_each_others_lease() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let old = Instance::start(&server.url(), &origin).await;
    let new = Instance::with(&server.url(), &origin, |rows| rows.schema_version(1)).await;
    for (id, holder, waiter) in [(1, &old, &new), (2, &new, &old)] {
        let hold = origin.hold_next_load();
        let first = holder.begin(id);
        hold.held().await;

        let second = waiter.begin(id);
        eventually("the other waits", PATIENCE, async || waiter.stats().lease_waits == 1).await;
        assert_eq!(origin.loads_of(id), 1);
        hold.release();

        assert_eq!((first.await.unwrap(), second.await.unwrap()), (Some(1), Some(1)));
        assert_eq!(holder.stats().refused_commits, 0);
    }
    assert_eq!(origin.peak_concurrency(), 1);
}

#[tokio::test]
async fn the_lease_of_a_later_format_is_honoured() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let holder = Instance::start(&server.url(), &origin).await;
    let waiter = Instance::start(&server.url(), &origin).await;
    let hold = origin.hold_next_load();
    let _read = holder.begin(1);
    hold.held().await;
    server.command(words!["SETRANGE", entry(1), "1", [2]]).await;
    server.command(["APPEND", &entry(1), "a body that only a later release can read"]).await;

    let read = waiter.begin(1);
    eventually("the other waits", PATIENCE, async || waiter.stats().lease_waits == 1).await;
    hold.release();

    assert_eq!((read.await.unwrap(), origin.loads()), (Some(1), 1));
}

async fn flushing_the_scripts_has_no_effect(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows([1]));
    let (a, b) = (Instance::start(&url, &origin).await, Instance::start(&url, &origin).await);
    let flush = async || drop(deployment.command_on_primaries(["SCRIPT", "FLUSH"]).await);

    flush().await;
    let hold = origin.hold_next_load();
    let read = a.begin(1);
    hold.held().await;
    flush().await;
    hold.release();
    assert_eq!((read.await.unwrap(), b.version(1).await), (Some(1), Some(1)));

    flush().await;
    b.hears(a.set(&1, origin.bump(1))).await;
    assert_eq!((b.version(1).await, origin.loads()), (Some(2), 1));

    flush().await;
    origin.bump(1);
    b.hears(a.invalidate(&1)).await;
    assert_eq!(b.version(1).await, Some(3));
}
on_every_topology!(flushing_the_scripts_has_no_effect);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Payment {
    Cash,
    Card { last_digits: u16 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "to")]
enum Shipping {
    Pickup,
    Parcel(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    price: u32,
    quantity: u32,
    payments: Vec<Payment>,
    shipping: Vec<Shipping>,
    notes: Value,
}

/// The next release's order, with its fields in another order and one more.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct NextOrder {
    #[serde(default)]
    discount: u32,
    notes: Value,
    quantity: u32,
    price: u32,
    shipping: Vec<Shipping>,
    payments: Vec<Payment>,
}

#[tokio::test]
async fn the_default_codec_reads_an_evolved_type_right_in_both_directions() {
    let server = Server::start().await;
    let (old, new) = (connect("shop", &server.url()).await, connect("shop", &server.url()).await);
    let old = old.keyspace::<u64, Order>("order").build().unwrap();
    let new = new.keyspace::<u64, NextOrder>("order").build().unwrap();
    let payments = vec![Payment::Cash, Payment::Card { last_digits: 4242 }];
    let shipping = vec![Shipping::Pickup, Shipping::Parcel("北京".into())];
    let notes = json!({"gift": true, "sizes": [1, -2, 2.5, null, u64::MAX], "to": {"name": ""}});
    let order = || Order {
        price: 999,
        quantity: 2,
        payments: payments.clone(),
        shipping: shipping.clone(),
        notes: notes.clone(),
    };
    let next = |discount| {
        let Order { price, quantity, payments, shipping, notes } = order();
        NextOrder { discount, notes, quantity, price, shipping, payments }
    };

    old.set(&1, order()).await.unwrap();
    new.set(&2, next(10)).await.unwrap();

    let (upgraded, downgraded) = (new.lookup(&1).await.unwrap(), old.lookup(&2).await.unwrap());
    assert_eq!((upgraded.source(), downgraded.source()), (Source::L2, Source::L2));
    assert_eq!(**upgraded.value().unwrap(), next(0));
    assert_eq!(**downgraded.value().unwrap(), order());
}

/// Reading the number 1 panics.
#[derive(Serialize, Deserialize)]
#[serde(from = "u64")]
struct Touchy(u64);

impl From<u64> for Touchy {
    fn from(number: u64) -> Self {
        assert_ne!(number, 1);
        Self(number)
    }
}

#[tokio::test]
async fn a_value_whose_decoding_panics_is_a_miss_and_fails_no_other_read() {
    let server = Server::start().await;
    let numbers = connect("shop", &server.url()).await.keyspace("number").l1_capacity(0);
    let load = |id: u64| async move { Ok::<_, std::io::Error>(Some(Touchy(id))) };
    let numbers = numbers.loader(load).build().unwrap();
    for id in [1, 2] {
        numbers.set(&id, Touchy(id)).await.unwrap();
    }
    let (one, two) = tokio::join!(numbers.lookup(&1), numbers.lookup(&2));
    assert_eq!((one.unwrap().source(), two.unwrap().source()), (Source::Origin, Source::L2));
    assert_eq!(numbers.stats().decode_failures, 1);
}
