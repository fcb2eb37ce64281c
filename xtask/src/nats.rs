//! Finding the NATS server that the tests start, or getting one.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use which::which;

use crate::install::{from_apt, from_conda_forge, from_homebrew, tools};

#[derive(Args)]
pub(crate) struct NatsChoice {
    /// The nats-server program [default: the one on the PATH, or else one from apt, Homebrew or conda-forge]
    #[arg(long, env = "NATS_SERVER", value_name = "PATH")]
    nats: Option<PathBuf>,
}

impl NatsChoice {
    /// The server's absolute path, to pass to the harness as `NATS_SERVER`.
    pub(crate) fn find_or_install(&self) -> Result<PathBuf> {
        match &self.nats {
            Some(server) => which(server).with_context(|| format!("{server:?} is not a program")),
            None => which("nats-server")
                .or_else(|_| install().context("cannot get NATS: pass its path as --nats")),
        }
    }
}

fn install() -> Result<PathBuf> {
    let prefix = tools().join("nats");
    let server = prefix.join("bin/nats-server");
    if !server.is_file() {
        eprintln!("There is no nats-server on the PATH. Getting one. No service is started.");
        if which("apt-get").is_ok() {
            from_apt(&["nats-server"], "usr/*bin", &["nats-server"], &prefix)?;
        } else if which("brew").is_ok() {
            return Ok(from_homebrew("nats-server")?.join("bin/nats-server"));
        } else {
            from_conda_forge("nats-server", &prefix)?;
        }
    }
    Ok(server)
}
