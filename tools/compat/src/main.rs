//! A rolling upgrade from the latest release. It runs each case of a mixed fleet in both directions, and
//! then the upgrade itself under load, each on a server of its own.

mod cases;
mod instance;
mod rolling;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;
use tokio::sync::Semaphore;
use tokio::task::LocalSet;

use crate::cases::{CASES, Pair};
use crate::instance::Program;

/// The cases mostly wait on timers, so they run together. Each takes three processes.
const RUNS_AT_ONCE: usize = 8;

/// Runs the latest release beside the current code. Run it with `cargo xtask compat`.
#[derive(Parser)]
struct SideBySide {
    /// The instance program, built against the released library
    released: PathBuf,
    /// The instance program, built against the current library
    current: PathBuf,
    /// Run only the cases whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    SideBySide::parse().run().await
}

impl SideBySide {
    async fn run(self) -> Result<()> {
        let released = Program { name: "released", path: self.released };
        let current = Program { name: "current", path: self.current };
        let (tasks, permits) = (LocalSet::new(), Arc::new(Semaphore::new(RUNS_AT_ONCE)));
        let mut runs = Vec::new();
        for (name, case) in CASES.iter().filter(|(name, _)| name.contains(&self.filter)) {
            for (writer, reader) in [(&released, &current), (&current, &released)] {
                let title = format!("{name} ({} writes, {} reads)", writer.name, reader.name);
                let pair = Pair { writer: writer.clone(), reader: reader.clone() };
                let permits = Arc::clone(&permits);
                let run = tasks.spawn_local(async move {
                    let _permit = permits.acquire().await;
                    case(pair).await;
                });
                runs.push((title, run));
            }
        }
        if rolling::NAME.contains(&self.filter) {
            let run = tasks.spawn_local(async move {
                // It runs alone, because it keeps the machine busy.
                let _permits = permits.acquire_many(RUNS_AT_ONCE as u32).await;
                rolling::upgrade(released, current).await;
            });
            runs.push((rolling::NAME.to_owned(), run));
        }
        ensure!(!runs.is_empty(), "no case has `{}` in its name", self.filter);

        let (total, mut failures) = (runs.len(), 0);
        for (title, run) in runs {
            match tasks.run_until(run).await {
                Ok(()) => println!("ok      {title}"),
                Err(panic) => {
                    println!("FAILED  {title}: {panic}");
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of {total} side-by-side runs failed");
        Ok(())
    }
}
