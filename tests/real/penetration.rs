//! Reads of keys that do not exist stay away from the origin, and no real key is ever refused.

mod absences;
mod callers;
mod filtered;
mod losses;
mod outages;
mod processes;
mod rebuilds;
mod rejections;
mod settings;
mod upkeep;

use seawall_tests::PATIENCE;
use std::time::Duration;

use crate::instance::RECORD;

const SECOND: Duration = Duration::from_secs(1);

const FILTER: &str = "shop:#filter:{shop:row}";
const NEXT: &str = "shop:#filter-next:{shop:row}";
const UPLOAD: &str = "shop:#filter-upload:{shop:row}";

/// Ids that no row has.
fn unknown_ids(seed: u64, count: usize) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| rng.u64(1 << 40..)).collect()
}
