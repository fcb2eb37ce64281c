//! What an entry costs beyond its value.

use anyhow::{Context, Result, ensure};
use peers::workload::{Product, keys};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::stage::Stage;

const ENTRIES: u64 = 50_000;

pub(super) fn run() -> Result<Vec<Line>> {
    let (mut in_redis, mut in_l1) = (Vec::new(), Vec::new());
    for &contestant in Contestant::WITH_BOTH {
        in_redis.push((contestant, bytes_over_payload(contestant).context(contestant)?));
    }
    for &contestant in Contestant::WITH_L1 {
        let bytes = heap_with(contestant, ENTRIES)? - heap_with(contestant, 1)?;
        in_l1.push((contestant, bytes / (ENTRIES - 1) as f64));
    }
    let target = Target::AtMostAbove(100.0, Contestant::Moka);
    Ok(vec![
        Line::new("Entry in Redis, over its payload", in_redis, Unit::BYTES, Target::AtMost(64.0)),
        Line::new("Entry in L1, with its value", in_l1, Unit::BYTES, target),
    ])
}

fn bytes_over_payload(contestant: Contestant) -> Result<f64> {
    const ID: u64 = 1_234_567;
    let stage = Stage::new()?;
    stage.run(async {
        let instance = contestant.open(&stage.setup()).await?;
        instance.fill(&keys(ID..ID + 1).into()).await?;
        let mut stored = 0;
        for name in stage.server.keys("*").await {
            if stage.server.command([&b"TYPE"[..], &name]).await.text() == "string" {
                stored += stage.server.command([&b"STRLEN"[..], &name]).await.integer();
            }
        }
        ensure!(stored > 0, "the entry is not in Redis");
        Ok(stored as f64 - contestant.payload_bytes(&Product::new(ID))? as f64)
    })
}

/// The heap of a new instance that holds this many entries.
pub(super) fn heap_with(contestant: Contestant, entries: u64) -> Result<f64> {
    let (stage, keys) = (Stage::on_one_thread()?, keys(0..entries).into());
    let filled = stage.weigh(async {
        let instance = contestant.open(&stage.setup()).await?;
        instance.fill(&keys).await?;
        Ok(instance)
    });
    Ok(filled.context(contestant)?.1)
}
