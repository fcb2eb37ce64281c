//! The keyspaces that were written to although no instance has built them, which points to a misspelt name.

use std::sync::Arc;

use parking_lot::Mutex;

use super::RecordCache;

/// Further ones go unreported until one of these is built.
const MAX_NAMES: usize = 32;

#[derive(Default)]
pub(crate) struct UnknownKeyspaces(Mutex<Vec<Arc<RecordCache>>>);

impl UnknownKeyspaces {
    /// A write has just read this record, or needs none because there is no Redis.
    pub(crate) fn note_write(&self, record: Arc<RecordCache>) {
        if record.is_declared() {
            return;
        }
        let mut unknown = self.0.lock();
        if unknown.len() < MAX_NAMES && !unknown.iter().any(|it| Arc::ptr_eq(it, &record)) {
            let keyspace = &**record.name();
            tracing::warn!(
                keyspace,
                "no instance has built this keyspace, so a write to it invalidates nothing"
            );
            unknown.push(record);
        }
    }

    /// The records of those that are still unknown. Reading them again shows when one is built elsewhere.
    pub(crate) fn records(&self) -> Vec<Arc<RecordCache>> {
        let mut unknown = self.0.lock();
        unknown.retain(|record| !record.is_declared());
        unknown.clone()
    }
}
