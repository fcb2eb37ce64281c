//! Holds a history against the promises. It is a pure function.
//!
//! No bound has a margin for a slow machine. Where one depends on what an instance knew or could
//! reach, the instance's own reports decide; see [`timeline`].

mod rows;
mod staleness;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use self::rows::Rows;
pub(crate) use self::staleness::Allowance;
use self::timeline::Timeline;
use crate::clock::{Span, Time};
use crate::history::{Answer, History, Instance, Outcome, Read, Row, Write};
use crate::plan::{COMMAND_TIMEOUT, MAX_CONCURRENT_LOADS};

/// A replay begins within 2 s, and a write is a handful of commands.
const REPLAYED_WITHIN: Duration = Duration::from_secs(2).saturating_add(COMMAND_TIMEOUT);

#[derive(Default)]
pub(crate) struct Findings<'h> {
    pub(crate) violations: Vec<Violation<'h>>,
    /// The reads that got an old value after a write had returned, by the bound that allows it.
    pub(crate) allowed: BTreeMap<Allowance, Tally>,
    /// When the primaries changed or one restarted from disk, whoever caused it.
    pub(crate) losses: Vec<Span>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) reads: u64,
    /// From the write's return to the read's start.
    pub(crate) longest: Duration,
}

pub(crate) struct Violation<'h> {
    pub(crate) rule: Rule,
    pub(crate) instance: Instance,
    pub(crate) at: Time,
    pub(crate) read: Option<&'h Read>,
    /// The write whose bound the read is past.
    pub(crate) write: Option<&'h Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    TooManyLoads,
    OwnWrite,
    LaterInstance,
    AfterNotice,
    AfterSubscriptionBound,
    AfterL1Ttl,
    LateReplay,
    TooOld,
    NotMarkedStale,
    Error,
    NeverRecovered,
    NoSuchVersion,
}

pub(crate) fn check(history: &History) -> Findings<'_> {
    let (rows, timeline) = (Rows::new(history), Timeline::new(history));
    let mut findings = Findings { losses: timeline.losses().to_vec(), ..Findings::default() };
    for read in &history.reads {
        findings.judge(read, &rows, &timeline);
    }

    let failed = history.writes.iter().filter(|write| matches!(write.outcome, Outcome::Failed(_)));
    for write in failed {
        findings.add(Rule::Error, write.instance, write.span.end).write = Some(write);
    }
    for life in history.lives.iter().filter(|life| life.never_recovered) {
        findings.add(Rule::NeverRecovered, life.instance, life.span.end);
    }
    for (instance, at) in timeline.queues_left_standing(REPLAYED_WITHIN) {
        findings.add(Rule::LateReplay, instance, at);
    }
    let mut running: HashMap<_, Vec<Span>> = HashMap::new();
    for load in &history.loads {
        let running = running.entry((load.instance, load.keys.first().map(|key| key.0)));
        let running = running.or_default();
        running.retain(|span| span.end > load.span.start);
        running.push(load.span);
        if running.len() > MAX_CONCURRENT_LOADS {
            findings.add(Rule::TooManyLoads, load.instance, load.span.start);
        }
    }
    findings.violations.sort_by_key(|violation| violation.at);
    findings
}

impl<'h> Findings<'h> {
    fn judge(&mut self, read: &'h Read, rows: &Rows<'h>, timeline: &Timeline<'h>) {
        let version = match &read.answer {
            Answer::NotCached | Answer::NoLoad => return,
            Answer::Failed(_) => return self.blame(Rule::Error, read, None),
            Answer::Absent => rows.latest_absence(read),
            Answer::Row(row) if !rows.had(read, row) => {
                return self.blame(Rule::NoSuchVersion, read, None);
            }
            Answer::Row(row) => {
                self.judge_age(read, row, timeline);
                row.version
            }
        };

        let mut stalest: Option<(Duration, Allowance)> = None;
        for write in rows.writes_against(read, version) {
            match staleness::allowance(read, write, rows, timeline) {
                Ok(allowance) => {
                    stalest = stalest.max(Some((read.span.start.since(write.span.end), allowance)));
                }
                Err(rule) => return self.blame(rule, read, Some(write)),
            }
        }
        if let Some((staleness, allowance)) = stalest {
            let tally = self.allowed.entry(allowance).or_default();
            *tally = Tally { reads: tally.reads + 1, longest: tally.longest.max(staleness) };
        }
    }

    fn judge_age(&mut self, read: &'h Read, row: &Row, timeline: &Timeline<'h>) {
        let space = read.key.0;
        let age = read.span.start.since(timeline.taken_over(row));
        if age > space.ttl() + space.stale_window() {
            self.blame(Rule::TooOld, read, None);
        } else if age > space.ttl() && read.marks.is_some_and(|marks| !marks.stale) {
            self.blame(Rule::NotMarkedStale, read, None);
        }
    }

    fn blame(&mut self, rule: Rule, read: &'h Read, write: Option<&'h Write>) {
        let violation = self.add(rule, read.instance, read.span.start);
        (violation.read, violation.write) = (Some(read), write);
    }

    fn add(&mut self, rule: Rule, instance: Instance, at: Time) -> &mut Violation<'h> {
        self.violations.push_mut(Violation { rule, instance, at, read: None, write: None })
    }
}
