//! `cargo xtask bench`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::released;
use crate::run::{cargo, run, workspace};
use crate::server::ServerChoice;

/// The benchmark is a workspace of its own, which keeps its peers out of every other build.
pub(crate) const MANIFEST: &str = "tools/bench/Cargo.toml";

const ADDITIONS: &str = r#"
[dependencies.seawall-released]
package = "seawall"
path = "../released/crates/seawall"
features = ["opentelemetry-0-33"]

[[bin]]
name = "seawall-bench"
path = "../../tools/bench/src/main.rs"
"#;

#[derive(Args)]
pub(crate) struct Bench {
    #[command(flatten)]
    server: ServerChoice,
    /// The rows to run, by their names in tools/bench/README.md [default: all], and
    /// `--trace FILE` for each access trace
    #[arg(allow_hyphen_values = true)]
    rows: Vec<OsString>,
}

impl Bench {
    pub(crate) fn run(self) -> Result<()> {
        let mut bench = cargo();
        bench.args(["run", "--release", "--features", "released", "--manifest-path"]);
        bench.arg(manifest_with_release()?).arg("--").args(self.rows);
        run(bench.env("REDIS_SERVER", self.server.find_or_install()?))
    }
}

/// Writes a manifest for the benchmark's sources that also depends on the latest release. The one in
/// the repository cannot, or no tool could read it without an export of that commit.
fn manifest_with_release() -> Result<PathBuf> {
    released::export()?;
    // It is as deep in the checkout as the original, so the paths that leave its directory stay right.
    let (original, directory) = (workspace().join(MANIFEST), workspace().join("target/bench"));
    let manifest = fs::read_to_string(&original)?
        .replace("members = [\"peers\"]", "")
        .replace("path = \"peers\"", "path = \"../../tools/bench/peers\"");
    fs::create_dir_all(&directory)?;
    fs::write(directory.join("Cargo.toml"), manifest + ADDITIONS)?;
    fs::copy(original.with_file_name("Cargo.lock"), directory.join("Cargo.lock"))?;
    Ok(directory.join("Cargo.toml"))
}
