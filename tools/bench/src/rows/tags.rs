//! One tag on many entries, and many tags.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use peers::workload::{Key, keys};
use peers::{Instance, Setup};
use seawall::{Client, Delivery};
use seawall_tests::Link;
use tokio::time::sleep;

use crate::report::{Line, Target, Unit};
use crate::rounds::peak;
use crate::stage::{LATENCY, Stage, round_trips};
use crate::subject::{self, Subject};

pub(super) fn run() -> Result<Vec<Line>> {
    let mut lines = vec![tagged_hit()?, one_tag()?];
    lines.extend(many_tags()?);
    Ok(lines)
}

pub(super) async fn tagged_keyspace(setup: &Setup) -> Result<(Client, Instance)> {
    let client = subject::client(setup).await?;
    let builder = subject::keyspace::<u64>(&client, "tagged", setup);
    let products = builder.tags(|_, _| vec!["all".to_owned()]).build()?;
    Ok((client, Instance::new(Subject(products))))
}

fn tagged_hit() -> Result<Line> {
    let stage = Stage::new()?;
    let trips = stage.run(async {
        let (link, keys) = (Link::start(&stage.server).await, keys(0..1).into());
        let setup = Setup { l1_capacity: 0, ..Setup::new(link.url()) };
        let (_client, products) = tagged_keyspace(&setup).await?;
        // The first read loads, and with the second the server learns the scripts.
        products.fill(&keys).await?;
        products.fill(&keys).await?;
        link.set_latency(LATENCY);
        round_trips(products.read(&keys[0])).await
    })?;
    Ok(Line::alone("Tagged hit in L2, round trips", trips, Unit::COUNT, Target::AtMost(1.0)))
}

fn one_tag() -> Result<Line> {
    let stage = Stage::new()?;
    let trips = stage.run(async {
        let (setup, link) = (stage.setup(), Link::start(&stage.server).await);
        let (_, products) = tagged_keyspace(&setup).await?;
        let keys: Arc<[Key]> = keys(0..100_000).into();
        products.fill(&keys).await?;

        let writer = subject::client(&Setup::new(link.url())).await?;
        // The server learns the scripts.
        writer.invalidate_tag("another").await?;
        link.set_latency(LATENCY);
        let trips = round_trips(async { Ok(writer.invalidate_tag("all").await?) }).await?;

        sleep(LATENCY).await;
        let (loads, sample) = (setup.origin.loads(), keys.iter().step_by(100).cloned().collect());
        products.fill(&sample).await?;
        ensure!(setup.origin.loads() - loads == 1_000, "entries outlived their tag");
        Ok(trips)
    })?;
    let work = "Invalidating a tag on 100,000 entries, round trips";
    Ok(Line::alone(work, trips, Unit::COUNT, Target::AtMost(2.0)))
}

/// The logs of tags fill and are cut back in turn, so peaks are compared.
fn many_tags() -> Result<Vec<Line>> {
    const STEP: u64 = 10_000;
    let stage = Stage::on_one_thread()?;
    let (client, products) = stage.run(tagged_keyspace(&stage.setup()))?;

    stage.run(products.fill(&keys(0..1).into()))?;
    let (mut heap, mut in_process, mut in_redis) = (0.0, Vec::new(), Vec::new());
    let empty = stage.info("used_memory")?;
    for step in 0..100 {
        let ((), growth) = stage.weigh(async {
            invalidate_tags(&client, step * STEP..(step + 1) * STEP).await?;
            if step == 99 {
                // The log keeps each line for 30 s, and until the next watermark.
                sleep(Duration::from_secs(45)).await;
            }
            Ok(())
        })?;
        heap += growth;
        in_process.push(heap / 1e6);
        in_redis.push((stage.info("used_memory")? - empty) / 1e6);
    }

    let lines = [("the process", in_process), ("Redis", in_redis)].map(|(place, megabytes)| {
        let work = |what| format!("A million tags invalidated, memory in {place}: {what}");
        let (first, second) = megabytes.split_at(50);
        let rise = peak(second) / peak(first);
        [
            Line::alone(work("once idle"), second[49], Unit::MEGABYTES, Target::None),
            Line::alone(work("second half over first"), rise, Unit::TIMES, Target::AtMost(1.1)),
        ]
    });
    Ok(lines.into_iter().flatten().collect())
}

async fn invalidate_tags(client: &Client, numbers: Range<u64>) -> Result<()> {
    let invalidate = |number| async move {
        let delivery = client.invalidate_tag(&format!("tag-{number:07}")).await?;
        ensure!(delivery == Delivery::Confirmed, "Redis did not confirm an invalidation");
        Ok(())
    };
    stream::iter(numbers).map(invalidate).buffer_unordered(256).try_collect().await
}
