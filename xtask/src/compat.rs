//! `cargo xtask compat`: builds what `tools/compat` compares, and runs it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::Args;

use crate::released;
use crate::run::{cargo, run, workspace};
use crate::server::ServerChoice;

const INSTANCE_SOURCE: &str = "tools/compat/examples/instance.rs";

#[derive(Args)]
pub(crate) struct Compat {
    #[command(flatten)]
    server: ServerChoice,
    /// Run only the cases whose names contain this
    cases: Option<OsString>,
}

impl Compat {
    pub(crate) fn run(self) -> Result<()> {
        let released = released::export()?;
        // The whole workspace is selected, here and below, so that dependencies get the features
        // that they have in `cargo xtask test` and are not built again.
        let build = ["build", "--all-features", "--bin", "compat", "--example", "compat-instance"];
        run(cargo_in(workspace()).args(build))?;
        run(Command::new(target().join("debug/compat"))
            .arg(build_released_instance(&released)?)
            .arg(target().join("debug/examples/compat-instance"))
            .args(self.cases)
            .env("REDIS_SERVER", self.server.find_or_install()?))
    }
}

/// Builds the instance program as an example of the released `seawall` crate.
fn build_released_instance(released: &Path) -> Result<PathBuf> {
    let source = fs::read(workspace().join(INSTANCE_SOURCE))?;
    let copy = released.join("crates/seawall/examples/released-instance.rs");
    if fs::read(&copy).ok().as_ref() != Some(&source) {
        fs::write(copy, source)?;
    }
    run(cargo_in(released).args(["build", "--all-features", "--example", "released-instance"]))?;
    Ok(target().join("debug/examples/released-instance"))
}

/// Both trees build into one directory, so that they share their dependencies.
fn cargo_in(root: &Path) -> Command {
    let mut cargo = cargo();
    cargo.current_dir(root).env("CARGO_TARGET_DIR", target());
    cargo
}

fn target() -> PathBuf {
    workspace().join("target")
}
