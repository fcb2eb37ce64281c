//! `cargo xtask sim --removals`: shows that the simulator and its scenarios can fail.

mod table;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::table::{REMOVALS, Removal};
use crate::run::{cargo, output, packages, run, workspace};

/// Tries the removals whose names contain `name`.
pub(super) fn check(name: &str) -> Result<()> {
    let chosen = Vec::from_iter(REMOVALS.iter().filter(|removal| removal.name.contains(name)));
    ensure!(!chosen.is_empty(), "no removal has `{name}` in its name");
    let copy = copy_of_the_checkout()?;
    let mut missed = 0;
    println!("| Removed | Caught by |\n|---|---|");
    // That nothing fails without a removal is for `cargo xtask test` to show.
    for removal in chosen {
        let (source, file) = (removal.source()?, copy.join(removal.file));
        fs::write(&file, source.replace(removal.old, removal.new))?;
        let caught = match removal.scenario {
            Some(scenario) => failing_scenario(&copy, scenario),
            None => violation(&copy),
        };
        fs::write(&file, source)?;
        let caught = caught?;
        missed += usize::from(caught.is_none());
        println!("| {} | {} |", removal.name, caught.as_deref().unwrap_or("Nothing"));
    }

    ensure!(missed == 0, "{missed} of the removals were not caught");
    Ok(())
}

/// The first violation that CI's seeds find.
fn violation(copy: &Path) -> Result<Option<String>> {
    run(test_in(copy, "sim")?.arg("--no-run"))?;
    // Moved, so that nobody takes it for the checkout's.
    let simulator = copy.join("sim");
    fs::rename(workspace().join("target/debug/sim"), &simulator)
        .context("cannot move the simulator")?;
    let report = Command::new(simulator).output().context("cannot run the simulator")?.stdout;
    let report = String::from_utf8_lossy(&report);
    let after = |label| report.lines().find_map(|line| Some(line.split_once(label)?.1));
    Ok(after(", seed ")
        .zip(after("Violation: "))
        .map(|(seed, what)| format!("Seed {seed}: {what}")))
}

/// The first of the scenarios with this in their names that fails.
fn failing_scenario(copy: &Path, name: &str) -> Result<Option<String>> {
    run(test_in(copy, "simulated")?.arg("--no-run"))?;
    let report = test_in(copy, "simulated")?.arg(name).output().context("cannot run cargo")?.stdout;
    let report = String::from_utf8_lossy(&report);
    let failed =
        report.lines().find_map(|line| line.strip_prefix("---- ")?.strip_suffix(" stdout ----"));
    Ok(failed.map(|scenario| format!("`{scenario}`")))
}

impl Removal {
    /// The file as it is in the checkout, where `old` must stand exactly once.
    fn source(&self) -> Result<String> {
        let Self { name, file, old, .. } = self;
        let source = fs::read_to_string(workspace().join(file));
        let source = source.with_context(|| format!("removal \"{name}\": cannot read {file}"))?;
        let count = source.matches(old).count();
        ensure!(count == 1, "removal \"{name}\": {file} has `{old}` {count} times, and not once");
        Ok(source)
    }
}

/// Files that have not changed since the last time are left alone, so Cargo does not rebuild them.
fn copy_of_the_checkout() -> Result<PathBuf> {
    let copy = workspace().join("target/removals");
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let files = output(Command::new("git").args(list).current_dir(workspace()))?;
    for file in files.split_terminator('\0').filter(|file| workspace().join(file).is_file()) {
        let (bytes, target) = (fs::read(workspace().join(file))?, copy.join(file));
        if fs::read(&target).ok().as_ref() != Some(&bytes) {
            fs::create_dir_all(target.parent().expect("it is inside the copy"))?;
            fs::write(&target, bytes).with_context(|| format!("cannot write {target:?}"))?;
        }
    }
    Ok(copy)
}

/// Builds and runs one of the copy's test programs as `cargo xtask test` would, so that no dependency is built again. Our
/// own crates get other settings, which keep their files apart from the checkout's.
fn test_in(copy: &Path, program: &str) -> Result<Command> {
    let (target, settings) = (workspace().join("target"), copy.join("profile.toml"));
    let section = |package: &serde_json::Value| {
        format!("[profile.dev.package.{}]\noverflow-checks = false\n", package["name"])
    };
    fs::write(&settings, String::from_iter(packages(copy)?.iter().map(section)))?;
    let mut test = cargo();
    test.current_dir(copy).env("CARGO_INCREMENTAL", "1");
    test.args(["test", "--quiet", "--all-features", "--test", program]);
    test.arg("--config").arg(settings).arg("--target-dir").arg(&target);
    Ok(test)
}

#[cfg(test)]
mod tests {
    use super::REMOVALS;

    #[test]
    fn each_removal_still_matches_the_source_once() {
        for removal in REMOVALS {
            removal.source().unwrap();
        }
    }
}
