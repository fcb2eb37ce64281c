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
    /// Also print what the clients log in that run
    #[arg(long, requires = "seed")]
    log: bool,
    /// strict or eventual: give every commit an intent, and have an outside judge test each key for
    /// linearizability
    #[arg(long, value_name = "LEVEL")]
    registers: Option<OsString>,
    /// The first seed [default: 1]
    #[arg(long)]
    from: Option<OsString>,
    /// How many seeds to run [default: those of CI]
    #[arg(long)]
    seeds: Option<OsString>,
    /// Start no further seed after this long, such as 30s or 10m
    #[arg(long)]
    duration: Option<OsString>,
    /// Remove one mechanism at a time from a copy of the library, and check that the simulator notices.
    /// With a name, only those that contain it
    #[arg(long, conflicts_with_all = ["seed", "from", "seeds", "duration"])]
    #[arg(num_args = 0..=1, default_missing_value = "", value_name = "NAME")]
    removals: Option<String>,
    /// Run the scripted scenarios of tests/simulated, optimized and at their full size
    #[arg(long, exclusive = true)]
    scenarios: bool,
}

impl Sim {
    pub(crate) fn run(self) -> Result<()> {
        if let Some(name) = &self.removals {
            return removals::check(name);
        }
        if self.scenarios {
            return run(cargo().env("SEAWALL_TEST_FULL_SIZE", "1").args([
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
            ("--registers", self.registers),
            ("--from", self.from),
            ("--seeds", self.seeds),
            ("--duration", self.duration),
        ] {
            sim.args(value.into_iter().flat_map(|value| [option.into(), value]));
        }
        run(sim.args(self.log.then_some("--log")))
    }
}
