//! A keyspace's entries in Redis: finding them, and telling one that counts from one that does not.

mod copies;
mod dependencies;
mod entry_key;
mod held_lease;
mod l2_read;
mod list_keeper;
mod opening;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_invalidation::Dependency;
use seawall_l1::{Entry, InputTrust};
use seawall_policy::Moment;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout_at};

use self::copies::Copies;
use self::dependencies::DependencyChecker;
pub(super) use self::entry_key::EntryKey;
pub(super) use self::held_lease::HeldLease;
pub(crate) use self::held_lease::LeaseKeeper;
pub(super) use self::l2_read::{L2Read, LookupError, LookupResult};
use self::list_keeper::ListKeeper;
use super::context::Context;
use crate::backend::{EntrySizes, Fault, L2, Lease, Raw, ReadOptions, Stamp};

pub(crate) struct SharedLevel {
    context: Arc<Context>,
    leases: Arc<LeaseKeeper>,
    copies: Copies,
    dependencies: DependencyChecker,
    lists: ListKeeper,
    sizes: Arc<EntrySizes>,
}

impl SharedLevel {
    pub(crate) fn new(context: Arc<Context>, leases: Arc<LeaseKeeper>, copies: Vec<u32>) -> Self {
        Self {
            copies: Copies::new(Arc::clone(&context), copies),
            dependencies: DependencyChecker::new(Arc::clone(&context)),
            lists: ListKeeper::new(Arc::clone(&context.env)),
            sizes: Arc::default(),
            context,
            leases,
        }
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
        let encoding = &self.context.functions.encoding;
        let stamp = Stamp {
            codec: encoding.id(settings.codec),
            schema: settings.schema_version,
            generation: record.generation,
            shape: Some(encoding.shape(settings.codec)),
        };
        let key = |((name, id), is_blocked): ((Bytes, &&[u8]), bool)| match is_blocked {
            true => Err(LookupError::Withheld),
            false => Ok(EntryKey::new(name, self.context.record.name_of(id), stamp, checkpoint)),
        };
        self.context.record.names().entries(&ids).zip(&ids).zip(blocked).map(key).collect()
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

    /// One of the key's hot copies, if it may be used.
    pub(super) fn pick_copy(&self, id: &[u8]) -> Option<Bytes> {
        self.copies.pick(self.l2()?, id)
    }

    /// Reads the copy. If that has no fresh entry, reads the primary and fills the copy from it.
    pub(super) async fn read_copy(
        &self,
        (key, id): (&EntryKey, &[u8]),
        copy: Bytes,
        deadline: Instant,
    ) -> LookupResult {
        let (l2, options) = (self.l2().ok_or(LookupError::Failed)?, &self.options(Some(deadline)));
        let read = |name: Bytes| async move {
            let (asked_at, raw) = (self.context.env.now(), l2.entries().read(name, options).await);
            let mut reads = self.open_and_check(l2, &[key], [raw], asked_at, options).await;
            reads.pop().unwrap_or(Err(LookupError::Failed))
        };
        let found = read(copy.clone()).await?;
        if self.copies.is_good(self.context.record.name_of_copies(id), &found) {
            return Ok(found);
        }
        let tested = self.context.writer.log().mirroring.applied();
        let entry = read(key.primary().clone()).await?;
        self.copies.fill(l2, key, copy, &entry, tested);
        Ok(entry)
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

    /// Takes the entry out of the read if it is void. False if that cannot be told without waiting, so that
    /// the read must be [checked](Self::check).
    pub(super) fn test(&self, key: &EntryKey, read: &mut L2Read) -> bool {
        self.test_key(key, read) && read.side.is_none() && self.dependencies.test(read)
    }

    /// As [`test`](Self::test), as far as the key goes. False while its server is suspect, or that
    /// of the keyspace's record, which may have lost a `clear`.
    fn test_key(&self, key: &EntryKey, read: &mut L2Read) -> bool {
        let log = self.context.writer.log();
        if read.found.is_none() && read.side.is_none() {
            return true;
        }
        if log.servers.is_suspect(key.primary())
            || log.servers.is_suspect(self.context.record.names().record())
        {
            return false;
        }
        if !log.entry_stands(key.primary(), key.key(), read.seen.mark) {
            (read.found, read.side) = (None, None);
        }
        true
    }

    /// Waits for the check of a server that may have come back with old entries.
    async fn test_keys_of_suspects(
        &self,
        keys: &[&EntryKey],
        reads: &mut [LookupResult],
        deadline: Option<Instant>,
    ) {
        let record = &self.context.record.names().record()[..];
        let names = Vec::from_iter(keys.iter().map(|key| &key.primary()[..]).chain([record]));
        let least = Instant::now() + self.context.command_timeout;
        let checked = self.context.writer.log().servers.wait_for_check(&names);
        let _ = timeout_at(deadline.map_or(least, |it| it.max(least)), checked).await;
        for (key, read) in keys.iter().zip(reads) {
            if read.as_mut().is_ok_and(|read| !self.test_key(key, read)) {
                *read = Err(LookupError::Failed);
            }
        }
    }

    /// Tests the entries, reads the side entries that they lead to, and checks their dependencies.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        mut reads: Vec<LookupResult>,
        options: &ReadOptions,
    ) -> Vec<LookupResult> {
        let is_tested = |(key, read): (&&EntryKey, &mut LookupResult)| {
            read.as_mut().map_or(true, |read| self.test_key(key, read))
        };
        if !keys.iter().zip(&mut reads).all(is_tested) {
            Box::pin(self.test_keys_of_suspects(keys, &mut reads, options.deadline)).await;
        }
        if reads.iter().flatten().any(|read| read.side.is_some()) {
            Box::pin(self.read_side_entries(l2, &mut reads, options)).await;
        }
        if !reads.iter_mut().flatten().all(|read| self.dependencies.test(read)) {
            Box::pin(self.dependencies.check(l2, keys, &mut reads, options.deadline)).await;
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
            && journal.is_pending(&record.scope(), &record.names().key_of(key.primary()));
        if may_be_lost { Err(LookupError::Withheld) } else { Ok(read) }
    }

    /// Decodes a reply to the key's `GET`.
    fn open_reply(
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

    /// Decodes what Redis holds for the key.
    pub(super) fn open(&self, key: &EntryKey, raw: &Raw, asked_at: Moment) -> L2Read {
        opening::open(&self.context, &self.sizes, key, raw, asked_at)
    }

    /// An entry with these dependencies is about to be stored for so long.
    pub(super) fn keep_lists_for(&self, dependencies: &[Dependency], life: Duration) {
        self.l2().iter().for_each(|l2| self.lists.keep(l2, dependencies, life));
    }

    /// Keeps the lease until it is dropped or ended.
    pub(super) fn hold(&self, lease: Lease) -> HeldLease {
        self.leases.hold(lease)
    }

    /// Whether the key's Redis node is known to be away, or for a local keyspace the change log.
    pub(super) fn is_out_of_reach(&self, id: &[u8]) -> bool {
        self.context.writer.l2().is_some_and(|l2| match self.is_local() {
            true => self.context.writer.log().standing.is_down(),
            false => !l2.reaches(&self.context.record.names().entry_on_stack(id)),
        })
    }

    /// Whether a read that has no word from Redis is in an outage, and may use an unverified entry.
    ///
    /// The replay of a write is no outage. But without the log the key's load would be unverified too,
    /// and so each read would be one.
    pub(super) fn is_outage(&self, id: &[u8], why: LookupError) -> bool {
        why != LookupError::Withheld
            || self.is_out_of_reach(id)
            || self.context.writer.log().standing.is_down()
    }

    /// Whether the log cannot vouch for L1, and a load of the key would not be stored in Redis either.
    /// Each read would then be a load, unless L1 is used as it is when Redis is away.
    pub(super) fn cannot_store(&self, id: &[u8], held: &Entry) -> bool {
        let Context { writer, record, functions, .. } = &*self.context;
        let takes_writes = |l2: &L2| l2.redis().takes_writes(&record.names().entry_on_stack(id));
        !writer.log().standing.log_vouches()
            && (held.inputs == InputTrust::Unchecked
                || (functions.tags.is_some() || !held.dependencies.is_empty())
                    && writer.log().standing.is_down()
                || !self.l2().is_some_and(takes_writes))
    }
}
