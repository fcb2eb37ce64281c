//! The `seawall` command, which `docs/cli.md` describes.

mod database;
mod doctor;
mod follow;
mod inspect;
mod invalidate;
mod key;
mod overrides;
mod status;
mod target;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use serde::Serialize;

/// Checks and steers a seawall deployment, and inspects and invalidates its entries
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Arguments {
    /// Print the result as one line of JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check Redis's permissions and settings, and sample the namespace
    Doctor(doctor::Doctor),
    /// Decode the entry of one key
    Inspect(inspect::Inspect),
    /// Invalidate a key, a tag or a keyspace, in Redis and in every instance
    #[command(subcommand)]
    Invalidate(invalidate::Invalidate),
    /// Change a keyspace's settings on every instance, for a time
    Override(overrides::Override),
    /// List the instances, the overrides and the followers
    Status(status::Status),
    /// Invalidate what changes in a PostgreSQL, MySQL or MariaDB database, until stopped
    Follow(follow::Follow),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(Arguments { json, command }: Arguments) -> Result<()> {
    match command {
        Command::Doctor(doctor) => {
            let report = doctor.run().await?;
            print(&report, json)?;
            report.verdict()
        }
        Command::Inspect(inspect) => print(&inspect.run().await?, json),
        Command::Invalidate(invalidate) => print(&invalidate.run().await?, json),
        Command::Override(overrides) => print(&overrides.run().await?, json),
        Command::Status(status) => print(&status.run().await?, json),
        Command::Follow(follow) => follow.start().await,
    }
}

fn print(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string(result)? + "\n" } else { result.to_string() };
    io::stdout().write_all(text.as_bytes()).context("cannot write the result")
}
