//! What a run prints: the violations with the operations behind them, and the figures.

mod evidence;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::check::{Allowance, Findings, Rule};
use crate::history::{Answer, FaultKind, History, Outcome, ReadCall, WriteCall};

/// One stale entry is read many times, so a few examples of each rule say as much as all.
const EXAMPLES: usize = 3;

/// A run's violations and figures, for printing.
pub struct Report<'h> {
    /// What happened.
    pub history: &'h History,
    /// What the checker made of it.
    pub findings: &'h Findings<'h>,
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut shown: BTreeMap<Rule, Vec<_>> = BTreeMap::new();
        for violation in &self.findings.violations {
            let (keys, key) = (shown.entry(violation.rule).or_default(), violation.key);
            if keys.len() < EXAMPLES && !keys.contains(&key) {
                keys.push(key);
                writeln!(f, "Violation: {}", rule_name(violation.rule))?;
                evidence::list(f, self.history, violation)?;
                writeln!(f)?;
            }
        }
        writeln!(f, "{}", self.history.title)?;
        self.operations(f)?;
        self.staleness(f)
    }
}

impl Report<'_> {
    fn operations(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let History { lives, reads, writes, loads, faults, .. } = self.history;
        writeln!(f, "  instances {:>8}", lives.len())?;
        tally(f, "keys read", reads.iter().map(|read| read_name(read.call)))?;
        let unanswered = reads.iter().filter(|read| matches!(read.answer, Answer::NoLoad)).count();
        writeln!(f, "{:22}{unanswered} failed with the origin or were refused by its guard", "")?;
        tally(f, "writes", writes.iter().map(|write| write_name(&write.call)))?;
        let queued = writes.iter().filter(|write| write.outcome == Outcome::Queued).count();
        writeln!(f, "{:22}{queued} were queued", "")?;
        tally(f, "loads", loads.iter().map(|it| if it.failed { "failed" } else { "succeeded" }))?;
        tally(f, "faults", faults.iter().map(|fault| fault_name(fault.kind)))?;
        let losses = &self.findings.losses;
        let length = losses.iter().map(|loss| loss.length()).sum::<Duration>().as_secs_f64();
        writeln!(f, "{:22}{} failovers and restarts from disk took {length:.0} s", "", losses.len())
    }

    fn staleness(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "  {:<52}{:>7}{:>11}", "old values served within a bound", "reads", "longest")?;
        for (allowance, tally) in &self.findings.allowed {
            let (name, longest) = (allowance_name(*allowance), tally.longest.as_secs_f64());
            writeln!(f, "    {name:<50}{:>7}{longest:>9.3} s", tally.reads)?;
        }
        if let Some(accepted) = self.findings.linearizable {
            writeln!(f, "  accepted by the outside judge {accepted}")?;
        }
        let rules = counts(self.findings.violations.iter().map(|violation| violation.rule));
        writeln!(f, "  violations {:>7}", self.findings.violations.len())?;
        rules.into_iter().try_for_each(|(rule, n)| writeln!(f, "{n:>20}  {}", rule_name(rule)))
    }
}

/// A total, and how it divides.
fn tally<'a>(
    f: &mut Formatter<'_>,
    label: &str,
    names: impl Iterator<Item = &'a str>,
) -> fmt::Result {
    let counts = counts(names);
    let parts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    let lines: Vec<_> = parts.chunks(4).map(|line| line.join(", ")).collect();
    let total: usize = counts.values().sum();
    writeln!(f, "  {label:<10}{total:>8}  {}", lines.join(&format!(",\n{:22}", "")))
}

fn counts<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn rule_name(rule: Rule) -> &'static str {
    match rule {
        Rule::TooManyLoads => "bounded load, more loaders ran than `max_concurrent_loads`",
        Rule::OverBudget => "bounded load, the fleet ran more loaders than its budget allows",
        Rule::OwnWrite => "no old data, the writing instance served the old value",
        Rule::LaterInstance => "no old data, an instance that started later served the old value",
        Rule::NotLinearizable => "the outside judge finds a key not linearizable",
        Rule::NotFresh => {
            "no old data, the old value was served after the write had returned, as checked"
        }
        Rule::OldWithoutCause => {
            "no old data, an unchecked answer was old although Redis or the origin had better"
        }
        Rule::UncheckedWithoutCause => "an answer was unchecked although the log vouched",
        Rule::AfterL1Ttl => "no old data, an instance with no fresh answer went past `l1_ttl`",
        Rule::LateReplay => "no old data, writes stayed queued while Redis answered",
        Rule::TooOld => "a value was served past its greatest age",
        Rule::NotMarkedStale => "a value past its `ttl` was not marked stale",
        Rule::Error => "no errors from Redis, a call failed, and not because of the origin",
        Rule::NeverRecovered => {
            "no errors from Redis, an instance did not recover after the faults"
        }
        Rule::NoSuchVersion => "no wrong answers, the answer is no version of the key",
        Rule::Reloaded => {
            "no needless reloads, a key that nobody wrote was loaded again, and no fault explains it"
        }
        Rule::LateRead => "one deadline, a read outlasted `max_wait` and both timeouts",
        Rule::SlowHotKey => {
            "one deadline, a key under constant writes failed or took more than five loads"
        }
    }
}

fn allowance_name(allowance: Allowance) -> &'static str {
    match allowance {
        Allowance::Unawaited => "a write that did not wait, for 550 ms",
        Allowance::NoFreshAnswer => "unchecked and with nothing better, until l1_ttl",
        Allowance::StaleWindow => "unchecked and unable to load, in a stale window",
        Allowance::AwaitingReplay => "a queued write, until its replay",
        Allowance::LostWrite => "a write that Redis lost, until it is put back",

        Allowance::MissedClear => "unchecked, until the record shows a clear",

        Allowance::ReplicaLag => "from a replica, until the write is repeated",
        Allowance::PageFromUncheckedRow => "a page loaded while cut off, until l1_ttl",
    }
}

fn read_name(call: ReadCall) -> &'static str {
    match call {
        ReadCall::Get => "get",
        ReadCall::Lookup => "lookup",
        ReadCall::Peek => "peek",
        ReadCall::GetMany => "get_many",
    }
}

fn write_name(call: &WriteCall) -> &'static str {
    match call {
        WriteCall::Invalidate(_) => "invalidate",
        WriteCall::InvalidateMany(_) => "invalidate_many",
        WriteCall::Set(_) => "set",
        WriteCall::InvalidateTag(_) => "invalidate_tag",
        WriteCall::Clear(_) => "clear",
    }
}

fn fault_name(kind: FaultKind) -> &'static str {
    match kind {
        FaultKind::Freeze => "freeze",
        FaultKind::Kill => "kill",
        FaultKind::Flush => "flush",
        FaultKind::Eviction => "eviction",
        FaultKind::LostReplies => "lost replies",
        FaultKind::LateExecution => "late execution",
        FaultKind::Crash => "crash",
        FaultKind::RestartFromDisk => "restart from disk",
        FaultKind::Failover => "failover",
        FaultKind::Reshard => "reshard",
        FaultKind::Cut => "cut",
        FaultKind::BlackHole => "black hole",
        FaultKind::SilentSubscription => "silent subscription",
        FaultKind::DroppedConnections => "dropped connections",
        FaultKind::Latency => "latency",
        FaultKind::OriginDown => "origin down",
    }
}
