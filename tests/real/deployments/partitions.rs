//! A server that is lost together with something that other servers' keys depend on.

use std::time::{Duration, Instant};

use seawall::{Client, Keyspace, KeyspaceBuilder, Source};
use seawall_tests::{Deployment, Origin, Row, Server, Topology, eventually, slot_of};

use crate::deployments::clients::patient;
use crate::deployments::{BUS, PATIENCE, TAG_LOG, entry};

fn tagged(client: &Client, origin: &Origin) -> KeyspaceBuilder<u64, Row> {
    client.keyspace("row").loader(origin.loader()).tags(|_, _| vec!["sale".into()])
}

async fn row_on(deployment: &Deployment, wanted: impl Fn(Server) -> bool) -> u64 {
    let mut id = 0;
    while !wanted(deployment.owner_of(entry(id)).await) {
        id += 1;
    }
    id
}

async fn comes_from_l2(rows: &Keyspace<u64, Row>, id: u64) {
    let hits = async || rows.lookup(&id).await.unwrap().source() == Source::L2;
    eventually("the row is in Redis", PATIENCE, hits).await;
}

#[tokio::test]
async fn a_primary_without_the_replicas_that_it_needs_is_not_believed() {
    let (server, origin) = (Server::start().await, Origin::with_rows([0]));
    let client = patient(server.url()).build().await.unwrap();
    let rows = tagged(&client, &origin).l1_capacity(0).build().unwrap();
    comes_from_l2(&rows, 0).await;

    // The write goes to its successor, beyond the partition.
    server.command(["CONFIG", "SET", "min-replicas-to-write", "1"]).await;
    let new = origin.bump(0);
    let current = async || rows.get(&0).await.unwrap().as_deref() == Some(&new);
    eventually("the old primary is left", PATIENCE, current).await;
    eventually("health says why", PATIENCE, async || {
        format!("{:?}", client.health().nodes[0].problem).contains("min-replicas-to-write")
    })
    .await;

    server.command(["CONFIG", "SET", "min-replicas-to-write", "0"]).await;
    eventually("it is used again", PATIENCE, async || client.health().is_healthy()).await;
}

#[tokio::test]
async fn l1_carries_a_tagged_key_while_the_bus_and_the_tag_log_are_down() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let victim = deployment.owner_of(BUS).await;
    deployment.begin_migration(slot_of(TAG_LOG), &victim).await.finish().await;
    let id = row_on(&deployment, |shard| shard != victim).await;
    let origin = Origin::with_rows([id]);
    let client = patient(deployment.url()).build().await.unwrap();
    let rows = tagged(&client, &origin).build().unwrap();
    rows.peek(&id).await.unwrap();

    victim.kill();
    eventually("the loss is noticed", PATIENCE, async || {
        let health = client.health();
        health.subscription_problem.is_some() && health.nodes.iter().any(|node| !node.reachable)
    })
    .await;
    for _ in 0..100 {
        rows.get(&id).await.unwrap();
    }
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn a_batch_waits_once_for_a_frozen_shard_that_also_has_the_tag_log() {
    let deployment = Deployment::start(Topology::Cluster).await;
    let victim = deployment.owner_of(TAG_LOG).await;
    let ids = [
        row_on(&deployment, |shard| shard == victim).await,
        row_on(&deployment, |shard| shard != victim).await,
    ];
    let (origin, limit) = (Origin::with_rows(ids), Duration::from_secs(3));
    let client = patient(deployment.url()).command_timeout(limit).build().await.unwrap();
    let rows = tagged(&client, &origin).l1_capacity(0).build().unwrap();
    for id in ids {
        comes_from_l2(&rows, id).await;
    }

    victim.freeze();
    let began = Instant::now();
    assert!(rows.get_many(&ids).await.iter().all(|row| matches!(row, Ok(Some(_)))));
    assert!(began.elapsed() < limit * 7 / 5, "{:?}", began.elapsed());
}
