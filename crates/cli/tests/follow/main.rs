//! `seawall follow` as a process, between a real database and a real Redis.

mod either;
mod mysql;
mod postgres;
mod process;
mod shelf;
mod stage;

/// A deadline that a busy machine does not reach, and that is short of `l1_ttl`.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(40);
