//! A read that begins after a confirmed write has returned sees it, on every instance.

mod intents;
mod losses;
mod refusals;
mod sets;
mod strict;
mod waits;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Changes, Client, Delivery, KeyspaceBuilder, Source};
use seawall_sim::{Link, LinkFault, Shard, Simulation, Topology};
use seawall_tests::{Origin, Row, small_or_full};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::service::{Rows, TOPOLOGIES, loads_in_reading, millis, rows, secs, version};

const HOUR: Duration = Duration::from_secs(3600);
/// A write that takes this long has waited for somebody's trust to end.
const TERM: Duration = Duration::from_millis(500);

/// One instance of a service, whose entries do not expire within a scenario.
#[derive(Clone)]
struct Instance {
    link: Link,
    client: Client,
    rows: Rows,
    origin: Origin,
}

impl Instance {
    async fn start(sim: &Simulation, origin: &Origin) -> Self {
        Self::with(sim.link(), origin, |rows| rows).await
    }

    async fn with(
        link: Link,
        origin: &Origin,
        settings: impl FnOnce(KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row>,
    ) -> Self {
        Self::on(link.client().build().await.unwrap(), link, origin, settings)
    }

    fn on(
        client: Client,
        link: Link,
        origin: &Origin,
        settings: impl FnOnce(KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row>,
    ) -> Self {
        let rows = settings(rows(&client, "row", origin).ttl(HOUR).l1_ttl(HOUR)).build().unwrap();
        Self { link, client, rows, origin: origin.clone() }
    }

    async fn fleet(sim: &Simulation, origin: &Origin, count: usize) -> Vec<Self> {
        join_all((0..count).map(|_| Self::start(sim, origin))).await
    }

    /// Reads row 0 until the set is dropped, and so stays among the members.
    fn serve(&self) -> JoinSet<()> {
        let rows = self.rows.clone();
        JoinSet::from_iter([async move {
            while rows.get(&0).await.is_ok() {
                sleep(millis(50)).await;
            }
        }])
    }

    /// Changes a row, and returns how long its invalidation took.
    async fn write(&self, id: u64) -> Duration {
        self.origin.bump(id);
        let began = Instant::now();
        assert_eq!(self.rows.invalidate(&id).await.unwrap(), Delivery::Confirmed);
        began.elapsed()
    }

    fn changes_of(&self, id: u64) -> Changes {
        let mut changes = self.client.changes();
        changes.key(&self.rows, &id);
        changes
    }

    async fn loads_in_reading(&self, ids: Range<u64>) -> usize {
        loads_in_reading(&self.rows, &self.origin, ids).await
    }

    /// How many of the rows it gets otherwise than the origin has them.
    async fn old_answers(&self, ids: Range<u64>) -> usize {
        let rows = self.rows.get_many(&Vec::from_iter(ids.clone())).await;
        let found = rows.into_iter().map(|row| row.unwrap().as_deref().copied());
        ids.zip(found).filter(|(id, row)| *row != self.origin.row(*id)).count()
    }

    async fn hits_in_l1(&self, id: u64) -> bool {
        let lookup = self.rows.lookup(&id).await.unwrap();
        lookup.source() == Source::L1 && !lookup.is_unchecked()
    }
}

fn shard_of_log(sim: &Simulation) -> Shard {
    sim.shard_of("soak:#tags")
}

#[test]
fn every_kind_of_write_is_seen_at_once_on_three_other_instances() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows([1]);
            let start = async |round_trip| {
                let link = sim.link();
                link.set_latency(millis(round_trip));
                link.set_jitter(millis(round_trip / 4));
                Instance::with(link, &origin, |rows| rows.tags(|_, _| vec!["all".into()])).await
            };
            let (writer, readers) = (start(1).await, join_all([1, 4, 20].map(start)).await);
            for round in 0..small_or_full(400, 10_000) {
                let row = origin.bump(1);
                let delivery = match round % 4 {
                    0 => writer.rows.invalidate(&1).await,
                    1 => writer.rows.set(&1, row).await,
                    2 => writer.client.invalidate_tag("all").await,
                    _ => writer.rows.clear().await,
                };
                assert_eq!(delivery.unwrap(), Delivery::Confirmed);
                let seen = join_all(readers.iter().map(|it| version(&it.rows, 1))).await;
                assert_eq!(seen, [row.version; 3], "round {round}");
                // A load fills L1 after its commit.
                sleep(millis(50)).await;
                for reader in &readers {
                    assert!(reader.hits_in_l1(1).await, "round {round}");
                }
            }
        });
    }
}

