//! One instance of the service, and the settings that each defence stands for.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::poll_immediate;
use seawall::{Breaker, Client, FilterState, Keyspace, KeyspaceBuilder, Rate};
use tokio::time::{sleep, timeout};

use crate::aside::CacheAside;
use crate::database::Pool;
use crate::plan::{ABSENT_TTL, Defence, LOAD_RATE, POOL_SIZE, PRODUCTS, READERS, Scenario};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const WARM_BATCH: usize = 500;

pub(crate) enum Instance {
    Aside(CacheAside),
    Seawall(Client, Keyspace<u64, String>),
}

pub(crate) struct Answer {
    pub(crate) found: bool,
    /// The nearest cache, which is Redis for cache-aside and L1 for seawall, did not have it.
    pub(crate) waited: bool,
}

impl Instance {
    pub(crate) async fn start(
        url: &str,
        pool: Pool,
        scenario: Scenario,
        defence: Defence,
    ) -> Result<Self> {
        if let Defence::CacheAside | Defence::NegativeCaching = defence {
            let absent_ttl = (defence == Defence::NegativeCaching).then_some(ABSENT_TTL);
            let aside = CacheAside::connect(url, pool, scenario.ttl(), absent_ttl).await?;
            return Ok(Self::Aside(aside));
        }

        let client = Client::builder("drill").redis(url).build().await?;
        let products = client.keyspace("product").ttl(scenario.ttl());
        let products = configure(products, pool, defence).build()?;
        let ready = async {
            while !is_ready(&client) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(START_TIMEOUT, ready)
            .await
            .with_context(|| format!("the client is not ready: {:?}", client.health()))?;
        Ok(Self::Seawall(client, products))
    }

    pub(crate) async fn warm(&self, ids: &[u64]) -> Result<()> {
        match self {
            Self::Aside(aside) => {
                for &id in ids {
                    aside.read(id).await?;
                }
            }
            Self::Seawall(_, products) => {
                for batch in ids.chunks(WARM_BATCH) {
                    products.get_many(batch).await.into_iter().try_for_each(|it| it.map(drop))?;
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn read(&self, id: u64) -> Result<Answer> {
        let products = match self {
            Self::Aside(aside) => return aside.read(id).await,
            Self::Seawall(_, products) => products,
        };
        // A read that is not done at its first poll has waited, whatever its source says.
        let mut read = pin!(products.get(&id));
        let (value, waited) = match poll_immediate(&mut read).await {
            Some(value) => (value, false),
            None => (read.await, true),
        };
        Ok(Answer { found: value?.is_some(), waited })
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        match self {
            Self::Aside(aside) => aside.close().await?,
            Self::Seawall(client, _) => _ = client.shutdown().await,
        }
        Ok(())
    }
}

/// Turns off the protections that are on by default, so that a trial shows only its own.
fn configure(
    products: KeyspaceBuilder<u64, String>,
    pool: Pool,
    defence: Defence,
) -> KeyspaceBuilder<u64, String> {
    let loads = pool.clone();
    let bare = products
        .batch_loader(move |ids| loads.clone().find(ids))
        // An L1 with room for every product would hide the loss of Redis altogether.
        .l1_capacity(PRODUCTS / 4)
        .absent_ttl(ABSENT_TTL)
        .jitter(0.0)
        .refresh_ahead(0.0)
        .max_concurrent_loads(READERS)
        .breaker(Breaker::off());
    match defence {
        Defence::Filter => {
            bare.bloom(2 * PRODUCTS, 0.0001).all_keys(move || pool.clone().all_ids())
        }
        Defence::LogicalExpiry => bare.stale_while_revalidate(Duration::from_secs(60)),
        Defence::Renewal => bare.refresh_ahead(0.2),
        Defence::Jitter => bare.jitter(0.5),
        Defence::Guard => bare
            .max_concurrent_loads(POOL_SIZE)
            .load_rate(Rate::per_second(LOAD_RATE))
            .breaker(Breaker::default())
            .max_wait(Duration::from_millis(100)),
        _ => bare,
    }
}

fn is_ready(client: &Client) -> bool {
    let health = client.health();
    let mut filters = health.keyspaces.iter().filter_map(|keyspace| keyspace.filter);
    health.is_healthy() && filters.all(|filter| filter == FilterState::Ready)
}
