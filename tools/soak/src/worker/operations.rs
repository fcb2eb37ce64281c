//! The random reads and writes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use seawall::{Client, Delivery, Error, ErrorKind, Lookup};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Context, Keyspaces, Role};
use crate::clock::Time;
use crate::history::{
    Answer, Event, Marks, Outcome, Read, ReadCall, Row, Source, Write, WriteCall,
};
use crate::plan::{KEYS_PER_SPACE, Key, Space, TAGS};

/// All instances favour the same key for this long, so that their loads and writes collide.
const FOCUS: Duration = Duration::from_millis(400);

impl Role {
    /// How many operations it has under way at most.
    pub(super) fn lanes(self) -> u64 {
        match self {
            Self::ReadsAndWrites => 6,
            Self::Writes => 1,
            Self::Reads => 2,
        }
    }
}

pub(super) struct Operator {
    pub(super) context: Arc<Context>,
    pub(super) client: Client,
    pub(super) keyspaces: Option<Keyspaces>,
    pub(super) role: Role,
}

impl Operator {
    pub(super) async fn run(&self, lane: u64, stop: &CancellationToken) -> Result<()> {
        let rng = &mut self.context.rng(lane + 1);
        let longest_pause = if self.role == Role::Writes { 1200 } else { 140 };
        while !stop.is_cancelled() {
            let key = self.pick(rng);
            match &self.keyspaces {
                None => self.write_any(key, rng).await?,
                Some(keyspaces) if self.role == Role::Reads || rng.u8(..20) > 0 => {
                    self.read_any(keyspaces, key, rng).await;
                }
                // The writer's bound is the tightest, so it reads at once, and again when loads
                // that the write overtook have ended.
                Some(keyspaces) => {
                    self.write_any(key, rng).await?;
                    if rng.bool() {
                        self.read_any(keyspaces, key, rng).await;
                    }
                    sleep(Duration::from_millis(rng.u64(..400))).await;
                    self.read_any(keyspaces, key, rng).await;
                }
            }
            sleep(Duration::from_millis(rng.u64(..longest_pause))).await;
        }
        Ok(())
    }

    pub(super) async fn read_everything(&self) {
        let Some(keyspaces) = &self.keyspaces else { return };
        for space in Space::ALL {
            self.get_many(keyspaces, space.keys().collect()).await;
        }
    }

    fn pick(&self, rng: &mut Rng) -> Key {
        let any = |rng: &mut Rng| {
            Key(Space::ALL[rng.usize(..Space::ALL.len())], rng.u64(..KEYS_PER_SPACE))
        };
        let period = self.context.clock.now().since(Time::START).as_millis() / FOCUS.as_millis();
        if rng.u8(..3) > 0 {
            any(rng)
        } else {
            any(&mut Rng::with_seed(self.context.seed ^ period as u64))
        }
    }

    async fn read_any(&self, keyspaces: &Keyspaces, key: Key, rng: &mut Rng) {
        let (keyspace, start) = (keyspaces.of(key.0), self.context.clock.now());
        let (call, (answer, marks)) = match rng.u8(..10) {
            0..4 => (ReadCall::Lookup, marked(keyspace.lookup(&key.1).await)),
            4 => (ReadCall::Get, (answer(keyspace.get(&key.1).await), None)),
            5..8 => return self.get_many(keyspaces, with_others(key, KEYS_PER_SPACE, rng)).await,
            _ => {
                let peeked = keyspace.peek(&key.1).await.transpose();
                (ReadCall::Peek, peeked.map_or((Answer::NotCached, None), marked))
            }
        };
        let (instance, span) = (self.context.instance, self.context.clock.span_from(start));
        self.context.record(Event::Read(Read { instance, span, call, key, answer, marks }));
    }

    async fn get_many(&self, keyspaces: &Keyspaces, keys: Vec<Key>) {
        let start = self.context.clock.now();
        let results = keyspaces.of(keys[0].0).get_many(keys.iter().map(|key| &key.1)).await;
        let (instance, span) = (self.context.instance, self.context.clock.span_from(start));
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
            82..92 => WriteCall::InvalidateMany(with_others(key, 3, rng)),
            92..98 => WriteCall::InvalidateTag(key.1 % TAGS),
            _ => WriteCall::Clear(key.0),
        };
        let mut version = 0;
        for key in call.keys() {
            let exists = match call {
                WriteCall::Set(_) => Some(true),
                _ => call.names_its_keys().then(|| rng.u8(..10) < 6),
            };
            let commit = self.context.origin.commit(key, exists)?;
            version = commit.version;
            self.context.record(Event::Commit(commit));
        }
        // A service is not always prompt, and another write may get in between.
        if rng.u8(..8) == 0 {
            sleep(Duration::from_millis(rng.u64(..100))).await;
        }

        let (instance, start) = (self.context.instance, self.context.clock.now());
        let outcome = match self.tell(&call, version, start).await {
            Ok(Delivery::Confirmed) => Outcome::Confirmed,
            Ok(Delivery::Queued) => Outcome::Queued,
            Err(error) => Outcome::Failed(error.to_string()),
        };
        let span = self.context.clock.span_from(start);
        self.context.record(Event::Write(Write { instance, span, call, outcome }));
        Ok(())
    }

    async fn tell(&self, call: &WriteCall, version: u64, made: Time) -> Result<Delivery, Error> {
        let invalidator = |space: Space| self.client.invalidator(space.name());
        match (call, &self.keyspaces) {
            (WriteCall::Set(key), Some(keyspaces)) => {
                let row = Row { key: *key, version, maker: self.context.instance, made };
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

/// The key and some more of its keyspace, at most `most` in all.
fn with_others(first: Key, most: u64, rng: &mut Rng) -> Vec<Key> {
    let more = rng.usize(1..most as usize);
    [vec![first], rng.choose_multiple(first.0.keys().filter(|key| *key != first), more)].concat()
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
