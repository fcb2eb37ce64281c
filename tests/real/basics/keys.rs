//! Keys and names that differ stay apart, whatever bytes they have.

use std::collections::HashSet;

use seawall::{ErrorKind, Keyspace, Source};
use seawall_tests::{Deployment, Origin, Row, Server, on_every_topology, slot_of};

use crate::instance::{Instance, PATIENCE, connect, stored};

type Pair = (Vec<u8>, Vec<u8>);

fn awkward_keys() -> Vec<Pair> {
    let pairs: [(&[u8], &[u8]); 20] = [
        (b"a:b", b"c"),
        (b"a", b"b:c"),
        (b"a%3Ab", b"c"),
        (b"", b""),
        (b"", b":"),
        (b":", b""),
        (b" ", b""),
        (b"a b", b"c\r\n"),
        (b"\x00", b""),
        (b"\xff", b""),
        (b"\xfe", b""),
        ("\u{fffd}".as_bytes(), b""),
        ("用户".as_bytes(), "张三".as_bytes()),
        ("用户张".as_bytes(), "三".as_bytes()),
        (b"{same}", b"1"),
        (b"{same}", b"2"),
        (b"{same}", b"3"),
        (b"{}", b"}{"),
        (b"a", b"b#{1}"),
        (b"#record", b"{shop"),
    ];
    pairs.map(|(first, second)| (first.to_vec(), second.to_vec())).into()
}

async fn awkward_keys_stay_apart(deployment: Deployment) {
    let origin = Origin::new();
    let a = Instance::start(&deployment.url(), &origin).await;
    let b = Instance::start(&deployment.url(), &origin).await;
    let [writer, reader]: [Keyspace<Pair, Row>; 2] =
        [&a, &b].map(|it| it.client.keyspace("pair").max_wait(PATIENCE).build().unwrap());
    let keys: Vec<_> = (0..).zip(awkward_keys()).collect();
    for (id, key) in &keys {
        b.hears(writer.set(key, Row { id: *id, version: 1 })).await;
    }

    let names = deployment.keys("shop:pair:*").await;
    assert_eq!(names.len(), keys.len());
    let slots: HashSet<_> = names.iter().map(slot_of).collect();
    assert_eq!(slots.len(), keys.len(), "a key's braces have chosen its slot");
    for source in [Source::L2, Source::L1] {
        for (id, key) in &keys {
            let found = reader.lookup(key).await.unwrap();
            assert_eq!((found.value().unwrap().id, found.source()), (*id, source));
        }
    }

    // Each notice reaches its own key, and none of those that are left.
    for (done, (_, key)) in keys.iter().enumerate() {
        assert_eq!(reader.peek(key).await.unwrap().unwrap().source(), Source::L1);
        b.hears(writer.invalidate(key)).await;
        assert!(reader.peek(key).await.unwrap().is_none());
        assert_eq!(reader.stats().l1_entries as usize, keys.len() - done - 1);
    }
}
on_every_topology!(awkward_keys_stay_apart);

#[tokio::test]
async fn namespaces_and_keyspaces_stay_apart() {
    let server = Server::start().await;
    let names =
        [("a:b", "c"), ("a", "b:c"), ("a", "b"), ("a", "#tags"), ("{a}", "b"), ("商店", "b")];
    let mut keyspaces = Vec::new();
    for (version, (namespace, name)) in (0..).zip(names) {
        let client = connect(namespace, &server.url()).await;
        let rows = client.keyspace::<u64, Row>(name).l1_capacity(0).build().unwrap();
        rows.set(&1, Row { id: 1, version }).await.unwrap();
        keyspaces.push((version, rows));
    }

    for (version, rows) in keyspaces {
        assert_eq!(rows.get(&1).await.unwrap().unwrap().version, version);
        rows.invalidate(&1).await.unwrap();
    }
}

#[tokio::test]
async fn a_long_key_is_refused_and_a_large_value_is_returned_but_not_cached() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 1000]));
    origin.put(2, u64::MAX);
    let a =
        Instance::with(&server.url(), &origin, |it| it.max_key_bytes(3).max_value_bytes(16)).await;

    let error = a.get(&1000).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidKey);
    assert!(error.to_string().contains("max_key_bytes"), "{error}");
    assert_eq!(origin.loads(), 0);

    assert_eq!((a.version(2).await, a.version(2).await), (Some(u64::MAX), Some(u64::MAX)));
    assert_eq!((origin.loads(), a.stats().uncacheable_loads), (2, 2));
    assert_eq!(a.version(1).await, Some(1));
    stored(&server, 1).await;
    a.stop().await;
    assert_eq!(server.keys("shop:row:*").await, [b"shop:row:1"]);
}
