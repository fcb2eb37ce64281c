//! The steps of a write that remove the old value from Redis.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use seawall_invalidation::{Change, Extent, Scope};

use super::{RecordCache, Registry, Removal, WatermarkKeeper};
use crate::backend::{KeyNames, L2, Lease, Record};

/// What the deletes of a write achieved.
#[derive(Default)]
pub(super) struct Deleted {
    /// The places, among the change's names, of those whose old value may still be in Redis.
    pub(super) failed: BTreeSet<usize>,
    pub(super) notice: NoticeState,
    pub(super) lease: Option<Lease>,
    /// The write had a condition, which the entry did not meet.
    pub(super) is_declined: bool,
}

/// The notice can go with the delete, when that is the only one.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum NoticeState {
    #[default]
    Unsent,
    Sent,
    Failed,
}

pub(super) async fn delete(
    l2: &L2,
    (registry, watermarks): (&Registry, &WatermarkKeeper),
    change: &Change,
    notice: &Bytes,
    removal: &Removal,
) -> Deleted {
    let log = l2.tag_log();
    let (wrote, key) = match (&change.scope, &change.extent) {
        (Scope::Tags, Extent::Named(tags)) => {
            (log.invalidate(tags, registry.tag_log_size()).await, log.key().clone())
        }
        (Scope::Tags, Extent::All(clear)) => {
            (log.invalidate_all(clear.id).await.map(|()| true), log.key().clone())
        }
        (Scope::Keyspace(name), Extent::Named(keys)) => {
            return delete_keys(l2, (&registry.record(name), watermarks), keys, notice, removal)
                .await;
        }
        (Scope::Keyspace(name), Extent::All(clear)) => {
            let record = registry.record(name);
            (record.clear(l2, *clear).await.map(|()| true), record.names().record().clone())
        }
    };
    if matches!(wrote, Ok(true)) {
        watermarks.wrote(l2, &key);
    }
    Deleted {
        failed: (0..change.size()).filter(|_| wrote.is_err()).collect(),
        ..Deleted::default()
    }
}

async fn delete_keys(
    l2: &L2,
    (record, watermarks): (&RecordCache, &WatermarkKeeper),
    keys: &[Arc<str>],
    notice: &Bytes,
    removal: &Removal,
) -> Deleted {
    let names = record.names();
    let has_filter = |record: &Option<Arc<Record>>| record.as_ref().is_some_and(|it| it.filter);
    let before = record.for_write(l2).await.ok();
    let mut added = !has_filter(&before) || l2.filters().add(names, keys).await.is_ok();

    let mut deleted = Deleted::default();
    let mut primaries: Vec<_> = keys.iter().map(|key| names.entry(key.as_bytes())).collect();
    let no_copies = before.as_ref().is_some_and(|record| record.copies.is_empty());
    let are_gone: Vec<bool> = match (&mut primaries[..], removal) {
        ([primary], Removal::DeleteIf(condition)) => {
            let removed = condition.remove_from_redis().await;
            deleted.is_declined = removed == Ok(None);
            // It may have been the key's side entry, which is in another slot.
            vec![removed.map(|name| *primary = name.unwrap_or_default()).is_ok()]
        }
        ([primary], Removal::Replace(value)) if value.needs_lease() => {
            let leased = l2.entries().delete_and_lease(primary.clone()).await;
            vec![leased.map(|lease| deleted.lease = lease).is_ok()]
        }
        ([primary], _) if no_copies && l2.bus().can_delete_and_publish() => {
            let sent = l2.bus().delete_and_publish(primary.clone(), notice.clone()).await;
            let published = matches!(sent, Ok(true));
            deleted.notice = if published { NoticeState::Sent } else { NoticeState::Failed };
            vec![sent.is_ok()]
        }
        _ => l2.entries().delete(primaries.clone()).await.iter().map(Result::is_ok).collect(),
    };
    let confirmed =
        primaries.iter().zip(&are_gone).filter(|(_, gone)| **gone && !deleted.is_declined);
    confirmed.for_each(|(name, _)| watermarks.wrote(l2, name));
    deleted.failed.extend((0..keys.len()).filter(|place| !are_gone[*place]));
    if deleted.failed.len() == keys.len() && !l2.redis().is_cluster() {
        return deleted;
    }

    // A reader may have begun to use copies or a filter while the delete was under way. Only a
    // record that is recent *after* the delete names everything that can hold the old answer.
    let after = record.for_write(l2).await.ok();
    if has_filter(&after) && !has_filter(&before) {
        added = l2.filters().add(names, keys).await.is_ok();
        deleted.notice = NoticeState::Unsent;
    }
    // Rule 3: a copy that is filled from here on is filled from the new primary. The copies go even
    // if a condition was not met, since whoever did remove the entry may not have got that far.
    if let Some(slots) = after.as_ref().map(|record| &record.copies).filter(|it| !it.is_empty()) {
        deleted.failed.extend(delete_copies(l2, names, keys, slots).await);
        deleted.notice = NoticeState::Unsent;
    }
    if !added || after.is_none() {
        deleted.failed.extend(0..keys.len());
    }
    deleted
}

/// Returns the places of the keys that may still have a copy.
async fn delete_copies(l2: &L2, names: &KeyNames, keys: &[Arc<str>], slots: &[u32]) -> Vec<usize> {
    let copies = keys.iter().flat_map(|key| slots.iter().map(|it| names.copy(key.as_bytes(), *it)));
    let results = l2.entries().delete(copies.collect()).await;
    let failed = (0..results.len()).filter(|place| results[*place].is_err());
    failed.map(|place| place / slots.len()).collect()
}
