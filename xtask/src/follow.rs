//! `cargo xtask follow`.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::mysql::MySqlChoice;
use crate::nats::NatsChoice;
use crate::postgres::PostgresChoice;
use crate::run::{cargo, run};
use crate::server::ServerChoice;

#[derive(Args)]
pub(crate) struct Follow {
    #[command(flatten)]
    server: ServerChoice,
    #[command(flatten)]
    postgres: PostgresChoice,
    #[command(flatten)]
    mysql: MySqlChoice,
    #[command(flatten)]
    nats: NatsChoice,
    /// `kills`, `bus`, or `bench` or `soak`, each followed by `postgres` or `mysql`
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Follow {
    pub(crate) fn run(self) -> Result<()> {
        let mut follow = cargo();
        follow
            .args(["run", "--release", "--package", "seawall-follow-trials", "--"])
            .args(&self.arguments);
        follow.env("REDIS_SERVER", self.server.find_or_install()?);
        if self.arguments.iter().any(|argument| argument == "mysql") {
            follow.env("MYSQL_SERVER", self.mysql.find_or_install()?);
        }
        if self.arguments.iter().any(|argument| argument == "bus") {
            follow.env("NATS_SERVER", self.nats.find_or_install()?);
        }
        let postgres = self.postgres.find_or_install(self.server.source())?;
        run(follow.env("POSTGRES_BIN", &postgres.bin))
    }
}
