//! The measurements. Each starts servers of its own and returns lines for the report.

mod batch;
mod cold_miss;
mod filter;
mod frozen;
mod growth;
mod hit_ratio;
mod invalidation;
mod l1_hit;
mod l2_hit;
mod overhead;
mod stampede;
mod tags;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::report::Line;

/// A measurement that can be run by name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Row {
    /// L1 hits on one key
    Hot,
    /// L1 hits over 100,000 keys
    Zipf,
    /// The share of reads that a small L1 answers
    HitRatio,
    /// L2 hits with L1 off
    L2,
    /// Round trips in a miss
    ColdMiss,
    /// 2,000 reads of one cold key
    Stampede,
    /// How soon another instance forgets a key
    Invalidation,
    /// Bytes per entry
    Overhead,
    /// Ten times the keys, keyspaces and instances
    Growth,
    /// 100 keys in one call
    Batch,
    /// A Bloom filter of a million keys
    Filter,
    /// One tag on many entries, and many tags
    Tags,
    /// A minute against a frozen Redis
    Frozen,
}

impl Row {
    pub(crate) fn run(self) -> Result<Vec<Line>> {
        match self {
            Self::Hot => l1_hit::hot(),
            Self::Zipf => l1_hit::zipf(),
            Self::HitRatio => hit_ratio::run(),
            Self::L2 => l2_hit::run(),
            Self::ColdMiss => cold_miss::run(),
            Self::Stampede => stampede::run(),
            Self::Invalidation => invalidation::run(),
            Self::Overhead => overhead::run(),
            Self::Growth => growth::run(),
            Self::Batch => batch::run(),
            Self::Filter => filter::run(),
            Self::Tags => tags::run(),
            Self::Frozen => frozen::run(),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no row is hidden").get_name())
    }
}
