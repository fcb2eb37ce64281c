//! Rounds of writes that never invalidate, with readers and faults. After each round, once the
//! follower has caught up, every key on every instance must equal what the table says.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use seawall::{Keyspace, Source};
use sqlx::{PgPool, query, query_scalar};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::fleet::{Instance, Servers};
use crate::follower::Process;

const ROUND: Duration = Duration::from_secs(10);
/// A run that has shown nothing when its time is up goes on until it has had so many.
const LEAST_ROUNDS: u64 = 6;
/// So many that most keys are written at most once in a round, and no later write hides a miss.
const ITEMS: i64 = 3000;
const SHELVES: i64 = 1500;
const ITEM: &str = "SELECT version FROM items WHERE id = $1";
const SHELF: &str = "SELECT sum(version)::int8 FROM items WHERE shelf = $1 GROUP BY shelf";

/// A keyspace of one instance, with its loader's query and its number of keys.
#[derive(Clone)]
struct View(Keyspace<i64, i64>, &'static str, i64);

#[derive(Clone, Copy, Debug)]
enum Fault {
    FollowerKilled,
    FollowerFrozen,
    RedisFrozen,
    RedisGoesBack,
    RedisGoesBackAndFollowersDie,
    DatabaseCrashes,
    DatabaseRestarts,
}

/// The first two leave the follower's stream running.
const FAULTS: [Fault; 7] = [
    Fault::RedisFrozen,
    Fault::RedisGoesBack,
    Fault::RedisGoesBackAndFollowersDie,
    Fault::FollowerKilled,
    Fault::FollowerFrozen,
    Fault::DatabaseCrashes,
    Fault::DatabaseRestarts,
];

#[derive(Default)]
struct Tally {
    commits: u64,
    faults: u64,
    compared: u64,
    cached: u64,
}

impl Tally {
    fn shows_something(&self) -> bool {
        self.commits > 0 && self.cached * 4 > self.compared
    }
}

pub(crate) async fn run(duration: Duration, seed: u64) -> Result<()> {
    let (mut rng, mut servers) = (Rng::with_seed(seed), Servers::start().await?);
    let fill =
        format!("INSERT INTO items SELECT n, n % {SHELVES} FROM generate_series(0, {ITEMS}, 2) n");
    servers.postgres.sql(&fill).await;
    let mut followers = [servers.start_follower()?, servers.start_follower()?];
    let (instances, pool) =
        ([servers.start_instance().await?, servers.start_instance().await?], servers.pool(8)?);
    let views = instances.iter().map(views_of).collect::<Result<Vec<_>>>()?.concat();
    let mut tally = Tally::default();
    instances[0].caught_up().await;
    let (first_clears, began) = (instances[0].clears(), Instant::now());
    compare(&views, &pool, &mut Tally::default()).await?;

    for round in 0.. {
        // After a clear, the readers of a busy machine fill too little of the cache within one round.
        if began.elapsed() >= duration && (tally.shows_something() || round >= LEAST_ROUNDS) {
            break;
        }
        // A stream that is never left alone never acknowledges, and each replay would hide a miss.
        let possible = if round % 6 < 2 { &FAULTS[..] } else { &FAULTS[..2] };
        let (until, mut traffic) = (Instant::now() + ROUND, JoinSet::new());
        for _ in 0..4 {
            traffic.spawn(write(pool.clone(), rng.fork(), until));
            traffic.spawn(read(views.clone(), rng.fork(), until));
        }
        let mut faults = Vec::new();
        while Instant::now() < until {
            sleep(Duration::from_millis(rng.u64(..3000))).await;
            let fault = possible[rng.usize(..possible.len())];
            cause(fault, &mut servers, &mut followers, &mut rng).await?;
            faults.push(fault);
        }
        tally.faults += faults.len() as u64;
        tally.commits += traffic.join_all().await.iter().sum::<u64>();
        // Twice, because a client's replay after a failover runs beside the follower's heartbeats.
        for instance in instances.iter().chain(&instances[..1]) {
            instance.caught_up().await;
        }
        let compared = compare(&views, &pool, &mut tally).await;
        compared.map_err(|error| error.context(format!("seed {seed}, after {faults:?}")))?;
    }
    let Tally { commits, faults, compared, cached } = tally;
    let clears = instances[0].clears().saturating_sub(first_clears);
    println!("{commits} commits and {faults} faults; {clears} clears after the first start");
    println!("{compared} reads equal their rows, and {cached} of them came from the cache");
    ensure!(tally.shows_something(), "too little was written or cached to show anything");
    Ok(())
}

fn views_of(instance: &Instance) -> Result<Vec<View>> {
    let tagged = instance
        .keyspace("shelf-page", SHELF, |it| it.tags(|id, _| vec![format!("shelf-{id}")]))?;
    Ok(vec![
        View(instance.keyspace("item", ITEM, |it| it)?, ITEM, ITEMS),
        View(instance.keyspace("shelf", SHELF, |it| it)?, SHELF, SHELVES),
        View(tagged, SHELF, SHELVES),
    ])
}

/// Returns the number of commits.
async fn write(pool: PgPool, mut rng: Rng, until: Instant) -> u64 {
    let statements = [
        "INSERT INTO items VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET shelf = $2, version = DEFAULT",
        "UPDATE items SET version = DEFAULT WHERE id = $1 OR shelf = $2",
        "UPDATE items SET id = $2 * 2 + 1 WHERE id = $1",
        "DELETE FROM items WHERE id = $1 AND shelf <> $2",
    ];
    let mut commits = 0;
    while Instant::now() < until {
        // A transaction that meets a fault, a deadlock or a taken key is one more kind of rollback.
        let committed = async {
            let mut transaction = pool.begin().await?;
            for _ in 0..rng.u8(1..3) {
                let statement = query(statements[rng.usize(..statements.len())]);
                let statement = statement.bind(rng.i64(0..ITEMS)).bind(rng.i64(0..SHELVES));
                statement.execute(&mut *transaction).await?;
            }
            match rng.u8(..10) {
                0 => transaction.rollback().await.map(|()| 0),
                _ => transaction.commit().await.map(|()| 1),
            }
        };
        commits += committed.await.unwrap_or(0);
        sleep(Duration::from_millis(rng.u64(..60))).await;
    }
    commits
}

async fn read(views: Vec<View>, mut rng: Rng, until: Instant) -> u64 {
    while Instant::now() < until {
        for _ in 0..10 {
            let View(keyspace, _, keys) = &views[rng.usize(..views.len())];
            // It fails while the database is down.
            let _ = keyspace.get(&rng.i64(0..*keys)).await;
        }
        sleep(Duration::from_millis(1)).await;
    }
    0
}

async fn cause(
    fault: Fault,
    servers: &mut Servers,
    followers: &mut [Process; 2],
    rng: &mut Rng,
) -> Result<()> {
    use Fault::*;
    let one = rng.usize(..2);
    let lasts = sleep(Duration::from_millis(rng.u64(500..5000)));
    match fault {
        FollowerKilled => followers[one] = servers.start_follower()?,
        FollowerFrozen => {
            followers[one].signal(Signal::STOP)?;
            lasts.await;
            followers[one].signal(Signal::CONT)?;
        }
        RedisFrozen => {
            servers.redis.freeze();
            lasts.await;
            servers.redis.thaw();
        }
        RedisGoesBack | RedisGoesBackAndFollowersDie => {
            servers.redis.snapshot().await;
            lasts.await;
            servers.redis.kill();
            if let RedisGoesBackAndFollowersDie = fault {
                *followers = [servers.start_follower()?, servers.start_follower()?];
            }
            servers.redis.restart_from_snapshot().await;
        }
        DatabaseCrashes => servers.postgres.restart().await,
        DatabaseRestarts => {
            servers.postgres.stop().await;
            servers.postgres.restart().await;
        }
    }
    Ok(())
}

async fn compare(views: &[View], pool: &PgPool, tally: &mut Tally) -> Result<()> {
    for View(keyspace, sql, keys) in views {
        let mut connection = pool.acquire().await?;
        for key in 0..*keys {
            let row: Option<i64> =
                query_scalar(*sql).bind(key).fetch_optional(&mut *connection).await?;
            let mut read = keyspace.lookup(&key).await;
            // A breaker that opened while the database was down closes within seconds.
            for _ in 0..100 {
                if read.is_err() {
                    sleep(Duration::from_millis(100)).await;
                    read = keyspace.lookup(&key).await;
                }
            }
            let read = read?;
            let (value, source) = (read.value().map(|it| **it), read.source());
            ensure!(
                value == row,
                "{keyspace:?} has {value:?} for {key} from {source:?}, and the table {row:?}"
            );
            tally.compared += 1;
            tally.cached += u64::from(source != Source::Origin);
        }
    }
    Ok(())
}
