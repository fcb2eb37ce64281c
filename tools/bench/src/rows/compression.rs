//! A JSON document of 17 kB in Redis, with and without compression.

use std::convert::Infallible;

use anyhow::{Context, Result};
use seawall::{Codec, Compression};
use serde_json::{Value, json};

use crate::report::{Line, Target, Unit};
use crate::rounds::median;
use crate::stage::{Stage, seconds};
use crate::subject;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    stage.run(async {
        let (client, mut entrants) = (subject::client(&stage.setup()).await?, Vec::new());
        for (name, compression) in [("plain", Compression::None), ("zstd", Compression::Zstd)] {
            let builder = client.keyspace::<u64, Value>(name).codec(Codec::Json).l1_capacity(0);
            let load = |_| async { Ok::<_, Infallible>(Some(document())) };
            entrants.push((name, builder.compression(compression).loader(load).build()?, vec![]));
        }
        for _ in 0..2_000 {
            for (_, pages, times) in &mut entrants {
                times.push(seconds(async { pages.get(&1).await?.context("no value") }).await?);
            }
        }

        let mut lines = Vec::new();
        for (name, _, times) in entrants {
            let key = format!("seawall:{name}:1");
            let bytes = stage.server.command(["STRLEN", &key]).await.integer() as f64;
            let work = |what| format!("17 kB of JSON, {name}: {what}");
            let time = median(times) * 1e6;
            lines.push(Line::alone(work("bytes in Redis"), bytes, Unit::BYTES, Target::None));
            lines.push(Line::alone(work("a hit in L2"), time, Unit(" µs", 0), Target::None));
        }
        Ok(lines)
    })
}

/// A page of search results. Its ids, numbers and choice of words are random.
fn document() -> Value {
    const WORDS: [&str; 12] = [
        "enamel", "kettle", "green", "steel", "two", "litre", "pan", "oak", "board", "linen",
        "cup", "set",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let item = |_| {
        let words = Vec::from_iter((0..8).map(|_| WORDS[random.usize(..WORDS.len())]));
        json!({
            "id": format!("{:032x}", random.u128(..)),
            "title": words.join(" "),
            "price_cents": random.u32(100..100_000),
            "stock": random.u32(..500),
            "listed": random.bool(),
            "updated_at": 1_700_000_000_000 + random.u64(..1 << 32),
        })
    };
    (0..100).map(item).collect()
}
