//! The steps of a write that remove the old value from Redis.

use std::collections::BTreeSet;
use std::sync::Arc;

use seawall_invalidation::{Change, Extent, Scope};

use super::Removal;
use crate::backend::{KeyNames, L2, Lease, Record};
use crate::registry::{RecordCache, Registry};

/// What the deletes of a write achieved.
#[derive(Default)]
pub(super) struct Deleted {
    /// The places, among the change's names, of those whose old value may still be in Redis.
    pub(super) failed: BTreeSet<usize>,
    pub(super) lease: Option<Lease>,
    /// The write had a condition, which the entry did not meet.
    pub(super) is_declined: bool,
}

/// `mark` is for the lease, if the write is to leave one.
pub(super) async fn delete(
    l2: &L2,
    registry: &Registry,
    change: &Change,
    removal: &Removal,
    mark: u64,
) -> Deleted {
    // Nobody knows the keys of a tag's entries. Its line alone voids them.
    let Scope::Keyspace(name) = &change.scope else { return Deleted::default() };
    let record = registry.record(name);
    match &change.extent {
        Extent::Named(keys) => delete_keys(l2, &record, keys, removal, mark).await,
        Extent::All(clear) => {
            let failed = record.clear(l2, *clear).await.err().map(|_| 0);
            Deleted { failed: failed.into_iter().collect(), ..Deleted::default() }
        }
    }
}

async fn delete_keys(
    l2: &L2,
    record: &RecordCache,
    keys: &[Arc<str>],
    removal: &Removal,
    mark: u64,
) -> Deleted {
    let names = record.names();
    let has_filter = |record: &Option<Arc<Record>>| record.as_ref().is_some_and(|it| it.filter);
    let before = record.for_write(l2).await.ok();
    let mut added = !has_filter(&before) || l2.filters().add(names, keys).await.is_ok();

    let mut deleted = Deleted::default();
    let entries = Vec::from_iter(keys.iter().map(|key| names.entry(key.as_bytes())));
    let are_gone: Vec<bool> = match (&entries[..], removal) {
        ([_], Removal::DeleteIf(condition)) => {
            let removed = condition.remove_from_redis().await;
            deleted.is_declined = removed == Ok(false);
            vec![removed.is_ok()]
        }
        ([entry], Removal::Replace(value)) if value.needs_lease() => {
            let leased = l2.entries().delete_and_lease(entry.clone(), mark).await;
            vec![leased.map(|lease| deleted.lease = lease).is_ok()]
        }
        _ => l2.entries().delete(entries).await.iter().map(Result::is_ok).collect(),
    };
    deleted.failed.extend((0..keys.len()).filter(|place| !are_gone[*place]));
    if deleted.failed.len() == keys.len() && !l2.redis().is_cluster() {
        return deleted;
    }

    // A reader may have begun to use copies or a filter while the delete was under way. Only a
    // record that is recent *after* the delete names everything that can hold the old answer.
    let after = record.for_write(l2).await.ok();
    if has_filter(&after) && !has_filter(&before) {
        added = l2.filters().add(names, keys).await.is_ok();
    }
    if let Some(slots) = after.as_ref().map(|record| &record.copies).filter(|it| !it.is_empty()) {
        deleted.failed.extend(delete_listed_copies(l2, names, keys, slots).await);
    }
    if !added || after.is_none() {
        deleted.failed.extend(0..keys.len());
    }
    deleted
}

/// The record lists the hot copies of readers that do not test marks. They go after the entry, so that
/// none is filled again from the old value. Returns the places of the keys that may still have one.
async fn delete_listed_copies(
    l2: &L2,
    names: &KeyNames,
    keys: &[Arc<str>],
    slots: &[u32],
) -> Vec<usize> {
    let copies =
        keys.iter().flat_map(|key| slots.iter().map(|it| names.listed_copy(key.as_bytes(), *it)));
    let results = l2.entries().delete(copies.collect()).await;
    let failed = (0..results.len()).filter(|place| results[*place].is_err());
    failed.map(|place| place / slots.len()).collect()
}
