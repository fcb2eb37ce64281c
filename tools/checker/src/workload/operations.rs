//! Makes each kind of read and write, and records it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use seawall::{Changes, Client, Delivery, Error, ErrorKind, Health, Keyspace, Lookup};
use tokio::time::sleep;

use super::context::{Context, up_to};
use super::keyspaces::Keyspaces;
use crate::history::{
    Answer, Event, Marks, Outcome, Read, ReadCall, Role, Row, Source, Write, WriteCall,
};
use crate::plan::{Key, Space, SpacePlan};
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

    pub(super) fn health(&self) -> Health {
        self.client.health()
    }

    /// A breaker closes only when a load succeeds, and a keyspace of bystanders may never load again.
    pub(super) fn has_recovered(&self) -> bool {
        let (mut health, spaces) = (self.health(), &self.context.plan().spaces);
        health.keyspaces.retain(|own| spaces.iter().any(|it| it.name == own.name && it.keys > 0));
        health.is_healthy()
    }

    pub(super) fn refused_loads(&self) -> u64 {
        self.keyspaces.as_ref().map_or(0, Keyspaces::refused_loads)
    }

    /// Tightens the settings of the keyspace that verifies, so that the plan's bounds still hold.
    pub(super) fn reconfigure(&self, rng: &mut Rng) -> Result<()> {
        let Some(space) = self.context.plan().spaces.iter().find(|it| it.verify_one_in > 0) else {
            return Ok(());
        };
        let section = serde_json::json!({
            "ttl": format!("{}ms", up_to(space.ttl, rng).as_millis() + 1),
            "max_concurrent_loads": rng.usize(1..=space.max_concurrent_loads),
            "mode": rng.choice(["normal", "normal", "shadow", "bypass"]),
        });
        let config = serde_json::json!({"keyspaces": {&space.name: section}});
        Ok(self.client.reconfigure(serde_json::from_value(config)?)?)
    }

    pub(super) async fn read_everything(&self) {
        let plan = self.context.plan();
        for space in
            plan.each_space().filter(|it| self.keyspaces.is_some() && plan.of(*it).keys > 0)
        {
            self.get_many(plan.keys(space).collect()).await;
        }
    }

    fn keyspace(&self, space: Space) -> &Keyspace<u64, Row> {
        self.keyspaces.as_ref().expect("only an instance with keyspaces reads").of(space)
    }

    fn keyspaces_if_scoped(&self, key: Key) -> Option<&Keyspaces> {
        self.keyspaces.as_ref().filter(|_| self.context.plan().of(key.0).scoped)
    }

    /// The key and some more of its keyspace and kind, at most `most` in all.
    fn with_others(&self, first: Key, most: u64, rng: &mut Rng) -> Vec<Key> {
        let (plan, space) = (self.context.plan(), self.context.plan().of(first.0));
        let ids = if plan.is_bystander(first) { space.bystander_ids() } else { 0..space.keys };
        let mut keys = vec![first];
        keys.extend((0..rng.u64(1..most.max(2))).map(|_| Key(first.0, rng.u64(ids.clone()))));
        keys.sort_unstable();
        keys.dedup();
        rng.shuffle(&mut keys);
        keys
    }

    /// The key and one of another keyspace, as a transaction over two tables has.
    fn with_another_space(&self, first: Key, rng: &mut Rng) -> Vec<Key> {
        let plan = self.context.plan();
        let is_written = |space: &SpacePlan| space.keys > 0 && space.pages_of.is_none();
        let others = plan.each_space().filter(|it| *it != first.0 && is_written(plan.of(*it)));
        let other = rng.choice(Vec::from_iter(others));
        [first].into_iter().chain(other.map(|it| Key(it, rng.u64(..plan.of(it).keys)))).collect()
    }

    pub(super) async fn read_any(&self, key: Key, rng: &mut Rng) {
        // It promises the checker nothing, and must not break what the other calls promise.
        if self.keyspaces_if_scoped(key).is_some() && rng.u8(..10) == 0 {
            let rejected = self.keyspace(key.0).invalidate_if(&key.1, |row| row.version % 2 == 0);
            rejected.await.expect("the client is open");
        }
        match rng.u8(..10) {
            0..4 => self.read(ReadCall::Lookup, key).await,
            4 => self.read(ReadCall::Get, key).await,
            5..8 => self.get_many(self.with_others(key, self.context.plan().pace.batch, rng)).await,
            _ => self.read(ReadCall::Peek, key).await,
        }
    }

    pub(super) async fn read(&self, call: ReadCall, key: Key) {
        let (keyspace, start) = (self.keyspace(key.0), self.context.now());
        let (answer, marks) = match call {
            ReadCall::Lookup => marked(keyspace.lookup(&key.1).await),
            ReadCall::Get if let Some(keyspaces) = self.keyspaces_if_scoped(key) => {
                (answer(keyspaces.get_scoped(key).await), None)
            }
            ReadCall::Get => (answer(keyspace.get(&key.1).await), None),
            ReadCall::GetMany => return self.get_many(vec![key]).await,
            ReadCall::Peek => {
                keyspace.peek(&key.1).await.transpose().map_or((Answer::NotCached, None), marked)
            }
        };
        let (instance, span) = (self.context.instance(), self.context.span_from(start));
        self.context.record(Event::Read(Read { instance, span, call, key, answer, marks }));
    }

    pub(super) async fn get_many(&self, keys: Vec<Key>) {
        let start = self.context.now();
        let results = self.keyspace(keys[0].0).get_many(keys.iter().map(|key| &key.1)).await;
        let (instance, span) = (self.context.instance(), self.context.span_from(start));
        assert_eq!(results.len(), keys.len(), "`get_many` has one result for each key");
        for (key, result) in keys.into_iter().zip(results) {
            let (call, answer) = (ReadCall::GetMany, answer(result));
            let read = Read { instance, span, call, key, answer, marks: None };
            self.context.record(Event::Read(read));
        }
    }

    pub(super) async fn write_any(&self, key: Key, rng: &mut Rng) -> Result<()> {
        let plan = self.context.plan();
        let (page, key) = (Some(key).filter(|it| plan.row_of(*it) != *it), plan.row_of(key));
        let tag = rng.choice(plan.tags_of(key)).unwrap_or(key.1 % plan.tags);
        let call = match rng.u8(..100) {
            // No commit goes with this one.
            20..35 if let Some(page) = page => WriteCall::Invalidate(page),
            0..20 if self.keyspaces.is_some() => WriteCall::Set(key),
            0..82 => WriteCall::Invalidate(key),
            82..88 => WriteCall::InvalidateMany(self.with_others(key, 3, rng)),
            88..92 => WriteCall::InvalidateMany(self.with_another_space(key, rng)),
            98.. if plan.of(key.0).bystanders == 0 => WriteCall::Clear(key.0),
            _ => WriteCall::InvalidateTag(tag),
        };
        self.write(call, rng).await
    }

    /// Commits and tells the cache, with an intent or only afterwards. Only a write that names a row
    /// creates or deletes it.
    pub(super) async fn write(&self, mut call: WriteCall, rng: &mut Rng) -> Result<()> {
        let needs_intent = self.context.plan().registers.is_some();
        match call {
            WriteCall::Set(key) if needs_intent => call = WriteCall::Invalidate(key),
            WriteCall::Clear(space) if needs_intent => call = WriteCall::Invalidate(Key(space, 0)),
            _ => {}
        }
        let can_have_intent = !matches!(call, WriteCall::Set(_) | WriteCall::Clear(_));
        let mut intent = None;
        if can_have_intent && (needs_intent || rng.u8(..3) == 0) {
            match self.changes(&call).begin().await {
                Err(error) if needs_intent && error.kind() == ErrorKind::RedisUnavailable => {
                    return Ok(());
                }
                begun => intent = Some(begun?),
            }
            dawdle(rng).await;
        }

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
        dawdle(rng).await;
        match intent {
            // The request is cancelled. Under `Strict` that leaves its names uncached for a long time.
            Some(_) if rng.u8(..100) == 0 => {}
            Some(intent) => self.record(&call, |_| intent.finish()).await,
            None => self.record(&call, |start| self.tell(&call, version, start)).await,
        }
        Ok(())
    }

    /// The keys or the tag that the call names.
    fn changes(&self, call: &WriteCall) -> Changes {
        let mut changes = self.client.changes();
        for key in call.named_keys() {
            changes.key(&self.client.invalidator(&self.context.plan().of(key.0).name), &key.1);
        }
        if let WriteCall::InvalidateTag(tag) = call {
            changes.tag(&tag.to_string());
        }
        changes
    }

    /// Invalidates rows that have not changed.
    pub(super) async fn invalidate(&self, keys: Vec<Key>) {
        let call = match keys[..] {
            [key] => WriteCall::Invalidate(key),
            _ => WriteCall::InvalidateMany(keys),
        };
        self.record(&call, |start| self.tell(&call, 0, start)).await;
    }

    /// Invalidates tags that no entry has. That promises the checker nothing.
    pub(super) async fn invalidate_unused_tags(&self, count: u64, rng: &mut Rng) -> Result<()> {
        let mut changes = self.client.changes();
        for _ in 0..count {
            changes.tag(&format!("unused-{}", rng.u64(..)));
        }
        changes.apply().await?;
        Ok(())
    }

    /// `write` is given the time at which it is recorded as having begun.
    async fn record<F: Future<Output = Result<Delivery, Error>>>(
        &self,
        call: &WriteCall,
        write: impl FnOnce(Time) -> F,
    ) {
        let (context, start) = (&*self.context, self.context.now());
        let mut writing = Writing { context, start, call, outcome: Outcome::Abandoned };
        writing.outcome = match write(start).await {
            Ok(Delivery::Confirmed) => Outcome::Confirmed,
            Ok(Delivery::Queued) => Outcome::Queued,
            Err(error) => Outcome::Failed(error.to_string()),
        };
    }

    /// The rows whose commit the call follows.
    fn rows_behind(&self, call: &WriteCall, rng: &mut Rng) -> Vec<Key> {
        let plan = self.context.plan();
        let is_row = |key: &Key| plan.row_of(*key) == *key;
        match call.named_keys() {
            [] => {
                let all = plan.each_space().flat_map(|space| plan.keys(space)).filter(is_row);
                rng.choose_multiple(all.filter(|key| call.covers(*key, plan)), ROWS_PER_SWEEP)
            }
            named => named.iter().copied().filter(is_row).collect(),
        }
    }

    /// `version` is that of the row, for a `set`.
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
            (WriteCall::InvalidateMany(keys), _) if keys.iter().any(|key| key.0 != keys[0].0) => {
                self.changes(call).apply().await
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

/// A service is not always prompt, and another write may get in between.
async fn dawdle(rng: &mut Rng) {
    if rng.u8(..8) == 0 {
        sleep(up_to(Duration::from_millis(100), rng)).await;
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
    use ErrorKind::{BreakerOpen, Busy, LoadTimeout, Origin, Overloaded, QueueFull};
    let no_load = [Origin, LoadTimeout, Overloaded, QueueFull, BreakerOpen, Busy];
    match result {
        Ok(Some(row)) => Answer::Row(*row),
        Ok(None) => Answer::Absent,
        Err(error) if no_load.contains(&error.kind()) => Answer::NoLoad,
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
        Marks { source, stale: lookup.is_stale(), unchecked: lookup.is_unchecked() }
    });
    (answer(result.map(Lookup::into_value)), marks)
}
