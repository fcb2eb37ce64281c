//! Bounded load for a whole fleet: `fleet_concurrent_loads` and `target_latency`.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use seawall::{Client, FleetShare};
use seawall_checker::plan::NAMESPACE;
use seawall_sim::redis::Reply;
use seawall_sim::{Link, LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::service::{TOPOLOGIES, millis, secs};

/// Instances that always want more cold keys than they may load.
struct Fleet {
    budget: usize,
    /// For each instance.
    readers: usize,
    origin: Origin,
    next_key: Arc<AtomicU64>,
    instances: Vec<Instance>,
}

struct Instance {
    client: Client,
    link: Link,
    _readers: JoinSet<()>,
}

impl Fleet {
    async fn start(sim: &Simulation, budget: usize, instances: usize) -> Self {
        let (origin, readers) = (Origin::new(), budget / instances + 2);
        origin.set_latency(millis(400));
        let mut fleet =
            Self { budget, readers, origin, next_key: Arc::default(), instances: Vec::new() };
        fleet.grow(sim, instances).await;
        fleet
    }

    async fn grow(&mut self, sim: &Simulation, count: usize) {
        let connect = async |link: Link| (link.client().build().await.unwrap(), link);
        for (client, link) in
            futures_util::future::join_all((0..count).map(|_| connect(sim.link()))).await
        {
            let guard =
                client.guard("database").fleet_concurrent_loads(self.budget).build().unwrap();
            let rows =
                client.keyspace("row").guard(&guard).loader(self.origin.loader()).build().unwrap();
            let reader = |_| {
                let (rows, next_key) = (rows.clone(), Arc::clone(&self.next_key));
                async move {
                    loop {
                        if rows.get(&next_key.fetch_add(1, Relaxed)).await.is_err() {
                            sleep(millis(10)).await;
                        }
                    }
                }
            };
            self.instances.push(Instance {
                _readers: (0..self.readers).map(reader).collect(),
                client,
                link,
            });
        }
    }

    /// It never checks out.
    fn crash(&mut self) {
        self.instances.pop().unwrap().link.inject(LinkFault::Cut);
    }

    async fn shut_down(&mut self) {
        let Instance { client, .. } = self.instances.pop().unwrap();
        client.shutdown().await;
    }

    /// The most loads at once in the next seconds.
    async fn peak(&self, seconds: u64) -> usize {
        self.origin.reset_counts();
        sleep(secs(seconds)).await;
        self.origin.peak_concurrency()
    }

    fn shares(&self) -> Vec<FleetShare> {
        self.instances.iter().map(|it| it.client.health().keyspaces[0].fleet.unwrap()).collect()
    }
}

#[test]
fn eight_instances_keep_to_the_budget_through_a_flush_an_outage_and_a_restart() {
    for topology in TOPOLOGIES {
        Simulation::run(1, topology, async |sim| {
            let fleet = Fleet::start(sim, 24, 8).await;
            assert!(fleet.peak(2).await <= 30);
            assert_eq!(fleet.peak(8).await, 24);
            assert!(fleet.shares().iter().all(|it| (it.share, it.members) == (3, 8)));

            sim.shards().iter().for_each(|shard| shard.flush());
            assert_eq!(fleet.peak(10).await, 24);

            // So long that Redis has every member down as silent.
            let saved = Vec::from_iter(sim.shards().iter().map(|shard| shard.snapshot()));
            sim.shards().iter().for_each(|shard| shard.kill());
            assert_eq!(fleet.peak(130).await, 24);
            sim.shards().iter().zip(saved).for_each(|(shard, keys)| shard.restart(keys));
            assert_eq!(fleet.peak(15).await, 24);
        });
    }
}

#[test]
fn from_8_instances_to_80_and_back_the_budget_is_passed_only_briefly() {
    Simulation::run(1, Topology::Single, async |sim| {
        let mut fleet = Fleet::start(sim, 240, 8).await;
        sleep(secs(4)).await;
        assert_eq!(fleet.peak(4).await, 240);

        fleet.readers = 5;
        fleet.grow(sim, 72).await;
        assert!(fleet.peak(2).await <= 240 + 48 + 72);
        assert_eq!(fleet.peak(4).await, 240);

        for _ in 0..64 {
            fleet.shut_down().await;
        }
        (0..8).for_each(|_| fleet.crash());
        assert!(fleet.peak(6).await <= 300);
        assert_eq!(fleet.peak(2).await, 240);
    });
}

#[test]
fn an_instance_that_starts_during_an_outage_takes_a_quarter_of_the_budget() {
    Simulation::run(1, Topology::Single, async |sim| {
        let mut fleet = Fleet::start(sim, 8, 2).await;
        sleep(secs(10)).await;
        sim.shards()[0].kill();

        fleet.grow(sim, 1).await;

        assert_eq!(fleet.peak(20).await, 10);
        assert_eq!((fleet.shares()[2].share, fleet.shares()[2].members), (2, 0));
    });
}

#[test]
fn an_instance_that_reports_no_demand_is_left_an_even_share() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (fleet, redis) = (Fleet::start(sim, 24, 2).await, &sim.shards()[0]);
        let roll = bytes::Bytes::from(format!("{NAMESPACE}:#roll:database"));
        for _ in 0..8 {
            let latest = redis
                .command("ZRANGE", &[roll.clone(), "-1".into(), "-1".into(), "WITHSCORES".into()]);
            if let Reply::Array(latest) = latest
                && let [_, Reply::Bytes(now)] = &latest[..]
            {
                redis.command("ZADD", &[roll.clone(), now.clone(), "00000000000000aa".into()]);
            }
            sleep(secs(1)).await;
        }
        assert_eq!(fleet.peak(1).await, 16);
    });
}

