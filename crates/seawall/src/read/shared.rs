//! A keyspace's entries in Redis: finding them, and telling one that counts from one that does not.

mod copies;
mod entry_key;
mod held_lease;
mod l2_read;
mod tags;

use std::sync::Arc;

use bytes::Bytes;
use seawall_invalidation::{CatchUp, Scope};
use seawall_l1::{Entry, Tags};
use seawall_policy::Moment;
use smallvec::SmallVec;
use tokio::time::Instant;

pub(super) use self::entry_key::EntryKey;
pub(super) use self::held_lease::HeldLease;
pub(crate) use self::held_lease::LeaseKeeper;
pub(super) use self::l2_read::{L2Read, LookupError, LookupResult};
use self::tags::TagChecker;
use super::context::Context;
use crate::Compression;
use crate::backend::{
    Body, Content, EntrySizes, Fault, L2, Lease, Raw, ReadOptions, Stamp, TagMark,
};

pub(crate) struct SharedLevel {
    context: Arc<Context>,
    leases: Arc<LeaseKeeper>,
    /// The slot tags of this instance's hot copies.
    copies: Vec<u32>,
    tag_checker: TagChecker,
    sizes: Arc<EntrySizes>,
}

impl SharedLevel {
    pub(crate) fn new(context: Arc<Context>, leases: Arc<LeaseKeeper>, copies: Vec<u32>) -> Self {
        let tag_checker = TagChecker::new(Arc::clone(&context.env), Arc::clone(&context.counters));
        Self { context, leases, copies, tag_checker, sizes: Arc::default() }
    }

    /// `None` if the keyspace stores nothing in Redis.
    pub(crate) fn l2(&self) -> Option<&L2> {
        self.context.writer.l2().filter(|_| !self.is_local())
    }

    pub(super) fn is_local(&self) -> bool {
        self.context.functions.encoding.is_local()
    }

    /// Finds each key's entry. Without Redis the list is empty.
    pub(super) async fn locate(&self, ids: Vec<&[u8]>) -> Vec<Result<EntryKey, LookupError>> {
        let Some(l2) = self.l2().filter(|_| !ids.is_empty()) else { return Vec::new() };
        // The journal is asked before the record. Otherwise the replay of a clear could run between
        // the two, and leave us with no block and the old generation.
        let (journal, settings) = (self.context.writer.journal(), self.context.settings());
        let checkpoint = journal.checkpoint();
        let is_blocked = |id: &&[u8]| {
            journal.depth() > 0
                && journal.blocks(&self.context.record.scope(), &String::from_utf8_lossy(id))
        };
        let blocked: SmallVec<[_; 32]> = ids.iter().map(is_blocked).collect();
        let Some(record) = self.context.record.for_read(l2).await else {
            return vec![Err(LookupError::Failed); ids.len()];
        };
        let codec = self.context.functions.encoding.id(settings.codec);
        let stamp = Stamp { codec, schema: settings.schema_version, generation: record.generation };
        let key = |(name, is_blocked)| match is_blocked {
            true => Err(LookupError::Withheld),
            false => Ok(EntryKey::new(name, stamp, checkpoint)),
        };
        self.context.record.names().entries(&ids).zip(blocked).map(key).collect()
    }

    /// For a read that waits for room on a connection until `deadline`.
    pub(super) fn options(&self, deadline: Option<Instant>) -> ReadOptions {
        ReadOptions { sizes: Arc::clone(&self.sizes), deadline }
    }

    /// Whether the keyspace's values have all been small of late.
    pub(super) fn has_small_values(&self) -> bool {
        self.sizes.are_small()
    }

    /// Redis holds a value of this size, or is about to.
    pub(super) fn note_size(&self, bytes: usize) {
        self.sizes.note_value(bytes);
    }

    /// Reads the primaries.
    pub(super) async fn read(
        &self,
        keys: Vec<&EntryKey>,
        options: &ReadOptions,
    ) -> Vec<LookupResult> {
        let Some(l2) = self.l2().filter(|_| !keys.is_empty()) else { return Vec::new() };
        let asked_at = self.context.env.now();
        let names = keys.iter().map(|key| key.name().clone()).collect();
        let raws = l2.entries().read_all(names, options).await;
        self.open_and_check(l2, &keys, raws, asked_at, options).await
    }

    /// Makes sure that the generation reflects every clear that had returned by `fence`.
    pub(super) async fn confirm_record(&self, fence: Instant) -> Result<(), Fault> {
        let Some(l2) = self.l2() else { return Ok(()) };
        self.context.record.confirm(l2, fence).await
    }

