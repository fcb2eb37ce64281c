//! A real PostgreSQL that loses most of its capacity for a while.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use seawall::Client;
use seawall_tests::{Database, Postgres, Server};
use sqlx::postgres::PgPoolOptions;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Line, Part, read_cold_keys};

const TARGET: Duration = Duration::from_millis(60);
const MAX_LOADS: usize = 40;
/// Each query has one of the database's disks to itself for 10 ms.
const QUERY: &str = "SELECT 1 FROM disks, pg_advisory_xact_lock(nextval('turns') % disks.count) AS held, \
                     pg_sleep(0.01 + length(held::text))";
const THROTTLED: Range<usize> = 10..35;
/// The seconds whose figures count: the throttled ones, once the limit has had time to fall.
const SETTLED: Range<usize> = 15..35;
const RECOVERED: Range<usize> = 45..50;

/// The times of the queries that ended in each second.
struct Trial(Vec<Vec<Duration>>);

pub(super) async fn run() -> Result<Part> {
    let (fixed, adaptive) = (Trial::run(None).await?, Trial::run(Some(TARGET)).await?);
    let mut table =
        "| PostgreSQL | A fixed limit | `target_latency` of 60 ms |\n|---|---|---|\n".to_owned();
    for (name, seconds) in
        [("With 32 disks", 5..THROTTLED.start), ("With 4", SETTLED), ("With 32 again", RECOVERED)]
    {
        let cell = |it: &Trial| {
            format!("p99 {:.0?}, {:.0} a second", it.p99(seconds.clone()), it.rate(seconds.clone()))
        };
        table += &format!("| {name} | {} | {} |\n", cell(&fixed), cell(&adaptive));
    }
    let holds =
        adaptive.p99(SETTLED) <= 2 * TARGET && adaptive.rate(SETTLED) >= 0.8 * fixed.rate(SETTLED);
    let lines = [fixed.line("a fixed limit"), adaptive.line("a target of 60 ms")];
    Ok(Part {
        title: "A query's p99 in ms: PostgreSQL is throttled from 10 to 35 s",
        lines,
        table,
        holds,
    })
}

impl Trial {
    async fn run(target: Option<Duration>) -> Result<Self> {
        let (redis, postgres) = tokio::join!(Server::start(), Postgres::start());
        postgres.sql("CREATE SEQUENCE turns; CREATE TABLE disks AS SELECT 32 AS count").await;
        let (times, next_key, mut readers) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::default(), JoinSet::new());
        for _ in 0..2 {
            let pool = PgPoolOptions::new()
                .max_connections(MAX_LOADS as u32)
                .connect_lazy(&postgres.url())?;
            let times = Arc::clone(&times);
            let load = move |_| {
                let (pool, times, began) = (pool.clone(), Arc::clone(&times), Instant::now());
                async move {
                    let row = sqlx::query_scalar::<_, i32>(QUERY).fetch_optional(&pool).await;
                    times.lock().push(began.elapsed());
                    row
                }
            };
            let client = Client::builder("drill").redis(redis.url()).build().await?;
            let rows = client.keyspace("row").max_concurrent_loads(MAX_LOADS).loader(load);
            let rows = target.into_iter().fold(rows, |rows, it| rows.target_latency(it)).build()?;
            read_cold_keys(&mut readers, 2 * MAX_LOADS, &rows, &next_key);
        }
        let (began, mut seconds) = (Instant::now(), Vec::new());
        for second in 1..=RECOVERED.end {
            sleep(Duration::from_secs(second as u64).saturating_sub(began.elapsed())).await;
            seconds.push(take(&mut *times.lock()));
            if second == THROTTLED.start {
                postgres.sql("UPDATE disks SET count = 4").await;
            } else if second == THROTTLED.end {
                postgres.sql("UPDATE disks SET count = 32").await;
            }
        }
        Ok(Self(seconds))
    }

    fn p99(&self, seconds: Range<usize>) -> Duration {
        let mut times = self.0[seconds].concat();
        times.sort_unstable();
        times.get(times.len() * 99 / 100).copied().unwrap_or_default()
    }

    fn rate(&self, seconds: Range<usize>) -> f64 {
        self.0[seconds.clone()].concat().len() as f64 / seconds.len() as f64
    }

    fn line(&self, name: &'static str) -> Line {
        let point =
            |second| ((second + 1) as f64, self.p99(second..second + 1).as_secs_f64() * 1e3);
        Line { name, points: (0..self.0.len()).map(point).collect() }
    }
}
