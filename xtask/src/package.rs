//! `cargo xtask package`: the quickstart, run by new crates outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::run::{cargo, output, packages, run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const QUICKSTART: &str = "crates/seawall/examples/quickstart.rs";
const FEATURES: [&str; 6] =
    ["bincode", "derive", "opentelemetry-0-33", "test-util", "uuid", "zstd"];
/// Appended to the quickstart, because a derive macro is run only where it is used.
const DERIVED_KEY: &str = "#[derive(seawall::Key)]\npub struct Page(pub Option<u32>);\n";

pub(crate) fn run_as_a_user() -> Result<()> {
    let outside = TempDir::with_prefix("seawall-package-")?;
    let commit = output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(workspace()))?;
    let (url, commit) = (format!("file://{}", workspace().display()), commit.trim());
    let by_git =
        format!("seawall = {{ git = {url:?}, rev = {commit:?}, features = {FEATURES:?} }}");
    run_quickstart(&outside.path().join("by-git"), &by_git)?;

    // The packages name each other by version, which a patch resolves without a registry.
    let mut from_packages = format!(
        "seawall = {{ version = \"={VERSION}\", features = {FEATURES:?} }}\n\n[patch.crates-io]\n"
    );
    for name in unpack_packages(outside.path())? {
        from_packages += &format!("{name} = {{ path = \"../{name}-{VERSION}\" }}\n");
    }
    run_quickstart(&outside.path().join("from-packages"), &from_packages)
}

/// Packages every crate that may be published, unpacks it in `directory`, and returns the names.
fn unpack_packages(directory: &Path) -> Result<Vec<String>> {
    let mut package = cargo();
    // The quickstart's build is the verification.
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
fn run_quickstart(directory: &Path, seawall: &str) -> Result<()> {
    let manifest = format!(
        r#"[package]
name = "newcomer"
edition = "2024"

[dependencies]
serde = {{ version = "1", features = ["derive"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread", "time"] }}
{seawall}
"#
    );
    fs::create_dir_all(directory.join("src"))?;
    fs::write(directory.join("Cargo.toml"), manifest)?;
    let quickstart = fs::read_to_string(workspace().join(QUICKSTART))?;
    fs::write(directory.join("src/main.rs"), quickstart + DERIVED_KEY)?;

    let mut quickstart = cargo();
    quickstart.arg("run").arg("--target-dir").arg(workspace().join("target/newcomer"));
    let printed = output(quickstart.env_remove("REDIS_URL").current_dir(directory))?;
    print!("{printed}");
    for line in ["reads: 1000, loads: 1", "A reads 100 points"] {
        ensure!(printed.lines().any(|it| it == line), "the quickstart did not print `{line}`");
    }
    Ok(())
}
