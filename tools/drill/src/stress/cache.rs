//! One instance of a stress case, with seawall's default settings or with plain cache-aside.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use fred::cmd;
use fred::prelude::{Builder, ClientLike, Config, ReconnectPolicy};
use futures_util::future::join_all;
use seawall::{Client, Keyspace};
use tokio::time::sleep;

/// The keyspace.
const PRODUCT: &str = "product";

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Aside,
    Seawall,
}

/// A database that has every row, and no limit on queries at once.
pub(super) struct Origin {
    pub(super) load_time: Duration,
    pub(super) value_bytes: usize,

    /// A query for many keys counts once for each.
    pub(super) loads: AtomicUsize,
}

impl Default for Origin {
    fn default() -> Self {
        let load_time = Duration::from_millis(2);
        Self { load_time, value_bytes: 100, loads: AtomicUsize::new(0) }
    }
}

impl Origin {
    async fn load(self: Arc<Self>, ids: Vec<u64>) -> io::Result<Vec<(u64, String)>> {
        self.loads.fetch_add(ids.len(), Relaxed);
        sleep(self.load_time).await;
        Ok(ids.into_iter().map(|id| (id, "x".repeat(self.value_bytes))).collect())
    }
}

#[derive(Clone)]
pub(super) enum Cache {
    Aside(fred::prelude::Client, Arc<Origin>),
    Seawall(Client, Keyspace<u64, String>),
}

impl Cache {
    pub(super) async fn start(kind: Kind, url: &str, origin: Arc<Origin>) -> Result<Self> {
        if let Kind::Aside = kind {
            let redis = Builder::from_config(Config::from_url(url)?)
                .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
                .set_policy(ReconnectPolicy::new_constant(0, 100))
                .build()?;
            redis.init().await?;
            return Ok(Self::Aside(redis, origin));
        }
        let client = Client::builder("drill").redis(url).build().await?;
        let products = client.keyspace(PRODUCT);
        let products = products.batch_loader(move |ids| origin.clone().load(ids)).build()?;
        Ok(Self::Seawall(client, products))
    }

    /// One call. Returns how many of the keys got no value.
    pub(super) async fn read(self, ids: Range<u64>) -> usize {
        let ids = Vec::from_iter(ids);
        let results = match (&self, &ids[..]) {
            (Self::Seawall(_, products), [id]) => vec![products.get(id).await],
            (Self::Seawall(_, products), _) => products.get_many(&ids).await,
            (Self::Aside(redis, origin), _) => return read_aside(redis, origin, ids).await,
        };
        results.iter().filter(|result| !matches!(result, Ok(Some(_)))).count()
    }

    /// One call.
    pub(super) async fn invalidate(self, ids: Range<u64>) {
        match self {
            Self::Aside(redis, _) => {
                let keys = ids.map(name).collect();
                let _ = redis.custom::<(), _>(cmd!("DEL"), keys).await;
            }
            Self::Seawall(_, products) => {
                products
                    .invalidate_many(&Vec::from_iter(ids))
                    .await
                    .expect("the client is open, and the keys valid");
            }
        }
    }

    pub(super) fn reaches_redis(&self) -> bool {
        match self {
            Self::Aside(redis, _) => redis.is_connected(),
            Self::Seawall(client, _) => client.health().nodes.iter().all(|node| node.reachable),
        }
    }

    /// It reaches Redis, and has nothing to replay.
    pub(super) fn is_settled(&self) -> bool {
        match self {
            Self::Aside(..) => self.reaches_redis(),
            Self::Seawall(client, _) => client.health().is_healthy(),
        }
    }

    pub(super) async fn close(self) -> Result<()> {
        match self {
            Self::Aside(redis, _) => redis.quit().await?,
            Self::Seawall(client, _) => _ = client.shutdown().await,
        }
        Ok(())
    }
}

/// `MGET`, one query, and a `SET` for each miss. It waits while Redis is away, and takes an
/// error for a miss.
async fn read_aside(
    redis: &fred::prelude::Client,
    origin: &Arc<Origin>,
    mut ids: Vec<u64>,
) -> usize {
    let keys = ids.iter().map(|id| name(*id)).collect();
    let cached = redis.custom::<Vec<Option<String>>, _>(cmd!("MGET"), keys).await;
    let mut cached = cached.unwrap_or_default().into_iter();
    ids.retain(|_| cached.next().flatten().is_none());
    if ids.is_empty() {
        return 0;
    }
    let wanted = ids.len();
    let Ok(rows) = origin.clone().load(ids).await else { return wanted };
    let set = |(id, value)| {
        redis.custom::<(), _>(cmd!("SET"), vec![name(id), value, "EX".into(), "1800".into()])
    };
    join_all(rows.into_iter().map(set)).await;
    0
}

/// The name that seawall has for the key too.
fn name(id: u64) -> String {
    format!("drill:{PRODUCT}:{id}")
}
