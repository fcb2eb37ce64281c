//! Getting a program from the machine's package manager, without root and without a service.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use which::which;

use crate::run::{output, run, workspace};

/// Where installed programs go. `cargo clean` removes them.
pub(crate) fn tools() -> PathBuf {
    workspace().join("target/tools")
}

pub(crate) fn conda() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(|program| which(program).ok())
}

/// Installs a package's programs in `prefix/bin`.
pub(crate) fn from_conda_forge(package: &str, prefix: &Path) -> Result<()> {
    run(Command::new(conda().context("found no micromamba, mamba or conda")?)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .arg(package))
}

/// Installs a formula and returns its prefix.
pub(crate) fn from_homebrew(formula: &str) -> Result<PathBuf> {
    run(Command::new("brew").args(["install", formula]))?;
    Ok(output(Command::new("brew").args(["--prefix", formula]))?.trim().into())
}

/// Unpacks `packages`, and what they need that the system lacks, and puts a launcher for each of
/// `programs` in `prefix/bin`. `apt-get install` would need root and start the package's service.
///
/// `location` is the programs' directory in the packages, as a pattern for the shell.
pub(crate) fn from_apt(
    packages: &[&str],
    location: &str,
    programs: &[&str],
    prefix: &Path,
) -> Result<()> {
    let [lists, cache, downloads, root, bin] =
        ["lists", "cache", "downloads", "root", "bin"].map(|name| prefix.join(name));
    for directory in [&lists.join("partial"), &cache, &downloads, &bin] {
        fs::create_dir_all(directory).with_context(|| format!("cannot create {directory:?}"))?;
    }
    let apt = |action: &str| {
        let mut apt = Command::new("apt-get");
        apt.arg("-o").arg(format!("Dir::State::Lists={}", lists.display()));
        apt.arg("-o").arg(format!("Dir::Cache={}", cache.display()));
        apt.args(["--quiet", action]).current_dir(&downloads);
        apt
    };

    run(&mut apt("update"))?;
    let options = ["--simulate", "--reinstall", "--no-install-recommends"];
    let plan = output(apt("install").args(options).args(packages))?;
    let needed = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    run(apt("download").args(needed))?;
    for archive in fs::read_dir(&downloads)? {
        run(Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(&root))?;
    }

    for program in programs {
        let launcher = bin.join(program);
        let script = format!(
            r#"#!/bin/sh
root="$(dirname "$(readlink -f "$0")")/../root"
for libraries in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do
    export LD_LIBRARY_PATH="$libraries${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
done
exec "$root"/{location}/{program} "$@"
"#
        );
        fs::write(&launcher, script)?;
        fs::set_permissions(&launcher, Permissions::from_mode(0o755))?;
    }
    Ok(())
}
