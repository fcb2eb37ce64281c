//! Hot copies: a hot key's reads spread over several Redis keys, and so over a cluster's nodes.
//!
//! No write deletes a copy. It has a mark like any entry, so the write's line voids it, and it expires
//! long before that line is forgotten.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_l1::Name;
use tokio::sync::Semaphore;

use super::entry_key::EntryKey;
use super::l2_read::L2Read;
use crate::backend::{Body, L2, Stamp, StoreTerms};
use crate::read::context::Context;

/// Short, so that a key that has cooled leaves nothing behind.
const COPY_LIFE: Duration = Duration::from_secs(2);
/// The most copies that are being stored at once. A read that finds no room leaves that to the next.
const MAX_FILLS: usize = 1024;

pub(super) struct Copies {
    context: Arc<Context>,
    /// Their slot tags.
    slots: Vec<u32>,
    fills: Arc<Semaphore>,
}

impl Copies {
    pub(super) fn new(context: Arc<Context>, slots: Vec<u32>) -> Self {
        Self { context, slots, fills: Arc::new(Semaphore::new(MAX_FILLS)) }
    }

    /// One of the key's copies, if its node answers and every write that voids it has a line here.
    pub(super) fn pick(&self, l2: &L2, id: &[u8]) -> Option<Bytes> {
        let Context { writer, record, .. } = &*self.context;
        let are_tested = writer.log().standing.log_vouches()
            && writer.log().has_had_no_gap_for(COPY_LIFE)
            && writer.journal().depth() == 0;
        let slot = fastrand::choice(&self.slots).filter(|_| are_tested)?;
        Some(record.names().copy(id, *slot)).filter(|copy| l2.reaches(copy))
    }

    /// Whether a copy that has passed the tests of any entry may answer a read.
    pub(super) fn is_good(&self, copies_name: Name, copy: &L2Read) -> bool {
        let (log, now) = (self.context.writer.log(), self.context.env.now());
        copy.found.as_ref().is_some_and(|(entry, _)| now < entry.life.refresh_at)
            // The command that stored it may have run late.
            && copy.seen.mark >= log.mirroring.swept()
            && log.mirror().key_stands(copies_name, copy.seen.mark)
    }

    /// Stores a copy of an entry that was tested against every line up to `mark`.
    pub(super) fn fill(&self, l2: &L2, key: &EntryKey, copy: Bytes, entry: &L2Read, mark: u64) {
        let (env, now) = (&self.context.env, self.context.env.now());
        // A copy ends when its value falls due, because a refresh does not void it.
        if let Some((entry, body)) = entry.found.as_ref().filter(|(it, _)| now < it.life.refresh_at)
            && let Ok(room) = Arc::clone(&self.fills).try_acquire_owned()
        {
            let (age, keep) = (now.since(entry.life.loaded_at), entry.life.refresh_at.since(now));
            let terms = StoreTerms { mark, age, keep: keep.min(COPY_LIFE), replaces_older: false };
            // An entry without a shape has passed for one of this shape, which its copy must say.
            let stamp = Stamp { shape: body.stamp.shape.or(key.stamp().shape), ..body.stamp };
            let (l2, primary, body) =
                (l2.clone(), key.primary().clone(), Body { stamp, ..body.clone() });
            env.spawn(async move {
                // The next read that finds no copy tries again.
                let _ = l2.entries().store_copy((copy, &primary), &body, terms).await;
                drop(room);
            });
        }
    }
}
