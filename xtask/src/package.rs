//! `cargo xtask package`: every published crate, installed and run outside the checkout.
//!
//! A new crate runs the quickstart and a cached route. The command links all the other crates.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::run::{cargo, output, packages, run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const FEATURES: [&str; 6] =
    ["bincode", "derive", "opentelemetry-0-33", "test-util", "uuid", "zstd"];
/// Each program's name and source, and what it must print.
const PROGRAMS: [(&str, &str, &[&str]); 2] = [
    (
        "quickstart",
        "crates/seawall/examples/quickstart.rs",
        &["reads: 1000, loads: 1\n", "A reads 100 points\n"],
    ),
    ("route", "xtask/newcomer/route.rs", &["seawall; fwd=", "seawall; hit"]),
];
const RULES: &str =
    "[[table]]\nname = \"users\"\nkeys = [{ keyspace = \"user\", columns = [\"id\"] }]\n";

pub(crate) fn run_as_a_user() -> Result<()> {
    let outside = TempDir::with_prefix("seawall-package-")?;
    let commit = output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(workspace()))?;
    let (url, commit) = (format!("file://{}", workspace().display()), commit.trim());
    let by_git = outside.path().join("by-git");
    run_programs(&by_git, &format!("git = {url:?}, rev = {commit:?}"))?;
    run_command(&by_git, &["--git", &url, "--rev", commit, "seawall-cli"])?;

    // The packages name each other by version, which a patch resolves without a registry. Cargo reads
    // it from any directory above a build.
    let unpacked = outside.path().join("from-packages");
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in unpack_packages(&unpacked)? {
        patches += &format!("{name} = {{ path = \"{name}-{VERSION}\" }}\n");
    }
    fs::create_dir_all(unpacked.join(".cargo"))?;
    fs::write(unpacked.join(".cargo/config.toml"), patches)?;
    run_programs(&unpacked.join("newcomer"), &format!("version = \"={VERSION}\""))?;
    run_command(&unpacked, &["--path", &format!("seawall-cli-{VERSION}")])
}

/// Packages every crate that may be published, unpacks it in `directory`, and returns the names.
fn unpack_packages(directory: &Path) -> Result<Vec<String>> {
    let mut package = cargo();
    // The builds that follow are the verification.
    package.args(["package", "--workspace", "--no-verify", "--allow-dirty", "--quiet"]);
    package.arg("--target-dir").arg(directory);
    let mut names = Vec::new();
    for member in packages(workspace())? {
        let name = member["name"].as_str().context("a package has no name")?;
        if member["publish"].is_null() {
            names.push(name.to_owned());
        } else {
            package.args(["--exclude", name]);
        }
    }
    run(&mut package)?;
    for name in &names {
        let archive = format!("package/{name}-{VERSION}.crate");
        run(Command::new("tar").args(["-xzf", &archive]).current_dir(directory))?;
    }
    Ok(names)
}

/// The crate has no lock file, so it gets the dependencies that a new user would.
fn run_programs(directory: &Path, source: &str) -> Result<()> {
    let manifest = format!(
        r#"[package]
name = "newcomer"
edition = "2024"

[dependencies]
anyhow = "1"
axum = "0.8"
seawall = {{ {source}, features = {FEATURES:?} }}
seawall-tower = {{ {source} }}
serde = {{ version = "1", features = ["derive"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread", "time"] }}
tower = {{ version = "0.5", features = ["util"] }}
"#
    );
    fs::create_dir_all(directory.join("src/bin"))?;
    fs::write(directory.join("Cargo.toml"), manifest)?;
    for (name, file, expected) in PROGRAMS {
        fs::copy(workspace().join(file), directory.join(format!("src/bin/{name}.rs")))?;
        let mut program = cargo();
        program.args(["run", "--bin", name, "--target-dir"]).arg(builds());
        expect(program.env_remove("REDIS_URL").current_dir(directory), expected)?;
    }
    Ok(())
}

/// Installs the command under `directory`, and has it print the set-up of each database.
fn run_command(directory: &Path, source: &[&str]) -> Result<()> {
    let mut install = cargo();
    install.args(["install", "--debug", "--root", ".", "--target-dir"]).arg(builds());
    run(install.args(source).current_dir(directory))?;
    fs::write(directory.join("rules.toml"), RULES)?;
    for (scheme, expected) in [("postgres", "PUBLICATION"), ("mysql", "seawall_followers")] {
        let mut command = Command::new(directory.join("bin/seawall"));
        command.args(["follow", "--print-sql", "--rules", "rules.toml", "--namespace", "shop"]);
        command.args(["--database", &format!("{scheme}://follower@database.invalid/shop")]);
        expect(command.current_dir(directory), &[expected])?;
    }
    Ok(())
}

fn expect(command: &mut Command, expected: &[&str]) -> Result<()> {
    let printed = output(command)?;
    for text in expected {
        ensure!(printed.contains(text), "`{text}` is missing from:\n{printed}");
    }
    Ok(())
}

fn builds() -> PathBuf {
    workspace().join("target/newcomer")
}
