//! Naming the failure that a keyspace's last minute shows.
//!
//! [`history`] keeps a sample of the counters from each second, and [`rules`] reads the samples.

mod history;
mod rules;

use std::fmt;

use parking_lot::Mutex;
use serde::Serialize;

use self::history::History;
pub(crate) use self::history::Sample;
use crate::settings::KeyspaceSettings;
use crate::{KeyspaceHealth, Mode};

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
///
/// The advice depends on what the keyspace has set already. Only loads that a read waited for
/// count, so refreshes and warm-ups raise nothing, and neither does a failure that a policy
/// absorbs.
///
/// | Finding | When |
/// |---|---|
/// | `penetration` | At least 100 loads found nothing. They are at least half of the loads and 1% of the reads. |
/// | `breakdown` | At least 100 reads waited in crowds, of 20 or more for one load. They are at least 2% of the reads, or one crowd had 100. |
/// | `avalanche` | Within 5 s, at least 100 existing keys were missing. They are at least 20% of those seconds' reads, and the odds of a miss are seven times those of the minute before. |
/// | `avalanche` | The guard had no room for 100 or more loads of existing keys. |
/// | `avalanche` | A Redis primary is out of reach, or was for about 3 s of the minute. |
/// | `overflow` | A full journal has cleared the keyspace, or at least 100 entries were older than the tag log. |
/// | `origin_down` | The breaker is open, or at least 20 loads and half of all failed. |
///
/// A **cold start** lasts until nine reads in ten are hits, or for a minute after the first read,
/// and begins again on leaving bypass. Its missing keys are no avalanche, and its crowds are a
/// breakdown only if they outnumber the missing keys ten to one. The thresholds are not settings,
/// and may change between releases.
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
    /// More was invalidated than the journal or the tag log holds, which cost other entries too.
    Overflow,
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
            Self::Overflow => "overflow",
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
            (Mode::Shadow, _) => "in shadow mode; ",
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

/// Keeps one keyspace's recent counts, and reads them.
#[derive(Default)]
pub(crate) struct Diagnoser(Mutex<History>);

impl Diagnoser {
    /// To be called once a second.
    pub(crate) fn record(&self, sample: Sample, mode: Mode) {
        self.0.lock().record(sample, mode != Mode::Normal);
    }

    /// No sample follows until the client is used again.
    pub(crate) fn pause(&self) {
        self.0.lock().pause();
    }

    pub(crate) fn diagnose(
        &self,
        sample: impl FnOnce() -> Sample,
        settings: &KeyspaceSettings,
        health: &KeyspaceHealth,
    ) -> KeyspaceDiagnosis {
        // The sample is taken under the lock, so that it is later than every stored one.
        let minute = self.0.lock().last_minute(sample());
        KeyspaceDiagnosis {
            findings: rules::findings(&minute, settings, health),
            cold_start: minute.is_cold(),
            reads: minute.counts().reads,
            loads: minute.counts().loads(),
            name: health.name.clone(),
            mode: health.mode,
        }
    }
}
