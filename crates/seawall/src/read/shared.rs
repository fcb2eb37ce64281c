//! A keyspace's entries in Redis: finding them, and telling one that counts from one that does not.

mod copies;
mod entry_key;
mod held_lease;
mod tags;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::{CatchUp, Scope};
use seawall_l1::{Entry, Tags};
use seawall_l2_redis::transport::{EntrySizes, Fault, NodeId, ReadOptions};
use seawall_l2_redis::{Body, Content, L2, Lease, Raw, Stamp, TagMark, Tagged};
use seawall_policy::Moment;
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::Span;

pub(super) use self::entry_key::EntryKey;
pub(super) use self::held_lease::HeldLease;
use self::tags::TagChecker;
use super::Context;
use crate::write::{RecordCache, Writer};
use crate::{Compression, Key, ThreadSafe};

/// How long reads keep to themselves after an entry has led to another node.
const UNSHARED_FOR: Duration = Duration::from_secs(10);

/// What Redis had for a key.
pub(super) struct L2Read<V> {
    /// The entry, if it is valid, and its stored form.
    pub(super) found: Option<(Entry<V>, Body)>,
    /// Another load holds the lease.
    pub(super) leased: bool,
    pub(super) fingerprint: Bytes,
    /// The key holds a fresh entry of another version, so all this is about its side entry.
    pub(super) side: Option<EntryKey>,
}

/// Why a read has no word from Redis.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unread {
    /// Redis failed, or the keyspace's generation is not known.
    Failed,
    /// Redis may hold a value that this instance has invalidated, until the journal is replayed.
    Withheld,
    /// The key, its side entry or the tag log is on another node, which a shared lookup does not wait for.
    Elsewhere,
}

impl From<Fault> for Unread {
    fn from(fault: Fault) -> Self {
        if fault.is_redirect() { Self::Elsewhere } else { Self::Failed }
    }
}

/// What became of asking Redis about one key.
pub(super) type Asked<V> = Result<L2Read<V>, Unread>;

impl<V> L2Read<V> {
    fn tagged(&self) -> Option<&Tagged> {
        self.found.as_ref()?.1.tagged.as_ref()
    }

    fn tags(&self) -> &[Arc<str>] {
        self.tagged().map_or(&[], |tagged| &tagged.names)
    }
}

pub(crate) struct SharedLevel<K, V> {
    context: Arc<Context<K, V>>,
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    /// The slot tags of this instance's hot copies.
    copies: Vec<u32>,
    tag_checker: TagChecker,
    sizes: Arc<EntrySizes>,
    /// Until this moment, reads on a Cluster share no lookup.
    unshared_until: AtomicU64,
}

