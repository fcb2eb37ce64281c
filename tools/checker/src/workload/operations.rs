//! The random reads and writes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use seawall::{Client, Delivery, Error, ErrorKind, Health, Lookup};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::{Context, up_to};
use super::keyspaces::Keyspaces;
use crate::history::{
    Answer, Event, Marks, Outcome, Read, ReadCall, Role, Row, Source, Write, WriteCall,
};
use crate::plan::{Key, Space};
use crate::time::Time;

/// The most rows that are committed before one `invalidate_tag` or `clear`.
const ROWS_PER_SWEEP: usize = 64;

pub(super) struct Operator {
    context: Arc<Context>,
    client: Client,
    keyspaces: Option<Keyspaces>,
}

impl Operator {
    pub(super) fn new(context: Arc<Context>, client: Client) -> Result<Self, Error> {
        let reads = context.role() != Role::Writes;
        let keyspaces = reads.then(|| Keyspaces::build(&client, &context)).transpose()?;
        Ok(Self { context, client, keyspaces })
    }

    /// How many operations it has under way at most.
    pub(super) fn lanes(&self) -> u64 {
        let lanes = self.context.plan().pace.lanes;
        match self.context.role() {
            Role::ReadsAndWrites => lanes,
            Role::Writes => 1,
            Role::Reads => lanes.div_ceil(3),
        }
    }

    pub(super) fn health(&self) -> Health {
        self.client.health()
    }

    pub(super) fn refused_loads(&self) -> u64 {
        self.keyspaces.as_ref().map_or(0, Keyspaces::refused_loads)
    }

    pub(super) async fn run(self: Arc<Self>, lane: u64, stop: CancellationToken) -> Result<()> {
        let (rng, role) = (&mut self.context.rng(lane + 1), self.context.role());
        let pace = &self.context.plan().pace;
        let longest_pause = if role == Role::Writes { pace.writer_pause } else { pace.pause };
        while !stop.is_cancelled() {
            let key = self.pick(rng);
            match &self.keyspaces {
                None => self.write_any(key, rng).await?,
                Some(keyspaces) if role == Role::Reads || rng.u32(..pace.write_one_in) > 0 => {
                    if pace.cancel_one_in > 0 && rng.u32(..pace.cancel_one_in) == 0 {
                        let patience = up_to(Duration::from_millis(20), rng);
                        let _ = timeout(patience, self.read_any(keyspaces, key, rng)).await;
                    } else {
                        self.read_any(keyspaces, key, rng).await;
                    }
                }
                // The writer's bound is the tightest, so it reads at once, and again when loads
                // that the write overtook have ended.
                Some(keyspaces) => {
                    self.write_any(key, rng).await?;
                    if rng.bool() {
                        self.read_any(keyspaces, key, rng).await;
                    }
                    sleep(up_to(pace.pause * 3, rng)).await;
                    self.read_any(keyspaces, key, rng).await;
                }
            }
            sleep(up_to(longest_pause, rng)).await;
        }
        Ok(())
    }

    pub(super) async fn read_everything(&self) {
        let Some(keyspaces) = &self.keyspaces else { return };
        for space in self.context.plan().each_space() {
            self.get_many(keyspaces, self.context.plan().keys(space).collect()).await;
        }
    }

    fn pick(&self, rng: &mut Rng) -> Key {
        let plan = self.context.plan();
        let any = |rng: &mut Rng| {
            let space = Space(rng.usize(..plan.spaces.len()));
            Key(space, rng.u64(..plan.of(space).keys))
        };
        if rng.u8(..3) > 0 {
            return any(rng);
        }
        let period = self.context.now().since(Time::START).div_duration_f64(plan.pace.focus);
        any(&mut self.context.shared_rng(period as u64))
    }

    /// The key and some more of its keyspace, at most `most` in all.
    fn with_others(&self, first: Key, most: u64, rng: &mut Rng) -> Vec<Key> {
        let count = self.context.plan().of(first.0).keys;
        let mut keys = vec![first];
        keys.extend((0..rng.u64(1..most.max(2))).map(|_| Key(first.0, rng.u64(..count))));
        keys.sort_unstable();
        keys.dedup();
        rng.shuffle(&mut keys);
        keys
    }

    async fn read_any(&self, keyspaces: &Keyspaces, key: Key, rng: &mut Rng) {
        let (keyspace, start) = (keyspaces.of(key.0), self.context.now());
        let (call, (answer, marks)) = match rng.u8(..10) {
            0..4 => (ReadCall::Lookup, marked(keyspace.lookup(&key.1).await)),
            4 => (ReadCall::Get, (answer(keyspace.get(&key.1).await), None)),
            5..8 => {
                let keys = self.with_others(key, self.context.plan().pace.batch, rng);
                return self.get_many(keyspaces, keys).await;
            }
            _ => {
                let peeked = keyspace.peek(&key.1).await.transpose();
                (ReadCall::Peek, peeked.map_or((Answer::NotCached, None), marked))
            }
        };
        let (instance, span) = (self.context.instance(), self.context.span_from(start));
        self.context.record(Event::Read(Read { instance, span, call, key, answer, marks }));
    }

