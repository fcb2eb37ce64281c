//! The failure drill, run with `cargo xtask drill`. `docs/drill.md` describes it.
//!
//! A [`Trial`] is one scenario under one defence, with a Redis server and instances of its own.

mod aside;
mod crowd;
mod database;
mod figures;
mod instance;
mod picture;
mod plan;
mod report;
mod trial;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};

use crate::database::Database;
use crate::plan::{READERS, Scenario};
use crate::trial::Trial;

/// Measures the load on a database while its cache is attacked or fails.
#[derive(Parser)]
#[command(bin_name = "cargo xtask drill --")]
struct Options {
    /// Run only these scenarios [default: all]
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Where to draw the picture
    #[arg(long, value_name = "PATH", default_value = "target/drill.svg")]
    picture: PathBuf,
    /// Replace docs/drill.svg and the results in docs/drill.md
    #[arg(long, conflicts_with_all = ["only", "picture"])]
    write_docs: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    // Dropping the drill stops its server, which ignores the signal while it is frozen.
    tokio::select! {
        outcome = drill(options) => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn drill(options: Options) -> Result<()> {
    let began = Instant::now();
    let plan: Vec<_> = (Scenario::value_variants().iter().copied())
        .filter(|scenario| options.only.is_empty() || options.only.contains(scenario))
        .flat_map(|scenario| scenario.defences().iter().map(move |&defence| (scenario, defence)))
        .collect();

    let database = Database::create().await?;
    let mut trials = Vec::new();
    for (place, &(scenario, defence)) in plan.iter().enumerate() {
        let name = format!("{}: {}", scenario.title(), defence.label());
        eprintln!("[{:2}/{}] {name}", place + 1, plan.len());
        trials.push(Trial::run(&database, scenario, defence, READERS).await.context(name)?);
    }

    let verdicts = verdict::judge(&trials);
    let results = report::results(&trials, &verdicts, began.elapsed())?;
    print!("{results}");

    let mut picture = options.picture;
    if options.write_docs {
        let page = Path::new("docs/drill.md");
        let text = fs::read_to_string(page).with_context(|| format!("cannot read {page:?}"))?;
        let text = report::replace_results(&text, &results)?;
        fs::write(page, text).with_context(|| format!("cannot write {page:?}"))?;
        picture = page.with_extension("svg");
    }
    fs::write(&picture, picture::draw(&trials)?)
        .with_context(|| format!("cannot write {picture:?}"))?;
    eprintln!("The picture is {}.", picture.display());

    ensure!(verdicts.iter().all(|verdict| verdict.holds), "a check failed");
    Ok(())
}
