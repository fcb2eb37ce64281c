//! One scenario under one defence.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;
use seawall_tests::Server;
use tokio::time::{Instant, sleep_until};

use crate::crowd;
use crate::database::{Database, Meter};
use crate::figures::Figures;
use crate::instance::Instance;
use crate::plan::{Defence, INSTANCES, OUTAGE, Scenario};

pub(crate) struct Trial {
    pub(crate) scenario: Scenario,
    pub(crate) defence: Defence,
    pub(crate) figures: Figures,
}

impl Trial {
    pub(crate) async fn run(
        database: &Database,
        scenario: Scenario,
        defence: Defence,
        readers: usize,
    ) -> Result<Self> {
        let (redis, meter) = (Server::start().await, Arc::new(Meter::default()));
        let instances = try_join_all((0..INSTANCES).map(async |_| {
            let pool = database.pool(scenario.query_time(), &meter).await?;
            Instance::start(&redis.url(), pool, scenario, defence).await.map(Arc::new)
        }))
        .await?;
        let ids: Vec<_> = scenario.warm_ids().collect();
        for instance in &instances {
            instance.warm(&ids).await?;
        }

        // Warming and building the filter are not part of the trial.
        let start = Instant::now();
        meter.take();
        let (reads, ()) = tokio::join!(
            crowd::read(&instances, scenario, readers, start),
            disturb(&redis, scenario, start),
        );
        let figures = Figures::new(start, meter.take(), reads?);

        try_join_all(instances.iter().map(|instance| instance.stop())).await?;
        Ok(Self { scenario, defence, figures })
    }
}

async fn disturb(redis: &Server, scenario: Scenario, start: Instant) {
    sleep_until(start + OUTAGE.start).await;
    match scenario {
        Scenario::Flushed => _ = redis.command(["FLUSHALL"]).await,
        Scenario::Frozen => {
            redis.freeze();
            sleep_until(start + OUTAGE.end).await;
            redis.thaw();
        }
        Scenario::Killed => {
            redis.kill();
            sleep_until(start + OUTAGE.end).await;
            redis.restart().await;
        }
        Scenario::AbsentId | Scenario::RandomIds | Scenario::HotKey | Scenario::SetExpires => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{picture, report, verdict};

    #[tokio::test]
    async fn a_small_drill_counts_queries_and_reports_them() -> Result<()> {
        let database = Database::create().await?;
        let run = |defence| Trial::run(&database, Scenario::RandomIds, defence, 8);
        let (plain, filter) = tokio::try_join!(run(Defence::CacheAside), run(Defence::Filter))?;

        assert!(plain.figures.queries() > 0);
        assert_eq!(plain.figures.queries(), plain.figures.reads - plain.figures.errors);
        assert!(filter.figures.queries() < filter.figures.reads);

        let trials = [plain, filter];
        let results = report::results(&trials, &verdict::judge(&trials), Default::default())?;
        assert!(results.contains("| random absent ids | plain cache-aside |"), "{results}");
        // Eight readers cannot make 500 times the filter's audits.
        assert!(results.contains("- FAILS: under random ids"), "{results}");
        assert!(picture::draw(&trials)?.contains("Bloom filter"));
        Ok(())
    }
}
