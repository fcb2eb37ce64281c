//! The measurements. Each starts servers of its own and returns lines for the report.

mod batch;
mod build_time;
mod burst;
mod change_log;
mod churn;
mod cold_miss;
mod compression;
mod derived;
mod filter;
mod frozen;
mod growth;
mod hit_ratio;
mod idle;
mod invalidation;
mod l1_hit;
mod l2_hit;
mod miss;
mod overhead;
mod service;
mod settling;
mod stampede;
mod tags;
mod traces;
mod wrappers;

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use crate::report::Line;

/// A measurement that can be run by name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Row {
    /// Four instances with reads and writes
    Service,
    /// L1 hits on one key
    Hot,
    /// L1 hits over 100,000 keys
    Zipf,
    /// L1 hits on pages of 100 rows, beside writes
    Derived,
    /// A hit through `#[seawall::cached]`
    Attribute,
    /// `wrk` on a cached route
    Route,
    /// A miss without Redis
    Miss,
    /// The share of reads that a small L1 answers
    HitRatio,
    /// The hit ratio on real access traces and on hard patterns
    Traces,
    /// How soon a full L1 takes in a new working set
    Settling,
    /// The heap while large values pass through a small L1
    Churn,
    /// L2 hits with L1 off
    L2,
    /// The same on a Cluster
    L2Cluster,
    /// A large value in Redis, compressed and not
    Compression,
    /// A client and keyspaces that nobody uses
    Idle,
    /// The debug build of a program with ten value types
    BuildTime,
    /// Round trips in a miss
    ColdMiss,
    /// 2,000 reads of one cold key
    Stampede,
    /// How soon another instance forgets a key
    Invalidation,
    /// What a busy fleet, an idle instance and a freeze cost beside the last release
    ChangeLog,
    /// Bytes per entry
    Overhead,
    /// Ten times the keys, keyspaces and instances
    Growth,
    /// 100 keys in one call
    Batch,
    /// A million keys in one call, and 700,000 reads at once
    Burst,
    /// A Bloom filter of a million keys
    Filter,
    /// One tag on many entries, and many tags
    Tags,
    /// A minute against a frozen Redis
    Frozen,
    /// L2 hits under a tracing subscriber. It is last, because the subscriber stays
    L2Traced,
}

impl Row {
    pub(crate) fn run(self, trace_files: &[PathBuf]) -> Result<Vec<Line>> {
        match self {
            Self::Service => service::run(),
            Self::Attribute => wrappers::attribute(),
            Self::Route => wrappers::route(),
            Self::Miss => miss::run(),
            Self::Burst => burst::run(),
            Self::Hot => l1_hit::hot(),
            Self::Zipf => l1_hit::zipf(),
            Self::Derived => derived::run(),
            Self::HitRatio => hit_ratio::run(),
            Self::Traces => traces::run(trace_files),
            Self::Settling => settling::run(),
            Self::Churn => churn::run(),
            Self::L2 => l2_hit::on_one_server(),
            Self::L2Cluster => l2_hit::on_a_cluster(),
            Self::L2Traced => l2_hit::traced(),
            Self::Compression => compression::run(),
            Self::BuildTime => build_time::run(),
            Self::Idle => idle::run(),
            Self::ColdMiss => cold_miss::run(),
            Self::Stampede => stampede::run(),
            Self::Invalidation => invalidation::run(),
            Self::ChangeLog => change_log::run(),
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
