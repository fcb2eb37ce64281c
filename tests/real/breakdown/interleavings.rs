//! No order of a copy's fill and a write has a copy answer with the old value.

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

    async fn fill_copies(&self, id: u64, reader: &Rows) {
        let filled = async || {
            for _ in 0..12 {
                version(reader, id).await;
            }
            self.copies(id).await == [1; 6]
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
        self.cache(1000 + id).await;
        self.fill_copies(1000 + id, &reader).await;
        self.cache(id).await;
        let holds = step(&self.network);
        let read = tokio::spawn(async move { version(&reader, id).await });
        holds.one_held().await;
        self.write(id).await.unwrap();
        drop(holds);
        read.await.unwrap();
        // It waits for the fill, which the read does not.
        client.shutdown().await;
        self.assert_new(id).await;
    }

    /// So many reads try every copy.
    async fn assert_new(&self, id: u64) {
        for _ in 0..60 {
            assert_eq!(version(&self.reader, id).await, Some(2), "row {id}");
        }
    }
}

async fn a_write_overtakes_a_fill(stage: &Stage) {
    stage.write_during_fill(22, |network| network.hold_reply(&["GET\r", "row:22\r"])).await;
    stage.write_during_fill(23, |network| network.hold_request(&["SET\r", "row:23#"])).await;
}

async fn copies_are_filled_while_a_write_is_under_way(stage: &Stage) {
    stage.cache(30).await;
    let delete = stage.network.hold_request(&["DEL\r", "row:30\r"]);
    let write = stage.write(30);
    delete.one_held().await;
    stage.fill_copies(30, &stage.reader).await;
    drop(delete);
    write.await.unwrap();
    stage.assert_new(30).await;
}

async fn no_copy_keeps_the_old_value(topology: Topology) {
    let stage = Stage::set_up(topology).await;
    a_write_overtakes_a_fill(&stage).await;
    copies_are_filled_while_a_write_is_under_way(&stage).await;
}

#[tokio::test]
async fn no_copy_keeps_the_old_value_on_one_server() {
    no_copy_keeps_the_old_value(Topology::Single).await;
}

#[tokio::test]
async fn no_copy_keeps_the_old_value_on_a_cluster() {
    no_copy_keeps_the_old_value(Topology::Cluster).await;
}
