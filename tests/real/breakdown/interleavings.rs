//! Rules 2, 3 and 4: no order of a copy's fill and a write leaves the old value in a copy.
//!
//! The writer has no `hot_copies` and never reads, so all that it knows is in the keyspace's record.

use seawall::{Client, Codec, Delivery};
use seawall_tests::{Origin, Row, Topology, eventually};
use tokio::task::JoinHandle;

use crate::breakdown::network::{Holds, Network};
use crate::breakdown::{Builder, PATIENCE, Rows, connect, rows, version};

const PAYLOAD_OFFSET: usize = 52;

struct Stage {
    network: Network,
    origin: Origin,
    writer: Rows,
    /// It has no L1, and takes every key for hot.
    reader: Rows,
}

fn all_hot(client: &Client, origin: &Origin, copies: u8) -> Builder {
    rows(client, origin).codec(Codec::Json).hot_copies(copies).hot_threshold(0)
}

impl Stage {
    async fn set_up(topology: Topology) -> Self {
        let (network, origin) = (Network::start(topology).await, Origin::new());
        let writer = rows(&connect(&network.url()).await, &origin).codec(Codec::Json);
        let reader = all_hot(&connect(&network.url()).await, &origin, 6).l1_capacity(0);
        let (writer, reader) = (writer.build().unwrap(), reader.build().unwrap());
        Self { network, origin, writer, reader }
    }

    /// Caches version 1 in the primary alone.
    async fn cache(&self, id: u64) {
        self.writer.set(&id, self.origin.put(id, 1)).await.unwrap();
    }

    /// The version in each copy that has a value.
    async fn copies(&self, id: u64) -> Vec<u64> {
        let mut versions = Vec::new();
        for node in self.network.nodes() {
            for key in node.keys(&format!("shop:row:{id}#*")).await {
                let entry = node.command([&b"GET"[..], &key]).await;
                if !entry.is_nil() && entry.bytes().len() > PAYLOAD_OFFSET {
                    let row = serde_json::from_slice::<Row>(&entry.bytes()[PAYLOAD_OFFSET..]);
                    versions.push(row.unwrap().version);
                }
            }
        }
        versions
    }

    async fn fill_copies(&self, id: u64, readers: &[&Rows], copies: usize) {
        let filled = async || {
            for reader in readers.iter().cycle().take(12) {
                version(reader, id).await;
            }
            self.copies(id).await == vec![1; copies]
        };
        eventually("every copy has the old value", PATIENCE, filled).await;
    }

    fn write(&self, id: u64) -> JoinHandle<()> {
        self.origin.bump(id);
        let writer = self.writer.clone();
        tokio::spawn(async move {
            assert_eq!(writer.invalidate(&id).await.unwrap(), Delivery::Confirmed);
        })
    }

    /// Runs a whole write while a read that fills a copy is stopped at `step`.
    async fn write_during_fill(&self, id: u64, step: impl FnOnce(&Network) -> Holds) {
        let client = connect(&self.network.url()).await;
        let reader = all_hot(&client, &self.origin, 6).l1_capacity(0).build().unwrap();
        self.cache(id).await;
        let holds = step(&self.network);
        let read = tokio::spawn(async move { version(&reader, id).await });
        holds.one_held().await;
        self.write(id).await.unwrap();
        drop(holds);
        read.await.unwrap();
        // It waits for the fill, which the read does not.
        client.shutdown().await;
        assert!(!self.copies(id).await.contains(&1), "rule 2: key {id} has an old copy");
    }
}

async fn rule_2_a_copy_is_leased_before_the_primary_is_read(stage: &Stage) {
    stage.write_during_fill(21, |network| network.hold_request(&["EVAL", "row:21#"])).await;
    stage.write_during_fill(22, |network| network.hold_reply(&["GET\r", "row:22\r"])).await;
    stage.write_during_fill(23, |network| network.hold_request(&["row:23#", "store"])).await;
}

async fn rule_3_the_primary_is_deleted_before_its_copies(stage: &Stage) {
    stage.cache(30).await;
    let delete = stage.network.hold_request(&["DEL\r", "row:30\r"]);
    let write = stage.write(30);
    delete.one_held().await;
    stage.fill_copies(30, &[&stage.reader], 6).await;
    drop(delete);
    write.await.unwrap();
    assert!(!stage.copies(30).await.contains(&1), "rule 3: an old copy is left");
}

async fn rule_4_the_notice_follows_the_deletes(stage: &Stage) {
    let client = connect(&stage.network.url()).await;
    let listener = all_hot(&client, &stage.origin, 6).build().unwrap();
    // Notices arrive in order, so whoever has heard this one has heard all before it.
    let hear_all = async || {
        let marker = stage.origin.bump(41);
        stage.reader.invalidate(&marker.id).await.unwrap();
        let heard = async || version(&listener, marker.id).await == Some(marker.version);
        eventually("the notice arrives", PATIENCE, heard).await;
    };
    stage.cache(40).await;
    hear_all().await;
    stage.fill_copies(40, &[&stage.reader], 6).await;

    let deletes = stage.network.hold_request(&["DEL\r", "row:40#"]);
    let write = stage.write(40);
    deletes.all_held().await;
    hear_all().await;
    version(&listener, 40).await;
    drop(deletes);
    write.await.unwrap();
    hear_all().await;
    assert_eq!(version(&listener, 40).await, Some(2), "rule 4: L1 keeps an old copy's value");
}

async fn a_write_deletes_the_copies_of_two_releases(stage: &Stage, next_release: &Rows) {
    stage.cache(50).await;
    stage.fill_copies(50, &[&stage.reader, next_release], 6 + 3).await;
    stage.write(50).await.unwrap();
    assert!(!stage.copies(50).await.contains(&1));
}

/// The cases share a stage, because readers wait 3 s before they use a copy.
async fn no_copy_keeps_the_old_value(topology: Topology) {
    let stage = Stage::set_up(topology).await;
    let next_release = all_hot(&connect(&stage.network.url()).await, &stage.origin, 3);
    let next_release = next_release.l1_capacity(0).build().unwrap();
    a_write_deletes_the_copies_of_two_releases(&stage, &next_release).await;
    rule_2_a_copy_is_leased_before_the_primary_is_read(&stage).await;
    rule_3_the_primary_is_deleted_before_its_copies(&stage).await;
    rule_4_the_notice_follows_the_deletes(&stage).await;
}

#[tokio::test]
async fn no_copy_keeps_the_old_value_on_one_server() {
    no_copy_keeps_the_old_value(Topology::Single).await;
}

#[tokio::test]
async fn no_copy_keeps_the_old_value_on_a_cluster() {
    no_copy_keeps_the_old_value(Topology::Cluster).await;
}
