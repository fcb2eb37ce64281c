//! Releases whose types differ, and values that change on their way through the codec.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use seawall::{Codec, ErrorKind, Keyspace, KeyspaceBuilder, Mode, Source, Value};
use seawall_sim::{Simulation, Topology};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::service::{config, millis, secs};

const CODECS: [Codec; 3] = [Codec::MessagePack, Codec::Json, Codec::Bincode];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Old {
    id: u64,
    price: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct New {
    id: u64,
    price: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    deleted_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reordered {
    price: u64,
    id: u64,
}

const OLD: Old = Old { id: 1, price: 20 };
const NEW: New = New { id: 1, price: 20, deleted_at: Some(5) };

/// A keyspace on an instance of its own, whose loader calls `load`.
async fn release<V: Value>(
    sim: &Simulation,
    load: impl Fn() -> V + Send + Sync + 'static,
) -> KeyspaceBuilder<u64, V> {
    let loader = move |_| std::future::ready(Ok::<_, Infallible>(Some(load())));
    sim.client().await.keyspace("row").loader(loader)
}

async fn read<V: Value + Clone>(rows: &Keyspace<u64, V>) -> (V, Source) {
    let found = rows.lookup(&1).await.unwrap();
    sleep(millis(50)).await;
    (V::clone(found.value().unwrap()), found.source())
}

/// Where a release with the value `new` gets it from, after one with `old` has stored its own.
fn source_after<A: Value + Clone, B: Value + Clone + PartialEq>(
    codec: Codec,
    old: A,
    new: B,
) -> Source {
    let source = Mutex::new(None);
    Simulation::run(1, Topology::Single, async |sim| {
        let (old, loaded) = (old.clone(), new.clone());
        read(&release(sim, move || old.clone()).await.codec(codec).build().unwrap()).await;
        let rows = release(sim, move || loaded.clone()).await.codec(codec).build().unwrap();
        let (value, found_in) = read(&rows).await;
        assert!(value == new, "{codec:?}");
        *source.lock() = Some(found_in);
    });
    source.into_inner().unwrap()
}

#[test]
fn each_release_loads_a_key_once_and_one_invalidation_reaches_both() {
    for codec in CODECS {
        Simulation::run(1, Topology::Shards(3), async |sim| {
            let old = release(sim, || OLD).await.codec(codec).l1_capacity(0).build().unwrap();
            let new = release(sim, || NEW).await.codec(codec).l1_capacity(0).build().unwrap();
            for _ in 0..2 {
                for source in [Source::Origin, Source::L2, Source::L2] {
                    assert_eq!(read(&old).await, (OLD, source));
                    assert_eq!(read(&new).await, (NEW, source));
                }
                old.invalidate(&1).await.unwrap();
            }
        });
    }
}

#[test]
fn a_change_is_noticed_at_any_depth() {
    for codec in CODECS {
        let old = HashMap::from([(7u32, vec![Some(("a".to_owned(), OLD))])]);
        let new = HashMap::from([(7u32, vec![Some(("a".to_owned(), NEW))])]);
        assert_eq!(source_after(codec, old, new), Source::Origin);
    }
}

#[test]
fn order_counts_only_with_bincode() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    enum Before {
        Paid,
        Sent,
    }
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    enum Swapped {
        Sent,
        Paid,
    }
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    enum Inserted {
        Paid,
        Packed,
        Sent,
    }
    for codec in CODECS {
        let expected = if codec == Codec::Bincode { Source::Origin } else { Source::L2 };
        assert_eq!(source_after(codec, OLD, Reordered { price: 20, id: 1 }), expected);
        assert_eq!(source_after(codec, Before::Sent, Swapped::Sent), expected);
        assert_eq!(source_after(codec, Before::Sent, Inserted::Sent), Source::Origin);
    }
}

#[test]
fn the_same_type_is_a_hit_whatever_its_value_leaves_out() {
    let map =
        HashMap::<u32, New>::from_iter((0..50).map(|id| (id, New { deleted_at: None, ..NEW })));
    for codec in [Codec::MessagePack, Codec::Json] {
        assert_eq!(source_after(codec, map.clone(), map.clone()), Source::L2);
    }
}

#[test]
fn without_a_loader_a_value_that_decodes_is_served() {
    Simulation::run(1, Topology::Single, async |sim| {
        let old = sim.client().await.keyspace::<u64, Old>("row").build().unwrap();
        let new = sim.client().await.keyspace::<u64, New>("row").build().unwrap();
        old.set(&1, OLD).await.unwrap();
        let found = new.peek(&1).await.unwrap().unwrap();
        assert_eq!(**found.value().unwrap(), New { deleted_at: None, ..NEW });
    });
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Lossy {
    seconds: u64,
    #[serde(skip)]
    nanos: u32,
}

const LOSSY: Lossy = Lossy { seconds: 9, nanos: 500 };

#[test]
fn every_instance_serves_a_skipped_field_alike() {
    Simulation::run(1, Topology::Single, async |sim| {
        let stored = Lossy { nanos: 0, ..LOSSY };
        for source in [Source::Origin, Source::L2] {
            let rows = release(sim, || LOSSY).await.build().unwrap();
            assert_eq!(read(&rows).await, (stored.clone(), source));
            assert_eq!(read(&rows).await, (stored.clone(), Source::L1));
        }
        let bypassed = release(sim, || LOSSY).await.mode(Mode::Bypass).build().unwrap();
        assert_eq!(read(&bypassed).await.0, LOSSY);
    });
}

async fn verify_for_a_while<V: Value + Clone>(rows: &Keyspace<u64, V>) -> seawall::Verified {
    for _ in 0..200 {
        read(rows).await;
    }
    rows.stats().verified
}

#[test]
fn verify_compares_what_the_codec_gives_back() {
    Simulation::run(1, Topology::Single, async |sim| {
        read(&release(sim, || LOSSY).await.build().unwrap()).await;
        let rows = release(sim, || LOSSY).await.verify(1.0).build().unwrap();
        let verified = verify_for_a_while(&rows).await;
        assert!(verified.matched > 10 && verified.stale + verified.raced == 0, "{verified:?}");
    });
}

#[test]
fn verify_without_partial_eq_tells_values_apart_and_not_their_hash_order() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, text) = (sim.client().await, Arc::new(Mutex::new("12")));
        client
            .reconfigure(config(serde_json::json!({"keyspaces": {"row": {"verify": 1}}})))
            .unwrap();
        let row = Arc::clone(&text);
        let load = move |_| {
            let value = (row.lock().to_string(), HashSet::<u32>::from_iter(0..50));
            std::future::ready(Ok::<_, Infallible>(Some(value)))
        };
        let rows = client.keyspace::<u64, _>("row").loader(load).build().unwrap();
        let verified = verify_for_a_while(&rows).await;
        assert!(verified.matched > 10 && verified.stale + verified.unstable == 0, "{verified:?}");
        *text.lock() = "21";
        assert_eq!(verify_for_a_while(&rows).await.stale, 1);
        assert_eq!(read(&rows).await.0.0, "21");
    });
}

#[test]
fn a_key_counts_as_it_was_given() {
    Simulation::run(1, Topology::Single, async |sim| {
        let rows = sim.client().await.keyspace::<String, u8>("row").build().unwrap();
        for key in ["字".repeat(114), "字".repeat(341) + "%"] {
            rows.set(&key, 7).await.unwrap();
            assert_eq!(**rows.peek(&key).await.unwrap().unwrap().value().unwrap(), 7);
        }
        let error = rows.set(&"字".repeat(342), 7).await.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidKey && error.to_string().contains("1026 bytes"));
    });
}

#[test]
fn a_write_to_a_keyspace_that_nobody_built_is_a_problem_until_somebody_does() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (reader, writer) = (sim.client().await, sim.client().await);
        drop(reader.keyspace::<u64, u8>("user").build().unwrap().peek(&1).await);
        for name in ["user", "users"] {
            writer.invalidator(name).invalidate(&1).await.unwrap();
        }
        sleep(secs(60)).await;
        let health = writer.health();
        assert!(health.unknown_keyspaces == ["users"] && !health.is_healthy(), "{health:?}");

        let _users = reader.keyspace::<u64, u8>("users").build().unwrap();
        sleep(secs(3)).await;
        assert!(writer.health().is_healthy());
    });
}
