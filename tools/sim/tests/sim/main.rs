//! The simulator's own tests, and the scenarios that run in it.

mod command;
mod faults;
mod found;
mod model;
