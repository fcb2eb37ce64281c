//! The results, and their form as Markdown.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use crate::contestant::Contestant;
use crate::rounds::{Figures, figure_of};
use crate::rows::Row;

/// How figures are printed: what follows the number, and its decimal places.
#[derive(Clone, Copy)]
pub(crate) struct Unit(pub(crate) &'static str, pub(crate) usize);

impl Unit {
    pub(crate) const COUNT: Self = Self("", 0);
    pub(crate) const BYTES: Self = Self(" B", 0);
    pub(crate) const MEGABYTES: Self = Self(" MB", 1);
    pub(crate) const TIMES: Self = Self("×", 2);

    fn show(self, figure: f64) -> String {
        format!("{figure:.*}{}", self.1, self.0)
    }
}

/// What seawall's figure should be.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// There is none: the figure explains another, or compares with the peers.
    None,
    AtMost(f64),
    AtLeast(f64),
    AtMostTimes(f64, Contestant),
    AtLeastTimes(f64, Contestant),
    AtMostAbove(f64, Contestant),
    AtMostBelow(f64, Contestant),
    /// No other contestant has a higher figure, or a lower one.
    Highest,
    Lowest,
}

/// One kind of work, with the figure of everyone who can do it.
pub(crate) struct Line {
    work: String,
    unit: Unit,
    figures: Figures,
    target: Target,
    /// A second target, which compares with the released commit.
    against_released: Option<Target>,
}

impl Line {
    pub(crate) fn new(
        work: impl Into<String>,
        figures: Figures,
        unit: Unit,
        target: Target,
    ) -> Self {
        Self { work: work.into(), unit, figures, target, against_released: None }
    }

    /// Work that only seawall does.
    pub(crate) fn alone(work: impl Into<String>, figure: f64, unit: Unit, target: Target) -> Self {
        Self::new(work, vec![(Contestant::Seawall, figure)], unit, target)
    }

    /// Adds the target that seawall does no worse than its released commit.
    pub(crate) fn no_worse_than_released(self) -> Self {
        let target = match self.more_is_better() {
            true => Target::AtLeastTimes(1.0, Contestant::Released),
            false => Target::AtMostTimes(1.0, Contestant::Released),
        };
        Self { against_released: Some(target), ..self }
    }

    /// Adds the target that seawall takes at most so many times its released commit's figure.
    pub(crate) fn at_most_times_released(self, times: f64) -> Self {
        Self { against_released: Some(Target::AtMostTimes(times, Contestant::Released)), ..self }
    }

    fn more_is_better(&self) -> bool {
        matches!(
            self.target,
            Target::AtLeast(_)
                | Target::AtLeastTimes(..)
                | Target::AtMostBelow(..)
                | Target::Highest
        )
    }

    fn targets(&self) -> impl Iterator<Item = Target> {
        [self.target].into_iter().chain(self.against_released)
    }

    /// seawall's figure in the target's terms, the target, and whether it is met.
    fn judge(&self, target: Target) -> (String, String, Option<bool>) {
        let (own, unit) = (figure_of(&self.figures, Contestant::Seawall), self.unit);
        let ratio = |other| own / figure_of(&self.figures, other);
        let excess = |other| own - figure_of(&self.figures, other);
        let shown = unit.show(own);
        let as_ratio = |other| format!("{shown}, {:.2}×", ratio(other));
        let as_excess = |other| format!("{shown}, {:+.*}", unit.1, excess(other));
        let (shown, target, met) = match target {
            Target::None => return (shown, String::new(), None),
            Target::Highest => {
                (shown, "the highest".into(), self.figures.iter().all(|it| it.1 <= own))
            }
            Target::Lowest => {
                (shown, "the lowest".into(), self.figures.iter().all(|it| it.1 >= own))
            }
            Target::AtMost(most) => (shown, format!("≤ {most}{}", unit.0), own <= most),
            Target::AtLeast(least) => (shown, format!("≥ {least}{}", unit.0), own >= least),
            Target::AtMostTimes(most, other) => {
                (as_ratio(other), format!("≤ {most}× {other}"), ratio(other) <= most)
            }
            Target::AtLeastTimes(least, other) => {
                (as_ratio(other), format!("≥ {least}× {other}"), ratio(other) >= least)
            }
            Target::AtMostAbove(most, other) => {
                (as_excess(other), format!("≤ {other} + {most}"), excess(other) <= most)
            }
            Target::AtMostBelow(most, other) => {
                (as_excess(other), format!("≥ {other} − {most}"), -excess(other) <= most)
            }
        };
        (shown, target, Some(met))
    }

