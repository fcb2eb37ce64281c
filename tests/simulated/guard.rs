//! A guard that refuses nothing that the origin could have served.
//!
//! Each case that is about capacity also runs [`Aside`], and prints both results.

mod breaker;
mod budget;
mod own_loaders;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use seawall::{Error, ErrorKind};
use seawall_sim::{Simulation, Topology};
use seawall_tests::{Behaviour, Origin, small_or_full};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::service::{Rows, millis, secs};

/// The misses of cache-aside by hand, under a fixed limit and with the default times of a keyspace.
#[derive(Clone)]
struct Aside {
    permits: Arc<Semaphore>,
    origin: Origin,
}

impl Aside {
    fn new(limit: usize, origin: &Origin) -> Self {
        Self { permits: Arc::new(Semaphore::new(limit)), origin: origin.clone() }
    }

    async fn serves(self, id: u64) -> bool {
        let Ok(_permit) = timeout(secs(5), self.permits.acquire()).await else { return false };
        timeout(secs(5), self.origin.load(id)).await.is_ok_and(|row| row.is_ok())
    }
}

/// How long each read took, or `None` if it was not served.
struct Outcomes(Vec<Option<Duration>>);

impl Outcomes {
    /// Begins reads at random times and at this mean rate, whether or not the earlier ones have ended.
    /// `read` is given a new number each time, and returns whether it was served, if that counts.
    async fn at_rate<F: Future<Output = Option<bool>> + Send + 'static>(
        per_second: u64,
        time: Duration,
        mut read: impl FnMut(u64) -> F,
    ) -> Self {
        let (mut rng, mut reads, began) =
            (Rng::with_seed(per_second), JoinSet::new(), Instant::now());
        let mut due = Duration::ZERO;
        for number in 0.. {
            due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / per_second as f64);
            if due >= time {
                break;
            }
            sleep_until(began + due).await;
            let (reading, began) = (read(number), Instant::now());
            reads.spawn(async move {
                reading.await.map(|is_served| is_served.then(|| began.elapsed()))
            });
        }
        Self(reads.join_all().await.into_iter().flatten().collect())
    }

    fn served(&self) -> usize {
        self.0.iter().flatten().count()
    }

    fn refused_share(&self) -> f64 {
        1.0 - self.served() as f64 / self.0.len() as f64
    }

    /// Of the reads that were served.
    fn percentile(&self, percent: usize) -> Duration {
        let mut times = Vec::from_iter(self.0.iter().flatten().copied());
        times.sort_unstable();
        times[(times.len() - 1) * percent / 100]
    }

    fn print(&self, case: &str) {
        let [median, p99, longest] = [50, 99, 100].map(|percent| self.percentile(percent));
        let refused = self.refused_share() * 100.0;
        println!(
            "{case}: {refused:.2}% refused, median {median:?}, p99 {p99:?}, longest {longest:?}"
        );
    }
}

async fn is_served(rows: Rows, id: u64) -> Option<bool> {
    Some(rows.get(&id).await.is_ok())
}

fn origin_of(latency: Duration) -> Origin {
    let origin = Origin::new();
    origin.set_latency(latency);
    origin
}

async fn plain_rows(sim: &Simulation, origin: &Origin) -> Rows {
    sim.client().await.keyspace("row").loader(origin.loader()).build().unwrap()
}

#[test]
fn under_overload_the_reads_that_are_served_are_served_quickly() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = origin_of(millis(200));
        let (rows, aside, time) =
            (plain_rows(sim, &origin).await, Aside::new(64, &origin), secs(20));
        // The loads are counted while the overload lasts. After it, each queue serves what it has left.
        let loads_meanwhile = async || {
            origin.reset_counts();
            sleep(time).await;
            origin.loads()
        };
        let own = Outcomes::at_rate(500, time, |id| is_served(rows.clone(), id));
        let (own, own_loads) = tokio::join!(own, loads_meanwhile());
        let by_hand = Outcomes::at_rate(500, time, |id| {
            let aside = aside.clone();
            async move { Some(aside.serves(id).await) }
        });
        let (by_hand, loads_by_hand) = tokio::join!(by_hand, loads_meanwhile());
        own.print("overload");
        by_hand.print("overload, by hand");
        assert!(own.percentile(50) <= millis(600) && by_hand.percentile(50) > secs(3));
        println!("served meanwhile: {own_loads}, and {loads_by_hand} by hand");
        assert!(own_loads * 100 >= loads_by_hand * 99);
    });
}

#[test]
fn a_burst_that_fits_in_the_wait_is_served_whole_even_beside_other_reads() {
    Simulation::run(1, Topology::Single, async |sim| {
        let rows = plain_rows(sim, &origin_of(millis(200))).await;
        let burst = join_all((0..1500).map(|id| is_served(rows.clone(), id)));
        let others = Outcomes::at_rate(100, secs(6), |id| is_served(rows.clone(), 10_000 + id));
        let (burst, others) = tokio::join!(biased; burst, others);
        assert_eq!((burst, others.refused_share()), (vec![Some(true); 1500], 0.0));
    });
}

