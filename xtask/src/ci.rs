//! `cargo xtask ci`: every check but the tests.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use which::which;

use crate::install::{from_conda_forge, tools};
use crate::run::{cargo, output, run, workspace};
use crate::server::ServerChoice;
use crate::{bench, structure};

pub(crate) fn run_checks(server: &ServerChoice) -> Result<()> {
    structure::check()?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["fmt", "--check", "--manifest-path", bench::MANIFEST]))?;
    run(cargo().args(["clippy", "--all-targets", "--all-features", "--", "-D", "warnings"]))?;
    run(cargo()
        .args(["clippy", "--manifest-path", bench::MANIFEST, "--workspace", "--all-targets"])
        // The same directory, to reuse the dependencies that the two workspaces share.
        .args(["--target-dir", "target", "--", "-D", "warnings"]))?;
    // Alone, because the other members of the workspace turn its optional features on.
    run(cargo().args(["check", "--package", "seawall"]))?;
    check_without_tls(server)?;
    check_one_tls_provider()?;
    // The library's crates only, which lets it reuse what the check above built.
    run(cargo()
        .args(["doc", "--no-deps", "--all-features"])
        .args(structure::library_packages()?.iter().flat_map(|name| ["--package", name]))
        .env("RUSTDOCFLAGS", "-D warnings"))?;
    run(Command::new(cargo_deny()?)
        .args(["check", "licenses", "bans", "sources"])
        .current_dir(workspace()))
}

/// A service whose other dependencies conflict with rustls must be able to leave it out.
fn check_without_tls(server: &ServerChoice) -> Result<()> {
    let without = ["--package", "seawall", "--no-default-features"];
    let tree =
        output(cargo().arg("tree").args(without).args(["--edges", "no-dev", "--prefix", "none"]))?;
    let found = tree.lines().find(|line| line.contains("rustls") || line.starts_with("ring "));
    ensure!(found.is_none(), "without the feature `tls`, seawall depends on {found:?}");
    let mut test = cargo();
    test.arg("test").args(without).args(["--test", "without_tls"]);
    run(test.env("REDIS_SERVER", server.find_or_install()?))
}

/// With a second provider linked, other code in a service that leaves the choice to rustls panics.
fn check_one_tls_provider() -> Result<()> {
    let tree = output(cargo().args(["tree", "--package", "seawall-cli", "--edges", "no-dev"]))?;
    ensure!(!tree.contains("aws-lc"), "a follower depends on aws-lc-rs beside ring");
    Ok(())
}

fn cargo_deny() -> Result<PathBuf> {
    let prefix = tools().join("cargo-deny");
    let installed = prefix.join("bin/cargo-deny");
    if let Ok(found) = which("cargo-deny").or_else(|_| which(&installed)) {
        return Ok(found);
    }
    eprintln!("There is no cargo-deny on the PATH. Getting it from conda-forge.");
    from_conda_forge("cargo-deny", &prefix)
        .context("cannot get cargo-deny; `cargo install --locked cargo-deny` also provides it")?;
    Ok(installed)
}
