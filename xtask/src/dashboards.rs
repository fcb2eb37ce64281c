//! `cargo xtask dashboards`. The work is in `ops/check`, so that xtask itself builds quickly.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use which::which;

use crate::install::{from_apt, from_homebrew, tools};
use crate::run::{cargo, run};
use crate::server::ServerChoice;

const PROGRAMS: [&str; 2] = ["prometheus", "promtool"];

#[derive(Args)]
pub(crate) struct Dashboards {
    #[command(flatten)]
    server: ServerChoice,
}

impl Dashboards {
    pub(crate) fn run(self) -> Result<()> {
        let programs = match PROGRAMS.map(which) {
            [Ok(prometheus), Ok(promtool)] => [prometheus, promtool],
            _ => {
                let prefix = install().context("cannot get Prometheus; put it on the PATH")?;
                PROGRAMS.map(|program| prefix.join("bin").join(program))
            }
        };
        run(cargo()
            .args(["run", "--package", "seawall-ops-check", "--"])
            .args(programs)
            .env("REDIS_SERVER", self.server.find_or_install()?))
    }
}

fn install() -> Result<PathBuf> {
    let prefix = tools().join("prometheus");
    if PROGRAMS.iter().all(|program| prefix.join("bin").join(program).is_file()) {
        return Ok(prefix);
    }
    eprintln!("There is no Prometheus on the PATH. Getting one. No service is started.");
    // conda-forge's package lacks promtool.
    if which("apt-get").is_err() {
        return from_homebrew("prometheus");
    }
    from_apt(&["prometheus"], "usr/bin", &PROGRAMS, &prefix)?;
    Ok(prefix)
}
