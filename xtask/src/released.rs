//! The latest release, which `compat` and `bench` build beside the current code. No other task needs
//! an old commit.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::run::{output, run, workspace};

const COMMIT: &str = "b25771a9990c52a3db331155d7558609ca2b3e64";
const VERSION: &str = "0.1.1";

/// Cargo tells path packages apart by name and version, in a lock file and in a target directory,
/// so the export gets a version that the current code never has.
const EXPORTED_VERSION: &str = "0.0.0";

/// Puts the released commit's files in `target/released`, unless they are there, and returns that.
pub(crate) fn export() -> Result<PathBuf> {
    let tree = workspace().join("target/released");
    let marker = tree.join(".commit");
    if fs::read_to_string(&marker).is_ok_and(|commit| commit == COMMIT) {
        return Ok(tree);
    }
    output(git().args(["cat-file", "-e", COMMIT])).with_context(|| {
        format!(
            "this checkout lacks the released commit {COMMIT}: \
             use a clone with the whole history, or run `git fetch --unshallow`"
        )
    })?;
    if tree.exists() {
        fs::remove_dir_all(&tree).with_context(|| format!("cannot remove {tree:?}"))?;
    }
    fs::create_dir_all(&tree).with_context(|| format!("cannot create {tree:?}"))?;
    let archive = tree.join("released.tar");
    run(git().args(["archive", COMMIT, "--output"]).arg(&archive))?;
    // `-m` dates the files now. With the commit's date, Cargo could take an older build for theirs.
    run(Command::new("tar").arg("-xmf").arg(&archive).current_dir(&tree))?;
    fs::remove_file(archive)?;

    let manifest = tree.join("Cargo.toml");
    let mut text = fs::read_to_string(&manifest)?;
    for prefix in ["\nversion = \"", "version = \"="] {
        let old = format!("{prefix}{VERSION}\"");
        ensure!(text.contains(&old), "the released Cargo.toml does not have version {VERSION}");
        text = text.replace(&old, &format!("{prefix}{EXPORTED_VERSION}\""));
    }
    fs::write(manifest, text)?;
    // Last, so that an export that was interrupted is done again.
    fs::write(marker, COMMIT)?;
    Ok(tree)
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(workspace());
    git
}
