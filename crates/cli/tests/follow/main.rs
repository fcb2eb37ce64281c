//! `seawall follow` as a process, between a real PostgreSQL and a real Redis.

mod clears;
mod failures;
mod process;
mod rows;
mod setup;
mod stage;

/// A deadline that a busy machine does not reach, and that is short of `l1_ttl`.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(40);
