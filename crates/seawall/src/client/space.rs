//! The part of a keyspace that needs no types: its names in Redis, and its record.
//!
//! The record's generation decides which entries count, so an answer that was overtaken must never
//! replace a newer one. Every fetch and every reason for doubt takes a serial number, and a fetch
//! counts only if it began after all that has been applied.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use seawall_invalidation::{Change, Extent, Scope, Wipe};
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{KeyNames, L2, RECORD_MAX_AGE, Record, Requirement};

use crate::KeyspaceHealth;
use crate::observed::Observed;

/// A keyspace that this client has built, as the write path and the bus see it.
pub(crate) trait Local: Observed + Send + Sync {
    /// These keys were written, here or elsewhere.
    fn forget(&self, keys: &[Arc<str>]);
    fn forget_all(&self);
    fn unverify(&self);
    /// What it needs of every writer.
    fn wants(&self) -> &[Requirement];
    fn replica_lag(&self) -> Duration;
    fn health(&self) -> KeyspaceHealth;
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
    last_wipe: Option<u64>,
    /// L1 has been cleared since `known` was read.
    wiped: bool,
}

pub(crate) struct Space {
    pub(crate) name: Arc<str>,
    pub(crate) scope: Scope,
    pub(crate) shelf: KeyNames,
    local: RwLock<Option<Weak<dyn Local>>>,
    state: Mutex<State>,
}

impl Space {
    pub(super) fn new(namespace: &str, name: Arc<str>) -> Self {
        Self {
            scope: Scope::Keyspace(Arc::clone(&name)),
            shelf: KeyNames::new(namespace, &name),
            name,
            local: RwLock::default(),
            state: Mutex::default(),
        }
    }

    /// False if the client has a keyspace of this name already.
    pub(crate) fn attach(&self, local: Weak<dyn Local>) -> bool {
        let mut attached = self.local.write();
        let free = attached.as_ref().is_none_or(|other| other.strong_count() == 0);
        if free {
            *attached = Some(local);
            // Nothing has kept the record current, or declared this keyspace's wants.
            self.state.lock().raise(Doubt::Gap);
        }
        free
    }

    pub(crate) fn local(&self) -> Option<Arc<dyn Local>> {
        self.local.read().as_ref()?.upgrade()
    }

    pub(crate) fn change(&self, extent: Extent) -> Change {
        Change { scope: self.scope.clone(), extent }
    }

    /// The record for a read. `None` means that the read must do without Redis.
    pub(crate) async fn record_for_read(&self, l2: &L2) -> Option<Arc<Record>> {
        if let Some(record) = self.known(Doubt::None) {
            return Some(record);
        }
        match self.fetch(l2).await {
            Ok(record) => Some(record),
            Err(Fault::Unavailable | Fault::Refused(_)) => self.known(Doubt::Gap),
            // The read has had its one timeout.
            Err(Fault::Timeout | Fault::Disconnected) => None,
        }
    }

    /// The record for a write: a recent one, or while its node is down the last known.
    pub(crate) async fn record_for_write(&self, l2: &L2) -> Option<Arc<Record>> {
        match self.recent() {
            Some(record) => Some(record),
            None => self.fetch(l2).await.ok().or_else(|| self.last_known()),
        }
    }

    /// The record, if it is recent enough for its wants to be relied on.
    pub(crate) fn recent(&self) -> Option<Arc<Record>> {
        let state = self.state.lock();
        let (record, at) = state.known.as_ref()?;
        (at.elapsed() < RECORD_MAX_AGE).then(|| Arc::clone(record))
    }

    pub(crate) fn last_known(&self) -> Option<Arc<Record>> {
        self.known(Doubt::Cleared)
    }

    /// The longest replica lag of any reader, here or elsewhere.
    pub(crate) fn replica_lag(&self) -> Duration {
        let own = self.local().map(|local| local.replica_lag());
        own.max(self.last_known().map(|record| record.lag)).unwrap_or_default()
    }

    pub(crate) async fn fetch(&self, l2: &L2) -> Result<Arc<Record>, Fault> {
        let local = self.local();
        let wants = local.as_deref().map(Local::wants).unwrap_or_default();
        let (serial, asked_at) = (self.state.lock().next(), Instant::now());
        let record = Arc::new(l2.records().read(&self.shelf, wants, None).await?);

        let local = self.local();
        let mut state = self.state.lock();
        if serial < state.applied {
            return Ok(record);
        }
        // L1 is told under the lock, so a flight with a later ticket gets the new record.
        if let (Some((old, _)), Some(local)) = (&state.known, &local)
            && old.generation != record.generation
            && !state.wiped
        {
            // A record that was only lost invalidates nothing, and L1 may have to carry the load.
            let lost = old.birth != record.birth && record.generation == record.birth;
            if lost { local.unverify() } else { local.forget_all() }
        }
        state.known = Some((Arc::clone(&record), asked_at));
        (state.applied, state.doubt, state.wiped) = (serial, Doubt::None, false);
        drop(state);
        Ok(record)
    }

    /// Notices may have been missed.
    pub(super) fn doubt(&self) {
        self.state.lock().raise(Doubt::Gap);
        self.local().inspect(|local| local.unverify());
    }

    /// The generation has changed, or may have. No flight uses the old one from here on.
    pub(crate) fn distrust_generation(&self) {
        self.state.lock().raise(Doubt::Cleared);
    }

    /// The keyspace was cleared. A repeat of the same clear empties L1 only if the record then
    /// shows that it took effect this time.
    pub(crate) fn cleared(&self, wipe: Wipe) {
        let local = self.local();
        let mut state = self.state.lock();
        state.raise(Doubt::Cleared);
        let repeat = state.last_wipe.replace(wipe.id) == Some(wipe.id);
        state.wiped |= !repeat;
        if let Some(local) = &local {
            if repeat { local.unverify() } else { local.forget_all() }
        }
        drop(state);
    }

    fn known(&self, despite: Doubt) -> Option<Arc<Record>> {
        let state = self.state.lock();
        state
            .known
            .as_ref()
            .filter(|_| state.doubt <= despite)
            .map(|(record, _)| Arc::clone(record))
    }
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
