//! The `seawall` command and the recipes for other languages, against real servers.

mod doctor;
mod failures;
mod inspect;
mod invalidate;
mod recipes;
mod service;
mod steering;
mod tool;

/// A deadline that a busy machine does not reach, and that is well short of `l1_ttl`.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(20);
