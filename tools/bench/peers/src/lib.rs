//! The workload, and every cache that seawall is measured against, each with its set-up.
//!
//! The peers take minutes to compile. This crate does not depend on seawall and hands them out as
//! trait objects, so a change to seawall does not compile them again.

pub mod accelerator;
pub mod amalgam;
pub mod grouped_fred;
pub mod hand_rolled;
pub mod in_process;
mod instance;
pub mod multi_tier;
pub mod raw_fred;
pub mod workload;

use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
pub use instance::{AnyCache, Cache, Instance};

use crate::workload::Origin;

/// seawall's default, which every cache gets.
const TTL: Duration = Duration::from_secs(30 * 60);

/// An instance that is connecting.
pub type Opening<'a> = BoxFuture<'a, Result<Instance>>;

/// What every cache is given.
#[derive(Clone)]
pub struct Setup {
    /// Always passed on: left to themselves, the peers connect to the default port.
    pub url: String,
    /// Zero is no L1.
    pub l1_capacity: u64,
    /// Whether more keys are read than L1 has room for.
    pub overflows: bool,
    /// Whether a cache that has the choice is indexed by text, and not by integers.
    pub text_keys: bool,
    pub origin: &'static Origin,
}

impl Setup {
    pub fn new(url: String) -> Self {
        Self {
            url,
            l1_capacity: 100_000,
            overflows: false,
            text_keys: false,
            origin: Origin::new(Duration::ZERO),
        }
    }
}
