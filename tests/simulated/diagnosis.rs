//! The diagnosis on a service's ordinary traffic, and on each failure mixed into it.
//!
//! `SEAWALL_TRACE` names a file of big-endian 32-bit keys to replay in place of the made-up traffic.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use seawall::Failure::{Avalanche, Breakdown, OriginDown, Penetration};
use seawall::{Client, Failure};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin};
use tokio::time::sleep;

use crate::service::{Rows, millis, rows};

const INSTANCES: usize = 3;
const TICKS_A_SECOND: usize = 20;
/// Above every key of a trace.
const UNKNOWN: u64 = 1 << 32;

struct Traffic {
    keys: Vec<u64>,
    reads_a_second: usize,
    /// How long the service runs before and after its deploy, in seconds.
    steady: usize,
}

impl Traffic {
    fn new() -> Self {
        let Some(path) = std::env::var_os("SEAWALL_TRACE") else {
            let mut rng = Rng::with_seed(1);
            let skewed = |_| 2000_f64.powf(rng.f64()) as u64;
            let keys = (0..100_000).map(skewed).collect();
            return Self { keys, reads_a_second: 300, steady: 40 };
        };
        let bytes = std::fs::read(path).expect("SEAWALL_TRACE names a file");
        let keys = bytes.as_chunks().0.iter().map(|key| u32::from_be_bytes(*key).into());
        let keys = Vec::from_iter(keys);
        Self { reads_a_second: (keys.len() / 1000).max(300), keys, steady: 400 }
    }
}

/// Instances behind a load balancer. One request in a hundred also changes its row.
struct Service {
    traffic: Traffic,
    served: usize,
    origin: Origin,
    instances: Vec<(Client, Rows)>,
}

impl Service {
    async fn start(sim: &Simulation) -> Self {
        let traffic = Traffic::new();
        let origin = Origin::with_rows(BTreeSet::from_iter(traffic.keys.iter().copied()));
        origin.set_latency(millis(20));
        let mut service = Self { traffic, served: 0, origin, instances: Vec::new() };
        for _ in 0..INSTANCES {
            service.add_instance(sim).await;
        }
        service
    }

    async fn add_instance(&mut self, sim: &Simulation) {
        let client = sim.client().await;
        let rows = rows(&client, "row", &self.origin).build().unwrap();
        self.instances.push((client, rows));
    }

    fn request(&mut self, id: u64) {
        self.served += 1;
        let (_, rows) = &self.instances[self.served % self.instances.len()];
        let (rows, origin, writes) =
            (rows.clone(), self.origin.clone(), self.served.is_multiple_of(100));
        tokio::spawn(async move {
            if matches!(rows.get(&id).await, Ok(Some(_))) && writes {
                origin.bump(id);
                drop(rows.invalidate(&id).await);
            }
        });
    }

    /// Serves the traffic, with whatever `mix` adds on each tick. Returns the last report that
    /// named each failure, on any instance and in any second.
    async fn serve(
        &mut self,
        seconds: usize,
        mut mix: impl FnMut(&mut Self),
    ) -> Vec<(Failure, String)> {
        let mut found = Vec::<(Failure, String)>::new();
        for _ in 0..seconds {
            for _ in 0..TICKS_A_SECOND {
                for _ in 0..self.traffic.reads_a_second / TICKS_A_SECOND {
                    self.request(self.traffic.keys[self.served % self.traffic.keys.len()]);
                }
                mix(self);
                sleep(Duration::from_secs(1) / TICKS_A_SECOND as u32).await;
            }
            for (client, _) in &self.instances {
                let diagnosis = client.diagnose();
                for finding in &diagnosis.keyspaces[0].findings {
                    found.retain(|(failure, _)| *failure != finding.failure);
                    found.push((finding.failure, diagnosis.to_string()));
                }
            }
        }
        found
    }

    async fn stays_healthy(&mut self, seconds: usize, when: &str) {
        assert_eq!(self.serve(seconds, |_| ()).await, [], "{when}");
    }
}

#[test]
fn a_cold_start_a_rolling_deploy_and_the_traffic_around_them_raise_nothing() {
    Simulation::run(1, Topology::Single, async |sim| {
        let mut service = Service::start(sim).await;
        service.stays_healthy(service.traffic.steady, "from a cold start").await;
        for _ in 0..INSTANCES {
            service.add_instance(sim).await;
            service.stays_healthy(3, "with a new instance").await;
            service.instances.remove(0).0.shutdown().await;
            service.stays_healthy(3, "without an old instance").await;
        }
        service.stays_healthy(service.traffic.steady, "after the deploy").await;
    });
}

/// Runs the traffic until the cold start is over, and then the fault, which must be named.
fn is_named(
    failure: Failure,
    fault: impl AsyncFnOnce(&Simulation, &mut Service) -> Vec<(Failure, String)> + Send,
) {
    Simulation::run(1, Topology::Single, async |sim| {
        let mut service = Service::start(sim).await;
        service.stays_healthy(service.traffic.steady.min(150), "before the fault").await;
        let found = fault(sim, &mut service).await;
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.0)), [failure], "{found:#?}");
    });
}

#[test]
fn a_scan_of_unknown_keys_is_penetration() {
    is_named(Penetration, async |_, service| {
        let scan = |service: &mut Service| {
            for _ in 0..service.traffic.reads_a_second / TICKS_A_SECOND / 2 {
                service.request(UNKNOWN + service.served as u64);
            }
        };
        service.serve(30, scan).await
    });
}

#[test]
fn a_rush_on_a_row_that_is_not_cached_is_breakdown() {
    is_named(Breakdown, async |_, service| {
        service.origin.put(UNKNOWN, 1);
        (0..600).for_each(|_| service.request(UNKNOWN));
        service.serve(3, |_| ()).await
    });
}

#[test]
fn a_clear_is_an_avalanche() {
    is_named(Avalanche, async |_, service| {
        service.instances[0].1.clear().await.unwrap();
        service.serve(10, |_| ()).await
    });
}

#[test]
fn a_dead_redis_is_an_avalanche() {
    is_named(Avalanche, async |sim, service| {
        sim.shards()[0].kill();
        service.serve(5, |_| ()).await
    });
}

#[test]
fn a_failing_database_is_origin_down() {
    is_named(OriginDown, async |_, service| {
        service.origin.set_behaviour(Behaviour::Fail);
        service.serve(30, |_| ()).await
    });
}
