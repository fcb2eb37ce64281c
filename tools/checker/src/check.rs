//! Holds a history against the promises. It is a pure function.
//!
//! No bound has a margin for a slow machine. Where one depends on what an instance knew or could
//! reach, the instance's own reports decide; see `check/timeline.rs`.
//!
//! The work for a read is a few binary searches, and a few more for each write that it is behind.

mod load_limits;
mod registers;
mod reloads;
mod rows;
mod spans;
mod staleness;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

use self::rows::Rows;
pub(crate) use self::staleness::Allowance;
use self::timeline::Timeline;
use crate::history::{Answer, History, Instance, Outcome, Read, Row, Write};
use crate::plan::{Key, Loads, Plan};
use crate::time::{Span, Time};

const REPLAY_BEGINS_WITHIN: Duration = Duration::from_secs(2);
/// A read of a key that is written all the time may take four loads, and their round trips.
const LOADS_FOR_A_HOT_KEY: u32 = 5;

/// What the checker found in a history.
#[derive(Default)]
pub struct Findings<'h> {
    /// The broken promises, in order of time.
    pub violations: Vec<Violation<'h>>,
    /// How many reads the outside judge has accepted, if it was asked.
    pub linearizable: Option<usize>,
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

/// One call or state that a promise rules out.
pub struct Violation<'h> {
    pub(crate) rule: Rule,
    pub(crate) instance: Instance,
    pub(crate) at: Time,
    pub(crate) key: Option<Key>,
    pub(crate) read: Option<&'h Read>,
    /// The write whose bound the read is past.
    pub(crate) write: Option<&'h Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule {
    TooManyLoads,
    OverBudget,
    OwnWrite,
    NotFresh,
    NotLinearizable,

    LaterInstance,
    OldWithoutCause,
    UncheckedWithoutCause,
    AfterL1Ttl,
    LateReplay,
    TooOld,
    NotMarkedStale,
    Error,
    NeverRecovered,
    NoSuchVersion,
    Reloaded,
    LateRead,
    SlowHotKey,
}

/// Judges every call of a history.
pub fn check(history: &History) -> Findings<'_> {
    let (rows, timeline) = (Rows::new(history), Timeline::new(history));
    let mut findings = Findings { losses: timeline.losses(), ..Findings::default() };
    for read in &history.reads {
        findings.judge(read, &history.plan, &rows, &timeline);
        findings.judge_duration(read, &history.plan, &timeline);
    }
    if history.plan.registers.is_some() {
        let (accepted, rejected) = registers::judge(history);
        findings.linearizable = Some(accepted);
        rejected.into_iter().for_each(|read| findings.blame(Rule::NotLinearizable, read, None));
    }
    for (key, load) in reloads::unexplained(history, &timeline) {
        findings.add(Rule::Reloaded, load.instance, load.span.start).key = Some(key);
    }

    let failed = history.writes.iter().filter(|write| matches!(write.outcome, Outcome::Failed(_)));
    for write in failed {
        findings.add(Rule::Error, write.instance, write.span.end).write = Some(write);
    }
    for life in history.lives.iter().filter(|life| life.never_recovered) {
        findings.add(Rule::NeverRecovered, life.instance, life.span.end);
    }
    // A write is a handful of commands, which one timeout covers.
    let replayed_within = REPLAY_BEGINS_WITHIN + history.plan.command_timeout;
    for (instance, at) in timeline.queues_left_standing(replayed_within) {
        findings.add(Rule::LateReplay, instance, at);
    }
    for (rule, load) in load_limits::broken(history, &timeline) {
        findings.add(rule, load.instance, load.span.start).key = load.keys.first().copied();
    }
    findings.violations.sort_by_key(|violation| violation.at);
    findings
}

impl<'h> Findings<'h> {
    fn judge(&mut self, read: &'h Read, plan: &Plan, rows: &Rows<'h>, timeline: &Timeline<'h>) {
        let version = match &read.answer {
            Answer::NotCached | Answer::NoLoad => return,
            Answer::Failed(_) => return self.blame(Rule::Error, read, None),
            Answer::Absent => rows.latest_absence(read),
            Answer::Row(row) if !rows.had(read, row) => {
                return self.blame(Rule::NoSuchVersion, read, None);
            }
            Answer::Row(row) => {
                self.judge_age(read, row, plan, timeline);
                row.version
            }
        };

        if read.marks.is_some_and(|it| it.unchecked)
            && !staleness::may_be_unchecked(read, plan, rows, timeline)
        {
            self.blame(Rule::UncheckedWithoutCause, read, None);
        }
        let mut stalest: Option<(Duration, Allowance)> = None;
        for write in rows.writes_against(read, version) {
            match staleness::allowance(read, write, plan, rows, timeline) {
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

    fn judge_age(&mut self, read: &'h Read, row: &Row, plan: &Plan, timeline: &Timeline<'h>) {
        let space = plan.of(read.key.0);
        let age = read.span.start.since(timeline.taken_over(row));
        if age > plan.by_slowest_clock(space.ttl + space.stale_window()) {
            self.blame(Rule::TooOld, read, None);
        } else if age > plan.by_slowest_clock(space.ttl)
            && read.marks.is_some_and(|marks| !marks.stale)
        {
            self.blame(Rule::NotMarkedStale, read, None);
        }
    }

    fn judge_duration(&mut self, read: &'h Read, plan: &Plan, timeline: &Timeline<'h>) {
        let (space, took) = (plan.of(read.key.0), read.span.length());
        if took > space.max_wait + space.load_timeout + plan.command_timeout {
            self.blame(Rule::LateRead, read, None);
        } else if let (Some(hot), Loads::Steady(load)) = (&plan.hot_key, space.loads)
            && hot.key == read.key
            && read.span.end <= Time::START + hot.until
            && (took > load * LOADS_FOR_A_HOT_KEY || matches!(read.answer, Answer::NoLoad))
            && timeline.was_calm(read.span)
        {
            self.blame(Rule::SlowHotKey, read, None);
        }
    }

    fn blame(&mut self, rule: Rule, read: &'h Read, write: Option<&'h Write>) {
        let violation = self.add(rule, read.instance, read.span.start);
        (violation.key, violation.read, violation.write) = (Some(read.key), Some(read), write);
    }

    fn add(&mut self, rule: Rule, instance: Instance, at: Time) -> &mut Violation<'h> {
        self.violations.push_mut(Violation {
            rule,
            instance,
            at,
            key: None,
            read: None,
            write: None,
        })
    }
}
