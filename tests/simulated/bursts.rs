//! The client's own queue is not an outage, and a real one still costs one timeout.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, Delivery, Keyspace, KeyspaceBuilder, Source};
use seawall_sim::{Link, LinkFault, Simulation, Topology};
use seawall_tests::{Origin, Row, small_or_full};
use tokio::time::{Instant, sleep};

type Rows = Keyspace<u64, Row>;

const COMMAND_TIMEOUT: Duration = millis(500);
const GIGABIT: u64 = 125_000_000;
const TOPOLOGIES: [Topology; 2] = [Topology::Single, Topology::Shards(3)];

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A client that has had time to subscribe.
async fn client(link: &Link) -> Client {
    let client = link.client().build().await.unwrap();
    sleep(millis(100)).await;
    client
}

fn rows(client: &Client, origin: &Origin, tagged: bool) -> KeyspaceBuilder<u64, Row> {
    let rows = client.keyspace("row").batch_loader(origin.batch_loader()).l1_capacity(0);
    if tagged { rows.tags(|id: &u64, _: Option<&Row>| vec![(id % 10).to_string()]) } else { rows }
}

/// Loads the rows with one `get_many`, and waits for the commits.
async fn store(rows: &Rows, ids: Range<u64>) {
    let answers = rows.get_many(&Vec::from_iter(ids)).await;
    assert!(answers.into_iter().all(|row| row.unwrap().is_some()));
    sleep(millis(3000)).await;
}

/// Reads each key in a task of its own. Returns where its value came from, and how long that took.
async fn read_all(rows: &Rows, ids: impl IntoIterator<Item = u64>) -> Vec<(Source, Duration)> {
    let read = |id| {
        let (rows, began) = (rows.clone(), Instant::now());
        tokio::spawn(async move { (rows.lookup(&id).await.unwrap().source(), began.elapsed()) })
    };
    let mut reads = Vec::new();
    for read in Vec::from_iter(ids.into_iter().map(read)) {
        reads.push(read.await.unwrap());
    }
    reads
}

fn longest(reads: &[(Source, Duration)]) -> Duration {
    reads.iter().map(|(_, took)| *took).max().unwrap()
}

/// Runs `work`, and asserts every 10 ms that the client is healthy.
async fn stays_healthy<T>(client: &Client, work: impl Future<Output = T>) -> T {
    let gaps = client.health().gaps;
    let watch = async {
        while client.health().is_healthy() && client.health().gaps == gaps {
            sleep(millis(10)).await;
        }
    };
    tokio::select! {
        biased;
        output = work => output,
        () = watch => panic!("{:?}", client.health()),
    }
}

/// Each burst takes several timeouts to get through the connections, at this round trip.
fn bursts_lose_nothing(topology: Topology, tagged: bool, keys: u64, round_trip: Duration) {
    Simulation::run(1, topology, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(0..keys));
        let client = client(&link).await;
        let rows = rows(&client, &origin, tagged).build().unwrap();
        link.set_latency(round_trip);
        stays_healthy(&client, store(&rows, 0..keys)).await;
        origin.reset_counts();

        let reads = stays_healthy(&client, read_all(&rows, 0..keys)).await;
        assert!(longest(&reads) > COMMAND_TIMEOUT, "they did not queue");
        assert_eq!(origin.loads(), 0);
    });
}

#[test]
fn a_cold_batch_is_stored_and_as_many_concurrent_reads_hit() {
    let (keys, round_trip) = small_or_full((9000, 120), (100_000, 15));
    bursts_lose_nothing(Topology::Single, false, keys, millis(round_trip));
}

#[test]
fn bursts_of_tagged_reads_in_a_cluster_lose_nothing() {
    bursts_lose_nothing(Topology::Shards(3), true, 5000, millis(300));
}

#[test]
fn reads_that_begin_together_wait_for_no_shard_but_their_own() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(0..60));
        let rows = rows(&client(&link).await, &origin, false).build().unwrap();
        store(&rows, 0..60).await;

        let frozen = sim.shard_of("soak:row:0");
        frozen.freeze();
        for (id, (source, took)) in read_all(&rows, 0..60).await.into_iter().enumerate() {
            match sim.shard_of(format!("soak:row:{id}")).number() == frozen.number() {
                true => assert_eq!(source, Source::Origin),
                false => assert!(source == Source::L2 && took < millis(50), "{id}: {took:?}"),
            }
        }
    });
}

