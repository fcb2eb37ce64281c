//! The harness does what the scenarios rely on, on whichever server it is given.

mod deployment;
mod link;
mod origin;
mod server;

const SOON: std::time::Duration = std::time::Duration::from_secs(20);
