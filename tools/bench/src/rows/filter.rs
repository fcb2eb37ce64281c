//! A Bloom filter of a million keys, under a million reads of keys that do not exist.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::stream;
use peers::Instance;
use peers::workload::{Product, keys};
use seawall::Keyspace;
use seawall_tests::Server;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::hit_ratio::percent_of_hits;
use crate::report::{Line, Target, Unit};
use crate::stage::{Stage, seconds};
use crate::subject::{self, Subject};

const ROWS: u64 = 1_000_000;
const ABSENT_READS: u64 = 1_000_000;
const READERS: u64 = 125;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let (setup, server) = (stage.setup(), &stage.server);
    let origin = setup.origin;
    let products = stage.run(async {
        let load = move |id| async move {
            Ok::<_, Infallible>(Some(origin.load(id).await).filter(|_| id < ROWS))
        };
        let builder = subject::keyspace::<u64>(&subject::client(&setup).await?, "product", &setup);
        anyhow::Ok(builder.loader(load).bloom(ROWS, 0.001).build()?)
    })?;

    let built = CancellationToken::new();
    let pings = stage.runtime.spawn(slowest_ping(server.clone(), built.clone()));
    let all_keys = || stream::iter((0..ROWS).map(Ok::<_, Infallible>));
    let build_time = stage.run(seconds(async { Ok(products.rebuild_bloom(all_keys).await?) }))?;
    built.cancel();
    let stall = stage.run(pings)?.as_secs_f64() * 1e3;
    let size = stage.run(server.command(["STRLEN", "seawall:#filter:{seawall:product}"])).integer();
    ensure!(size > 0, "the filter is not in Redis");

    let (instance, real) = (Instance::new(Subject(products.clone())), keys(0..10_000).into());
    stage.run(instance.fill(&real))?;
    let (loads, memory) = (origin.loads(), stage.info("used_memory")?);
    let readers = (0..READERS).map(|seed| stage.runtime.spawn(read_absent(products.clone(), seed)));
    stage.run(try_join_all(readers))?.into_iter().collect::<Result<()>>()?;
    let passed = 100.0 * (origin.loads() - loads) as f64 / ABSENT_READS as f64;
    let growth = (stage.info("used_memory")? - memory) / 1e6;
    let hits = stage.run(percent_of_hits(&instance, &real))?;

    let line = |what, figure, unit, target| {
        Line::alone(format!("Filter of a million keys: {what}"), figure, unit, target)
    };
    let flood = |what, figure, unit, target| {
        Line::alone(format!("A million absent keys: {what}"), figure, unit, target)
    };
    Ok(vec![
        line("size", size as f64 / 1e6, Unit(" MB", 2), Target::AtMost(1.85)),
        line("time to build", build_time, Unit(" s", 1), Target::AtMost(10.0)),
        line("slowest `PING` meanwhile", stall, Unit(" ms", 1), Target::AtMost(50.0)),
        flood("reach the origin", passed, Unit("%", 3), Target::AtMost(0.15)),
        flood("growth of Redis", growth, Unit(" MB", 2), Target::AtMost(1.0)),
        flood("real keys still in L1", hits, Unit("%", 1), Target::AtLeast(99.0)),
    ])
}

async fn slowest_ping(server: Server, stop: CancellationToken) -> Duration {
    let (mut connection, mut slowest) = (server.connect().await, Duration::ZERO);
    while !stop.is_cancelled() {
        let sent = Instant::now();
        connection.command(["PING"]).await;
        slowest = slowest.max(sent.elapsed());
        sleep(Duration::from_millis(1)).await;
    }
    slowest
}

async fn read_absent(products: Keyspace<u64, Product>, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..ABSENT_READS / READERS {
        ensure!(products.get(&random.u64(ROWS..)).await?.is_none(), "an absent key has a value");
    }
    Ok(())
}
