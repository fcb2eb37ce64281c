//! The costs that the documentation of `get_many` and `tags` gives.

use seawall::{Delivery, Source};
use seawall_tests::{Deployment, Origin, words};
use xxhash_rust::xxh3::xxh3_64;

use crate::batches::results::{batching, versions};
use crate::batches::tagged::tagging;
use crate::batches::wires::Sent::{Claim, Delete, Get, Line, Store};
use crate::batches::wires::Wires;
use crate::instance::{Instance, entry, stored};

/// Has every node learn the scripts, which costs it one more round trip for each, once.
async fn warm_up(a: &Instance) {
    let ids = Vec::from_iter(1_000_000..1_000_030);
    assert_eq!(versions(a, &ids).await, [None; 30]);
    a.holds(30).await;
    assert_eq!(a.invalidate_many(&ids).await.unwrap(), Delivery::Confirmed);
}

async fn a_batch_costs_one_round_trip_per_node_and_step(deployment: Deployment) {
    let (wires, origin) = (Wires::start(&deployment).await, Origin::with_rows(0..100));
    let a = batching(&wires.url, &origin, |rows| rows).await;
    let b = batching(&wires.url, &origin, |rows| rows).await;
    let ids = origin.ids();
    warm_up(&a).await;

    let cold = versions(&a, &ids);
    let cold = wires.assert_cost(cold, &[&[(Get, 100)], &[(Claim, 100)]], &[&[(Store, 100)]]).await;
    a.holds(100).await;
    let in_redis = wires.assert_cost(versions(&b, &ids), &[&[(Get, 100)]], &[]).await;
    let in_l1 = wires.assert_cost(versions(&b, &ids), &[], &[]).await;
    assert_eq!([cold, in_redis, in_l1], [[Some(1); 100]; 3]);
    assert_eq!(origin.batch_sizes(), [30, 100]);

    let (many, line) = (Vec::from_iter(0..600), &[(Line, 1)]);
    let cost = [&[(Delete, 512)][..], line, &[(Delete, 88)], line];
    let delivery = wires.assert_cost(a.invalidate_many(&many), &cost, &[]).await;
    assert_eq!(delivery.unwrap(), Delivery::Confirmed);
}

async fn tags_add_no_round_trip(deployment: Deployment) {
    let (wires, origin) = (Wires::start(&deployment).await, Origin::with_rows(0..100));
    let a = tagging(&wires.url, &origin, |rows| rows).await;
    let b = tagging(&wires.url, &origin, |rows| rows).await;
    let ids = origin.ids();
    warm_up(&a).await;

    let cost = [&[(Get, 100)][..], &[(Claim, 100)]];
    let cold = wires.assert_cost(versions(&a, &ids), &cost, &[&[(Store, 100)]]).await;
    a.holds(100).await;
    let in_redis = wires.assert_cost(versions(&b, &ids), &[&[(Get, 100)]], &[]).await;
    b.hears(a.client.invalidate_tag("another tag")).await;
    let in_l1 = wires.assert_cost(versions(&b, &ids), &[], &[]).await;
    assert_eq!([cold, in_redis, in_l1], [[Some(1); 100]; 3]);

    b.hears(a.client.invalidate_tag("odd")).await;
    let cost = [&[(Get, 1)][..], &[(Claim, 1)]];
    assert_eq!(wires.assert_cost(b.source(1), &cost, &[&[(Store, 1)]]).await, Source::Origin);
}

/// Copies row 1's entry to the keys after it, up to `last`. Loading as many takes a debug build
/// too long. The checksum at offset 22 is all that ties an entry to its key.
async fn multiply(deployment: &Deployment, last: u64) {
    let bytes = stored(&deployment.owner_of(entry(1)).await, 1).await;
    let name_hash = |id| xxh3_64(entry(id).as_bytes());
    let body_hash = u64::from_be_bytes(bytes[22..30].try_into().unwrap()) ^ name_hash(1);
    let checksums: Vec<_> =
        (2..=last).flat_map(|id| (body_hash ^ name_hash(id)).to_be_bytes()).collect();
    // A node of a cluster refuses the keys of the others.
    let script = "for n = 0, #ARGV[2] / 8 - 1 do
                      local checksum = ARGV[2]:sub(8 * n + 1, 8 * n + 8)
                      redis.pcall('SET', 'shop:row:' .. n + 2, ARGV[1] .. checksum .. ARGV[3])
                  end";
    let command = words!["EVAL", script, "0", bytes[..22], checksums, bytes[30..]];
    deployment.command_on_primaries(command).await;
}

async fn a_tag_on_100_000_entries_is_invalidated_in_one_round_trip(deployment: Deployment) {
    const ENTRIES: u64 = 100_000;
    let (wires, origin) = (Wires::start(&deployment).await, Origin::with_rows([1]));
    let a = tagging(&wires.url, &origin, |rows| rows).await;
    assert_eq!(a.version(1).await, Some(1));
    multiply(&deployment, ENTRIES).await;
    assert_eq!(deployment.keys("shop:row:*").await.len() as u64, ENTRIES);
    let reader = tagging(&wires.url, &origin, |rows| rows.l1_capacity(0)).await;
    let sample = Vec::from_iter((2..=ENTRIES).step_by(499));
    let found = async || {
        let rows = reader.get_many(&sample).await;
        rows.into_iter().filter(|row| row.as_ref().unwrap().is_some()).count()
    };
    assert_eq!(found().await, sample.len());

    // The server learns the script.
    a.client.invalidate_tag("another tag").await.unwrap();
    let delivery = wires.assert_cost(a.client.invalidate_tag("odd"), &[&[(Line, 1)]], &[]).await;

    assert_eq!((delivery.unwrap(), found().await), (Delivery::Confirmed, 0));
}

on_single_and_cluster!(
    a_batch_costs_one_round_trip_per_node_and_step,
    tags_add_no_round_trip,
    a_tag_on_100_000_entries_is_invalidated_in_one_round_trip,
);
