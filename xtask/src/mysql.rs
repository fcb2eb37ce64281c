//! Finding the MySQL or MariaDB that the tests start, or getting one.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Args;
use which::which;

use crate::install::{from_apt, from_conda_forge, from_homebrew, tools};
use crate::run::output;
use crate::server::Source;

#[derive(Args)]
pub(crate) struct MySqlChoice {
    /// The mysqld or mariadbd program [default: one from --mysql-from]
    #[arg(long, env = "MYSQL_SERVER", value_name = "PATH")]
    mysql: Option<PathBuf>,
    /// conda-forge has MySQL 8.4, and the others have MariaDB [default: the first that this machine has]
    #[arg(long, value_name = "SOURCE")]
    mysql_from: Option<Source>,
}

impl MySqlChoice {
    /// The server's absolute path, to pass to the harness as `MYSQL_SERVER`.
    pub(crate) fn find_or_install(&self) -> Result<PathBuf> {
        let server = match &self.mysql {
            Some(server) => {
                which(server).with_context(|| format!("{server:?} is not a program"))?
            }
            None => install(self.mysql_from.or_else(Source::first_available).context(
                "found no micromamba, mamba, conda, brew or apt-get to get MySQL with: \
                 install it or MariaDB, and pass the server's path as --mysql",
            )?)?,
        };
        eprintln!("Using {}", output(Command::new(&server).arg("--version"))?.trim());
        Ok(server)
    }
}

fn install(source: Source) -> Result<PathBuf> {
    let prefix = tools().join(format!("mysql-{}", source.name()));
    let server =
        prefix.join(if let Source::CondaForge = source { "bin/mysqld" } else { "bin/mariadbd" });
    if !server.is_file() {
        eprintln!("Getting MySQL or MariaDB from {}. No service is started.", source.name());
        match source {
            // Later versions log the rows that a foreign key changes, which would hide a trap.
            Source::CondaForge => from_conda_forge("mysql-server=8.4", &prefix)?,
            Source::Homebrew => return Ok(from_homebrew("mariadb")?.join("bin/mariadbd")),
            Source::Apt => {
                let packages = [
                    "mariadb-server",
                    "mariadb-server-core",
                    "mariadb-client-core",
                    "mariadb-client",
                ];
                from_apt(&packages, "usr/*bin", &["mariadb-install-db", "mariadbd"], &prefix)?;
            }
        }
    }
    Ok(server)
}
