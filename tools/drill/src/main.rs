//! The failure drill, run with `cargo xtask drill`. `tools/drill/README.md` describes it.
//!
//! A [`Trial`] is one scenario under one defence, with a Redis server and instances of its own.

mod aside;
mod crowd;
mod database;
mod figures;
mod fleet;
mod instance;
mod picture;
mod plan;
mod report;
mod stress;
mod trial;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, ValueEnum};

use crate::database::Database;
use crate::plan::{READERS, Scenario};
use crate::stress::{Case, Outcome};
use crate::trial::Trial;

const PAGE: &str = "tools/drill/results.md";

/// Measures the load on a database while its cache is attacked or fails.
#[derive(Parser)]
#[command(bin_name = "cargo xtask drill --")]
struct Options {
    /// Run only these scenarios or stress cases [default: all scenarios]
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(names::<Scenario>().chain(names::<Case>())))]
    only: Vec<String>,
    /// Run all stress cases in place of the scenarios
    #[arg(long, conflicts_with_all = ["only", "picture"])]
    stress: bool,
    /// Run the fleet's drill in place of the scenarios. It needs PostgreSQL
    #[arg(long, conflicts_with_all = ["only", "stress", "tenfold"])]
    fleet: bool,
    /// Also run each stress case at ten times its size
    #[arg(long)]
    tenfold: bool,
    /// Where to draw the picture
    #[arg(long, value_name = "PATH", default_value = "target/drill.svg")]
    picture: PathBuf,
    /// Replace the results in tools/drill/results.md, and their picture
    #[arg(long, conflicts_with_all = ["only", "picture"])]
    write_docs: bool,
}

impl Options {
    /// Those that `--only` names, or all.
    fn chosen<T: ValueEnum>(&self, all: bool) -> Vec<T> {
        let named = |name: PossibleValue| self.only.iter().any(|it| it == name.get_name());
        let is_chosen = |it: &&T| all || it.to_possible_value().is_some_and(named);
        T::value_variants().iter().filter(is_chosen).cloned().collect()
    }
}

fn names<T: ValueEnum + 'static>() -> impl Iterator<Item = PossibleValue> {
    T::value_variants().iter().filter_map(T::to_possible_value)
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
    if options.fleet {
        return run_fleet(&options).await;
    }
    let scenarios = options.chosen(options.only.is_empty() && !options.stress);
    let cases = options.chosen(options.stress);
    ensure!(
        !options.tenfold || !cases.is_empty(),
        "--tenfold needs --stress, or a stress case in --only"
    );
    let scenarios_hold = scenarios.is_empty() || run_scenarios(&scenarios, &options).await?;
    let cases_hold = cases.is_empty() || run_cases(&cases, &options).await?;
    ensure!(scenarios_hold && cases_hold, "a check failed");
    Ok(())
}

async fn run_fleet(options: &Options) -> Result<()> {
    let (began, outcome) = (Instant::now(), fleet::run().await?);
    let results = format!("{}\n\n{}", report::conditions(began.elapsed())?, outcome.results);
    print!("{results}");
    let mut picture = options.picture.clone();
    if options.write_docs {
        rewrite("Fleet results", &results)?;
        picture = Path::new(PAGE).with_file_name("fleet.svg");
    }
    fs::write(&picture, outcome.picture).with_context(|| format!("cannot write {picture:?}"))?;
    eprintln!("The picture is {}.", picture.display());
    ensure!(outcome.holds, "a check failed");
    Ok(())
}

/// Returns whether every check holds.
async fn run_cases(cases: &[Case], options: &Options) -> Result<bool> {
    let (began, mut outcomes) = (Instant::now(), Vec::new());
    for case in cases {
        outcomes.push(Outcome::of(*case, 1.0, options.tenfold).await?);
    }
    let results =
        format!("{}\n\n{}", report::conditions(began.elapsed())?, stress::results(&outcomes));
    print!("{results}");
    if options.write_docs {
        rewrite("Stress results", &results)?;
    }
    Ok(outcomes.iter().all(Outcome::holds))
}

/// Returns whether every check holds.
async fn run_scenarios(scenarios: &[Scenario], options: &Options) -> Result<bool> {
    let began = Instant::now();
    let plan: Vec<_> = (scenarios.iter())
        .flat_map(|&scenario| scenario.defences().iter().map(move |&defence| (scenario, defence)))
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

    let mut picture = options.picture.clone();
    if options.write_docs {
        rewrite("Results", &results)?;
        picture = Path::new(PAGE).with_extension("svg");
    }
    fs::write(&picture, picture::draw(&trials)?)
        .with_context(|| format!("cannot write {picture:?}"))?;
    eprintln!("The picture is {}.", picture.display());
    Ok(verdicts.iter().all(|verdict| verdict.holds))
}

fn rewrite(section: &str, results: &str) -> Result<()> {
    let page = fs::read_to_string(PAGE).with_context(|| format!("cannot read {PAGE}"))?;
    let page = report::replace_section(&page, section, results)?;
    fs::write(PAGE, page).with_context(|| format!("cannot write {PAGE}"))
}