#[test]
fn an_idle_instance_does_not_wait_for_the_queue_of_an_overloaded_one() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = origin_of(millis(200));
        let (busy, idle) = (plain_rows(sim, &origin).await, plain_rows(sim, &origin).await);
        let outcomes = Outcomes::at_rate(600, secs(15), |id| {
            let (busy, idle) = (busy.clone(), idle.clone());
            async move {
                tokio::spawn(is_served(busy, id));
                if id % 10 == 0 { is_served(idle, id.saturating_sub(id % 70)).await } else { None }
            }
        });
        let outcomes = outcomes.await;
        outcomes.print("the idle instance");
        assert!(outcomes.refused_share() == 0.0 && outcomes.percentile(99) <= millis(600));
        assert!((0..9000).all(|id| origin.loads_of(id) <= 1));
    });
}

#[test]
fn a_load_that_another_instance_has_made_costs_nothing_of_the_rate() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = origin_of(millis(5));
        let start = async |_| {
            let rows = sim.client().await.keyspace("row").loader(origin.loader());
            rows.load_rate(seawall::Rate::per_second(50)).build().unwrap()
        };
        let fleet = join_all((0..4).map(start)).await;
        let reads = fleet.iter().flat_map(|rows| (0..600).map(|id| is_served(rows.clone(), id)));
        let served = join_all(reads).await.into_iter().filter(|it| *it == Some(true)).count();
        assert_eq!((served, origin.loads()), (2400, 600));
    });
}

#[test]
fn many_small_tenants_that_hang_cost_the_others_nothing() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (tenants, settling) = (small_or_full(2000, 10_000), secs(small_or_full(25, 120)));
        let (well, hung) = (origin_of(millis(50)), Origin::new());
        hung.set_behaviour(Behaviour::Hang);
        let hangs = |tenant: u64| tenant.is_multiple_of(20);
        let origins = [well.clone(), hung.clone()];
        let load = move |(tenant, id): (u64, u64)| origins[usize::from(hangs(tenant))].load(id);
        let rows = sim.client().await.keyspace("row").loader(load).partition_by(|key| key.0);
        let (rows, mut rng, began) = (rows.build().unwrap(), Rng::with_seed(1), Instant::now());
        let own = Outcomes::at_rate(400, settling + secs(15), |id| {
            let (rows, tenant, counts) =
                (rows.clone(), rng.u64(..tenants), began.elapsed() > settling);
            async move {
                Some(rows.get(&(tenant, id)).await.is_ok()).filter(|_| counts && !hangs(tenant))
            }
        });
        let own = own.await;
        let permits = Aside::new(64, &well).permits;
        let by_hand = Outcomes::at_rate(400, secs(40), |id| {
            let hangs = hangs(rng.u64(..tenants));
            let origin = if hangs { &hung } else { &well }.clone();
            let aside = Aside { permits: permits.clone(), origin };
            async move { Some(aside.serves(id).await).filter(|_| !hangs) }
        });
        by_hand.await.print("hung tenants, by hand");
        own.print("hung tenants");
        assert!(own.refused_share() <= 0.01);
    });
}

#[test]
fn all_keyspaces_together_keep_to_the_clients_ceiling_and_nested_loads_finish() {
    for (chosen, ceiling) in [(None, 512), (Some(8), 8)] {
        Simulation::run(1, Topology::Single, async |sim| {
            let client =
                chosen.into_iter().fold(sim.link().client(), |it, most| it.max_total_loads(most));
            let (client, origin) = (client.build().await.unwrap(), origin_of(millis(20)));
            let keyspace = |number| {
                let rows = client.keyspace(format!("row-{number}")).loader(origin.loader());
                let rows = rows.build().unwrap();
                // Its own query follows a read of its row.
                let (inner, origin) = (rows.clone(), origin.clone());
                let pages = client.keyspace(format!("page-{number}")).loader(move |id| {
                    let (rows, origin) = (inner.clone(), origin.clone());
                    async move {
                        rows.get(&id).await?;
                        anyhow::Ok(origin.load(id).await?)
                    }
                });
                (pages.build().unwrap(), rows)
            };
            let count = if chosen.is_some() { 10 } else { small_or_full(100, 1000) };
            let keyspaces = Vec::from_iter((0..count).map(keyspace));
            sleep(secs(1)).await;
            let reads = keyspaces.iter().flat_map(|(pages, rows)| {
                (0..16).flat_map(|id| {
                    [is_served(pages.clone(), id), is_served(rows.clone(), 100 + id)]
                })
            });
            assert!(join_all(reads).await.iter().all(|is_served| *is_served == Some(true)));
            assert_eq!(origin.peak_concurrency(), ceiling);
        });
    }
}

fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
