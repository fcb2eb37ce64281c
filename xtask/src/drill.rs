//! `cargo xtask drill`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::postgres::PostgresChoice;
use crate::run::{cargo, run};
use crate::server::ServerChoice;

#[derive(Args)]
pub(crate) struct Drill {
    #[command(flatten)]
    server: ServerChoice,
    #[command(flatten)]
    postgres: PostgresChoice,
    /// Arguments for the drill, such as `--write-docs` or `--help`
    #[arg(last = true)]
    drill_arguments: Vec<OsString>,
}

impl Drill {
    pub(crate) fn run(self) -> Result<()> {
        let needs_postgres = self.drill_arguments.iter().any(|argument| argument == "--fleet");
        let postgres = needs_postgres
            .then(|| self.postgres.find_or_install(self.server.source()))
            .transpose()?;
        run(cargo()
            .envs(postgres.iter().map(|postgres| ("POSTGRES_BIN", &postgres.bin)))
            .args(["run", "--release", "--package", "seawall-drill", "--"])
            .args(self.drill_arguments)
            .env("REDIS_SERVER", self.server.find_or_install()?))
    }
}
