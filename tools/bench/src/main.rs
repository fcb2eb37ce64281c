//! Measures seawall beside its peers, and prints the results as Markdown. `docs/performance.md`
//! gives the method. Run it with `cargo xtask bench`.

mod contestant;
mod released;
mod report;
mod rounds;
mod rows;
mod stage;
mod subject;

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
}

fn main() -> ExitCode {
    let chosen = Arguments::parse().rows;
    let mut rows = Row::value_variants().to_vec();
    rows.retain(|row| chosen.is_empty() || chosen.contains(row));
    // It watches the resident size, in which memory that another row has freed would hide growth.
    rows.sort_by_key(|row| *row != Row::Frozen);

    let mut report = Report::default();
    for row in rows {
        eprint!("{row} ... ");
        let began = Instant::now();
        report.add(row, row.run());
        eprintln!("{:.0} s", began.elapsed().as_secs_f64());
    }
    print!("{report}");
    if report.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
