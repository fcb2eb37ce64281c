//! A key that is written faster than it loads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Codec};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::{Instant, sleep};

use crate::service::{Rows, TOPOLOGIES, millis, rows, secs, version};

const LOAD: Duration = Duration::from_millis(30);
const SECONDS: u64 = 2;
const READS_A_SECOND: u64 = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    Invalidate,
    Set,
    Tag,
    Clear,
}

#[derive(Debug)]
struct Figures {
    slowest: Duration,
    commands: u64,
    peak_loads: usize,
}

async fn write(how: Write, client: &Client, rows: &Rows, origin: &Origin) -> u64 {
    let row = origin.bump(0);
    let version = row.version;
    let delivery = match how {
        Write::Invalidate => rows.invalidate(&0).await,
        Write::Set => rows.set(&0, row).await,
        Write::Tag => client.invalidate_tag("hot").await,
        Write::Clear => rows.clear().await,
    };
    delivery.unwrap();
    version
}

/// The first instance writes, and all read.
fn run(topology: Topology, how: Write, instances: usize, writes_a_second: u64) -> Figures {
    Simulation::run(1, topology, async |sim| {
        let (origin, mut fleet) = (Origin::with_rows([0]), Vec::new());
        origin.set_latency(LOAD);
        for _ in 0..instances {
            let client = sim.client().await;
            let rows = rows(&client, "row", &origin);
            let rows = if how == Write::Tag { rows.tags(|_, _| vec!["hot".into()]) } else { rows };
            fleet.push((rows.build().unwrap(), client));
        }
        sim.take_counts();

        let (written, mut reads) = (Arc::new(AtomicU64::new(0)), Vec::new());
        let writes = async {
            for _ in 0..SECONDS * writes_a_second {
                let pause = sleep(millis(1000 / writes_a_second));
                written.store(write(how, &fleet[0].1, &fleet[0].0, &origin).await, SeqCst);
                pause.await;
            }
        };
        let begin_reads = async {
            for _ in 0..SECONDS * READS_A_SECOND {
                for (place, (rows, _)) in fleet.iter().enumerate() {
                    let (rows, began) = (rows.clone(), Instant::now());
                    let least = if place == 0 { written.load(SeqCst) } else { 0 };
                    reads.push(tokio::spawn(async move {
                        assert!(version(&rows, 0).await >= least, "the writer read an old value");
                        began.elapsed()
                    }));
                }
                sleep(millis(1000 / READS_A_SECOND)).await;
            }
        };
        tokio::join!(biased; writes, begin_reads);
        let slowest = join_all(reads).await.into_iter().map(Result::unwrap).max().unwrap();
        // The connections' pings do not depend on the traffic.
        let counts = sim.take_counts();
        let pings = 2 * counts.of("TIME");
        let commands = counts.commands() - pings;

        sleep(secs(1)).await;
        for (rows, _) in &fleet {
            assert_eq!(version(rows, 0).await, written.load(SeqCst));
        }
        Figures { slowest, commands, peak_loads: origin.peak_concurrency() }
    })
}

#[test]
fn a_key_under_constant_writes_is_read_within_a_few_loads() {
    for topology in TOPOLOGIES {
        for how in [Write::Invalidate, Write::Set, Write::Tag, Write::Clear] {
            let figures = run(topology, how, 4, 50);
            let case = format!("{topology:?}, {how:?}: {figures:?}");
            assert!(figures.slowest <= 5 * LOAD, "{case}");
            assert!(figures.commands <= 10 * 4 * 50 * SECONDS, "{case}");
        }
    }
}

#[test]
fn more_writes_or_instances_cost_each_instance_two_loads_at_a_time() {
    for (instances, writes_a_second) in [(4, 500), (20, 50)] {
        for how in [Write::Invalidate, Write::Set, Write::Tag] {
            let figures = run(Topology::Single, how, instances, writes_a_second);
            let case = format!("{instances} instances, {how:?}: {figures:?}");
            assert!(figures.slowest <= 5 * LOAD && figures.peak_loads <= 2 * instances, "{case}");
        }
    }
}

#[test]
fn values_that_cannot_be_stored_are_not_loaded_by_one_instance_after_another() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, mut fleet) = (Origin::with_rows([0]), Vec::new());
        origin.set_latency(LOAD);
        for _ in 0..20 {
            fleet.push(
                rows(&sim.client().await, "row", &origin).max_value_bytes(1).build().unwrap(),
            );
        }
        let began = Instant::now();
        join_all(fleet.iter().map(|rows| version(rows, 0))).await;
        assert!(began.elapsed() < 4 * LOAD, "{:?}", began.elapsed());
    });
}

#[test]
fn a_value_that_does_not_read_back_costs_the_fleet_the_time_of_two_loads() {
    Simulation::run(1, Topology::Single, async |sim| {
        let infinite = async |_| {
            sleep(LOAD).await;
            Ok::<_, std::io::Error>(Some(f64::INFINITY))
        };
        let mut fleet = Vec::new();
        for _ in 0..20 {
            let ratios = sim.client().await.keyspace::<u64, f64>("ratio").codec(Codec::Json);
            fleet.push(ratios.loader(infinite).build().unwrap());
        }
        let began = Instant::now();
        join_all(fleet.iter().map(async |ratios| ratios.get(&0).await.unwrap())).await;
        assert!(began.elapsed() < 3 * LOAD, "{:?}", began.elapsed());
        assert!(fleet.iter().all(|ratios| ratios.stats().uncacheable_loads == 1));
    });
}

#[test]
fn a_batch_that_has_to_queue_stays_one_batch() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..100));
        origin.set_latency(millis(100));
        let (rows, mut reads) = (rows(&client, "row", &origin).build().unwrap(), Vec::new());
        for _ in 0..3 {
            rows.invalidate_many(&origin.ids()).await.unwrap();
            let (rows, ids) = (rows.clone(), origin.ids());
            reads.push(tokio::spawn(async move { rows.get_many(&ids).await }));
            sleep(millis(20)).await;
        }
        assert!(join_all(reads).await.into_iter().flatten().flatten().all(|row| row.is_ok()));
        assert_eq!(origin.batch_sizes(), [100; 3]);
    });
}

#[test]
fn a_value_whose_tag_is_open_costs_the_fleet_the_time_of_two_loads() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (origin, mut fleet) = (Origin::with_rows([0]), Vec::new());
        origin.set_latency(LOAD);
        for _ in 0..20 {
            let rows = rows(&sim.client().await, "row", &origin);
            fleet.push(rows.tags(|_, _| vec!["hot".into()]).build().unwrap());
        }
        let mut changes = sim.client().await.changes();
        changes.tag("hot");
        let _open = changes.begin().await.unwrap();
        sleep(secs(2)).await;

        let began = Instant::now();
        join_all(fleet.iter().map(|rows| version(rows, 0))).await;
        assert!(began.elapsed() < 3 * LOAD, "{:?}", began.elapsed());
    });
}
