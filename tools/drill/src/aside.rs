//! The baseline, which is how a cache is usually written by hand: `GET`, query, `SET`.

use std::time::Duration;

use anyhow::Result;
use fred::cmd;
use fred::prelude::{Builder, Client, ClientLike, Config};

use crate::database::Pool;
use crate::instance::Answer;

/// What is stored for a row that does not exist. No product has this name.
const ABSENT: &str = "";

pub(crate) struct CacheAside {
    redis: Client,
    pool: Pool,
    ttl: Duration,
    absent_ttl: Option<Duration>,
}

impl CacheAside {
    pub(crate) async fn connect(
        url: &str,
        pool: Pool,
        ttl: Duration,
        absent_ttl: Option<Duration>,
    ) -> Result<Self> {
        let redis = Builder::from_config(Config::from_url(url)?)
            .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
            .build()?;
        redis.init().await?;
        Ok(Self { redis, pool, ttl, absent_ttl })
    }

    pub(crate) async fn read(&self, id: u64) -> Result<Answer> {
        let key = format!("product:{id}");
        let cached: Option<String> = self.redis.custom(cmd!("GET"), vec![&key]).await?;
        if let Some(name) = cached {
            return Ok(Answer { found: name != ABSENT, waited: false });
        }

        let row = self.pool.clone().find(vec![id]).await?.pop();
        let entry = match &row {
            Some((_, name)) => Some((name.as_str(), self.ttl)),
            None => self.absent_ttl.map(|ttl| (ABSENT, ttl)),
        };
        if let Some((value, ttl)) = entry {
            let ttl = ttl.as_millis().to_string();
            let () = self.redis.custom(cmd!("SET"), vec![&key, value, "PX", &ttl]).await?;
        }
        Ok(Answer { found: row.is_some(), waited: true })
    }

    pub(crate) async fn close(&self) -> Result<()> {
        Ok(self.redis.quit().await?)
    }
}