#[test]
fn nor_do_they_wait_for_the_shard_of_anothers_side_entry() {
    Simulation::run(1, Topology::Shards(3), async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(0..60));
        store(&rows(&sim.client().await, &origin, false).build().unwrap(), 0..30).await;
        let newer = rows(&client(&link).await, &origin, false).schema_version(7).build().unwrap();
        store(&newer, 0..60).await;
        sim.take_counts();
        assert!(read_all(&newer, 0..60).await.iter().all(|(source, _)| *source == Source::L2));
        assert_eq!(sim.take_counts().of("GET"), 90, "no entry is read twice");
        // By now it has forgotten the side entries, and shares its lookups again.
        sleep(millis(11_000)).await;
        newer.get(&59).await.unwrap();

        let frozen = sim.shard_of("soak:row:0");
        frozen.freeze();
        for (id, (source, took)) in read_all(&newer, 0..60).await.into_iter().enumerate().skip(30) {
            let is_frozen = sim.shard_of(format!("soak:row:{id}")).number() == frozen.number();
            assert!(is_frozen || source == Source::L2 && took < millis(50), "{id}: {took:?}");
        }
    });
}

#[test]
fn a_read_waits_for_room_until_max_wait_and_its_neighbours_until_theirs() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(0..8000));
        let client = client(&link).await;
        let patient = rows(&client, &origin, false).build().unwrap();
        let hasty = client.keyspace("hasty").loader(Origin::with_rows([0]).loader());
        let hasty = hasty.l1_capacity(0).max_wait(millis(600)).build().unwrap();
        store(&hasty, 0..1).await;
        store(&patient, 0..8000).await;
        origin.reset_counts();

        link.set_latency(millis(300));
        let reads = async {
            tokio::join!(biased; read_all(&patient, 0..7990), read_all(&hasty, [0]), read_all(&patient, 7990..8000))
        };
        let (_, hasty, _) = stays_healthy(&client, reads).await;
        assert!(matches!(hasty[..], [(Source::Origin, took)] if took <= millis(610)), "{hasty:?}");
        assert_eq!(origin.loads(), 0);
    });
}

/// A keyspace whose value for `id` has `bytes(id)` bytes, and its count of loads.
fn blobs(
    client: &Client,
    bytes: fn(u64) -> usize,
) -> (Keyspace<u64, String>, impl Fn() -> usize + use<>) {
    let loads = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&loads);
    let loader = move |id| {
        counted.fetch_add(1, Relaxed);
        async move { Ok::<_, Infallible>(Some("x".repeat(bytes(id)))) }
    };
    let blobs = client.keyspace("blob").loader(loader).l1_capacity(0).build().unwrap();
    (blobs, move || loads.load(Relaxed))
}

async fn read_blobs(blobs: &Keyspace<u64, String>, ids: Range<u64>, as_batch: bool) {
    let ids = Vec::from_iter(ids);
    let answers = match as_batch {
        true => blobs.get_many(&ids).await,
        false => join_all(ids.iter().map(|id| blobs.get(id))).await,
    };
    assert!(answers.into_iter().all(|blob| blob.unwrap().is_some()));
}

/// The values of one size are stored by one client, and read twice by it and by a new one.
fn large_values_load_once(count: u64, bytes: fn(u64) -> usize, bandwidth: u64) {
    for as_batch in [true, false] {
        Simulation::run(1, Topology::Single, async |sim| {
            for expected_loads in [count as usize, 0] {
                let link = sim.link();
                link.set_bandwidth(bandwidth);
                let client = client(&link).await;
                let (blobs, loads) = blobs(&client, bytes);
                for _ in 0..2 {
                    stays_healthy(&client, read_blobs(&blobs, 0..count, as_batch)).await;
                    stays_healthy(&client, sleep(millis(5000))).await;
                }
                assert_eq!(loads(), expected_loads, "as a batch: {as_batch}");
            }
        });
    }
}

#[test]
fn forty_large_values_load_once_over_a_link_that_takes_seconds_for_them() {
    let bandwidth = GIGABIT / small_or_full(32, 1);
    large_values_load_once(40, |_| (4 << 20) / small_or_full(32, 1), bandwidth);
}

#[test]
fn values_load_once_although_their_commits_take_longer_than_a_lease() {
    large_values_load_once(40, |_| 256 << 10, GIGABIT / 40);
}

#[test]
fn large_values_among_small_ones_cost_a_batch_nothing_and_single_reads_one_failure() {
    Simulation::run(1, Topology::Single, async |sim| {
        let bytes = |id| if id < 40 { 256 << 10 } else { 10 };
        read_blobs(&blobs(&sim.client().await, bytes).0, 0..50, true).await;
        sleep(millis(100)).await;
        for as_batch in [true, false] {
            let link = sim.link();
            link.set_bandwidth(GIGABIT / 16);
            let (blobs, loads) = blobs(&client(&link).await, bytes);
            let mut rounds = Vec::new();
            for _ in 0..2 {
                read_blobs(&blobs, 40..50, as_batch).await;
                read_blobs(&blobs, 0..40, as_batch).await;
                sleep(millis(3000)).await;
                rounds.push(loads());
            }
            assert_eq!(rounds[1], if as_batch { 0 } else { rounds[0] });
        }
    });
}

