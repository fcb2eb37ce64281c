//! What readers and writers of a keyspace both need: its names in Redis, and its record.
//!
//! The record's generation decides which entries count, so an answer that was overtaken must never
//! replace a newer one. Every fetch and every reason for doubt takes a serial number, and a fetch
//! counts only if it began after all that has been applied.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use seawall_invalidation::{Change, Clear, Dependency, Extent, Scope};
use seawall_l1::{Name, ScopeId, Trust};
use seawall_policy::Moment;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::KeyspaceHealth;
use crate::backend::{Fault, KeyNames, L2, RECORD_MAX_AGE, Record, Requirement};
use crate::key::text_of;
use crate::observe::KeyspaceSnapshot;

/// A record is polled until it has had no use for this many polls.
const POLLS_AFTER_USE: u64 = 10;
/// An unused keyspace declares its requirements after this many polls. They lapse after 30 s.
const POLLS_PER_DECLARATION: u64 = 10;

/// A keyspace that this client has built.
pub(crate) trait LocalKeyspace: Send + Sync {
    fn name(&self) -> &str;
    /// These keys were written, here or elsewhere.
    fn invalidate(&self, keys: &[Arc<str>]);
    fn clear(&self);
    /// Its L1 entries must be checked against Redis before they are served.
    fn unverify(&self);
    /// What it needs of every writer.
    fn requirements(&self) -> &[Requirement];
    fn replica_lag(&self) -> Duration;

    fn has_tags(&self) -> bool;

    /// That it exists, and what its loads have shown that every `set` must know.
    fn learnt_requirements(&self) -> Vec<Requirement>;
    /// How many reads its L1 has answered.
    fn l1_hits(&self) -> u64;
    /// To be called once a second. `is_last` if the client is idle, and will not call again until it is
    /// used.
    fn tick(&self, is_last: bool);

    /// What frees its expired entries, and says when the next one expires. That takes a thread's time.
    fn sweeper(&self) -> Box<dyn FnOnce() -> Option<Moment> + Send>;

    fn health(&self) -> KeyspaceHealth;
    fn snapshot(&self) -> KeyspaceSnapshot;
}

/// When a record is fetched in the background.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Poll {
    Now,
    /// The idle keyspaces share one fetch a second. A write that cannot reach the record goes by the
    /// last one that was read, which must not be days old.
    InTurn,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    #[default]
    None,
    /// A clear may have been missed. The last known record stands if it cannot be read again.
    Gap,
    /// There was a clear, so the last known generation is wrong.
    Cleared,
}

#[derive(Default)]
struct State {
    /// The record, and when it was asked for.
    known: Option<(Arc<Record>, Instant)>,
    doubt: Doubt,
    serial: u64,
    applied: u64,
    last_clear: Option<u64>,
    /// L1 has been cleared since `known` was read.
    l1_cleared: bool,
    /// The polls since the keyspace was last read or written here.
    unused_polls: u64,
    l1_hits_at_poll: u64,
    /// One caller is fetching the record for all who need it.
    fetching: bool,
    /// The result of the last such fetch. It serves the callers that came before this serial number.
    fetched: Option<(u64, Result<Arc<Record>, Fault>)>,
}

impl State {
    fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn raise(&mut self, doubt: Doubt) {
        self.doubt = self.doubt.max(doubt);
        self.applied = self.next();
    }
}

pub(crate) struct RecordCache {
    name: Arc<str>,
    names: KeyNames,
    trust: Arc<Trust>,
    scope_id: ScopeId,
    keyspace: RwLock<Option<Weak<dyn LocalKeyspace>>>,
    state: Mutex<State>,
    fetch_ended: Notify,
}

/// Lets the next caller fetch, also if this one is dropped.
struct Fetching<'a>(&'a RecordCache);

impl Drop for Fetching<'_> {
    fn drop(&mut self) {
        self.0.state.lock().fetching = false;
        self.0.fetch_ended.notify_waiters();
    }
}

