//! `cargo xtask compat`: builds what `tools/compat` compares, and runs it.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;

use crate::released;
use crate::run::{cargo, packages, run, workspace};
use crate::server::ServerChoice;

const LISTING: &str = "tools/compat/released-api.txt";
const INSTANCE_SOURCE: &str = "tools/compat/examples/instance.rs";

#[derive(Args)]
pub(crate) struct Compat {
    #[command(flatten)]
    server: ServerChoice,
    /// Write the listing of the released API anew, as after a release, and check nothing
    #[arg(long, conflicts_with = "cases")]
    record: bool,
    /// Run only the side-by-side cases whose names contain this, and leave the API out
    cases: Option<OsString>,
}

impl Compat {
    pub(crate) fn run(self) -> Result<()> {
        let released = released::export()?;
        // The whole workspace is selected, here and below, so that dependencies get the features
        // that they have in `cargo xtask test` and are not built again.
        let build = ["build", "--all-features", "--bin", "compat", "--example", "compat-instance"];
        run(cargo_in(workspace()).args(build))?;
        if self.record {
            return run(api_command(&released)?.arg("--record"));
        }
        if self.cases.is_none() {
            run(&mut api_command(workspace())?)?;
        }
        run(Command::new(target().join("debug/compat"))
            .arg("side-by-side")
            .arg(build_released_instance(&released)?)
            .arg(target().join("debug/examples/compat-instance"))
            .args(self.cases)
            .env("REDIS_SERVER", self.server.find_or_install()?))
    }
}

/// The command that holds the API of the tree at `root` against the listing.
fn api_command(root: &Path) -> Result<Command> {
    let mut api = Command::new(target().join("debug/compat"));
    api.arg("api").arg("--listing").arg(workspace().join(LISTING));
    api.arg("--default-features").arg(rustdoc_json(root, "default", &[])?);
    api.arg("--all-features").arg(rustdoc_json(root, "all", &["--all-features"])?);
    let seawall = packages(root)?.into_iter().find(|package| package["name"] == "seawall");
    let seawall = seawall.context("the workspace has no package `seawall`")?;
    api.args(seawall["features"].as_object().context("cargo lists no features")?.keys());
    Ok(api)
}

/// Has rustdoc describe the `seawall` crate, and returns the file.
fn rustdoc_json(root: &Path, name: &str, features: &[&str]) -> Result<PathBuf> {
    // A stable rustdoc writes JSON only with RUSTC_BOOTSTRAP. Build scripts watch that variable, so
    // giving it to Cargo would rebuild the dependencies. This launcher gives it to rustdoc alone.
    let directory = target().join("compat");
    let launcher = directory.join("rustdoc");
    fs::create_dir_all(&directory)?;
    fs::write(&launcher, "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\"\n")?;
    fs::set_permissions(&launcher, Permissions::from_mode(0o755))?;

    // Cargo does not know of the JSON, and would skip rustdoc if it found up-to-date HTML.
    let html = target().join("doc/seawall");
    if html.exists() {
        fs::remove_dir_all(html)?;
    }
    run(cargo_in(root)
        .args(["rustdoc", "--package", "seawall", "--lib"])
        .args(features)
        .args(["--", "-Zunstable-options", "--output-format=json"])
        .env("RUSTDOC", launcher))?;
    let json = directory.join(format!("{name}.json"));
    fs::rename(target().join("doc/seawall.json"), &json).context("rustdoc wrote no JSON")?;
    Ok(json)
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
