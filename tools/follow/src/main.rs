//! What `cargo xtask follow` runs. `tools/follow/README.md` describes the measurements.

mod bench;
mod bus;
mod fleet;
mod follower;
mod kills;
mod soak;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use seawall_tests::{MySql, Postgres};

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Postgres,
    /// Or MariaDB, if that is the server in MYSQL_SERVER
    Mysql,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask follow")]
enum Command {
    /// Write without ever invalidating, break things, and compare the cache with the table
    Soak {
        database: Kind,
        /// How long to run
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
        duration: Duration,
        /// Decides the writes and the faults
        #[arg(long, default_value = "1")]
        seed: u64,
    },
    /// Measure the follower's lag, throughput, memory and takeover
    Bench { database: Kind },
    /// Measure how soon a write crosses each bus, and what a bus on PostgreSQL costs its writers
    Bus,
    /// Kill a writer again and again, with no follower, and compare the cache with the table
    Kills {
        /// How often
        #[arg(long, default_value = "200")]
        kills: u32,
        /// Invalidate only after each commit, which should leave old values
        #[arg(long)]
        without_intents: bool,
    },
    /// One writer, as a process that `kills` can kill
    #[command(hide = true)]
    Writer {
        redis: String,
        database: String,
        #[arg(long)]
        without_intents: bool,
    },
    /// One follower, as a process that `soak` and `bench` can kill
    #[command(hide = true)]
    Follower { redis: String, database: String },
}

fn main() -> Result<()> {
    let command = Command::parse();
    // A follower has one thread, as in the command `seawall follow`.
    let mut runtime = match command {
        Command::Follower { .. } => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match command {
            Command::Soak { database: Kind::Postgres, duration, seed } => {
                soak::run::<Postgres>(duration, seed).await
            }
            Command::Soak { database: Kind::Mysql, duration, seed } => {
                soak::run::<MySql>(duration, seed).await
            }
            Command::Bench { database: Kind::Postgres } => bench::run::<Postgres>().await,
            Command::Bench { database: Kind::Mysql } => bench::run::<MySql>().await,
            Command::Bus => bus::run().await,
            Command::Kills { kills, without_intents } => kills::run(kills, without_intents).await,
            Command::Writer { redis, database, without_intents } => {
                kills::write(&redis, &database, without_intents).await
            }
            Command::Follower { redis, database } if database.starts_with("mysql") => {
                follower::run::<seawall_mysql::MySql>(&redis, &database).await
            }
            Command::Follower { redis, database } => {
                follower::run::<seawall_postgres::Postgres>(&redis, &database).await
            }
        }
    })
}
