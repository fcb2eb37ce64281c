//! The write path, which every invalidation and every replay takes:
//!
//! ```text
//! add to the filter -> delete the primary -> delete its copies -> publish -> journal -> own L1
//! ```
//!
//! A step that fails does not stop the later ones. The write is then `Queued`, and its replay
//! repeats them all. The journal comes before L1 so that a read which finds L1 empty already knows
//! not to believe Redis.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use seawall_invalidation::{Change, Extent, Notice, Progress, Scope};
use seawall_l2_redis::{L2, Lease, Record};
use tracing::{Instrument, Span};

use crate::client::{Hub, Space};
use crate::{Delivery, Error};

pub(crate) const NAMES_PER_NOTICE: usize = 512;
/// Beyond this many at once, writes go straight to the journal.
const MAX_RUNNING_WRITES: usize = 10_000;

/// What the deletes of a write achieved.
#[derive(Default)]
struct Deleted {
    /// The names whose old value may still be in Redis.
    failed: Vec<bool>,
    /// Set if the notice went with the delete.
    published: Option<bool>,
    lease: Option<Lease>,
}

/// Counts a write from its start to the end of its task.
struct Running(Arc<Hub>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running_writes.fetch_sub(1, SeqCst);
    }
}

impl Hub {
    pub(crate) async fn write(self: &Arc<Self>, change: Change) -> Result<Delivery, Error> {
        if self.is_swamped()? {
            return Ok(self.queue(&change));
        }
        let hub = Arc::clone(self);
        self.detach(self.write_span(&change), async move { hub.invalidate(&change).await }).await
    }

