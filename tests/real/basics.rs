//! The read and write paths for single keys: one load for everyone, no invalidated value back, and
//! no wrong value whatever Redis holds.

mod alone;
mod application;
mod cancellation;
mod changes;
mod child;
mod derived_keys;
mod entries;
mod fast_path;

mod keys;
mod leases;
mod lifetimes;
mod loads;
mod nesting;
mod races;
mod rules;
mod runtimes;
mod stored_by_0_1_0;
mod subscription;
mod tap;
mod teardown;
mod traffic;
mod values;
#[cfg(target_os = "linux")]
mod wall_clock;
