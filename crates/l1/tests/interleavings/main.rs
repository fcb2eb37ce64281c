//! Hits on one thread against an invalidation on another, in orders that shuttle chooses.
//!
//! The level's own source files are compiled into this program. Two modules are replaced: `sync`,
//! so that shuttle can switch threads at every lock and atomic, and `store`, because it cannot do so
//! inside moka. The program has no test harness, which would also run those files' unit tests.

#![allow(dead_code, unreachable_pub, unused_imports, reason = "only a part of the library is used")]

#[path = "../../src/contents.rs"]
mod contents;
#[path = "../../src/entry.rs"]
mod entry;
#[path = "../../src/flights.rs"]
mod flights;
#[path = "../../src/front.rs"]
mod front;
#[path = "../../src/history.rs"]
mod history;
#[path = "../../src/hit_path.rs"]
mod hit_path;
#[path = "../../src/joining.rs"]
mod joining;
#[path = "../../src/level.rs"]
mod level;
#[path = "../../src/lookups.rs"]
mod lookups;
#[path = "../../src/mirror.rs"]
mod mirror;
#[path = "../../src/names.rs"]
mod names;
#[path = "../../src/terms.rs"]
mod terms;
#[path = "../../src/trust.rs"]
mod trust;
#[path = "../../src/versions.rs"]
mod versions;
#[path = "../../src/watchlist.rs"]
mod watchlist;

mod race;
mod store;
mod sync;

use foldhash::quality::SeedableRandomState as KeyHasher;
use shuttle::scheduler::RandomScheduler;
use shuttle::{Config, Runner};

use crate::entry::{AnyValue, KeyId};
use crate::names::Dependencies;
use crate::race::{Invalidation, Start};

const SEED: u64 = 1;
const SCHEDULES: usize = 500;

fn main() {
    // The front table draws its samples from this.
    fastrand::seed(SEED);
    for invalidation in [Invalidation::Key, Invalidation::Clear, Invalidation::Tag] {
        for start in [Start::LookingUp, Start::Loading, Start::Stored, Start::InFrontTable] {
            println!("no old value after the invalidation returns: {invalidation:?}, {start:?}");
            let mut config = Config::new();
            // A debug build makes the level's version counters on the stack.
            config.stack_size = 4 << 20;
            Runner::new(RandomScheduler::new_from_seed(SEED, SCHEDULES), config)
                .run(move || race::no_old_value_after(invalidation, start));
        }
    }
}
