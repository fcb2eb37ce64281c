//! What a run records. A time that starts a span is read before the call, and one that ends it
//! after, so a busy machine only widens spans.

#![expect(missing_docs, reason = "a field or variant has a comment where its name is not enough")]

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use crate::plan::Role;
use crate::plan::{Key, Plan, Space};
use crate::time::{Span, Time};

/// One client, from its start to its shutdown or crash.
pub type Instance = u32;

/// One line of a history.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Life(Life),
    Commit(Commit),
    Write(Write),
    Read(Read),
    Load(Load),
    Pulse(Pulse),
    Refusal(Refusal),
    Fault(Fault),
    Bystander(Bystander),
}

/// The first line of a history.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Heading {
    pub title: String,
    pub plan: Plan,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Life {
    pub instance: Instance,
    pub role: Role,
    /// The number of its links to Redis. Instances that follow each other may have the same.
    pub links: u32,
    pub span: Span,
    /// It was not healthy long after the last fault was mended.
    pub never_recovered: bool,
}

/// A row's new version in the origin. Every row begins absent, as version 0.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct Commit {
    pub key: Key,
    pub version: u64,
    pub exists: bool,
    /// Read under the origin's lock.
    pub at: Time,
}

/// A call that tells the cache of commits.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Write {
    pub instance: Instance,
    pub span: Span,
    pub call: WriteCall,
    pub outcome: Outcome,
}

#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteCall {
    Invalidate(Key),
    InvalidateMany(Vec<Key>),
    Set(Key),
    InvalidateTag(u64),
    Clear(Space),
}

impl WriteCall {
    /// The keys that it names. Only such a write can tell the Bloom filter of a new row.
    pub fn named_keys(&self) -> &[Key] {
        match self {
            Self::Invalidate(key) | Self::Set(key) => std::slice::from_ref(key),
            Self::InvalidateMany(keys) => keys,
            Self::InvalidateTag(_) | Self::Clear(_) => &[],
        }
    }

    /// Whether it invalidates this key.
    pub fn covers(&self, key: Key, plan: &Plan) -> bool {
        match self {
            Self::InvalidateTag(tag) => plan.tags_of(key).contains(tag),
            Self::Clear(space) => key.0 == *space,
            _ => self.named_keys().contains(&key),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Confirmed,
    Queued,
    Failed(String),
    /// Its instance crashed before it returned.
    Abandoned,
}

/// One key of one read.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Read {
    pub instance: Instance,
    pub span: Span,
    pub call: ReadCall,
    pub key: Key,
    pub answer: Answer,
    /// Only `lookup` and `peek` say.
    pub marks: Option<Marks>,
}

#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadCall {
    Get,
    Lookup,
    Peek,
    GetMany,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Row(Row),
    Absent,
    NotCached,
    /// The loader failed, the origin guard refused it, or the time for waiting ran out.
    NoLoad,
    /// Any other error.
    Failed(String),
}

#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct Marks {
    pub source: Source,
    pub stale: bool,
    pub unchecked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    L1,
    L2,
    Origin,
    Filter,
}

/// The cached value. It says where it came from, so every answer can be traced.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "it is hashed only for the digest")]
pub struct Row {
    pub key: Key,
    pub version: u64,
    pub maker: Instance,
    /// When its load ended or its `set` began.
    pub made: Time,
}

/// Two loads of one version are the same row to `verify`.
impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        (self.key, self.version) == (other.key, other.version)
    }
}

/// One call of a loader.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Load {
    pub instance: Instance,
    pub span: Span,
    pub keys: Vec<Key>,
    pub failed: bool,
}

/// What an instance says of itself, ten times a second if it gets the processor.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct Pulse {
    pub instance: Instance,
    pub at: Time,
    /// The servers that it takes for primaries, a bit for each. Zero while it reaches none.
    pub primaries: u32,
    pub reaches_all: bool,
    /// The slowest of their latest heartbeats.
    pub round_trip: Duration,
    pub subscribed: bool,
    pub gaps: u64,
    /// The change log answers it, and is not recovering.
    pub has_log: bool,
    pub queued: usize,
}

/// Within this span, an origin guard of the instance refused a load.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub instance: Instance,
    pub span: Span,
}

/// From just before something was broken until it was whole again.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub span: Span,
    pub target: Target,
    /// After a restart from disk or a failover the server has its keys of this time, if it is known.
    pub snapshot: Option<Time>,
}

/// A key that nobody writes, and what it depends on.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub struct Bystander {
    pub key: Key,
    /// The servers that can hold its entry, its keyspace's record or its tag, a bit for each.
    pub servers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Freeze,
    Kill,
    Flush,
    Eviction,
    RestartFromDisk,
    Failover,
    Reshard,
    Cut,
    BlackHole,
    LostReplies,
    LateExecution,
    SilentSubscription,
    DroppedConnections,
    Latency,
    OriginDown,
    Crash,
}

impl FaultKind {
    /// Whether it can make commands fail.
    pub fn obstructs(self) -> bool {
        !matches!(self, Self::SilentSubscription | Self::Latency)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Server(usize),
    /// See [`Life::links`].
    Links(u32),
    Origin,
}

/// The events by kind, each kind in the order of its start.
#[derive(Hash)]
pub struct History {
    pub title: String,
    pub plan: Plan,
    pub lives: Vec<Life>,
    pub commits: Vec<Commit>,
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub loads: Vec<Load>,
    pub pulses: Vec<Pulse>,
    pub refusals: Vec<Refusal>,
    pub faults: Vec<Fault>,
    pub bystanders: Vec<Bystander>,
}

impl History {
    /// Sorts events, which may come in any order.
    pub fn new(heading: Heading, events: impl IntoIterator<Item = Event>) -> Self {
        let mut history = Self {
            title: heading.title,
            plan: heading.plan,
            lives: Vec::new(),
            commits: Vec::new(),
            writes: Vec::new(),
            reads: Vec::new(),
            loads: Vec::new(),
            pulses: Vec::new(),
            refusals: Vec::new(),
            faults: Vec::new(),
            bystanders: Vec::new(),
        };
        for event in events {
            match event {
                Event::Life(life) => history.lives.push(life),
                Event::Commit(commit) => history.commits.push(commit),
                Event::Write(write) => history.writes.push(write),
                Event::Read(read) => history.reads.push(read),
                Event::Load(load) => history.loads.push(load),
                Event::Pulse(pulse) => history.pulses.push(pulse),
                Event::Refusal(refusal) => history.refusals.push(refusal),
                Event::Fault(fault) => history.faults.push(fault),
                Event::Bystander(bystander) => history.bystanders.push(bystander),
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

    /// Reads JSON lines: a [`Heading`], and then an [`Event`] on each.
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
        let mut lines = BufReader::new(file).lines();
        let Some(first) = lines.next() else { bail!("{path:?} is empty") };
        let heading = serde_json::from_str(&first?)
            .with_context(|| format!("line 1 of {path:?} is not the heading of a history"))?;
        let parse = |(line, number): (std::io::Result<String>, u64)| {
            serde_json::from_str(&line?)
                .with_context(|| format!("line {number} of {path:?} is not an event"))
        };
        Ok(Self::new(heading, lines.zip(2..).map(parse).collect::<Result<Vec<_>>>()?))
    }

    /// How many reads and writes returned. A batch counts once.
    pub fn operations(&self) -> usize {
        let same_call = |a: &Read, b: &Read| (a.instance, a.span) == (b.instance, b.span);
        let returned = self.writes.iter().filter(|write| write.outcome != Outcome::Abandoned);
        self.reads.chunk_by(same_call).count() + returned.count()
    }
}
