//! `cargo xtask test`.

use std::ffi::OsString;
use std::{env, thread};

use anyhow::Result;
use clap::Args;

use crate::mysql::MySqlChoice;
use crate::nats::NatsChoice;
use crate::postgres::PostgresChoice;
use crate::run::{cargo, run};
use crate::server::ServerChoice;

#[derive(Args)]
pub(crate) struct Test {
    #[command(flatten)]
    server: ServerChoice,
    #[command(flatten)]
    postgres: PostgresChoice,
    #[command(flatten)]
    mysql: MySqlChoice,
    #[command(flatten)]
    nats: NatsChoice,
    /// Run the long scenarios at their full size
    #[arg(long)]
    full: bool,
    /// Arguments for `cargo test`, such as `-p seawall` or part of a test's name
    #[arg(last = true)]
    cargo_arguments: Vec<OsString>,
}

impl Test {
    pub(crate) fn run(self) -> Result<()> {
        let mut test = cargo();
        test.args(["test", "--all-features", "--no-fail-fast"]).args(self.cargo_arguments);
        test.env("REDIS_SERVER", self.server.find_or_install()?);
        let postgres = self.postgres.find_or_install(self.server.source())?;
        let newest = self.postgres.find_or_install_newest()?;
        test.env("POSTGRES_BIN", &postgres.bin);
        test.envs(newest.iter().map(|newest| ("NEWEST_POSTGRES_BIN", &newest.bin)));
        test.env("NATS_SERVER", self.nats.find_or_install()?);
        test.env("MYSQL_SERVER", self.mysql.find_or_install()?);
        if self.full {
            test.env("SEAWALL_TEST_FULL_SIZE", "1");
        }
        if env::var_os("RUST_TEST_THREADS").is_none() {
            // The scenarios mostly wait on timers, so each core can carry two.
            let threads = 2 * thread::available_parallelism()?.get();
            test.env("RUST_TEST_THREADS", threads.to_string());
        }
        run(&mut test)
    }
}