#[test]
fn no_mix_of_starts_stops_and_faults_passes_the_budget_by_over_a_quarter_or_for_over_two_seconds() {
    for seed in 1..=6 {
        Simulation::run(seed, TOPOLOGIES[seed as usize % 2], async |sim| {
            let (mut rng, mut fleet) = (Rng::with_seed(seed), Fleet::start(sim, 24, 4).await);
            let mut highest = 0;
            for _ in 0..20 {
                let shard = sim.shard_of(format!("{}:#roll:database", NAMESPACE));
                fleet.origin.reset_counts();
                match rng.u8(..7) {
                    0 | 1 if fleet.instances.len() < 10 => fleet.grow(sim, 2).await,
                    2 if fleet.instances.len() > 1 => fleet.crash(),
                    3 if fleet.instances.len() > 1 => fleet.shut_down().await,
                    4 => shard.flush(),
                    5 => {
                        shard.freeze();
                        sleep(millis(rng.u64(..8000))).await;
                        shard.thaw();
                    }
                    _ => {
                        let saved = shard.snapshot();
                        shard.kill();
                        sleep(millis(rng.u64(..8000))).await;
                        shard.restart(saved);
                    }
                }
                sleep(secs(2)).await;
                let peak = fleet.origin.peak_concurrency();
                assert!(peak <= 30, "seed {seed}: {peak} loads, {:?}", fleet.shares());
                let peak = fleet.peak(rng.u64(1..4)).await;
                assert!(peak <= 24, "seed {seed}: then {peak} loads, {:?}", fleet.shares());
                highest = peak.max(highest);
            }
            assert_eq!(highest, 24, "seed {seed} never used the budget");
        });
    }
}

#[test]
fn the_limit_falls_while_the_origin_is_slow_and_recovers() {
    Simulation::run(1, Topology::Single, async |sim| {
        // An origin that runs so many queries at once, each in 20 ms.
        let (client, capacity) = (sim.client().await, Arc::new(tokio::sync::Semaphore::new(64)));
        let (queue, times) = (Arc::clone(&capacity), Arc::new(parking_lot::Mutex::new(Vec::new())));
        let log = Arc::clone(&times);
        let load = move |_: u64| {
            let (queue, log, began) = (Arc::clone(&queue), Arc::clone(&log), Instant::now());
            async move {
                let _running = queue.acquire().await?;
                sleep(millis(20)).await;
                log.lock().push(began.elapsed());
                Ok::<_, tokio::sync::AcquireError>(Some(0u8))
            }
        };
        let rows = client.keyspace("row").mode(seawall::Mode::Bypass).target_latency(millis(60));
        let rows = rows.loader(load).build().unwrap();
        let _readers = JoinSet::from_iter((0..70).map(|reader| {
            let rows = rows.clone();
            async move { while rows.get(&reader).await.is_ok() {} }
        }));
        let limit = || client.health().keyspaces[0].load_limit;
        sleep(secs(1)).await;
        assert_eq!(limit(), 64);

        let lost = capacity.acquire_many(60).await.unwrap();
        sleep(secs(4)).await;
        times.lock().clear();
        sleep(secs(5)).await;
        let slow = std::mem::take(&mut *times.lock());
        assert!(slow.len() >= 900, "{} of a possible 1,000 loads", slow.len());
        assert!(slow.iter().all(|time| *time <= millis(120)) && limit() <= 16);

        drop(lost);
        sleep(secs(4)).await;
        assert_eq!(limit(), 64);
    });
}

#[test]
fn unknown_keys_of_all_keyspaces_get_an_eighth_of_the_fleets_share_while_redis_is_away() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, strays) = (sim.client().await, seawall_tests::Origin::new());
        let database = client.guard("database").fleet_concurrent_loads(16).build().unwrap();
        let keyspaces = ["user", "order"].map(|name| {
            let keyspace = client.keyspace(name).loader(strays.loader()).guard(&database);
            let no_keys = futures_util::stream::empty::<std::io::Result<u64>>;
            keyspace.bloom(1000, 0.001).all_keys(no_keys).build().unwrap()
        });
        sleep(secs(15)).await;

        sim.shards()[0].kill();
        sleep(secs(2)).await;
        assert_eq!(client.health().keyspaces[0].load_limit, 16);
        strays.set_latency(secs(1));
        let reads = keyspaces.iter().flat_map(|it| (0..100).map(async move |id| it.get(&id).await));
        futures_util::future::join_all(reads).await;
        assert_eq!(strays.peak_concurrency(), 2);
    });
}
