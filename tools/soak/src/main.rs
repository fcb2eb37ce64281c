//! A consistency checker. Instances in separate processes use the cache at random while Redis and
//! the network fail, and the history of what they did is then held against the promises.
//!
//! ```text
//! stage.rs    starts Redis and the links
//! run.rs      conducts a run
//! fleet.rs    starts and kills the instances, and collects their histories
//! worker.rs   is one instance
//! faults.rs   breaks things
//! ```
//!
//! The workload and the check are in `seawall-checker`.

mod clock;
mod faults;
mod fleet;
mod origin;
mod run;
mod stage;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use seawall_checker::history::History;
use seawall_checker::{check, report};

/// Checks seawall's promises under random operations and faults.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Arguments {
    #[command(flatten)]
    settings: run::Settings,
    /// Also write the history to this file, as JSON lines
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Check a saved history, and run nothing
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["save", "seed", "duration", "topology", "busy", "registers"])]
    check: Option<PathBuf>,
    /// Be one instance of a run, with these orders
    #[arg(long, hide = true)]
    worker: Option<String>,
}

fn main() -> ExitCode {
    if let Err(error) = work_or_soak(Arguments::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn work_or_soak(arguments: Arguments) -> Result<()> {
    // An instance must have one thread: the checker relies on the order of what it reports.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(orders) = &arguments.worker {
        return worker::work(serde_json::from_str(orders)?, runtime);
    }
    runtime.block_on(async {
        tokio::select! {
            outcome = soak(arguments) => outcome,
            // Dropping the run ends its processes, the frozen ones too.
            _ = tokio::signal::ctrl_c() => bail!("the run was interrupted"),
        }
    })
}

async fn soak(arguments: Arguments) -> Result<()> {
    let history = match &arguments.check {
        Some(file) => History::read(file)?,
        None => run::run(&arguments.settings, arguments.save.as_deref()).await?,
    };
    let findings = check::check(&history);
    print!("{}", report::Report { history: &history, findings: &findings });
    match findings.violations.len() {
        0 => Ok(()),
        count => bail!("the history breaks a promise in {count} places"),
    }
}