    /// Runs the user's write and then ours in one task. Ours follows even a panic, because the
    /// database may have committed by then.
    pub(crate) async fn write_after<T: Send + 'static>(
        self: &Arc<Self>,
        change: Change,
        first: impl Future<Output = T> + Send + 'static,
    ) -> Result<(T, Delivery), Error> {
        self.check_open()?;
        let (hub, span) = (Arc::clone(self), self.write_span(&change));
        let both = async move {
            let output = AssertUnwindSafe(first).catch_unwind().await;
            (output, hub.invalidate(&change).await)
        };
        let (output, delivery) = self.detach(span, both).await?;
        Ok((output.unwrap_or_else(|panic| resume_unwind(panic)), delivery))
    }

    /// Fails if the client is closed, and says whether a write must skip to the journal.
    pub(crate) fn is_swamped(&self) -> Result<bool, Error> {
        self.check_open()?;
        Ok(self.l2.is_some() && self.running_writes.load(SeqCst) >= MAX_RUNNING_WRITES)
    }

    /// Runs a write in a task of its own, so that it finishes even if its caller is dropped.
    pub(crate) async fn detach<T: Send + 'static>(
        self: &Arc<Self>,
        span: Span,
        write: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        self.running_writes.fetch_add(1, SeqCst);
        let running = Running(Arc::clone(self));
        let task = async move {
            let _running = running;
            write.await
        };
        match self.runtime.spawn(task.instrument(span)).await {
            Ok(output) => Ok(output),
            Err(error) => {
                Err(error.try_into_panic().map_or(Error::closed(), |it| resume_unwind(it)))
            }
        }
    }

    /// Leaves a write to the replay.
    pub(crate) fn queue(&self, change: &Change) -> Delivery {
        self.journal.settle(change, Progress::Unapplied, self.journal.checkpoint());
        self.forget(change);
        self.repeat_after_lag(change);
        Delivery::Queued
    }

    pub(crate) async fn invalidate(&self, change: &Change) -> Delivery {
        let mut delivery = Delivery::Confirmed;
        for part in change.split(NAMES_PER_NOTICE) {
            if self.apply(&part).await == Delivery::Queued {
                delivery = Delivery::Queued;
            }
            self.repeat_after_lag(&part);
        }
        delivery
    }

    pub(crate) async fn apply(&self, change: &Change) -> Delivery {
        self.apply_or_seize(change, false).await.0
    }

    /// With `seize`, the change is one key, and its delete leaves a lease for a `set` to commit under.
    pub(crate) async fn apply_or_seize(
        &self,
        change: &Change,
        seize: bool,
    ) -> (Delivery, Option<Lease>) {
        let began = self.journal.checkpoint();
        let mut deleted = Deleted::default();
        let mut progress = Progress::Confirmed;
        if let Some(l2) = &self.l2 {
            deleted = self.delete(l2, change, seize).await;
            // Rule 4: whoever hears the notice finds the old value gone from Redis.
            let published = match deleted.published {
                Some(published) => published,
                None => l2.bus().publish(self.notice(change)).await.is_ok(),
            };
            progress = if published { Progress::Confirmed } else { Progress::Applied };
        }

        let (failed, applied) = change.partition(&deleted.failed);
        let settle = |part: Option<Change>, progress| {
            part.is_none_or(|part| self.journal.settle(&part, progress, began))
        };
        let confirmed = settle(failed, Progress::Unapplied) & settle(applied, progress);
        // Rule 6: a read that began before the deletes may have put the old value in L1.
        self.forget(change);
        (if confirmed { Delivery::Confirmed } else { Delivery::Queued }, deleted.lease)
    }

    /// Drops what a change invalidates from this process, and spoils its flights (rule 5).
    pub(crate) fn forget(&self, change: &Change) {
        match (&change.scope, &change.extent) {
            (Scope::Tags, Extent::Named(tags)) => self.trust.invalidate_tags(tags),
            (Scope::Tags, Extent::All(_)) => self.trust.invalidate_all_tags(),
            (Scope::Keyspace(name), Extent::Named(keys)) => {
                let local = self.known_space(name).and_then(|space| space.local());
                local.inspect(|local| local.forget(keys));
            }
            (Scope::Keyspace(name), Extent::All(wipe)) => {
                self.known_space(name).inspect(|space| space.cleared(*wipe));
            }
        }
    }

    /// A loader that reads a replica may bring the old value back until the replica has caught up.
    pub(crate) fn repeat_after_lag(&self, change: &Change) {
        let lag = match &change.scope {
            Scope::Keyspace(name) => self.known_space(name).map(|space| space.replica_lag()),
            Scope::Tags => {
                let own = self.spaces().iter().map(|space| space.replica_lag()).max();
                own.max(self.l2.as_ref().map(|l2| l2.tag_log().lag()))
            }
        };
        let due =
            lag.filter(|lag| *lag > Duration::ZERO).and_then(|lag| Instant::now().checked_add(lag));
        due.inspect(|due| self.journal.repeat_at(change, *due));
    }

    async fn delete(&self, l2: &L2, change: &Change, seize: bool) -> Deleted {
        let done = match (&change.scope, &change.extent) {
            (Scope::Tags, Extent::Named(tags)) => l2.tag_log().invalidate(tags).await,
            (Scope::Tags, Extent::All(_)) => l2.tag_log().invalidate_all().await,
            (Scope::Keyspace(name), Extent::Named(keys)) => {
                return self.delete_keys(l2, &self.space(name), change, keys, seize).await;
            }
            (Scope::Keyspace(name), Extent::All(wipe)) => {
                let space = self.space(name);
                let cleared = l2.records().read(&space.shelf, &[], Some(*wipe)).await;
                // Before the journal lets reads back to Redis.
                space.distrust_generation();
                if cleared.is_ok() {
                    // For its replica lag.
                    space.record_for_write(l2).await;
                }
                cleared.map(drop)
            }
        };
        Deleted { failed: vec![done.is_err(); change.size()], ..Deleted::default() }
    }

    async fn delete_keys(
        &self,
        l2: &L2,
        space: &Space,
        change: &Change,
        keys: &[Arc<str>],
        seize: bool,
    ) -> Deleted {
        let shelf = &space.shelf;
        let has_filter = |record: &Option<Arc<Record>>| record.as_ref().is_some_and(|it| it.filter);
        let before = space.record_for_write(l2).await;
        let mut added = !has_filter(&before) || l2.filters().add(shelf, keys).await.is_ok();

        let mut deleted = Deleted::default();
        let primaries: Vec<_> = keys.iter().map(|key| shelf.entry(key.as_bytes())).collect();
        let no_copies = before.as_ref().is_some_and(|record| record.copies.is_empty());
        deleted.failed = match &primaries[..] {
            [primary] if seize => {
                vec![
                    l2.entries()
                        .delete_and_lease(primary.clone())
                        .await
                        .map(|lease| deleted.lease = lease)
                        .is_err(),
                ]
            }
            [primary] if no_copies && l2.bus().can_delete_and_publish() => {
                let erased =
                    l2.bus().delete_and_publish(primary.clone(), self.notice(change)).await;
                deleted.published = Some(matches!(erased, Ok(true)));
                vec![erased.is_err()]
            }
            _ => l2.entries().delete(primaries).await.iter().map(Result::is_err).collect(),
        };
        if deleted.failed.iter().all(|failed| *failed) && !l2.redis().is_cluster() {
            return deleted;
        }

        // A record that is recent *after* the delete names every copy that can hold the old value.
        let after = space.record_for_write(l2).await;
        if has_filter(&after) && !has_filter(&before) {
            added = l2.filters().add(shelf, keys).await.is_ok();
            deleted.published = None;
        }
        // Rule 3: a copy that is filled from here on is filled from the new primary.
        if let Some(tags) = after.as_ref().map(|record| &record.copies).filter(|it| !it.is_empty())
        {
            let copies =
                keys.iter().flat_map(|key| tags.iter().map(|tag| shelf.copy(key.as_bytes(), *tag)));
            let results = l2.entries().delete(copies.collect()).await;
            for (failed, results) in deleted.failed.iter_mut().zip(results.chunks(tags.len())) {
                *failed |= results.iter().any(Result::is_err);
            }
            deleted.published = None;
        }
        if !added || after.is_none() {
            deleted.failed.fill(true);
        }
        deleted
    }

    fn notice(&self, change: &Change) -> bytes::Bytes {
        Notice::Change(change.clone()).encode(self.id)
    }
}
