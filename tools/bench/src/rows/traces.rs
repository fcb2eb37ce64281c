//! Real access traces, without Redis and with an origin that takes no time.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use peers::Setup;
use peers::workload::{Key, Origin};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

pub(super) fn run(files: &[PathBuf]) -> Result<Vec<Line>> {
    ensure!(!files.is_empty(), "it needs `--trace FILE`");
    let (stage, mut lines) = (Stage::new()?, Vec::new());
    for file in files {
        let trace = read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let name = file.file_prefix().unwrap_or_default().display();
        for l1_capacity in [2_500, 10_000] {
            let entrant = |who: &Contestant| (*who, (*who, Origin::instant()));
            let entrants = Vec::from_iter(Contestant::WITHOUT_REDIS.iter().map(entrant));
            let rounds = (2_000_000 / trace.len()).clamp(1, 15);
            let times = interleave(&entrants, rounds, |&(contestant, origin), _| {
                let setup = Setup { l1_capacity, origin, ..stage.setup() };
                let instance = stage.run(contestant.open_without_redis(&setup))?;
                Ok(stage.run(seconds(instance.read_in_tasks(&trace, 1)))? * 1e9
                    / trace.len() as f64)
            })?;
            let reads = ((rounds + 1) * trace.len()) as f64;
            let percent = |origin: &Origin| 100.0 * (1.0 - origin.loads() as f64 / reads);
            let hits = entrants.iter().map(|(who, (_, origin))| (*who, percent(origin))).collect();

            let work = |what| format!("`{name}`, room for {l1_capacity}: {what}");
            let (fast, level) = (
                Target::AtMostTimes(2.0, Contestant::Moka),
                Target::AtMostBelow(1.0, Contestant::Moka),
            );
            lines.push(Line::new(work("time per read"), times, Unit(" ns", 0), fast));
            lines.push(Line::new(work("hit ratio"), hits, Unit("%", 1), level));
        }
    }
    Ok(lines)
}

fn read(file: &Path) -> Result<Arc<[Key]>> {
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut BufReader::new(File::open(file)?), &mut bytes)?;
    let (keys, rest) = bytes.as_chunks::<4>();
    ensure!(!keys.is_empty() && rest.is_empty(), "it is not a list of 32-bit keys");
    let key = |bytes: &[u8; 4]| Key { id: u32::from_be_bytes(*bytes).into(), text: String::new() };
    Ok(keys.iter().map(key).collect())
}
