//! What `cargo xtask follow` runs. `tools/follow/README.md` describes both measurements.

mod bench;
mod fleet;
mod follower;
mod soak;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask follow")]
enum Command {
    /// Write without ever invalidating, break things, and compare the cache with the table
    Soak {
        /// How long to run
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
        duration: Duration,
        /// Decides the writes and the faults
        #[arg(long, default_value = "1")]
        seed: u64,
    },
    /// Measure the follower's lag, throughput, memory and takeover
    Bench,
    /// One follower, as a process that the two above can kill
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
            Command::Soak { duration, seed } => soak::run(duration, seed).await,
            Command::Bench => bench::run().await,
            Command::Follower { redis, database } => follower::run(&redis, &database).await,
        }
    })
}