impl<K: Key, V: ThreadSafe> SharedLevel<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        copies: Vec<u32>,
    ) -> Self {
        let tag_checker = TagChecker::new(Arc::clone(&context.env), Arc::clone(&context.counters));
        let (sizes, unshared_until) = Default::default();
        Self { context, writer, record, copies, tag_checker, sizes, unshared_until }
    }

    /// `None` if the keyspace stores nothing in Redis.
    pub(crate) fn l2(&self) -> Option<&L2> {
        self.writer.l2().filter(|_| !self.is_local())
    }

    pub(super) fn is_local(&self) -> bool {
        self.context.functions.encoding.is_local()
    }

    /// Finds each key's entry. Without Redis the list is empty.
    pub(super) async fn locate(&self, ids: Vec<&[u8]>) -> Vec<Result<EntryKey, Unread>> {
        let Some(l2) = self.l2().filter(|_| !ids.is_empty()) else { return Vec::new() };
        // The journal is asked before the record. Otherwise the replay of a clear could run between
        // the two, and leave us with no block and the old generation.
        let (journal, settings) = (self.writer.journal(), self.context.settings());
        let checkpoint = journal.checkpoint();
        let is_blocked = |id: &&[u8]| {
            journal.depth() > 0
                && journal.blocks(&self.record.scope(), &String::from_utf8_lossy(id))
        };
        let blocked: SmallVec<[_; 32]> = ids.iter().map(is_blocked).collect();
        let Some(record) = self.record.for_read(l2).await else {
            return vec![Err(Unread::Failed); ids.len()];
        };
        let codec = self.context.functions.encoding.id(settings.codec);
        let stamp = Stamp { codec, schema: settings.schema_version, generation: record.generation };
        let key = |(name, is_blocked)| match is_blocked {
            true => Err(Unread::Withheld),
            false => Ok(EntryKey::new(name, stamp, checkpoint)),
        };
        self.record.names().entries(&ids).zip(blocked).map(key).collect()
    }

    /// For a read that waits for room on a connection until `deadline`.
    pub(super) fn options(&self, deadline: Option<Instant>) -> ReadOptions {
        ReadOptions { sizes: Arc::clone(&self.sizes), deadline, is_for_strangers: false }
    }

    /// The node at which a read can share its lookup with others, and the span of its call there.
    ///
    /// `None` if it could lose by waiting for their replies, because those may be large or come from
    /// other nodes. A traced read also keeps to itself if its trace should show more than one call.
    pub(super) fn plan_shared_lookup(&self, id: &[u8], read: &Span) -> Option<(NodeId, Span)> {
        let redis = self.l2().filter(|_| self.sizes.are_small())?.redis();
        let has_more_calls = !self.copies.is_empty() || self.context.functions.tags.is_some();
        let needed_other_nodes = || self.context.env.now().0 < self.unshared_until.load(Relaxed);
        if has_more_calls && !read.is_disabled()
            || redis.is_cluster() && (has_more_calls || needed_other_nodes())
        {
            return None;
        }
        redis.plan_get(&self.record.names().entry_on_stack(id), read)
    }

    /// Redis holds a value of this size, or is about to.
    pub(super) fn note_size(&self, bytes: usize) {
        self.sizes.note_value(bytes);
    }

    /// Reads the primaries.
    pub(super) async fn read(&self, keys: Vec<&EntryKey>, options: &ReadOptions) -> Vec<Asked<V>> {
        let Some(l2) = self.l2().filter(|_| !keys.is_empty()) else { return Vec::new() };
        let asked_at = self.context.env.now();
        let names = keys.iter().map(|key| key.name().clone()).collect();
        let raws = l2.entries().read_all(names, options).await;
        self.check(l2, &keys, raws, asked_at, options).await
    }

    /// Makes sure that the generation reflects every clear that had returned by `fence`.
    pub(super) async fn confirm_record(&self, fence: Instant) -> Result<(), Fault> {
        let Some(l2) = self.l2() else { return Ok(()) };
        self.record.confirm(l2, fence).await
    }

    /// For a local keyspace, what a read behind this fence must wait for, unless that is over.
    pub(super) fn notices_to_await(&self, fence: Instant) -> Option<&CatchUp> {
        let catch_up = self.writer.registry().catch_up();
        let is_needed = self.is_local() && self.writer.l2().is_some();
        (is_needed && !catch_up.has_reached(fence)).then_some(catch_up)
    }

    /// One of the key's hot copies, if every writer knows of it by now and its node answers.
    pub(super) fn pick_copy(&self, id: &[u8]) -> Option<Bytes> {
        let (l2, record) = (self.l2()?, self.record.recent()?);
        let slot = fastrand::choice(&self.copies).filter(|it| record.usable_copies.contains(it))?;
        Some(self.record.names().copy(id, *slot)).filter(|copy| l2.reaches(copy))
    }

    pub(super) async fn read_copy(
        &self,
        key: &EntryKey,
        copy: Bytes,
        deadline: Instant,
    ) -> Asked<V> {
        let (l2, options) = (self.l2().ok_or(Unread::Failed)?, &self.options(Some(deadline)));
        let read = |name: Bytes| async move {
            let (asked_at, raw) = (self.context.env.now(), l2.entries().read(name, options).await);
            let mut reads = self.check(l2, &[key], [raw], asked_at, options).await;
            reads.pop().unwrap_or(Err(Unread::Failed))
        };
        copies::read(&self.writer, key.primary(), copy, options, read).await
    }

    /// Decodes what Redis returned, and checks its tags.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        replies: impl IntoIterator<Item = Result<Raw, Fault>>,
        asked_at: Moment,
        options: &ReadOptions,
    ) -> Vec<Asked<V>> {
        let open = |(key, raw): (&&EntryKey, Result<Raw, _>)| Ok(self.open(key, &raw?, asked_at));
        let mut reads = Vec::from_iter(keys.iter().zip(replies).map(open));
        if l2.redis().is_cluster() {
            self.notice_other_nodes(&mut reads, asked_at, options);
        }
        if reads.iter().flatten().any(|read| read.side.is_some()) {
            Box::pin(self.read_side_entries(l2, &mut reads, options)).await;
        }
        if reads.iter().flatten().any(|read| !read.tags().is_empty()) {
            Box::pin(self.tag_checker.check(l2, keys, &mut reads, options.deadline)).await;
        }
        for (key, read) in keys.iter().zip(&mut reads) {
            if read.as_ref().is_ok_and(|read| self.may_have_lost_a_write(key, read)) {
                *read = Err(Unread::Withheld);
            }
        }
        reads
    }

    /// A side entry and the tag log may be on any node, so the reads that need one leave a shared
    /// lookup. That costs them a round trip, which the next reads are spared by not joining one.
    fn notice_other_nodes(&self, reads: &mut [Asked<V>], now: Moment, options: &ReadOptions) {
        let needs_more = |read: &L2Read<V>| read.side.is_some() || !read.tags().is_empty();
        for read in reads.iter_mut().filter(|read| read.as_ref().is_ok_and(needs_more)) {
            self.unshared_until.store((now + UNSHARED_FOR).0, Relaxed);
            if options.is_for_strangers {
                *read = Err(Unread::Elsewhere);
            }
        }
    }

    /// A server that took over after the journal was asked may hold a value whose delete it lost,
    /// and the journal would now block that key.
    fn may_have_lost_a_write(&self, key: &EntryKey, read: &L2Read<V>) -> bool {
        let (journal, names) = (self.writer.journal(), self.record.names());
        journal.server_changed_since(key.checkpoint())
            && (journal.has_written(&self.record.scope(), &names.key_of(key.primary()))
                || read.tags().iter().any(|tag| journal.has_written(&Scope::Tags, tag)))
    }

    async fn read_side_entries(&self, l2: &L2, reads: &mut [Asked<V>], options: &ReadOptions) {
        let sides =
            reads.iter_mut().filter_map(|read| Some((read.as_mut().ok()?.side.take()?, read)));
        let (sides, asked_at) = (Vec::from_iter(sides), self.context.env.now());
        let names = sides.iter().map(|(key, _)| key.name().clone()).collect();
        let raws = l2.entries().read_all(names, options).await;
        for ((key, read), raw) in sides.into_iter().zip(raws) {
            *read = raw
                .map_err(|_| Unread::Failed)
                .map(|raw| L2Read { side: Some(key.clone()), ..self.open(&key, &raw, asked_at) });
            if read.as_ref().is_ok_and(|read| read.found.is_none()) {
                self.context.counters.decode_failures.add();
            }
        }
    }

    fn open(&self, key: &EntryKey, raw: &Raw, asked_at: Moment) -> L2Read<V> {
        let (leased, fingerprint) = (raw.lease_left().is_some(), raw.fingerprint());
        let mut read = L2Read { found: None, leased, fingerprint, side: None };
        match raw.open(key.identity()) {
            Content::Empty => {}
            Content::Entry { body, .. } if body.stamp.generation != key.stamp().generation => {}
            Content::Entry { body, age } if body.stamp == key.stamp() => {
                read.found = self.decode(key, body, asked_at - age);
            }
            // It stood beside an entry that has been replaced since.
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

    fn decode(&self, key: &EntryKey, body: Body, loaded_at: Moment) -> Option<(Entry<V>, Body)> {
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
            value => value.flatten().map(Arc::new),
        };
        body.payload.iter().for_each(|payload| self.note_size(payload.len()));

        // An entry from before the keyspace had tags would outlive their invalidation.
        let tags = body.tagged.as_ref().map(|tagged| &tagged.names[..]);
        let tags = tags.or(functions.tags.is_none().then_some(&[]))?;
        if tags.iter().any(|tag| self.writer.journal().blocks(&Scope::Tags, tag)) {
            return None;
        }
        let span = body.life.min(self.context.longest_life(value.is_none()));
        let life = settings.expiry.life(loaded_at, span, body.load_time);
        let bytes = u32::try_from(key.primary().len() + size).unwrap_or(u32::MAX);
        Some((Entry { value, life, tags: self.tags(tags), bytes }, body))
    }

    /// The form in which L1 keeps these tags.
    pub(super) fn tags(&self, names: &[Arc<str>]) -> Tags {
        self.writer.registry().trust().tags(names)
    }

    /// The tag log's position, which a tagged entry needs from before its load.
    pub(super) async fn tag_mark(
        &self,
        deadline: Option<Instant>,
    ) -> Result<Option<TagMark>, Fault> {
        let Some(l2) = self.tagged_l2() else { return Ok(None) };
        l2.tag_log().mark(self.context.settings().replica_lag, deadline).await.map(Some)
    }

    pub(super) fn hold(&self, lease: Lease) -> HeldLease {
        HeldLease::new(lease, Arc::clone(&self.writer))
    }

    /// Whether the key's Redis node is known to be away, or for a local keyspace that of the bus.
    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.writer.l2().is_some_and(|l2| match self.is_local() {
            true => !l2.bus().is_reachable(),
            false => !l2.reaches(&self.record.names().entry_on_stack(id)),
        })
    }

    /// Whether a read that has no word from Redis is in an outage, and may use an unverified entry.
    ///
    /// The replay of a write is no outage. But without the bus the key's load would be unverified
    /// too, and so each read would be one.
    pub(super) fn is_outage(&self, id: &[u8], why: Unread) -> bool {
        why != Unread::Withheld
            || self.is_out_of_reach(id)
            || self.l2().is_some_and(|l2| !l2.bus().is_reachable())
    }

    /// Without the tag log no tagged load is stored in Redis, and without the bus none is verified
    /// in L1. Each read would be a load, unless L1 is used as it is when Redis is away.
    pub(super) fn is_useless(&self) -> bool {
        self.tagged_l2().is_some_and(|l2| !l2.tag_log().is_reachable() && !l2.bus().is_reachable())
    }

    fn tagged_l2(&self) -> Option<&L2> {
        self.l2().filter(|_| self.context.functions.tags.is_some())
    }
}
