//! The scenarios that run in the simulator: real clients on a paused clock, against a model of Redis.

mod bursts;
mod deadlines;
mod dependencies;
mod diagnosis;
mod faults;
mod fleet;
mod found;
mod freshness;
mod guard;
mod hot_writes;
mod idle;
mod journal;
mod local;
mod nesting;
mod overrides;
mod partitions;
mod reconfigure;
mod rollouts;
mod savings;
mod scoped;
mod service;
mod shadow;
mod shapes;
mod tokens;
mod verify;
mod writes;
