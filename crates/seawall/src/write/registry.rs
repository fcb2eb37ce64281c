//! A client's keyspaces by name, and applying a change to what the process holds of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use seawall_invalidation::{CatchUp, Change, Extent, Scope, Selection};
use seawall_l1::Trust;

use seawall_policy::Moment;

use super::{LocalKeyspace, RecordCache};
use crate::backend::{Slots, TagLog, TagLogSize};
use crate::env::Env;

/// Every name here is escaped.
pub(crate) struct Registry {
    env: Arc<Env>,
    namespace: Arc<str>,
    records: RwLock<BTreeMap<Arc<str>, Arc<RecordCache>>>,
    trust: Arc<Trust>,
    catch_up: CatchUp,
    /// About how many tags the fleet has invalidated in the last minute.
    recent_tags: AtomicU64,
    /// How many seconds `recent_tags` has been counting.
    ticks: AtomicU64,
}

impl Registry {
    /// Without Redis there are no notices to miss, so L1 is always verified.
    pub(crate) fn new(env: Arc<Env>, namespace: Arc<str>, has_redis: bool) -> Self {
        let trust = Trust::new(if has_redis { Moment::PAST } else { Moment::NEVER }, env.hasher());
        Self {
            env,
            namespace,
            records: RwLock::default(),
            trust: Arc::new(trust),
            catch_up: CatchUp::default(),
            recent_tags: 0.into(),
            ticks: 0.into(),
        }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(crate) fn trust(&self) -> &Arc<Trust> {
        &self.trust
    }

    pub(crate) fn catch_up(&self) -> &CatchUp {
        &self.catch_up
    }

    /// The record of the keyspace with this name, whether or not this client has built it.
    pub(crate) fn record(&self, name: &Arc<str>) -> Arc<RecordCache> {
        self.known(name).unwrap_or_else(|| {
            // Only the client's upkeep lets go of it again.
            self.env.activity().note();
            let new = || Arc::new(RecordCache::new(&self.namespace, Arc::clone(name)));
            Arc::clone(self.records.write().entry(Arc::clone(name)).or_insert_with(new))
        })
    }

    pub(super) fn known(&self, name: &str) -> Option<Arc<RecordCache>> {
        self.records.read().get(name).cloned()
    }

    pub(crate) fn records(&self) -> Vec<Arc<RecordCache>> {
        self.records.read().values().cloned().collect()
    }

    /// Enough for the tag log to reach back two minutes, so that it outlasts the default `l1_ttl`.
    pub(super) fn tag_log_size(&self) -> TagLogSize {
        let keep = 2 * self.recent_tags.load(Relaxed);
        // A new process has not seen the fleet's rate for long enough.
        TagLogSize { keep, may_shrink: self.ticks.load(Relaxed) >= 120 }
    }

    /// To be called once a second.
    pub(crate) fn tick(&self) {
        self.ticks.fetch_add(1, Relaxed);
        self.recent_tags.fetch_sub(self.recent_tags.load(Relaxed) / 60, Relaxed);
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
            return all(slots.has(&TagLog::key_in(&self.namespace)));
        };
        let cache = self.record(name);
        let Some(record) = cache.last_known() else { return all(true) };
        let names = cache.names().clone();
        let has_record = slots.has(names.record());
        if record.filter && has_record
            || record.copies.iter().any(|it| slots.has(&names.copy(b"", *it)))
        {
            return all(true);
        }
        Box::new(move |key| key.map_or(has_record, |key| slots.has(&names.entry(key.as_bytes()))))
    }

    /// Drops what a change invalidates from this process, running flights included (rule 5).
    pub(super) fn apply(&self, change: &Change) {
        self.env.activity().note();
        match (&change.scope, &change.extent) {
            (Scope::Tags, Extent::Named(tags)) => {
                self.trust.invalidate_tags(tags);
                self.recent_tags.fetch_add(tags.len() as u64, Relaxed);
            }
            (Scope::Tags, Extent::All(_)) => self.trust.invalidate_all_tags(),
            (Scope::Keyspace(name), Extent::Named(keys)) => {
                if let Some(keyspace) = self.known(name).and_then(|record| record.keyspace()) {
                    keyspace.invalidate(keys);
                }
            }
            (Scope::Keyspace(name), Extent::All(clear)) => {
                if let Some(record) = self.known(name) {
                    record.cleared(*clear);
                }
            }
        }
    }
}
