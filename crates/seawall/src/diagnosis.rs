//! Naming the failure that a keyspace's last minute shows.
//!
//! [`history`] keeps a sample of the counters from each second, and [`rules`] reads the samples.

mod history;
mod rules;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub(crate) use self::history::History;
use self::history::{Counts, Sample};
use crate::client::{Hub, Local};
use crate::stats::{Ending, Trigger};
use crate::{ErrorKind, Mode};

/// What the last minute shows on this instance, from [`Client::diagnose`](crate::Client::diagnose).
///
/// It prints as a short report, and holds no key.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The keyspaces, by name.
    pub keyspaces: Vec<KeyspaceDiagnosis>,
}

/// What the last minute shows of one keyspace.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct KeyspaceDiagnosis {
    /// Its name.
    pub name: String,
    /// Whether it caches.
    pub mode: Mode,
    /// It is still filling for the first time, so many misses are to be expected.
    pub cold_start: bool,
    /// Its reads in that minute.
    pub reads: u64,
    /// The loads that those reads waited for.
    pub loads: u64,
    /// What is wrong: nothing, if it is healthy.
    pub findings: Vec<Finding>,
}

/// One failure, how it shows, and what would help.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Which failure it is.
    pub failure: Failure,
    /// The counts that show it, in words. The wording may change between releases.
    pub evidence: String,
    /// The settings that would help, in words.
    pub advice: String,
}

/// A way in which load gets past a cache, or fails behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Failure {
    /// Many loads find nothing.
    Penetration,
    /// Many readers wait for the loads of few keys.
    Breakdown,
    /// Many keys are missing at once, or Redis is away.
    Avalanche,
    /// Most loads fail, or the origin's breaker is refusing them.
    OriginDown,
}

impl Diagnosis {
    /// Whether no keyspace has a finding.
    pub fn is_healthy(&self) -> bool {
        self.keyspaces.iter().all(|keyspace| keyspace.findings.is_empty())
    }
}

impl KeyspaceDiagnosis {
    /// Whether this failure is among the findings.
    pub fn has(&self, failure: Failure) -> bool {
        self.findings.iter().any(|finding| finding.failure == failure)
    }
}

impl Failure {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Penetration => "penetration",
            Self::Breakdown => "breakdown",
            Self::Avalanche => "avalanche",
            Self::OriginDown => "origin_down",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.keyspaces.split_first() else {
            return f.write_str("no keyspaces");
        };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|keyspace| write!(f, "\n{keyspace}"))
    }
}

impl fmt::Display for KeyspaceDiagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, reads, loads, .. } = self;
        let failures: Vec<_> = self.findings.iter().map(|found| found.failure.name()).collect();
        let verdict = if failures.is_empty() { "healthy".into() } else { failures.join(", ") };
        let note = match (self.mode, self.cold_start) {
            (Mode::Bypass, _) => "in bypass; ",
            (Mode::Normal, true) => "cold start; ",
            (Mode::Normal, false) => "",
        };
        let (reads, loads) = (counted(*reads, "read"), counted(*loads, "load"));
        write!(f, "{name}: {verdict} ({note}{reads} and {loads} in the last minute)")?;
        self.findings.iter().try_for_each(|Finding { failure, evidence, advice }| {
            write!(f, "\n  {failure}: {evidence}\n    {advice}")
        })
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn of_client(hub: &Hub) -> Diagnosis {
    let mut keyspaces: Vec<_> = hub.locals().iter().map(|it| of_keyspace(hub, &**it)).collect();
    keyspaces.sort_by(|a, b| a.name.cmp(&b.name));
    Diagnosis { keyspaces }
}

pub(crate) fn of_keyspace(hub: &Hub, keyspace: &dyn Local) -> KeyspaceDiagnosis {
    let health = keyspace.health();
    // Under the lock, so that this sample is later than every stored one.
    let history = keyspace.counters().history.lock();
    let minute = history.last_minute(sample(hub, keyspace));
    drop(history);
    KeyspaceDiagnosis {
        findings: rules::findings(&minute, keyspace.settings(), &health),
        cold_start: minute.is_cold(),
        reads: minute.counts().reads,
        loads: minute.counts().loads(),
        name: health.name,
        mode: health.mode,
    }
}

/// Keeps the history of a new keyspace, until it is dropped.
pub(crate) fn watch(hub: &Arc<Hub>, keyspace: Arc<dyn Local>) {
    keyspace.counters().history.lock().record(sample(hub, &*keyspace), false);
    let (weak_hub, keyspace) = (Arc::downgrade(hub), Arc::downgrade(&keyspace));
    hub.run_until(&hub.stop, async move {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Some((hub, keyspace)) = weak_hub.upgrade().zip(keyspace.upgrade()) else { return };
            let bypassed = keyspace.health().mode == Mode::Bypass;
            keyspace.counters().history.lock().record(sample(&hub, &*keyspace), bypassed);
        }
    });
}

fn sample(hub: &Hub, keyspace: &dyn Local) -> Sample {
    let (reads, counters) = (keyspace.reads(), keyspace.counters());
    let loads = |ending| counters.loads_of(Trigger::Read, ending);
    let overload = [ErrorKind::Overloaded, ErrorKind::QueueFull, ErrorKind::RateLimited];
    let counts = Counts {
        reads: reads.total(),
        misses: reads.origin + reads.fallback + reads.error + counters.lease_waits.get(),
        fills: reads.l2 + loads(Ending::Found) + counters.loads_of(Trigger::Warm, Ending::Found),
        found: loads(Ending::Found),
        absent: loads(Ending::Absent),
        failed: loads(Ending::Failed),
        refused: overload.iter().map(|kind| counters.refusals_of(*kind)).sum(),
        lease_waits: counters.lease_waits.get(),
        crowds: counters.crowds.get(),
        crowded_reads: counters.crowded_reads.get(),
    };
    let mut nodes = hub.l2.iter().flat_map(|l2| l2.redis().health());
    Sample { at: hub.clock.now(), counts, redis_away: nodes.any(|node| !node.reachable) }
}
