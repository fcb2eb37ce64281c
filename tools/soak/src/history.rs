//! What a run records. A time that starts a span is read before the call, and one that ends it
//! after, so a busy machine only widens spans.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};
use crate::plan::{Key, Space};

/// One process with one client.
pub(crate) type Instance = u32;

/// One line of a history.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Title(String),
    Life(Life),
    Commit(Commit),
    Write(Write),
    Read(Read),
    Load(Load),
    Pulse(Pulse),
    Refusal(Refusal),
    Fault(Fault),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Life {
    pub(crate) instance: Instance,
    pub(crate) span: Span,
    /// It was not healthy long after the last fault was mended.
    pub(crate) never_recovered: bool,
}

/// A row's new version in the origin. Every row begins absent, as version 0.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) key: Key,
    pub(crate) version: u64,
    pub(crate) exists: bool,
    /// Read under the origin's lock.
    pub(crate) at: Time,
}

/// A call that tells the cache of commits.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Write {
    pub(crate) instance: Instance,
    pub(crate) span: Span,
    pub(crate) call: WriteCall,
    pub(crate) outcome: Outcome,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WriteCall {
    Invalidate(Key),
    InvalidateMany(Vec<Key>),
    Set(Key),
    InvalidateTag(u64),
    Clear(Space),
}

impl WriteCall {
    pub(crate) fn keys(&self) -> Vec<Key> {
        match self {
            Self::Invalidate(key) | Self::Set(key) => vec![*key],
            Self::InvalidateMany(keys) => keys.clone(),
            Self::InvalidateTag(tag) => Key::with_tag(*tag).collect(),
            Self::Clear(space) => space.keys().collect(),
        }
    }

    /// Only such a write can tell the Bloom filter of a new row.
    pub(crate) fn names_its_keys(&self) -> bool {
        !matches!(self, Self::InvalidateTag(_) | Self::Clear(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Confirmed,
    Queued,
    Failed(String),
}

/// One key of one read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Read {
    pub(crate) instance: Instance,
    pub(crate) span: Span,
    pub(crate) call: ReadCall,
    pub(crate) key: Key,
    pub(crate) answer: Answer,
    /// Only `lookup` and `peek` say.
    pub(crate) marks: Option<Marks>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReadCall {
    Get,
    Lookup,
    Peek,
    GetMany,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Row(Row),
    Absent,
    NotCached,
    /// The loader failed, or the origin guard refused it.
    NoLoad,
    /// Any other error.
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) source: Source,
    pub(crate) stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    L1,
    L2,
    Origin,
    Filter,
}

/// The cached value. It says where it came from, so every answer can be traced.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) version: u64,
    pub(crate) maker: Instance,
    /// When its load ended or its `set` began.
    pub(crate) made: Time,
}

/// One call of a loader.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Load {
    pub(crate) instance: Instance,
    pub(crate) span: Span,
    pub(crate) keys: Vec<Key>,
    pub(crate) failed: bool,
}

/// What an instance says of itself, ten times a second if it gets the processor.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub(crate) instance: Instance,
    pub(crate) at: Time,
    /// The servers that it takes for primaries, a bit for each. Zero while it reaches none.
    pub(crate) primaries: u32,
    pub(crate) reaches_all: bool,
    /// The slowest of their latest heartbeats.
    pub(crate) round_trip: Duration,
    pub(crate) subscribed: bool,
    pub(crate) gaps: u64,
    /// Every notice that was published before this has been acted on, or was lost in a gap.
    pub(crate) heard: Time,
    pub(crate) queued: usize,
}

/// Within this span, an origin guard of the instance refused a load.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) instance: Instance,
    pub(crate) span: Span,
}

/// From just before something was broken until it was whole again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) span: Span,
    pub(crate) target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FaultKind {
    Freeze,
    Kill,
    Flush,
    RestartFromDisk,
    Failover,
    Reshard,
    Cut,
    BlackHole,
    SilentSubscription,
    DroppedConnections,
    Latency,
    OriginDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    Server(usize),
    /// The links of one seat; see [`seat_of`].
    Links(Instance),
    Origin,
}

/// The instances below this number live through the whole run. The others only read, and follow
/// each other in one more seat.
pub(crate) const RESIDENTS: Instance = 4;

pub(crate) fn seat_of(instance: Instance) -> Instance {
    instance.min(RESIDENTS)
}

/// The events by kind, each kind in the order of its start.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) title: String,
    pub(crate) lives: Vec<Life>,
    pub(crate) commits: Vec<Commit>,
    pub(crate) writes: Vec<Write>,
    pub(crate) reads: Vec<Read>,
    pub(crate) loads: Vec<Load>,
    pub(crate) pulses: Vec<Pulse>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) faults: Vec<Fault>,
}

impl History {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        let parse = |(line, number): (std::io::Result<String>, u64)| {
            serde_json::from_str(&line?)
                .with_context(|| format!("line {number} of {path:?} is not an event"))
        };
        BufReader::new(file).lines().zip(1..).map(parse).collect()
    }
}

impl FromIterator<Event> for History {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut history = Self::default();
        for event in events {
            match event {
                Event::Title(title) => history.title = title,
                Event::Life(life) => history.lives.push(life),
                Event::Commit(commit) => history.commits.push(commit),
                Event::Write(write) => history.writes.push(write),
                Event::Read(read) => history.reads.push(read),
                Event::Load(load) => history.loads.push(load),
                Event::Pulse(pulse) => history.pulses.push(pulse),
                Event::Refusal(refusal) => history.refusals.push(refusal),
                Event::Fault(fault) => history.faults.push(fault),
            }
        }
        history.commits.sort_by_key(|commit| (commit.at, commit.version));
        history.writes.sort_by_key(|write| write.span.start);
        history.reads.sort_by_key(|read| read.span.start);
        history.loads.sort_by_key(|load| load.span.start);
        history.pulses.sort_by_key(|pulse| pulse.at);
        history.refusals.sort_by_key(|refusal| refusal.span.start);
        history.faults.sort_by_key(|fault| fault.span.start);
        history
    }
}