    /// The peers that seawall is not ahead of, to the precision that is printed.
    fn standing(&self) -> String {
        let own = figure_of(&self.figures, Contestant::Seawall);
        let (mut peers, mut behind, mut level) = (0, Vec::new(), Vec::new());
        for (peer, figure) in self.figures.iter().filter(|figure| figure.0.is_peer()) {
            peers += 1;
            if self.unit.show(*figure) == self.unit.show(own) {
                level.push(peer.to_string());
            } else if (*figure > own) == self.more_is_better() {
                behind.push(peer.to_string());
            }
        }
        let groups = [("behind", behind), ("level with", level)];
        let groups = groups.iter().filter(|(_, names)| !names.is_empty());
        let words: Vec<_> =
            groups.map(|(how, names)| format!("{how} {}", names.join(", "))).collect();
        if peers > 0 && words.is_empty() { "ahead of all".to_owned() } else { words.join("; ") }
    }
}

/// Each row's lines, or why it has none.
#[derive(Default)]
pub(crate) struct Report(BTreeMap<Row, Result<Vec<Line>>>);

impl Report {
    pub(crate) fn add(&mut self, row: Row, lines: Result<Vec<Line>>) {
        self.0.insert(row, lines);
    }

    /// Whether every row could be measured. A missed target is a result like any other.
    pub(crate) fn is_complete(&self) -> bool {
        self.0.values().all(Result::is_ok)
    }

    fn lines(&self) -> impl Iterator<Item = (&Row, &Line)> {
        self.0.iter().flat_map(|(row, lines)| lines.iter().flatten().map(move |line| (row, line)))
    }

    fn targets(&self) -> impl Iterator<Item = (&Row, &Line, Target)> {
        self.lines().flat_map(|(row, line)| line.targets().map(move |target| (row, line, target)))
    }

    fn write_targets(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_head(f, &["Row", "Work", "seawall", "Target", "Result", "Among the peers"])?;
        for (row, line, target) in self.targets() {
            let (own, target, met) = line.judge(target);
            let result = met.map_or("", |met| if met { "met" } else { "**missed**" });
            let (row, standing) = (format!("`{row}`"), line.standing());
            writeln!(
                f,
                "| {} |",
                [&row, &line.work, &own, &target, result, &standing].join(" | ")
            )?;
        }
        Ok(())
    }

    fn write_contestants(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut contested = self.lines().filter(|(_, line)| line.figures.len() > 1).peekable();
        if contested.peek().is_none() {
            return Ok(());
        }
        writeln!(f)?;
        let names = Contestant::ALL.map(|contestant| contestant.to_string());
        let head: Vec<_> = ["Work"].into_iter().chain(names.iter().map(String::as_str)).collect();
        write_head(f, &head)?;
        for (_, line) in contested {
            let cells = Contestant::ALL.map(|contestant| {
                let figure = line.figures.iter().find(|figure| figure.0 == contestant);
                figure.map(|figure| line.unit.show(figure.1)).unwrap_or_default()
            });
            writeln!(f, "| {} | {} |", line.work, cells.join(" | "))?;
        }
        Ok(())
    }
}

fn write_head(f: &mut fmt::Formatter<'_>, names: &[&str]) -> fmt::Result {
    writeln!(f, "| {} |\n|{}", names.join(" | "), "---|".repeat(names.len()))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let results: Vec<_> =
            self.targets().filter_map(|(_, line, target)| line.judge(target).2).collect();
        let met = results.iter().filter(|met| **met).count();
        writeln!(f, "{met} of {} targets are met.\n", results.len())?;
        for (row, lines) in &self.0 {
            if let Err(error) = lines {
                writeln!(f, "**`{row}` could not be measured:** {error:#}\n")?;
            }
        }
        self.write_targets(f)?;
        self.write_contestants(f)
    }
}