#[test]
fn a_reader_that_stops_hearing_gives_no_old_answer_and_holds_up_writes_once() {
    for fault in [LinkFault::SilentSubscription, LinkFault::BlackHole] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([0, 1]);
            let (writer, reader) =
                tokio::join!(Instance::start(sim, &origin), Instance::start(sim, &origin));
            let _serving = reader.serve();
            version(&reader.rows, 1).await;
            sleep(secs(2)).await;

            reader.link.inject(fault);
            let mut waits = Vec::new();
            for _ in 0..50 {
                waits.push(writer.write(1).await);
                // One that is cut off altogether is as if it were frozen.
                if fault == LinkFault::SilentSubscription {
                    assert_eq!(reader.old_answers(1..2).await, 0);
                }
                sleep(millis(10)).await;
            }
            reader.link.mend();
            sleep(millis(5)).await;
            let answer = reader.rows.lookup(&1).await.unwrap();
            assert!(answer.is_unchecked() || answer.value().unwrap().version == 51);

            let long = Vec::from_iter(waits.iter().filter(|wait| **wait > millis(20)));
            assert!(matches!(long[..], [wait] if *wait <= millis(600)), "{fault:?}: {long:?}");
            assert!(writer.client.health().held_up.is_some());
            sleep(secs(3)).await;
            assert_eq!(reader.old_answers(1..2).await, 0);
        });
    }
}

#[test]
fn a_stall_of_six_seconds_with_a_full_guard_leaves_no_old_value_and_keeps_l1() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..200);
        let writer = Instance::start(sim, &origin).await;
        let reader = Instance::with(sim.link(), &origin, |rows| rows.max_concurrent_loads(1)).await;
        let _serving = reader.serve();
        reader.loads_in_reading(0..100).await;
        sleep(secs(2)).await;
        origin.set_latency(millis(300));
        let slow = reader.rows.clone();
        let _load = JoinSet::from_iter([async move { slow.get(&100).await.is_ok() }]);

        // The lines are on their way to the reader when everything stops.
        reader.link.set_latency(millis(100));
        let writes = join_all((1..11).map(|id| writer.write(id)));
        tokio::join!(writes, async {
            sleep(millis(10)).await;
            reader.link.set_latency(millis(1));
            tokio::time::advance(secs(6)).await;
        });

        for answer in reader.rows.get_many(&Vec::from_iter(1..11)).await {
            assert_eq!(answer.unwrap().unwrap().version, 2);
        }
        for id in 11..100 {
            assert!(reader.hits_in_l1(id).await, "row {id}");
        }
        assert_eq!(reader.client.health().gaps, 0);
    });
}

#[test]
fn a_bulk_import_into_one_keyspace_voids_no_tagged_entry_of_another() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows(0..100);
        let tagged = |rows: KeyspaceBuilder<u64, Row>| rows.tags(|id, _| vec![format!("t{id}")]);
        let reader = Instance::with(sim.link(), &origin, tagged).await;
        assert_eq!(reader.loads_in_reading(0..100).await, 100);

        let import = sim.client().await.invalidator("import");
        for thousand in 0..small_or_full(70, 1000) {
            let keys = Vec::from_iter(thousand * 1000..(thousand + 1) * 1000_u64);
            assert_eq!(import.invalidate_many(&keys).await.unwrap(), Delivery::Confirmed);
        }
        for pause in [0, 60] {
            sleep(secs(pause)).await;
            let newcomer = Instance::with(sim.link(), &origin, tagged).await;
            assert_eq!(newcomer.loads_in_reading(0..100).await, 0);
            assert_eq!(reader.loads_in_reading(0..100).await, 0);
        }
    });
}
