//! `cargo xtask drill`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::run::{cargo, run};
use crate::server::ServerChoice;

#[derive(Args)]
pub(crate) struct Drill {
    #[command(flatten)]
    server: ServerChoice,
    /// Arguments for the drill, such as `--write-docs` or `--help`
    #[arg(last = true)]
    drill_arguments: Vec<OsString>,
}

impl Drill {
    pub(crate) fn run(self) -> Result<()> {
        run(cargo()
            .args(["run", "--release", "--package", "seawall-drill", "--"])
            .args(self.drill_arguments)
            .env("REDIS_SERVER", self.server.find_or_install()?))
    }
}
