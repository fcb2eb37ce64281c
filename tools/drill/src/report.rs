//! The results as Markdown, which reads as well in a terminal as on the results page.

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

pub(crate) fn results(trials: &[Trial], verdicts: &[Verdict], took: Duration) -> Result<String> {
    let mut text = format!(
        "{} readers on {INSTANCES} instances; {}\n\n{}\n",
        grouped(READERS),
        conditions(took)?,
        table(HEADER, FIRST_NUMBER, trials.iter().map(row)),
    );
    for Verdict { holds, finding } in verdicts {
        text += &format!("- {}: {finding}.\n", if *holds { "Holds" } else { "FAILS" });
    }
    Ok(text)
}

/// The machine, the server and the time taken.
pub(crate) fn conditions(took: Duration) -> Result<String> {
    let (cores, server, seconds) = (available_parallelism()?, server_version()?, took.as_secs());
    Ok(format!("{cores} cores, {ARCH} {OS}; {server}; {seconds} s in all."))
}

/// The results page, with `results` as the text of the section that has this title.
pub(crate) fn replace_section(page: &str, title: &str, results: &str) -> Result<String> {
    let heading = format!("\n## {title}\n\n");
    let (before, rest) =
        page.split_once(&heading).with_context(|| format!("the page has no `## {title}`"))?;
    let after = rest.find("\n## ").map_or("", |next| &rest[next..]);
    Ok(format!("{before}{heading}{results}{after}"))
}

/// `12,345`.
pub(crate) fn grouped(number: usize) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}

/// The columns from `first_number` on are aligned to the right.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    first_number: usize,
    body: impl Iterator<Item = [String; N]>,
) -> String {
    let mut rows = vec![header.map(String::from)];
    rows.extend(body);
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let rule = |column: usize| match column < first_number {
        true => "-".repeat(widths[column]),
        false => format!("{:->1$}", ":", widths[column]),
    };
    rows.insert(1, std::array::from_fn(rule));

    let cell = |(column, text): (usize, &String)| match column < first_number {
        true => format!("| {text:<0$} ", widths[column]),
        false => format!("| {text:>0$} ", widths[column]),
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
        let page = "# Drill\n\nText.\n\n## Results\n\nold\n\n## More\n\nlast\n";
        assert_eq!(replace_section(page, "Results", "new\n")?, page.replace("old", "new"));
        assert_eq!(replace_section(page, "More", "new\n")?, page.replace("last", "new"));
        assert!(replace_section("# Drill\n", "Results", "new\n").is_err());
        Ok(())
    }
}
