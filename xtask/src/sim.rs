//! `cargo xtask sim`.

mod removals;

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::run::{cargo, run};

#[derive(Args)]
pub(crate) struct Sim {
    /// Make this one run, and print its figures and its digest
    #[arg(long)]
    seed: Option<OsString>,
    /// The first seed [default: 1]
    #[arg(long)]
    from: Option<OsString>,
    /// How many seeds to run [default: those of CI]
    #[arg(long)]
    seeds: Option<OsString>,
    /// Start no further seed after this long, such as 30s or 10m
    #[arg(long)]
    duration: Option<OsString>,
    /// Remove one mechanism at a time from a copy of the library, and check that CI's seeds notice
    #[arg(long, conflicts_with_all = ["seed", "from", "seeds", "duration"])]
    removals: bool,
    /// Run the scripted scenarios of tests/simulated, at their full size
    #[arg(long, exclusive = true)]
    scenarios: bool,
    /// Try only so many of the removals. Each commit takes the next ones
    #[arg(long, requires = "removals", value_name = "COUNT")]
    in_turn: Option<usize>,
}

impl Sim {
    pub(crate) fn run(self) -> Result<()> {
        if self.removals {
            return removals::check(self.in_turn);
        }
        if self.scenarios {
            return run(cargo().args([
                "test",
                "--release",
                "--package",
                "seawall-tests",
                "--test",
                "simulated",
            ]));
        }
        let mut sim = cargo();
        sim.args(["run", "--release", "--quiet", "--package", "seawall-sim", "--"]);
        for (option, value) in [
            ("--seed", self.seed),
            ("--from", self.from),
            ("--seeds", self.seeds),
            ("--duration", self.duration),
        ] {
            sim.args(value.into_iter().flat_map(|value| [option.into(), value]));
        }
        run(&mut sim)
    }
}
