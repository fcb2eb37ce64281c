//! The shop as its users meet it: real processes, reached over HTTP.

mod fleet;
mod lifecycle;
mod requests;
mod service;
mod telemetry;

use std::time::Duration;

/// How long a test waits for anything.
const PATIENCE: Duration = Duration::from_secs(30);