    /// For a local keyspace, what a read behind this fence must wait for, unless that is over.
    pub(super) fn notices_to_await(&self, fence: Instant) -> Option<&CatchUp> {
        let catch_up = self.context.writer.registry().catch_up();
        let is_needed = self.is_local() && self.context.writer.l2().is_some();
        (is_needed && !catch_up.has_reached(fence)).then_some(catch_up)
    }

    /// One of the key's hot copies, if every writer knows of it by now and its node answers.
    pub(super) fn pick_copy(&self, id: &[u8]) -> Option<Bytes> {
        let (l2, record) = (self.l2()?, self.context.record.recent()?);
        let slot = fastrand::choice(&self.copies).filter(|it| record.usable_copies.contains(it))?;
        Some(self.context.record.names().copy(id, *slot)).filter(|copy| l2.reaches(copy))
    }

    pub(super) async fn read_copy(
        &self,
        key: &EntryKey,
        copy: Bytes,
        deadline: Instant,
    ) -> LookupResult {
        let (l2, options) = (self.l2().ok_or(LookupError::Failed)?, &self.options(Some(deadline)));
        let read = |name: Bytes| async move {
            let (asked_at, raw) = (self.context.env.now(), l2.entries().read(name, options).await);
            let mut reads = self.open_and_check(l2, &[key], [raw], asked_at, options).await;
            reads.pop().unwrap_or(Err(LookupError::Failed))
        };
        copies::read(&self.leases, key.primary(), copy, options, read).await
    }

