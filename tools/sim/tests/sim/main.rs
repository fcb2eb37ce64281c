//! The simulator's own tests, and the scenarios that run in it.

mod bursts;
mod command;
mod deadlines;
mod diagnosis;
mod faults;
mod fleet;
mod found;
mod hot_writes;
mod idle;
mod journal;
mod local;
mod model;
mod nesting;
mod overrides;
mod partitions;
mod reconfigure;
mod rollouts;
mod savings;
mod scoped;
mod service;
mod shadow;
mod tokens;
mod verify;
