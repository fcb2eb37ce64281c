//! The time of a miss without Redis, whose loader yields once.

use std::sync::Arc;

use anyhow::Result;
use peers::workload::keys;
use peers::{Setup, in_process};

use super::l1_hit::NANOSECONDS;
use crate::contestant::Contestant;
use crate::report::{Line, Target};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

const READS: u64 = 50_000;

pub(super) fn run() -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let setup = Setup { l1_capacity: 10_000, ..stage.setup() };
    let open = |who: Contestant| anyhow::Ok((who, stage.run(who.open_without_redis(&setup))?));
    let moka = (Contestant::Moka, in_process::moka_with_flights(&setup));
    let figures = interleave(
        &[open(Contestant::Seawall)?, open(Contestant::Released)?, moka],
        7,
        |instance, round| {
            let unread = Arc::from(keys(round as u64 * READS..(round as u64 + 1) * READS));
            Ok(stage.run(seconds(instance.read_in_tasks(&unread, 1)))? * 1e9 / READS as f64)
        },
    )?;
    let work = "A miss without Redis, beside moka's `try_get_with`";
    Ok(vec![Line::new(work, figures, NANOSECONDS, Target::AtMostTimes(1.5, Contestant::Moka))])
}
