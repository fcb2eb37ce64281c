//! Finding the PostgreSQL that the tests start, or getting one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use tempfile::TempDir;
use which::which;

use crate::install::{conda, from_apt, from_conda_forge, from_homebrew, tools};
use crate::run::output;
use crate::server::Source;

/// Debian keeps each version's programs in `VERSION/bin` under this, off the `PATH`.
const DEBIAN_VERSIONS: &str = "/usr/lib/postgresql";

#[derive(Args)]
pub(crate) struct PostgresChoice {
    /// The directory of PostgreSQL's initdb, postgres and psql [default: the one that is installed]
    #[arg(long, env = "POSTGRES_BIN", value_name = "DIRECTORY")]
    postgres: Option<PathBuf>,
    /// The same, for the tests of what PostgreSQL 18 has changed [default: from conda-forge if that can be
    /// reached, and otherwise as --postgres]
    #[arg(long, env = "NEWEST_POSTGRES_BIN", value_name = "DIRECTORY")]
    newest_postgres: Option<PathBuf>,
}

pub(crate) struct Postgres {
    /// The programs' directory, to pass to the tests as `POSTGRES_BIN`.
    pub(crate) bin: PathBuf,
    /// Holds them, if they were fetched for this run only.
    _temporary: Option<TempDir>,
}

impl PostgresChoice {
    pub(crate) fn find_or_install(&self, source: Option<Source>) -> Result<Postgres> {
        let postgres = match self.postgres.clone().or_else(installed) {
            Some(bin) => Postgres { bin: path::absolute(bin)?, _temporary: None },
            None => {
                eprintln!("PostgreSQL is not installed, and POSTGRES_BIN is not set.");
                install(source.context(
                    "found no micromamba, mamba, conda, brew or apt-get to get it with: \
                     install PostgreSQL, and pass the directory of its programs as --postgres",
                )?)?
            }
        };
        let version = output(Command::new(postgres.bin.join("postgres")).arg("--version"))
            .with_context(|| format!("there is no PostgreSQL server in {:?}", postgres.bin))?;
        eprintln!("Using {}: {}", postgres.bin.display(), version.trim());
        Ok(postgres)
    }

    pub(crate) fn find_or_install_newest(&self) -> Result<Option<Postgres>> {
        match &self.newest_postgres {
            Some(bin) => Ok(Some(Postgres { bin: path::absolute(bin)?, _temporary: None })),
            None => conda().map(|_| install(Source::CondaForge)).transpose(),
        }
    }
}

fn installed() -> Option<PathBuf> {
    let on_path = which("postgres").ok().map(|server| server.with_file_name(""));
    let debian = fs::read_dir(DEBIAN_VERSIONS).into_iter().flatten().flatten();
    let debian = debian.map(|version| version.path().join("bin"));
    on_path.into_iter().chain(debian).find(|bin| bin.join("initdb").is_file())
}

fn install(source: Source) -> Result<Postgres> {
    // Root's tests run the server as `nobody`, who may not be able to reach root's checkout.
    let readable = || tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir();
    let temporary = rustix::process::geteuid().is_root().then(readable).transpose()?;
    let parent = temporary.as_ref().map_or_else(tools, |directory| directory.path().to_owned());
    let mut prefix = parent.join(format!("postgres-{}", source.name()));

    if !prefix.join("bin/postgres").is_file() {
        eprintln!("Getting PostgreSQL from {}. No service is started.", source.name());
        match source {
            Source::CondaForge => from_conda_forge("postgresql>=18", &prefix)?,
            Source::Homebrew => prefix = from_homebrew("postgresql@18")?,
            Source::Apt => {
                let location = "usr/lib/postgresql/*/bin";
                from_apt(&["postgresql"], location, &["initdb", "postgres", "psql"], &prefix)?;
            }
        }
    }
    Ok(Postgres { bin: prefix.join("bin"), _temporary: temporary })
}
