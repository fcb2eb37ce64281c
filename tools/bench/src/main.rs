//! Measures seawall beside its peers, and prints the results as Markdown. The README beside
//! this crate gives the method. Run it with `cargo xtask bench`.

mod contestant;
mod released;
mod report;
mod rounds;
mod rows;
mod stage;
mod subject;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use seawall as library;

use crate::report::Report;
use crate::rows::Row;

/// The namespace in which `subject` runs the current `library`.
const NAMESPACE: &str = "seawall";

/// Measures seawall beside its peers, against servers that it starts.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The rows to run [default: all]
    rows: Vec<Row>,
    /// For the row `traces`: big-endian 32-bit keys, compressed with xz. May be given several times
    #[arg(long = "trace", value_name = "FILE")]
    traces: Vec<PathBuf>,
}

fn main() -> ExitCode {
    let Arguments { rows: chosen, traces } = Arguments::parse();
    if !cfg!(feature = "released") {
        eprintln!("error: run it with `cargo xtask bench`, which adds the latest release");
        return ExitCode::FAILURE;
    }
    let mut rows = Row::value_variants().to_vec();
    rows.retain(|row| chosen.is_empty() || chosen.contains(row));
    // `idle` counts the wake-ups of the whole process, so it runs before any row starts the exporter of
    // metrics. `frozen` watches the resident size, in which memory that a row has freed would hide growth.
    rows.sort_by_key(|row| (*row != Row::Idle, *row != Row::Frozen));

    let mut report = Report::default();
    for row in rows {
        eprint!("{row} ... ");
        let began = Instant::now();
        report.add(row, row.run(&traces));
        eprintln!("{:.0} s", began.elapsed().as_secs_f64());
    }
    print!("{report}");
    if report.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
