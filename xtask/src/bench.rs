//! `cargo xtask bench`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::released;
use crate::run::{cargo, run};
use crate::server::ServerChoice;

/// The benchmark is a workspace of its own, which keeps its peers out of every other build.
pub(crate) const MANIFEST: &str = "tools/bench/Cargo.toml";

#[derive(Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    server: ServerChoice,
    /// The rows to run, by their names in tools/bench/README.md [default: all], and
    /// `--trace FILE` for each access trace
    #[arg(allow_hyphen_values = true)]
    rows: Vec<OsString>,
}

impl Bench {
    pub(crate) fn run(self) -> Result<()> {
        // It is one of the contestants.
        released::export()?;
        let mut bench = cargo();
        bench.args(["run", "--release", "--manifest-path", MANIFEST, "--"]).args(self.rows);
        run(bench.env("REDIS_SERVER", self.server.find_or_install()?))
    }
}