    async fn get_many(&self, keyspaces: &Keyspaces, keys: Vec<Key>) {
        let start = self.context.now();
        let results = keyspaces.of(keys[0].0).get_many(keys.iter().map(|key| &key.1)).await;
        let (instance, span) = (self.context.instance(), self.context.span_from(start));
        assert_eq!(results.len(), keys.len(), "`get_many` has one result for each key");
        for (key, result) in keys.into_iter().zip(results) {
            let (call, answer) = (ReadCall::GetMany, answer(result));
            let read = Read { instance, span, call, key, answer, marks: None };
            self.context.record(Event::Read(read));
        }
    }

    /// Commits, and then tells the cache. Only a write that names a row creates or deletes it.
    async fn write_any(&self, key: Key, rng: &mut Rng) -> Result<()> {
        let call = match rng.u8(..100) {
            0..20 if self.keyspaces.is_some() => WriteCall::Set(key),
            0..82 => WriteCall::Invalidate(key),
            82..92 => WriteCall::InvalidateMany(self.with_others(key, 3, rng)),
            92..98 => WriteCall::InvalidateTag(key.1 % self.context.plan().tags),
            _ => WriteCall::Clear(key.0),
        };
        let mut version = 0;
        for key in self.rows_behind(&call, rng) {
            let exists = match call {
                WriteCall::Set(_) => Some(true),
                _ => (!call.named_keys().is_empty()).then(|| rng.u8(..10) < 6),
            };
            let commit = self.context.environment().commit(key, exists)?;
            version = commit.version;
            self.context.record(Event::Commit(commit));
        }
        // A service is not always prompt, and another write may get in between.
        if rng.u8(..8) == 0 {
            sleep(up_to(Duration::from_millis(100), rng)).await;
        }

        let (context, start) = (&*self.context, self.context.now());
        let mut writing = Writing { context, start, call: &call, outcome: Outcome::Abandoned };
        writing.outcome = match self.tell(&call, version, start).await {
            Ok(Delivery::Confirmed) => Outcome::Confirmed,
            Ok(Delivery::Queued) => Outcome::Queued,
            Err(error) => Outcome::Failed(error.to_string()),
        };
        Ok(())
    }

    /// The rows whose commit the call follows.
    fn rows_behind(&self, call: &WriteCall, rng: &mut Rng) -> Vec<Key> {
        let plan = self.context.plan();
        match call.named_keys() {
            [] => {
                let all = plan.each_space().flat_map(|space| plan.keys(space));
                rng.choose_multiple(all.filter(|key| call.covers(*key, plan)), ROWS_PER_SWEEP)
            }
            named => named.to_vec(),
        }
    }

    async fn tell(&self, call: &WriteCall, version: u64, made: Time) -> Result<Delivery, Error> {
        let invalidator = |space| self.client.invalidator(&self.context.plan().of(space).name);
        match (call, &self.keyspaces) {
            (WriteCall::Set(key), Some(keyspaces)) => {
                let row = Row { key: *key, version, maker: self.context.instance(), made };
                keyspaces.of(key.0).set(&key.1, row).await
            }
            (WriteCall::Invalidate(key), Some(keyspaces)) => {
                keyspaces.of(key.0).invalidate(&key.1).await
            }
            (WriteCall::Invalidate(key) | WriteCall::Set(key), None) => {
                invalidator(key.0).invalidate(&key.1).await
            }
            (WriteCall::InvalidateMany(keys), _) => {
                invalidator(keys[0].0).invalidate_many(keys.iter().map(|key| &key.1)).await
            }
            (WriteCall::InvalidateTag(tag), _) => {
                self.client.invalidate_tag(&tag.to_string()).await
            }
            (WriteCall::Clear(space), _) => invalidator(*space).clear().await,
        }
    }
}

/// Records a write however it ends. A `set` that a crash cuts short may still leave its value.
struct Writing<'a> {
    context: &'a Context,
    start: Time,
    call: &'a WriteCall,
    outcome: Outcome,
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.context.record(Event::Write(Write {
            instance: self.context.instance(),
            span: self.context.span_from(self.start),
            call: self.call.clone(),
            outcome: self.outcome.clone(),
        }));
    }
}

fn answer(result: Result<Option<Arc<Row>>, Error>) -> Answer {
    use ErrorKind::{BreakerOpen, LoadTimeout, Origin, Overloaded};
    match result {
        Ok(Some(row)) => Answer::Row(*row),
        Ok(None) => Answer::Absent,
        Err(error) if matches!(error.kind(), Origin | LoadTimeout | Overloaded | BreakerOpen) => {
            Answer::NoLoad
        }
        Err(error) => Answer::Failed(format!("{:?}: {error}", error.kind())),
    }
}

fn marked(result: Result<Lookup<Row>, Error>) -> (Answer, Option<Marks>) {
    let marks = result.as_ref().ok().map(|lookup| {
        let source = match lookup.source() {
            seawall::Source::L1 => Source::L1,
            seawall::Source::L2 => Source::L2,
            seawall::Source::Origin => Source::Origin,
            seawall::Source::Filter => Source::Filter,
            other => unreachable!("no keyspace here answers from {other:?}"),
        };
        Marks { source, stale: lookup.is_stale() }
    });
    (answer(result.map(Lookup::into_value)), marks)
}
