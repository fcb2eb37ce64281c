//! The scenarios that run against real servers. They are one program, because each would otherwise
//! compile and link the same code again.

mod avalanche;
mod basics;
mod batches;
mod breakdown;
mod buses;
mod deployments;
mod freshness;
mod instance;
mod operate;
mod penetration;
