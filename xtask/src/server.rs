//! Finding the Redis server that a task starts, or getting one.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use which::which;

use crate::install::{conda, from_apt, from_conda_forge, from_homebrew, tools};
use crate::run::output;

/// The options of every task that starts servers.
#[derive(Args)]
pub(crate) struct ServerChoice {
    /// The redis-server or valkey-server program, 7.0 or later [default: redis-server on the PATH]
    #[arg(long, env = "REDIS_SERVER", value_name = "PATH")]
    server: Option<PathBuf>,
    /// Where to get a server if there is none [default: the first that this machine has]
    #[arg(long, value_name = "SOURCE")]
    install_from: Option<Source>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Source {
    CondaForge,
    Homebrew,
    Apt,
}

impl ServerChoice {
    /// The server's absolute path, to pass to the harness as `REDIS_SERVER`.
    pub(crate) fn find_or_install(&self) -> Result<PathBuf> {
        let server = match &self.server {
            Some(server) => which(server).with_context(|| {
                format!("{server:?}, from --server or REDIS_SERVER, is not a program")
            })?,
            None => which("redis-server").or_else(|_| self.install())?,
        };
        let version = output(Command::new(&server).arg("--version"))?;
        eprintln!("Using {}: {}", server.display(), version.trim());
        Ok(server)
    }

    /// Where to get what is missing, if the machine has any package manager.
    pub(crate) fn source(&self) -> Option<Source> {
        self.install_from.or_else(Source::first_available)
    }

    fn install(&self) -> Result<PathBuf> {
        eprintln!("There is no redis-server on the PATH, and REDIS_SERVER is not set.");
        let source = self.source().context(
            "found no micromamba, mamba, conda, brew or apt-get to get one with: \
             install Redis or Valkey, 7.0 or later, and pass its path as --server",
        )?;
        let prefix = tools().join(format!("redis-{}", source.name()));
        let server = prefix.join("bin/redis-server");
        if server.is_file() {
            return Ok(server);
        }
        eprintln!("Getting one from {}. No service is started.", source.name());
        match source {
            Source::CondaForge => from_conda_forge("redis-server", &prefix)?,
            Source::Homebrew => return Ok(from_homebrew("redis")?.join("bin/redis-server")),
            Source::Apt => {
                let programs = ["redis-cli", "redis-server"];
                from_apt(&["redis-server", "redis-tools"], "usr/bin", &programs, &prefix)?
            }
        }
        Ok(server)
    }
}

impl Source {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no source is hidden").get_name().to_owned()
    }

    pub(crate) fn first_available() -> Option<Self> {
        Self::value_variants().iter().copied().find(Self::is_available)
    }

    fn is_available(&self) -> bool {
        match self {
            Self::CondaForge => conda().is_some(),
            Self::Homebrew => which("brew").is_ok(),
            Self::Apt => which("apt-get").is_ok(),
        }
    }
}