#[test]
fn a_burst_pays_one_timeout_for_a_shard_that_fails_and_the_others_do_not_notice() {
    type Strike = fn(&Simulation, &Link);
    let strikes: [Strike; 3] = [
        |sim, _| sim.shards()[0].freeze(),
        |sim, _| sim.shards()[0].kill(),
        |_, link| link.inject_towards(0, LinkFault::BlackHole),
    ];
    for strike in strikes {
        Simulation::run(1, Topology::Shards(2), async |sim| {
            let (link, origin) = (sim.link(), Origin::with_rows(0..5000));
            let rows = rows(&client(&link).await, &origin, false).build().unwrap();
            let shard = |id: &u64| sim.shard_of(format!("soak:row:{id}")).number();
            // The burst is more than the room on the failed shard's connection.
            let (lost, others): (Vec<_>, Vec<_>) = (0..5000).partition(|id| shard(id) == 0);
            let ids = [&lost[..], &others[..100]].concat();
            store(&rows, 0..others[100]).await;
            strike(sim, &link);
            for (id, (source, took)) in ids.iter().zip(read_all(&rows, ids.clone()).await) {
                let (expected, limit) = match shard(id) {
                    0 => (Source::Origin, COMMAND_TIMEOUT),
                    _ => (Source::L2, Duration::ZERO),
                };
                assert!(source == expected && took <= limit + millis(10), "{source:?} in {took:?}");
            }
        });
    }
}

#[test]
fn a_slow_server_that_never_falls_silent_costs_one_timeout() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (link, origin) = (sim.link(), Origin::with_rows(0..1000));
        let rows = rows(&client(&link).await, &origin, false).build().unwrap();
        let read = async |id| {
            sleep(millis(10 * id)).await;
            read_all(&rows, [id]).await[0]
        };
        // No step leaves a gap of one timeout between two replies.
        let slow_down = async {
            for round_trip in [200, 400, 700] {
                link.set_latency(millis(round_trip));
                sleep(millis(2000)).await;
            }
        };
        let (reads, ()) = tokio::join!(biased; join_all((0..1000).map(read)), slow_down);
        // A read that was under way when the server became too slow waits for a ping to show that.
        assert!(longest(&reads[400..500]) <= 2 * COMMAND_TIMEOUT, "{:?}", &reads[400..500]);
        assert!(longest(&reads[500..]) <= COMMAND_TIMEOUT + millis(10), "{:?}", &reads[500..]);
    });
}

#[test]
fn a_read_whose_first_step_is_a_script_pays_one_timeout_for_a_frozen_server() {
    Simulation::run(1, Topology::Single, async |sim| {
        let client = client(&sim.link()).await;
        sim.shards()[0].freeze();
        let rows = rows(&client, &Origin::with_rows([0]), true).build().unwrap();
        assert!(longest(&read_all(&rows, [0]).await) <= COMMAND_TIMEOUT + millis(10));
    });
}

#[test]
fn a_write_pause_costs_no_hit_and_its_writes_arrive_afterwards() {
    for (topology, tagged) in TOPOLOGIES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        Simulation::run(1, topology, async |sim| {
            let origin = Origin::with_rows(0..202);
            let client = client(&sim.link()).await;
            let rows = rows(&client, &origin, tagged).build().unwrap();

            store(&rows, 0..202).await;
            origin.reset_counts();

            sim.shards().iter().for_each(|shard| shard.pause_writes());
            let reads = async {
                let mut slow = Vec::new();
                for id in 0..200 {
                    let (source, took) = read_all(&rows, [id]).await[0];
                    assert_eq!(source, Source::L2);
                    slow.extend((took > millis(1 + u64::from(tagged))).then_some(took));
                    sleep(millis(19)).await;
                }
                // One read waits for the heartbeat that finds the pause.
                assert!(
                    slow.len() <= 1 && slow.iter().all(|it| *it <= COMMAND_TIMEOUT),
                    "{slow:?}"
                );
            };
            let write = async {
                sleep(millis(2000)).await;
                origin.bump(200);
                assert_eq!(rows.invalidate(&200).await.unwrap(), Delivery::Queued);
            };
            tokio::join!(biased; reads, write);
            let nodes = client.health().nodes;
            assert!(nodes.iter().all(|node| node.reachable), "{nodes:?}");
            assert!(nodes.iter().any(|node| node.problem.is_some()), "{nodes:?}");

            sim.shards().iter().for_each(|shard| shard.thaw());
            sleep(millis(2000)).await;
            assert!(client.health().is_healthy(), "{:?}", client.health());
            assert_eq!(rows.get(&200).await.unwrap().unwrap().version, 2);
            assert_eq!(rows.lookup(&201).await.unwrap().source(), Source::L2);
        });
    }
}