impl RecordCache {
    pub(super) fn new(namespace: &str, name: Arc<str>, trust: Arc<Trust>) -> Self {
        Self {
            scope_id: trust.mirror().scope(&name),
            trust,
            names: KeyNames::new(namespace, &name),
            name,
            keyspace: RwLock::default(),
            state: Mutex::default(),
            fetch_ended: Notify::new(),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn names(&self) -> &KeyNames {
        &self.names
    }

    /// A key as the mirror knows it, from its written form.
    #[inline]
    pub(crate) fn name_of(&self, id: &[u8]) -> Name {
        self.trust.mirror().name(self.scope_id, id)
    }

    /// The dependency on a key, from its written form.
    pub(crate) fn dependency_on(&self, id: &[u8]) -> Dependency {
        Dependency::on_key(&self.name, &String::from_utf8_lossy(id))
    }

    /// As [`name_of`](Self::name_of), for the changes that void only its hot copies.
    pub(crate) fn name_of_copies(&self, id: &[u8]) -> Name {
        self.trust.mirror().name(self.trust.mirror().scope_of_copies(self.scope_id), id)
    }

    pub(crate) fn change(&self, extent: Extent) -> Change {
        Change { scope: self.scope(), extent }
    }

    /// The change that invalidates one key, given in its written form.
    pub(crate) fn change_of(&self, id: &[u8]) -> Change {
        self.change(Extent::Named(vec![text_of(id)]))
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::Keyspace(Arc::clone(&self.name))
    }

    /// False if the client has a keyspace of this name already.
    pub(crate) fn attach(&self, keyspace: Weak<dyn LocalKeyspace>) -> bool {
        let mut attached = self.keyspace.write();
        let free = attached.as_ref().is_none_or(|other| other.strong_count() == 0);
        if free {
            *attached = Some(keyspace);
            // Nothing has kept the record current, or declared this keyspace's requirements.
            self.state.lock().raise(Doubt::Gap);
            self.note_use();
        }
        free
    }

    pub(crate) fn keyspace(&self) -> Option<Arc<dyn LocalKeyspace>> {
        self.keyspace.read().as_ref()?.upgrade()
    }

    /// Whether this client has built the keyspace, or the record says that another has.
    pub(super) fn is_declared(&self) -> bool {
        self.keyspace.read().is_some() || self.last_known().is_some_and(|it| it.is_declared)
    }

    /// The record for a read. `None` means that the read must do without Redis.
    pub(crate) async fn for_read(&self, l2: &L2) -> Option<Arc<Record>> {
        self.note_use();
        if let Some(record) = self.known(Doubt::None) {
            return Some(record);
        }
        // Boxed, because the future of every read would otherwise have room for it.
        match Box::pin(self.fetch_together(l2, || self.known(Doubt::None))).await {
            Ok(record) => Some(record),
            Err(Fault::Unavailable | Fault::Refused(_)) => self.known(Doubt::Gap),
            // The read has had its one timeout.
            Err(Fault::Timeout | Fault::Disconnected) => None,
        }
    }

    /// To be called once a second. `None` if this client only writes to the keyspace.
    ///
    /// A record that is not polled may miss a clear, so the next read fetches it first.
    pub(crate) fn next_poll(&self) -> Option<Poll> {
        let keyspace = self.keyspace()?;
        // The first load after a pause needs the writes before it to have been repeated.
        let (hits, has_lag) = (keyspace.l1_hits(), !keyspace.replica_lag().is_zero());
        let mut state = self.state.lock();
        let is_used = std::mem::replace(&mut state.l1_hits_at_poll, hits) != hits || has_lag;
        state.unused_polls = if is_used { 1 } else { state.unused_polls + 1 };
        if state.unused_polls <= POLLS_AFTER_USE {
            return Some(Poll::Now);
        }
        state.raise(Doubt::Gap);
        let declares = !keyspace.requirements().is_empty()
            && state.unused_polls.is_multiple_of(POLLS_PER_DECLARATION);
        Some(if declares { Poll::Now } else { Poll::InTurn })
    }

    fn note_use(&self) {
        self.state.lock().unused_polls = 0;
    }

    /// The record for a write: a recent one, or while its node is down the last known.
    pub(crate) async fn for_write(&self, l2: &L2) -> Result<Arc<Record>, Fault> {
        self.note_use();
        match self.recent() {
            Some(record) => Ok(record),
            None => {
                let fetched = self.fetch_together(l2, || self.recent()).await;
                fetched.or_else(|fault| self.last_known().ok_or(fault))
            }
        }
    }

    /// The record, if it is recent enough for its requirements to be relied on.
    fn recent(&self) -> Option<Arc<Record>> {
        let state = self.state.lock();
        let (record, at) = state.known.as_ref()?;
        (at.elapsed() < RECORD_MAX_AGE).then(|| Arc::clone(record))
    }

    pub(crate) fn last_known(&self) -> Option<Arc<Record>> {
        self.known(Doubt::Cleared)
    }

    /// The longest replica lag of any reader, here or elsewhere.
    pub(crate) fn replica_lag(&self) -> Duration {
        let own = self.keyspace().map(|keyspace| keyspace.replica_lag());
        own.max(self.last_known().map(|record| record.lag)).unwrap_or_default()
    }

    /// Fetches the record, unless another caller's fetch makes that needless. A burst of reads or
    /// writes then costs one script, and not one each.
    async fn fetch_together(
        &self,
        l2: &L2,
        usable: impl Fn() -> Option<Arc<Record>>,
    ) -> Result<Arc<Record>, Fault> {
        let came = self.state.lock().next();
        let began = loop {
            let ended = self.fetch_ended.notified();
            if let Some(record) = usable() {
                return Ok(record);
            }
            {
                let mut state = self.state.lock();
                if let Some((_, result)) =
                    state.fetched.as_ref().filter(|(serial, _)| came < *serial)
                {
                    return result.clone();
                }
                if !std::mem::replace(&mut state.fetching, true) {
                    break state.next();
                }
            }
            ended.await;
        };
        let _fetching = Fetching(self);
        let result = self.fetch(l2).await;
        let mut state = self.state.lock();
        // A failure serves all who waited for it, so that none of them waits for a second timeout.
        let serves = if result.is_ok() { began } else { state.next() };
        state.fetched = Some((serves, result.clone()));
        result
    }

    pub(crate) async fn fetch(&self, l2: &L2) -> Result<Arc<Record>, Fault> {
        let of_keyspace =
            |it: Arc<dyn LocalKeyspace>| [it.requirements(), &it.learnt_requirements()].concat();
        let required = self.keyspace().map(of_keyspace).unwrap_or_default();
        let (serial, asked_at) = (self.state.lock().next(), Instant::now());
        let record = Arc::new(l2.records().read(&self.names, &required, None).await?);

        let keyspace = self.keyspace();
        let mut state = self.state.lock();
        if serial < state.applied {
            return Ok(record);
        }
        // L1 is told under the lock. Otherwise a flight could start after L1 was cleared, still get
        // the old generation, and fill L1 with a cleared entry.
        if let (Some((old, _)), Some(keyspace)) = (&state.known, &keyspace)
            && old.generation != record.generation
            && !state.l1_cleared
        {
            // A record that was only lost invalidates nothing, and L1 may have to carry the load.
            let lost = old.birth != record.birth && record.generation == record.birth;
            if lost { keyspace.unverify() } else { keyspace.clear() }
        }
        state.known = Some((Arc::clone(&record), asked_at));
        (state.applied, state.doubt, state.l1_cleared) = (serial, Doubt::None, false);
        drop(state);
        Ok(record)
    }

    /// Starts a new generation in Redis.
    pub(crate) async fn clear(&self, l2: &L2, clear: Clear) -> Result<(), Fault> {
        let cleared = l2.records().read(&self.names, &[], Some(clear)).await;
        // Even a clear that timed out may have run. No flight may use the old generation once the
        // journal lets reads back to Redis.
        self.state.lock().raise(Doubt::Cleared);
        cleared?;
        // The writer needs the readers' replica lag next, so the clear is not done without it.
        self.for_write(l2).await.map(drop)
    }

    pub(crate) fn missed_changes(&self) {
        // The server may be a new one, which has yet to hear of the requirements.
        self.note_use();
        self.state.lock().raise(Doubt::Gap);
        if let Some(keyspace) = self.keyspace() {
            keyspace.unverify();
        }
    }

    /// The keyspace was cleared. A repeat of the same clear empties L1 only if the record then
    /// shows that it took effect this time.
    pub(super) fn cleared(&self, clear: Clear) {
        let keyspace = self.keyspace();
        let mut state = self.state.lock();
        state.raise(Doubt::Cleared);
        // Until the new generation is read, an outage of the record's shard cuts off every key.
        state.unused_polls = 0;
        let repeat = state.last_clear.replace(clear.id) == Some(clear.id);
        state.l1_cleared |= !repeat;
        if let Some(keyspace) = &keyspace {
            if repeat { keyspace.unverify() } else { keyspace.clear() }
        }
        drop(state);
    }

    fn known(&self, despite: Doubt) -> Option<Arc<Record>> {
        let state = self.state.lock();
        let (record, _) = state.known.as_ref().filter(|_| state.doubt <= despite)?;
        Some(Arc::clone(record))
    }
}
