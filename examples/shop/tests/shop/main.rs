//! The shop as its users meet it: real processes, reached over HTTP.

mod fleet;
mod lifecycle;
mod requests;
mod service;
mod telemetry;

use seawall_tests::PATIENCE;
