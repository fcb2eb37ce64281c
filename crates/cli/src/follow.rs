//! `seawall follow`: a database's follower as a process of its own.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use seawall_follow::source::ChangeSource;
use seawall_follow::{Follower, Rules};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::database::{Job, run_for};
use crate::target::Target;

#[derive(Args)]
#[command(mut_arg("redis", |arg| arg.required(false).default_value("").hide_default_value(true)))]
pub(crate) struct Follow {
    /// The primary's postgres:// or mysql:// URL. Other users of the machine can read an
    /// argument, so prefer the variable
    #[arg(long, env = "SEAWALL_DATABASE", hide_env_values = true, value_name = "URL")]
    #[arg(required_unless_present = "print_sql")]
    database: Option<String>,
    /// The TOML file that says which keys and tags each table's rows stand behind
    #[arg(long, env = "SEAWALL_RULES", value_name = "FILE")]
    rules: PathBuf,
    /// The service's bus, if it has that in place of Redis: a nats:// or postgres:// URL
    #[arg(long, env = "SEAWALL_BUS", hide_env_values = true, value_name = "URL")]
    bus: Option<String>,
    /// Print the SQL that prepares the database. It connects to nothing, and takes PostgreSQL unless
    /// the URL says otherwise
    #[arg(long)]
    print_sql: bool,
    /// Remove the follower's slot, and tell readers that there is no follower any more
    #[arg(long, conflicts_with = "print_sql")]
    remove: bool,
    #[command(flatten)]
    target: Target,
}

impl Follow {
    pub(crate) async fn start(self) -> Result<()> {
        run_for(self.database.clone().as_deref(), self).await
    }
}

impl Job for Follow {
    type Output = ();

    async fn run<S: ChangeSource>(self) -> Result<()> {
        let rules = Rules::<S>::read(&self.rules)?;
        let Some(database) = self.database.filter(|_| !self.print_sql) else {
            let sql = rules.setup_sql(self.target.given_namespace());
            return io::stdout().write_all(sql.as_bytes()).context("cannot write the SQL");
        };
        log_to_stderr();
        let client = match &self.bus {
            Some(url) => self.target.client_on_bus(url)?.build().await?,
            None => self.target.require_url()?.client().build().await?,
        };
        if self.remove {
            Follower::remove(&client, &database, rules).await?;
            tracing::info!("removed the slot. What the printed SQL has set up is still there");
            return Ok(());
        }
        let follow = async {
            Follower::connect(&client, &database, rules).await?.run().await;
            anyhow::Ok(())
        };
        tokio::select! {
            biased;
            stopped = stop_signal() => stopped.context("cannot listen for signals")?,
            ended = follow => ended?,
        }
        // What this leaves unconfirmed is still in the slot, for the next follower.
        client.shutdown().await;
        Ok(())
    }
}

fn log_to_stderr() {
    let levels = Targets::new().with_target("seawall", LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(levels).init();
}

#[cfg(unix)]
async fn stop_signal() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn stop_signal() -> io::Result<()> {
    tokio::signal::ctrl_c().await
}
