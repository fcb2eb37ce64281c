//! The simulator's own tests. The scenarios that run in it are in `tests/simulated`.

mod command;
mod model;
