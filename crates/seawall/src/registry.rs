//! A client's keyspaces by name, and applying a change to what the process holds of them.

mod record;
mod unknown;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use seawall_invalidation::{Change, Extent, Scope, Selection};
use seawall_l1::{Mirror, Name, ScopeId, Trust};

use seawall_policy::Moment;

pub(crate) use self::record::{LocalKeyspace, Poll, RecordCache};
use self::unknown::UnknownKeyspaces;
use crate::backend::{Log, Slots};
use crate::env::Env;

/// Every name here is escaped.
pub(crate) struct Registry {
    env: Arc<Env>,
    namespace: Arc<str>,
    records: RwLock<BTreeMap<Arc<str>, Arc<RecordCache>>>,
    trust: Arc<Trust>,
    unknown: UnknownKeyspaces,
}

impl Registry {
    /// Without Redis there are no writes to miss, so the process is trusted for ever.
    pub(crate) fn new(env: Arc<Env>, namespace: Arc<str>, has_redis: bool) -> Self {
        let trust = Trust::new(if has_redis { Moment::PAST } else { Moment::NEVER }, env.hasher());
        Self {
            env,
            namespace,
            records: RwLock::default(),
            trust: Arc::new(trust),
            unknown: UnknownKeyspaces::default(),
        }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn trust(&self) -> &Arc<Trust> {
        &self.trust
    }

    pub(crate) fn unknown(&self) -> &UnknownKeyspaces {
        &self.unknown
    }

    pub(crate) fn mirror(&self) -> &Mirror {
        self.trust.mirror()
    }

    /// The record of the keyspace with this name, whether or not this client has built it.
    pub(crate) fn record(&self, name: &Arc<str>) -> Arc<RecordCache> {
        self.known(name).unwrap_or_else(|| {
            // Only the client's upkeep lets go of it again.
            self.env.activity().note();
            let new = || {
                Arc::new(RecordCache::new(
                    &self.namespace,
                    Arc::clone(name),
                    Arc::clone(&self.trust),
                ))
            };
            Arc::clone(self.records.write().entry(Arc::clone(name)).or_insert_with(new))
        })
    }

    pub(crate) fn known(&self, name: &str) -> Option<Arc<RecordCache>> {
        self.records.read().get(name).cloned()
    }

    pub(crate) fn records(&self) -> Vec<Arc<RecordCache>> {
        self.records.read().values().cloned().collect()
    }

    /// The longest replica lag of this client's keyspaces with tags.
    pub(crate) fn own_tag_lag(&self) -> Duration {
        let keyspaces = self.records().into_iter().filter_map(|record| record.keyspace());
        keyspaces.filter(|it| it.has_tags()).map(|it| it.replica_lag()).max().unwrap_or_default()
    }

    /// To be called once a second.
    pub(crate) fn tick(&self) {
        // A replica lag must be known to a later write even if Redis is away by then.
        let has_lag =
            |record: &RecordCache| record.last_known().is_some_and(|it| !it.lag.is_zero());
        self.records.write().retain(|_, record| Arc::strong_count(record) > 1 || has_lag(record));
    }

    /// The keyspaces that this client has built, by name.
    pub(crate) fn keyspaces(&self) -> Vec<Arc<dyn LocalKeyspace>> {
        let mut built: Vec<_> = self.records().iter().filter_map(|it| it.keyspace()).collect();
        built.sort_by(|a, b| a.name().cmp(b.name()));
        built
    }

    /// The writes of a scope that have a step in these slots.
    pub(crate) fn writes_in<'a>(&self, slots: &'a Slots, scope: &Scope) -> Selection<'a> {
        let all = |all: bool| -> Selection<'a> { Box::new(move |_| all) };
        let Scope::Keyspace(name) = scope else {
            return all(slots.has(&Log::key_in(&self.namespace)));
        };
        let cache = self.record(name);
        let Some(record) = cache.last_known() else { return all(true) };
        let names = cache.names().clone();
        let has_record = slots.has(names.record());
        if record.filter && has_record
            || record.copies.iter().any(|it| slots.has(&names.listed_copy(b"", *it)))
        {
            return all(true);
        }
        Box::new(move |key| key.map_or(has_record, |key| slots.has(&names.entry(key.as_bytes()))))
    }

    /// Drops what a change invalidates from this process, running flights included. Its `number` is zero
    /// if the log has given it none.
    ///
    /// The mirror comes first. A flight that begins after L1 has dropped the key must not take the old
    /// entry from Redis.
    pub(crate) fn apply(&self, change: &Change, number: u64) {
        self.mirror().change(self.id_of(&change.scope), change.extent.names(), number);
        self.drop_from_l1(change);
    }

    /// Voids the values from before this number that depend on these names, and not their own entries.
    pub(crate) fn void_dependents(&self, change: &Change, number: u64) {
        self.mirror().change_again(self.id_of(&change.scope), change.extent.names(), number);
    }

    /// Voids these keys' hot copies from before this number, and not their entries.
    pub(crate) fn void_copies(&self, change: &Change, number: u64) {
        let scope = self.mirror().scope_of_copies(self.id_of(&change.scope));
        self.mirror().change(scope, Some(change.names()), number);
    }

    /// Its keys or tags, as the mirror knows them.
    pub(crate) fn names_of(&self, change: &Change) -> impl Iterator<Item = Name> {
        let scope = self.id_of(&change.scope);
        change.names().iter().map(move |name| self.mirror().name(scope, name.as_bytes()))
    }

    /// An intent has opened these names.
    pub(crate) fn open(&self, change: &Change) {
        self.mirror().open(self.id_of(&change.scope), change.extent.names());
        self.drop_from_l1(change);
    }

    /// Undoes one [`open`](Self::open).
    pub(crate) fn close(&self, change: &Change) {
        self.mirror().close(self.id_of(&change.scope), change.extent.names());
    }

    /// Entries that only depend on the names are not dropped, since they are tested against the mirror when they are read.
    pub(crate) fn drop_from_l1(&self, change: &Change) {
        self.env.activity().note();
        let Scope::Keyspace(name) = &change.scope else { return };
        match (self.known(name), &change.extent) {
            (Some(record), Extent::Named(keys)) => {
                record.keyspace().iter().for_each(|keyspace| keyspace.invalidate(keys));
            }
            (Some(record), Extent::All(clear)) => record.cleared(*clear),
            (None, _) => {}
        }
    }

    fn id_of(&self, scope: &Scope) -> ScopeId {
        match scope {
            Scope::Keyspace(name) => self.mirror().scope(name),
            Scope::Tags => ScopeId::TAGS,
        }
    }
}
