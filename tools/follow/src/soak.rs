//! Rounds of writes that never invalidate, with readers and faults. After each round, once the
//! follower has caught up, every key on every instance must equal what the table says.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use fastrand::Rng;
use rustix::process::Signal;
use seawall::{Keyspace, Source};
use seawall_tests::Pool;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::fleet::{Followed, Instance, Servers};
use crate::follower::Process;

const ROUND: Duration = Duration::from_secs(10);
/// A run that has shown nothing when its time is up goes on until it has had so many.
const LEAST_ROUNDS: u64 = 6;
/// So many that most keys are written at most once in a round, and no later write hides a miss.
const ITEMS: i64 = 3000;
const SHELVES: i64 = 1500;
const ITEM: &str = "SELECT version FROM items WHERE id = ?";
const SHELF: &str = "SELECT bit_xor(version) FROM items WHERE shelf = ? GROUP BY shelf";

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

pub(crate) async fn run<D: Followed>(duration: Duration, seed: u64) -> Result<()> {
    let (mut rng, mut servers) = (Rng::with_seed(seed), Servers::<D>::start().await?);
    let fill = format!(
        "INSERT INTO items SELECT 2 * n, 2 * n % {SHELVES}, n FROM {}",
        D::numbers(0, ITEMS / 2)
    );
    servers.database.sql(&fill).await;
    let mut followers = [servers.start_follower()?, servers.start_follower()?];
    let (instances, pool) =
        ([servers.start_instance().await?, servers.start_instance().await?], servers.pool(8));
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
async fn write(pool: Pool, mut rng: Rng, until: Instant) -> u64 {
    let statement = |rng: &mut Rng| {
        let (id, shelf, version) = (rng.i64(0..ITEMS), rng.i64(0..SHELVES), rng.i64(0..1 << 60));
        match rng.u8(..5) {
            0 => format!("INSERT INTO items VALUES ({id}, {shelf}, {version})"),
            1 => format!("UPDATE items SET shelf = {shelf}, version = {version} WHERE id = {id}"),
            2 => format!(
                "UPDATE items SET version = {version} + id WHERE id = {id} OR shelf = {shelf}"
            ),
            3 => format!("UPDATE items SET id = {shelf} * 2 + 1 WHERE id = {id}"),
            _ => format!("DELETE FROM items WHERE id = {id}"),
        }
    };
    let mut commits = 0;
    while Instant::now() < until {
        // A transaction that meets a fault, a deadlock or a taken key is one more kind of rollback.
        let statements = (0..rng.u8(1..3)).map(|_| statement(&mut rng)).collect();
        let is_kept = rng.u8(..10) > 0;
        commits += u64::from(pool.transaction(statements, is_kept).await.is_ok() && is_kept);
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
    servers: &mut Servers<impl Followed>,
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
        DatabaseCrashes => servers.database.restart().await,
        DatabaseRestarts => {
            servers.database.stop().await;
            servers.database.restart().await;
        }
    }
    Ok(())
}

async fn compare(views: &[View], pool: &Pool, tally: &mut Tally) -> Result<()> {
    for View(keyspace, sql, keys) in views {
        for key in 0..*keys {
            let query = || pool.number(sql.replace('?', &key.to_string()));
            let mut row = query().await;
            let mut read = keyspace.lookup(&key).await;
            // A breaker that opened while the database was down closes within seconds, and a
            // connection from before is found dead only when it is used.
            for _ in 0..100 {
                if read.is_err() || row.is_err() {
                    sleep(Duration::from_millis(100)).await;
                    (row, read) = (query().await, keyspace.lookup(&key).await);
                }
            }
            let (row, read) = (row.map_err(Error::from_boxed)?, read?);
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
