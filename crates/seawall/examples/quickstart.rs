//! A thousand reads of one user cost the database one query. With `REDIS_URL` set, two instances
//! share that query, and an invalidation on one reaches the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use seawall::{Client, Error, Keyspace};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct User {
    id: u64,
    points: u32,
}

/// Stands for a table with one row, user 42.
#[derive(Default)]
struct Database {
    points: AtomicU32,
    queries: AtomicU32,
}

impl Database {
    async fn find_user(self: Arc<Self>, id: u64) -> std::io::Result<Option<User>> {
        self.queries.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok((id == 42).then(|| User { id, points: self.points.load(SeqCst) }))
    }
}

/// What each instance of a service does at start-up.
async fn start(redis: Option<&str>, db: Arc<Database>) -> Result<Keyspace<u64, User>, Error> {
    let mut client = Client::builder("quickstart");
    if let Some(url) = redis {
        client = client.redis(url).require_redis(true);
    }
    client
        .build()
        .await?
        .keyspace::<u64, User>("user")
        .ttl(Duration::from_secs(60))
        .loader(move |id| Arc::clone(&db).find_user(id))
        .build()
}

async fn points(users: &Keyspace<u64, User>) -> Result<u32, Error> {
    Ok(users.get(&42).await?.map_or(0, |user| user.points))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (redis, db) = (std::env::var("REDIS_URL").ok(), Arc::new(Database::default()));
    let a = start(redis.as_deref(), Arc::clone(&db)).await?;
    // An earlier run may have left its user in Redis.
    a.invalidate(&42).await?;
    let b = match &redis {
        Some(url) => start(Some(url), Arc::clone(&db)).await?,
        None => a.clone(),
    };

    let mut readers = tokio::task::JoinSet::new();
    for users in [a.clone(), b.clone()].into_iter().cycle().take(1000) {
        readers.spawn(async move { points(&users).await });
    }
    let reads = readers.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?.len();
    println!("reads: {reads}, loads: {}", db.queries.load(SeqCst));

    let (writer, reader) = if redis.is_some() { ("A", "B") } else { ("A", "A") };
    println!("{reader} reads {} points", points(&b).await?);
    db.points.store(100, SeqCst);
    println!("{writer} writes 100 and invalidates: {:?}", a.invalidate(&42).await?);
    // The notice is on its way to the other instance.
    tokio::time::sleep(Duration::from_millis(50)).await;
    println!("{reader} reads {} points", points(&b).await?);
    if redis.is_none() {
        println!("set REDIS_URL to run two instances");
    }
    Ok(())
}
