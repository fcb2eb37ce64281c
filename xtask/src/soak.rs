//! `cargo xtask soak`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::run::{cargo, run};
use crate::server::ServerChoice;

#[derive(Args)]
pub(crate) struct Soak {
    #[command(flatten)]
    server: ServerChoice,
    /// Decides the operations and the faults [default: 1]
    #[arg(long)]
    seed: Option<OsString>,
    /// How long to run, such as 30s or 10m [default: 1m]
    #[arg(long)]
    duration: Option<OsString>,
    /// single, sentinel or cluster [default: single]
    #[arg(long)]
    topology: Option<OsString>,
    /// Make thousands of reads and hundreds of writes a second, in a release build
    #[arg(long)]
    busy: bool,
    /// strict or eventual: give every commit an intent, and have an outside judge test each key for
    /// linearizability
    #[arg(long, value_name = "LEVEL")]
    registers: Option<OsString>,
    /// Also write the history to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    save: Option<OsString>,
    /// Check a saved history, and run nothing
    #[arg(long, value_name = "FILE")]
    check: Option<OsString>,
}

impl Soak {
    pub(crate) fn run(self) -> Result<()> {
        let mut soak = cargo();
        soak.args(["run", "--quiet", "--package", "seawall-soak"]);
        // At the usual pace a run mostly waits, and debug assertions are more checks.
        soak.args(if self.busy { &["--release", "--", "--busy"][..] } else { &["--"] });
        if self.check.is_none() {
            soak.env("REDIS_SERVER", self.server.find_or_install()?);
        }
        let absolute = |file: Option<OsString>| file.map(std::path::absolute).transpose();
        for (option, value) in [
            ("--seed", self.seed),
            ("--duration", self.duration),
            ("--topology", self.topology),
            ("--registers", self.registers),
            ("--save", absolute(self.save)?.map(Into::into)),
            ("--check", absolute(self.check)?.map(Into::into)),
        ] {
            soak.args(value.into_iter().flat_map(|value| [option.into(), value]));
        }
        run(&mut soak)
    }
}
