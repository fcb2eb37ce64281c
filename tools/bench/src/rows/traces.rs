//! The hit ratio on real access traces and on hard patterns, without Redis.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use peers::Setup;
use peers::workload::{Key, Origin, zipf};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::figure_of;
use crate::stage::Stage;

const ROOM: u64 = 2_500;
const READS: u64 = 400_000;

pub(super) fn run(files: &[PathBuf]) -> Result<Vec<Line>> {
    let (stage, mut lines) = (Stage::on_one_thread()?, Vec::new());
    for file in files {
        let trace = read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let name = format!("`{}`", file.file_prefix().unwrap_or_default().display());
        for room in [ROOM, 4 * ROOM] {
            lines.push(hit_ratio(&stage, &name, &trace, room)?);
        }
    }
    let popular = zipf(10 * ROOM, READS as usize, 1);
    let pattern = |id: &dyn Fn(u64, u64) -> u64| {
        Arc::from_iter(
            (0..).zip(&popular).map(|(read, it)| Key { id: id(read, it.id), text: String::new() }),
        )
    };
    for (name, trace) in [
        ("A loop over 1.5 times the room", pattern(&|read, _| read % (ROOM * 3 / 2))),
        ("A loop over 4 times the room", pattern(&|read, _| read % (4 * ROOM))),
        (
            "Zipf with scans",
            pattern(&|read, id| if read / (4 * ROOM) % 4 == 3 { READS + read } else { id }),
        ),
        ("Zipf whose keys shift", pattern(&|read, id| id + read / (16 * ROOM) * 10 * ROOM)),
    ] {
        lines.push(hit_ratio(&stage, name, &trace, ROOM)?);
    }
    Ok(lines)
}

fn hit_ratio(stage: &Stage, name: &str, trace: &Arc<[Key]>, l1_capacity: u64) -> Result<Line> {
    let percent = |contestant: &Contestant| {
        let setup = Setup { l1_capacity, origin: Origin::instant(), ..stage.setup() };
        stage.run(async {
            contestant.open_without_redis(&setup).await?.read_in_tasks(trace, 1).await
        })?;
        Ok((*contestant, 100.0 * (1.0 - setup.origin.loads() as f64 / trace.len() as f64)))
    };
    let figures = Contestant::WITHOUT_REDIS.iter().map(percent).collect::<Result<_>>()?;
    let is_moka_better =
        figure_of(&figures, Contestant::Moka) > figure_of(&figures, Contestant::QuickCache);
    let target = Target::AtMostBelow(
        1.0,
        if is_moka_better { Contestant::Moka } else { Contestant::QuickCache },
    );
    Ok(Line::new(
        format!("{name}, room for {l1_capacity}: hit ratio"),
        figures,
        Unit("%", 1),
        target,
    ))
}

fn read(file: &Path) -> Result<Arc<[Key]>> {
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut BufReader::new(File::open(file)?), &mut bytes)?;
    let (keys, rest) = bytes.as_chunks::<4>();
    ensure!(!keys.is_empty() && rest.is_empty(), "it is not a list of 32-bit keys");
    let key = |bytes: &[u8; 4]| Key { id: u32::from_be_bytes(*bytes).into(), text: String::new() };
    Ok(keys.iter().map(key).collect())
}
