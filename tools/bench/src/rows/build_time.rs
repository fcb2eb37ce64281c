//! What keyspaces add to the debug build of a program's own crate.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;

const PROGRAM: &str = include_str!("../../program/service.rs");

pub(super) fn run() -> Result<Vec<Line>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let programs = [
        (Contestant::Seawall, lay_out(&root, "current", "crates/seawall")?),
        (Contestant::Released, lay_out(&root, "released", "target/released/crates/seawall")?),
    ];
    let without = interleave(&programs, 3, |program, _| build(program, &[]))?;
    let with = interleave(&programs, 3, |program, _| build(program, &["--features", "keyspaces"]))?;
    let ratios = with.iter().zip(&without).map(|(with, without)| (with.0, with.1 / without.1));
    let work = "A debug build with ten keyspaces";
    Ok(vec![
        Line::new(
            format!("{work}, over one with none"),
            ratios.collect(),
            Unit::TIMES,
            Target::AtMost(4.0),
        ),
        Line::new(format!("{work}: processor time"), with, Unit(" s", 1), Target::None),
    ])
}

fn lay_out(root: &Path, name: &str, library: &str) -> Result<PathBuf> {
    let (directory, library) = (root.join("target/build-time").join(name), root.join(library));
    let manifest = format!(
        r#"[package]
name = "{name}"
edition = "2024"

[workspace]

[features]
keyspaces = []

[dependencies]
seawall = {{ path = {library:?} }}
serde = {{ version = "1", features = ["derive"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
"#
    );
    fs::create_dir_all(directory.join("src"))?;
    fs::write(directory.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), directory.join("Cargo.lock"))?;
    Ok(directory)
}

/// Builds the program's own crate from nothing, and returns the seconds of processor time that Cargo,
/// the compiler and the linker took. The first call also builds its dependencies.
fn build(program: &Path, arguments: &[&str]) -> Result<f64> {
    let seconds = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        anyhow::Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    fs::write(program.join("src/main.rs"), PROGRAM)?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--target-dir", "../target"]).args(arguments);
    cargo.env("CARGO_INCREMENTAL", "0").env_remove("CARGO_PROFILE_DEV_DEBUG");
    let before = seconds()?;
    ensure!(cargo.current_dir(program).status()?.success(), "the program does not build");
    Ok(seconds()? - before)
}
