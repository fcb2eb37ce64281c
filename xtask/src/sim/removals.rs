//! `cargo xtask sim --removals`: shows that the simulator can fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::run::{cargo, output, packages, run, workspace};

/// A mechanism, and the change of one file that takes it out.
struct Removal {
    name: &'static str,
    file: &'static str,
    old: &'static str,
    new: &'static str,
}

const REMOVALS: [Removal; 12] = [
    Removal {
        name: "The commit's token check",
        file: "crates/l2-redis/src/scripts/settle.lua",
        old: "if holder(bytes) ~= ARGV[1] then",
        new: "if holder(bytes) ~= ARGV[1] and ARGV[2] ~= 'store' then",
    },
    Removal {
        name: "The invalidation of flights",
        file: "crates/l1/src/level.rs",
        old: "shard.invalidate(key);",
        new: "if false { shard.invalidate(key); }",
    },
    Removal {
        name: "The journal",
        file: "crates/invalidation/src/journal.rs",
        old: "if state != WriteState::Confirmed || ledger.pending.len() > 0 {",
        new: "if ledger.pending.len() > 0 {",
    },
    Removal {
        name: "Only the replay of confirmed writes after a restart",
        file: "crates/invalidation/src/journal/recent.rs",
        old: "at + AT_RISK >= last_good_reply;",
        new: "false && at + AT_RISK >= last_good_reply;",
    },
    Removal {
        name: "Acting on notices",
        file: "crates/seawall/src/write/listener.rs",
        old: "self.registry.apply(change);",
        new: "let _ = change;",
    },
    Removal {
        name: "Distrusting L1 after a gap in the subscription",
        file: "crates/seawall/src/write/listener.rs",
        old: "record.missed_notices()",
        new: "if false { record.missed_notices() }",
    },
    Removal {
        name: "Deleting hot copies",
        file: "crates/seawall/src/write/delete.rs",
        old: ".delete(copies.collect())",
        new: ".delete(copies.take(0).collect())",
    },
    Removal {
        name: "Adding new rows to the Bloom filter",
        file: "crates/l2-redis/src/scripts/filter_add.lua",
        old: "for i = 1, whole and #ARGV or 0 do",
        new: "for i = 1, 0 do",
    },
    Removal {
        name: "Telling the replay of an own write from an outage",
        file: "crates/seawall/src/read/shared.rs",
        old: "why != LookupError::Withheld",
        new: "true || why != LookupError::Withheld",
    },
    Removal {
        name: "The test against the tag log's floor",
        file: "crates/l2-redis/src/scripts/tags.lua",
        old: "if number < (fact('#floor') or math.huge) then",
        new: "if false then",
    },
    Removal {
        name: "The test of every tag after the first",
        file: "crates/l2-redis/src/scripts/tags.lua",
        old: "for i = 4, #ARGV do\n    if (tonumber",
        new: "for i = 4, 4 do\n    if (tonumber",
    },
    Removal {
        name: "The fence on nested reads",
        file: "crates/seawall/src/read/nested.rs",
        old: "has_lease.then(Instant::now)",
        new: "(false && has_lease).then(Instant::now)",
    },
];

/// With `in_turn`, it takes only so many: those whose turn it is at this commit. It takes
/// only those whose names contain `name`.
pub(super) fn check(in_turn: Option<usize>, name: &str) -> Result<()> {
    let commits =
        output(Command::new("git").args(["rev-list", "--count", "HEAD"]).current_dir(workspace()))?;
    let first = commits.trim().parse::<usize>()? * in_turn.unwrap_or(0);
    let chosen = REMOVALS
        .iter()
        .cycle()
        .skip(first % REMOVALS.len())
        .take(in_turn.unwrap_or(usize::MAX).min(REMOVALS.len()));

    let copy = copy_of_the_checkout()?;
    // A violation says nothing about a removal unless the whole library has none.
    run(&mut Command::new(build(&copy)?))?;

    let mut table = "| Removed | Seed | Seconds | Violation |\n|---|---|---|---|\n".to_owned();
    let mut missed = 0;
    for removal in chosen.filter(|removal| removal.name.contains(name)) {
        eprintln!("Removed: {}", removal.name);
        let (source, file) = (removal.source()?, copy.join(removal.file));
        fs::write(&file, source.replace(removal.old, removal.new))?;
        let simulator = build(&copy);
        fs::write(&file, source)?;

        let report = Command::new(simulator?).output().context("cannot run the simulator")?.stdout;
        let report = String::from_utf8_lossy(&report);
        let after = |label| report.lines().find_map(|line| Some(line.split_once(label)?.1));
        let caught = after(", seed ").zip(after("Violation: "));
        let took = after("Found after ").and_then(|rest| rest.split(' ').next()?.parse().ok());
        let took: f64 = took.unwrap_or(f64::INFINITY);
        missed += usize::from(caught.is_none());
        let (seed, violation) = caught.unwrap_or(("", "None"));
        table += &format!("| {} | {seed} | {took:.1} | {violation} |\n", removal.name);
    }
    print!("{table}");
    ensure!(missed == 0, "{missed} of the removals were not caught");
    Ok(())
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

/// Builds the copy's simulator as `cargo xtask test` would, so that no dependency is built again. Our
/// own crates get other settings, which keep their files apart from the checkout's.
fn build(copy: &Path) -> Result<PathBuf> {
    let (target, settings) = (workspace().join("target"), copy.join("profile.toml"));
    let section = |package: &serde_json::Value| {
        format!("[profile.dev.package.{}]\noverflow-checks = false\n", package["name"])
    };
    fs::write(&settings, String::from_iter(packages(copy)?.iter().map(section)))?;
    let mut build = cargo();
    build.current_dir(copy).env("CARGO_INCREMENTAL", "1");
    build.args(["test", "--quiet", "--all-features", "--test", "sim", "--no-run"]);
    run(build.arg("--config").arg(settings).arg("--target-dir").arg(&target))?;
    // Moved, so that nobody takes it for the checkout's.
    let simulator = copy.join("sim");
    fs::rename(target.join("debug/sim"), &simulator).context("cannot move the simulator")?;
    Ok(simulator)
}

#[cfg(test)]
mod tests {
    use super::REMOVALS;

    #[test]
    fn each_removal_still_matches_the_source_once() {
        for removal in &REMOVALS {
            removal.source().unwrap();
        }
    }
}
