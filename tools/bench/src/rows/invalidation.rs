//! The time from calling `invalidate` on one instance until another stops serving the key.
//!
//! Both run on one thread, which looks again whenever they have nothing to do. That leaves Redis
//! a core, and keeps the waking of threads out of the figure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join;
use peers::Instance;
use peers::raw_fred::Channel;
use peers::workload::{Key, keys};
use tokio::task::yield_now;

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::{interleave, percentile};
use crate::stage::Stage;

const ROUNDS: usize = 9;
const SAMPLES: usize = 500;
const PATIENCE: Duration = Duration::from_secs(5);

enum Pair {
    Caches { writer: Instance, reader: Instance },
    Raw(Channel),
}

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::on_one_thread()?;
    let keys: Arc<[Key]> = keys(0..((ROUNDS + 1) * SAMPLES) as u64).into();
    let (setup, mut pairs) = (stage.setup(), Vec::new());
    stage.run(async {
        for contestant in Contestant::WITH_BOTH {
            let (writer, reader) = (contestant.open(&setup).await?, contestant.open(&setup).await?);
            reader.fill(&keys).await?;
            pairs.push((*contestant, Pair::Caches { writer, reader }));
        }
        pairs.push((Contestant::RawFred, Pair::Raw(Channel::open(&setup.url).await?)));
        anyhow::Ok(())
    })?;

    let figures = interleave(&pairs, ROUNDS, |pair, round| {
        let mut samples = Vec::new();
        for key in &keys[round * SAMPLES..][..SAMPLES] {
            samples.push(stage.run(pair.delay(key))?.as_secs_f64() * 1e6);
        }
        Ok(percentile(samples, 99))
    })?;
    let target = Target::AtMostTimes(2.0, Contestant::RawFred);
    Ok(vec![Line::new("Invalidation to another L1, p99", figures, Unit(" µs", 0), target)])
}

impl Pair {
    async fn delay(&self, key: &Key) -> Result<Duration> {
        // What the last sample left running is no part of this one.
        let pause = Instant::now();
        while pause.elapsed() < Duration::from_micros(300) {
            yield_now().await;
        }
        match self {
            Self::Caches { writer, reader } => {
                time_until(Instant::now(), async || reader.hits(key).await).await?;
                let began = Instant::now();
                let gone = time_until(began, async || Ok(!reader.hits(key).await?));
                Ok(try_join(writer.0.remove(key), gone).await?.1)
            }
            Self::Raw(channel) => {
                let heard = time_until(Instant::now(), async || Ok(channel.hears()));
                Ok(try_join(channel.publish(key), heard).await?.1)
            }
        }
    }
}

/// The time at which the first look that succeeds begins.
async fn time_until(
    began: Instant,
    mut look: impl AsyncFnMut() -> Result<bool>,
) -> Result<Duration> {
    loop {
        let waited = began.elapsed();
        if look().await? {
            return Ok(waited);
        }
        ensure!(waited < PATIENCE, "the other instance did not follow within {PATIENCE:?}");
        yield_now().await;
    }
}
