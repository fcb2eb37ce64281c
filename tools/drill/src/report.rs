//! The results as Markdown, which reads as well in a terminal as in the manual.

use std::env::consts::{ARCH, OS};
use std::process::Command;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, Result};
use seawall_tests::redis_server;

use crate::plan::{INSTANCES, READERS};
use crate::trial::Trial;
use crate::verdict::Verdict;

const HEADER: [&str; 10] = [
    "Scenario", "Defence", "Queries", "Peak/s", "At once", "Reads", "Waited", "Errors", "p50 ms",
    "p99 ms",
];
/// The columns before this one hold words, and the rest numbers.
const FIRST_NUMBER: usize = 2;
const RESULTS_HEADING: &str = "\n## Results\n\n";

pub(crate) fn results(trials: &[Trial], verdicts: &[Verdict], took: Duration) -> Result<String> {
    let mut text = format!(
        "{} readers on {INSTANCES} instances; {} cores, {ARCH} {OS}; {}; {} s in all.\n\n{}\n",
        grouped(READERS),
        available_parallelism()?,
        server_version()?,
        took.as_secs(),
        table(trials),
    );
    for Verdict { holds, finding } in verdicts {
        text += &format!("- {}: {finding}.\n", if *holds { "Holds" } else { "FAILS" });
    }
    Ok(text)
}

/// The manual's page, with `results` as its last section.
pub(crate) fn replace_results(page: &str, results: &str) -> Result<String> {
    let (before, _) = page.split_once(RESULTS_HEADING).context("the page has no `## Results`")?;
    Ok(format!("{before}{RESULTS_HEADING}{results}"))
}

/// `12,345`.
pub(crate) fn grouped(number: usize) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

fn table(trials: &[Trial]) -> String {
    let mut rows = vec![HEADER.map(String::from)];
    rows.extend(trials.iter().map(row));
    let widths: [usize; HEADER.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let rule = |column: usize| match column {
        0..FIRST_NUMBER => "-".repeat(widths[column]),
        _ => format!("{:->1$}", ":", widths[column]),
    };
    rows.insert(1, std::array::from_fn(rule));

    let cell = |(column, text): (usize, &String)| match column {
        0..FIRST_NUMBER => format!("| {text:<0$} ", widths[column]),
        _ => format!("| {text:>0$} ", widths[column]),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect::<String>() + "|\n").collect()
}

fn row(Trial { scenario, defence, figures }: &Trial) -> [String; HEADER.len()] {
    let first = scenario.defences().first() == Some(defence);
    [
        if first { scenario.title() } else { "" }.to_owned(),
        defence.label().to_owned(),
        grouped(figures.queries()),
        grouped(figures.peak_rate()),
        grouped(figures.most_at_once),
        grouped(figures.reads),
        grouped(figures.waited),
        grouped(figures.errors),
        milliseconds(figures.p50),
        milliseconds(figures.p99),
    ]
}

fn milliseconds(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    let decimals = match milliseconds {
        ..0.1 => 4,
        ..10.0 => 2,
        _ => 0,
    };
    format!("{milliseconds:.decimals$}")
}

/// `Redis server v=7.0.15`, without the details of its build.
fn server_version() -> Result<String> {
    let output = Command::new(redis_server()).arg("--version").output()?;
    let words: Vec<_> = str::from_utf8(&output.stdout)?.split(' ').take(3).collect();
    Ok(words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_results_replace_only_the_old_ones() -> Result<()> {
        let page = replace_results("# Drill\n\nText.\n\n## Results\n\nold\n", "new\n")?;
        assert_eq!(page, "# Drill\n\nText.\n\n## Results\n\nnew\n");
        assert!(replace_results("# Drill\n", "new\n").is_err());
        Ok(())
    }
}
