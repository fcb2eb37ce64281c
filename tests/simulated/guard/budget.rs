//! A budget for the fleet that follows demand.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::Client;
use seawall_sim::{Link, LinkFault, Simulation, Topology};
use seawall_tests::Origin;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Aside, Outcomes, is_served, origin_of};
use crate::service::{Rows, millis, secs};

struct Instance {
    link: Link,
    client: Client,
    rows: Rows,
}

/// The instances that a load balancer sends traffic to.
struct Fleet<'a> {
    sim: &'a Simulation,
    budget: usize,
    origin: Origin,
    serving: RefCell<Vec<Instance>>,
}

impl<'a> Fleet<'a> {
    async fn start(
        sim: &'a Simulation,
        instances: usize,
        budget: usize,
        latency: Duration,
    ) -> Self {
        let fleet = Self { sim, budget, origin: origin_of(latency), serving: RefCell::default() };
        let serving = join_all((0..instances).map(|_| fleet.start_one())).await;
        fleet.serving.replace(serving);
        sleep(secs(3)).await;
        fleet
    }

    async fn start_one(&self) -> Instance {
        let link = self.sim.link();
        let client = link.client().build().await.unwrap();
        let guard = client.guard("database").fleet_concurrent_loads(self.budget).build().unwrap();
        let rows =
            client.keyspace("row").guard(&guard).loader(self.origin.loader()).build().unwrap();
        Instance { link, client, rows }
    }

    /// The old one never checks out. Its running reads end first, as behind a load balancer that drains.
    async fn replace(&self, place: usize) {
        let new = self.start_one().await;
        let old = std::mem::replace(&mut self.serving.borrow_mut()[place], new);
        old.link.inject(LinkFault::Cut);
    }

    /// `choose` gives each read's instance, from its number and the number of instances.
    async fn traffic(
        &self,
        per_second: u64,
        time: Duration,
        choose: fn(u64, u64) -> u64,
    ) -> Outcomes {
        Outcomes::at_rate(per_second, time, |id| {
            let serving = self.serving.borrow();
            is_served(serving[choose(id, serving.len() as u64) as usize].rows.clone(), id)
        })
        .await
    }

    /// Runs the traffic beside an `event`, and holds the fleet to its budget meanwhile. Then it runs the
    /// same traffic by hand, with an even limit for each of the instances that have any.
    async fn check(
        &self,
        case: &str,
        (per_second, choose): (u64, fn(u64, u64) -> u64),
        most_refused: f64,
        event: impl Future<Output = ()>,
    ) {
        let (time, instances) = (secs(20), self.serving.borrow().len());
        let (own, (), ()) =
            tokio::join!(self.traffic(per_second, time, choose), event, self.keeps_budget(time));
        let asides = Vec::from_iter(
            (0..instances).map(|_| Aside::new(self.budget / instances, &self.origin)),
        );
        let by_hand = Outcomes::at_rate(per_second, time, |id| {
            let aside = asides[choose(id, instances as u64) as usize].clone();
            async move { Some(aside.serves(id).await) }
        });
        by_hand.await.print(&format!("{case}, by hand"));
        own.print(case);
        assert!(own.refused_share() <= most_refused);
    }

    /// At most a quarter above it, for at most 2 s at a time.
    async fn keeps_budget(&self, time: Duration) {
        let mut tenths_above = 0;
        for _ in 0..time.as_millis() / 100 {
            self.origin.reset_counts();
            sleep(millis(100)).await;
            let peak = self.origin.peak_concurrency();
            tenths_above = if peak > self.budget { tenths_above + 1 } else { 0 };
            assert!(peak <= self.budget * 5 / 4 && tenths_above <= 20, "{peak} loads at once");
        }
    }
}

fn in_turn(number: u64, instances: u64) -> u64 {
    number % instances
}

#[test]
fn a_fleet_that_is_replaced_while_redis_is_down_serves_its_misses() {
    Simulation::run(1, Topology::Single, async |sim| {
        let fleet = Fleet::start(sim, 4, 80, millis(100)).await;
        let outage = async {
            sleep(secs(2)).await;
            sim.shards()[0].kill();
            for place in 0..4 {
                sleep(secs(2)).await;
                fleet.replace(place).await;
            }
        };
        fleet.check("replaced in an outage", (400, in_turn), 0.02, outage).await;
    });
}

#[test]
fn a_process_that_crashes_again_and_again_costs_the_others_nothing() {
    for has_traffic in [false, true] {
        Simulation::run(1, Topology::Single, async |sim| {
            let fleet = Fleet::start(sim, 4, 80, millis(100)).await;
            let crashes = async {
                for _ in 0..10 {
                    let doomed = fleet.start_one().await;
                    let idle = if has_traffic {
                        fleet.serving.borrow_mut().push(doomed);
                        None
                    } else {
                        Some(doomed)
                    };
                    sleep(secs(2)).await;
                    let doomed = idle.or_else(|| fleet.serving.borrow_mut().pop());
                    doomed.unwrap().link.inject(LinkFault::Cut);
                }
            };
            fleet.check("a crash loop", (400, in_turn), 0.01, crashes).await;
        });
    }
}

#[test]
fn a_busy_fleet_is_deployed_without_shutdown() {
    for pause in [Duration::ZERO, secs(2)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let fleet = Fleet::start(sim, 4, 80, millis(100)).await;
            let deploy = async {
                sleep(secs(4)).await;
                for place in 0..4 {
                    fleet.replace(place).await;
                    sleep(pause).await;
                }
            };
            fleet.check("deployed without shutdown", (600, in_turn), 0.02, deploy).await;
        });
    }
}

#[test]
fn instances_without_traffic_hold_nothing() {
    Simulation::run(1, Topology::Single, async |sim| {
        let fleet = Fleet::start(sim, 2, 80, millis(100)).await;
        let _idle = join_all((0..38).map(|_| fleet.start_one())).await;
        let outage = async {
            sleep(secs(12)).await;
            sim.shards()[0].kill();
        };
        fleet.check("38 idle instances", (400, in_turn), 0.01, outage).await;
    });
}

#[test]
fn an_instance_with_most_of_the_traffic_has_most_of_the_budget() {
    Simulation::run(1, Topology::Single, async |sim| {
        let fleet = Fleet::start(sim, 4, 80, millis(100)).await;
        let mostly_first = |number: u64, _| (number % 10).saturating_sub(6);
        fleet.check("70% on one instance", (400, mostly_first), 0.01, async {}).await;
    });
}

#[test]
fn a_new_instance_is_useful_at_once_even_if_the_others_use_the_whole_budget() {
    for others in [0, 8] {
        Simulation::run(1, Topology::Single, async |sim| {
            let fleet = Fleet::start(sim, others, 240, millis(50)).await;
            let mut readers = JoinSet::new();
            for (instance, first) in fleet.serving.borrow().iter().zip(1..) {
                // Each reader keeps one load running or waiting.
                for reader in 0..35 {
                    let (rows, first) = (instance.rows.clone(), first * 1_000_000 + reader * 1000);
                    readers.spawn(async move {
                        for id in first..first + 1000 {
                            is_served(rows.clone(), id).await;
                        }
                    });
                }
            }
            sleep(secs(1)).await;
            let new = fleet.start_one().await;
            assert!(new.client.health().is_healthy());
            let reads = Outcomes::at_rate(200, secs(3), |id| is_served(new.rows.clone(), id));
            let (reads, ()) = tokio::join!(reads, fleet.keeps_budget(secs(3)));
            reads.print("a new instance");
            assert!(reads.refused_share() == 0.0 && reads.percentile(100) <= millis(500));
        });
    }
}