    /// Decodes what Redis returned, and [checks](Self::check) it.
    pub(super) async fn open_and_check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        replies: impl IntoIterator<Item = Result<Raw, Fault>>,
        asked_at: Moment,
        options: &ReadOptions,
    ) -> Vec<LookupResult> {
        let open = |(key, reply): (&&EntryKey, _)| self.open_reply(key, reply, asked_at);
        self.check(l2, keys, keys.iter().zip(replies).map(open).collect(), options).await
    }

    /// Reads the side entries that the entries lead to, and checks the tags of those that have any.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        mut reads: Vec<LookupResult>,
        options: &ReadOptions,
    ) -> Vec<LookupResult> {
        if reads.iter().flatten().any(|read| read.side.is_some()) {
            Box::pin(self.read_side_entries(l2, &mut reads, options)).await;
        }
        if reads.iter().flatten().any(|read| !read.tags().is_empty()) {
            Box::pin(self.tag_checker.check(l2, keys, &mut reads, options.deadline)).await;
        }
        reads
            .into_iter()
            .zip(keys)
            .map(|(read, key)| self.unless_write_was_lost(key, read?))
            .collect()
    }

    /// A server that took over after the journal was asked may hold a value whose delete it lost,
    /// and the journal would now block that key.
    pub(super) fn unless_write_was_lost(&self, key: &EntryKey, read: L2Read) -> LookupResult {
        let (journal, record) = (self.context.writer.journal(), &self.context.record);
        let may_be_lost = journal.server_changed_since(key.checkpoint())
            && (journal.has_written(&record.scope(), &record.names().key_of(key.primary()))
                || read.tags().iter().any(|tag| journal.has_written(&Scope::Tags, tag)));
        if may_be_lost { Err(LookupError::Withheld) } else { Ok(read) }
    }

    /// Decodes a reply to the key's `GET`.
    pub(super) fn open_reply(
        &self,
        key: &EntryKey,
        reply: Result<Raw, Fault>,
        asked_at: Moment,
    ) -> LookupResult {
        reply.map(|raw| self.open(key, &raw, asked_at)).map_err(|_| LookupError::Failed)
    }

    async fn read_side_entries(&self, l2: &L2, reads: &mut [LookupResult], options: &ReadOptions) {
        let sides =
            reads.iter_mut().filter_map(|read| Some((read.as_mut().ok()?.side.take()?, read)));
        let (sides, asked_at) = (Vec::from_iter(sides), self.context.env.now());
        let names = sides.iter().map(|(key, _)| key.name().clone()).collect();
        let raws = l2.entries().read_all(names, options).await;
        for ((key, read), raw) in sides.into_iter().zip(raws) {
            *read = raw
                .map_err(|_| LookupError::Failed)
                .map(|raw| L2Read { side: Some(key.clone()), ..self.open(&key, &raw, asked_at) });
            if read.as_ref().is_ok_and(|read| read.found.is_none()) {
                self.context.counters.decode_failures.add();
            }
        }
    }

    fn open(&self, key: &EntryKey, raw: &Raw, asked_at: Moment) -> L2Read {
        let (leased, fingerprint) = (raw.lease_left().is_some(), raw.fingerprint());
        let mut read = L2Read { found: None, leased, fingerprint, side: None };
        match raw.open(key.identity()) {
            Content::Empty => {}
            Content::Entry { body, .. } if body.stamp.generation != key.stamp().generation => {}
            Content::Entry { body, age } if body.stamp == key.stamp() => {
                read.found = self.decode(key, body, asked_at - age);
            }
            // This side entry's main entry was replaced, so it is a miss.
            _ if key.side_until().is_some() => {}
            Content::Entry { body, age } if age < body.life => {
                read.side = Some(key.beside(&read.fingerprint, asked_at - age + body.life));
            }
            Content::Entry { .. } | Content::Unreadable => {
                self.context.counters.decode_failures.add()
            }
        }
        read
    }

    fn decode(&self, key: &EntryKey, body: Body, loaded_at: Moment) -> Option<(Entry, Body)> {
        let (Context { functions, counters, .. }, settings) =
            (&*self.context, self.context.settings());
        let mut size = 0;
        let decode = |payload: &Bytes| {
            let expand = || Compression::expand(payload, settings.max_value_bytes).map(Bytes::from);
            let payload = if body.compressed { &expand()? } else { payload };
            size = payload.len();
            functions.encoding.decode(settings.codec, payload)
        };
        let value = match body.payload.as_ref().map(decode) {
            Some(None) => {
                counters.decode_failures.add();
                return None;
            }
            value => value.flatten(),
        };
        body.payload.iter().for_each(|payload| self.note_size(payload.len()));

        // An entry from before the keyspace had tags would outlive their invalidation.
        let tags = body.tagged.as_ref().map(|tagged| &tagged.names[..]);
        let tags = tags.or(functions.tags.is_none().then_some(&[]))?;
        if tags.iter().any(|tag| self.context.writer.journal().blocks(&Scope::Tags, tag)) {
            return None;
        }
        let span = body.life.min(self.context.longest_life(value.is_none()));
        let life = settings.expiry.life(loaded_at, span, body.load_time);
        let bytes = u32::try_from(key.primary().len() + size).unwrap_or(u32::MAX);
        Some((Entry { value, life, tags: self.tags(tags), bytes }, body))
    }

    /// The form in which L1 keeps these tags.
    pub(super) fn tags(&self, names: &[Arc<str>]) -> Tags {
        self.context.writer.registry().trust().tags(names)
    }

    /// The tag log's position, which a tagged entry needs from before its load.
    pub(super) async fn tag_mark(
        &self,
        deadline: Option<Instant>,
    ) -> Result<Option<TagMark>, Fault> {
        let Some(l2) = self.tagged_l2() else { return Ok(None) };
        l2.tag_log().mark(self.context.settings().replica_lag, deadline).await.map(Some)
    }

    /// Keeps the lease until it is dropped or ended.
    pub(super) fn hold(&self, lease: Lease) -> HeldLease {
        self.leases.hold(lease)
    }

    /// Whether the key's Redis node is known to be away, or for a local keyspace that of the bus.
    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.context.writer.l2().is_some_and(|l2| match self.is_local() {
            true => self.context.writer.backend().bus_is_down(),
            false => !l2.reaches(&self.context.record.names().entry_on_stack(id)),
        })
    }

    /// Whether a read that has no word from Redis is in an outage, and may use an unverified entry.
    ///
    /// The replay of a write is no outage. But without the bus the key's load would be unverified
    /// too, and so each read would be one.
    pub(super) fn is_outage(&self, id: &[u8], why: LookupError) -> bool {
        why != LookupError::Withheld
            || self.is_out_of_reach(id)
            || !self.is_local() && self.context.writer.backend().bus_is_down()
    }

    /// Without the tag log no tagged load is stored in Redis, and without the bus none is verified
    /// in L1. Each read would be a load, unless L1 is used as it is when Redis is away.
    pub(super) fn tag_log_and_bus_are_down(&self) -> bool {
        self.tagged_l2().is_some_and(|l2| !l2.tag_log().is_reachable())
            && self.context.writer.backend().bus_is_down()
    }

    fn tagged_l2(&self) -> Option<&L2> {
        self.l2().filter(|_| self.context.functions.tags.is_some())
    }
}
