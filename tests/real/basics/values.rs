//! Codecs of the user's own, compression and weights, and the calls that take closures, on a real server.

use std::error::Error;

use seawall::{Compression, Delivery, ErrorKind, Keyspace, Source, ValueCodec};
use seawall_tests::{Origin, Server};

use crate::instance::{Instance, connect, entry, stored};

#[derive(Debug, PartialEq)]
struct Text(String);

struct Utf8;

impl ValueCodec<Text> for Utf8 {
    fn encode(&self, text: &Text) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        if text.0.is_empty() { Err("it is empty".into()) } else { Ok(text.0.clone().into()) }
    }

    fn decode(&self, bytes: &[u8]) -> Result<Text, Box<dyn Error + Send + Sync>> {
        Ok(Text(str::from_utf8(bytes)?.into()))
    }
}

async fn texts(server: &Server, compression: Compression, limit: usize) -> Keyspace<u64, Text> {
    let texts = connect("shop", &server.url()).await.keyspace_with_codec("row", Utf8);
    texts.compression(compression).max_value_bytes(limit).l1_capacity(0).build().unwrap()
}

#[tokio::test]
async fn a_codec_of_the_users_own_stores_just_its_bytes() {
    let server = Server::start().await;
    let texts = texts(&server, Compression::None, 100).await;
    texts.set(&1, Text("hello".into())).await.unwrap();
    let bytes = stored(&server, 1).await;
    assert_eq!((bytes[39], &bytes[52..]), (4, &b"hello"[..]));
    assert_eq!(texts.peek(&1).await.unwrap().unwrap().value().unwrap().0, "hello");
    assert_eq!(texts.set(&1, Text(String::new())).await.unwrap_err().kind(), ErrorKind::Encode);
    assert!(texts.peek(&1).await.unwrap().is_none());
}

#[tokio::test]
async fn compression_can_be_turned_on_and_off_and_nothing_expands_past_the_limit() {
    let server = Server::start().await;
    let on = texts(&server, Compression::Zstd, 8 << 20).await;
    let off = texts(&server, Compression::None, 8 << 20).await;
    let long = "la".repeat(1 << 20);
    for (writer, text, flags) in [(&on, "short", 0), (&off, &*long, 0), (&on, &*long, 4)] {
        writer.set(&1, Text(text.into())).await.unwrap();
        let bytes = stored(&server, 1).await;
        assert_eq!((bytes[38], bytes.len() < text.len()), (flags, flags == 4));
        for reader in [&on, &off] {
            assert!(reader.peek(&1).await.unwrap().unwrap().value().unwrap().0 == text);
        }
    }
    let strict = texts(&server, Compression::Zstd, 1 << 20).await;
    assert!(strict.peek(&1).await.unwrap().is_none());
    assert_eq!(strict.stats().decode_failures, 1);
}

#[tokio::test]
async fn the_weigher_bounds_l1_for_loaded_values_and_those_from_redis() {
    let (server, origin) = (Server::start().await, Origin::with_rows(0..50));
    for source in [Source::Origin, Source::L2] {
        let heavy =
            |rows: crate::instance::Settings| rows.l1_max_bytes(10_000).weigher(|_, _| 1000);
        let instance = Instance::with(&server.url(), &origin, heavy).await;
        for id in 0..50 {
            assert_eq!(instance.source(id).await, source);
            stored(&server, id).await;
        }
        let stats = instance.stats();
        assert!((5..=10).contains(&stats.l1_entries) && stats.l1_bytes <= 10_000, "{stats:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rejected_entry_goes_and_the_scoped_load_beside_it_is_stored() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let instance = Instance::start(&server.url(), &origin).await;
    let reject = async |version| {
        let delivery = instance.invalidate_if(&1, move |row| row.version == version).await;
        assert_eq!(delivery.unwrap(), Delivery::Confirmed);
    };
    instance.version(1).await;
    reject(7).await;
    stored(&server, 1).await;
    reject(1).await;
    assert_eq!(server.command(["EXISTS", &entry(1)]).await.integer(), 0);

    origin.bump(1);
    let (hold, (reader, source)) = (origin.hold_next_load(), (instance.clone(), origin.clone()));
    // Spawning shows that the future is `Send` when its loader is.
    let read =
        tokio::spawn(async move { reader.get_scoped(&1, async || source.load(1).await).await });
    hold.held().await;
    reject(1).await;
    hold.release();
    assert_eq!(read.await.unwrap().unwrap().unwrap().version, 2);
    stored(&server, 1).await;
    assert_eq!((instance.version(1).await, origin.loads()), (Some(2), 2));
}
