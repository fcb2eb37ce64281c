//! The steps that every write and every replay takes:
//!
//! ```text
//! add to the filter -> delete the entry -> delete its copies -> publish -> journal -> own L1
//!                   -> plan the repeat for `replica_lag`
//! ```
//!
//! A step that fails does not stop the later ones. The write is then `Queued`, and its replay
//! repeats them all. The journal comes before L1 so that a read which finds L1 empty already knows
//! not to believe Redis.

use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::{Change, Checkpoint, Journal, Notice, Scope, WriteState};
use seawall_resilience::deadline_after;
use tokio::time::{Instant, sleep};

use super::delete::{Deleted, NoticeState, delete};
use super::lag_repeats::LagRepeats;
use super::{Registry, Removal, WatermarkKeeper};
use crate::Delivery;
use crate::backend::{Backend, Lease};

pub(super) const NAMES_PER_NOTICE: usize = 512;
/// How long each part of a write waits for a full journal to drain, while Redis answers.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

pub(crate) struct Steps {
    /// Tells this instance's notices from the others'.
    id: u64,
    backend: Backend,
    journal: Arc<Journal>,
    registry: Arc<Registry>,
    watermarks: Arc<WatermarkKeeper>,
    lag_repeats: LagRepeats,
}

impl Steps {
    pub(crate) fn new(
        id: u64,
        backend: Backend,
        journal: Arc<Journal>,
        registry: Arc<Registry>,
        watermarks: Arc<WatermarkKeeper>,
    ) -> Self {
        Self { id, backend, journal, registry, watermarks, lag_repeats: LagRepeats::default() }
    }

    /// Carries out a change of at most [`NAMES_PER_NOTICE`] names. Also returns the lease that it
    /// left, if it was to leave one.
    pub(super) async fn apply(
        &self,
        change: &Change,
        removal: &Removal,
    ) -> (Delivery, Option<Lease>) {
        if let Removal::DeleteIf(condition) = removal {
            condition.wait_for_commits().await;
        }
        let began = self.journal.checkpoint();
        let (deleted, state) = self.delete_and_publish(change, removal).await;
        let delivery = self.record(change, &deleted, state, began);
        // Rule 6: a read that began before the deletes may have put the old value in L1.
        let has_removed = match removal {
            Removal::DeleteIf(condition) => {
                condition.remove_from_process()
                    || self.backend.l2().is_some() && !deleted.is_declined
            }
            Removal::Delete | Removal::Replace(_) => {
                self.registry.apply(change);
                true
            }
        };
        // A repeat has no condition, so it would remove the newer value that the write has spared.
        if has_removed {
            self.repeat_after_lag(change).await;
        }
        (delivery, deleted.lease)
    }

    /// Carries out a change from the journal, and sees to a repeat that its write did not know of.
    pub(super) async fn replay(&self, change: &Change) -> Delivery {
        let (began_at, began) = (Instant::now(), self.journal.checkpoint());
        let (deleted, state) = self.delete_and_publish(change, &Removal::Delete).await;
        // Before the change leaves the journal, or a shutdown could find nothing left to wait for.
        if let Some(lag) = self.lag_in(&change.scope)
            && let Some(written) = self.lag_repeats.latest_with_shorter_lag(&change.scope, lag)
            && began_at < written + lag
        {
            self.journal.repeat_at(change, written + lag);
        }
        let delivery = self.record(change, &deleted, state, began);
        self.registry.apply(change);
        delivery
    }

    /// Takes only the steps in the process, and leaves the rest to the replay.
    pub(super) fn queue(&self, change: &Change) {
        self.journal.record(change, WriteState::Unapplied, self.journal.checkpoint());
        self.registry.apply(change);
        if let Some(lag) = self.lag_after_write(&change.scope) {
            self.journal.repeat_at(change, deadline_after(lag));
        }
    }

    /// The state is that of the names whose deletes succeeded.
    async fn delete_and_publish(
        &self,
        change: &Change,
        removal: &Removal,
    ) -> (Deleted, WriteState) {
        let Some(bus) = self.backend.bus() else {
            return (Deleted::default(), WriteState::Confirmed);
        };
        let notice = Notice::Change(change.clone()).encode(self.id);
        let deleted = match self.backend.l2() {
            Some(l2) => {
                delete(l2, (&self.registry, &self.watermarks), change, &notice, removal).await
            }
            None => Deleted::default(),
        };
        // Rule 4: whoever hears the notice finds the old value gone from Redis.
        let is_published = match deleted.notice {
            _ if deleted.is_declined => true,
            NoticeState::Unsent => bus.publish(notice).await.is_ok(),
            state => state == NoticeState::Sent,
        };
        (deleted, if is_published { WriteState::Confirmed } else { WriteState::Applied })
    }

    /// Tells the journal how far each name has got.
    fn record(
        &self,
        change: &Change,
        deleted: &Deleted,
        state: WriteState,
        began: Checkpoint,
    ) -> Delivery {
        let record = |failed: bool, state| {
            let part = change.select(|place| deleted.failed.contains(&place) == failed);
            part.is_none_or(|part| self.journal.record(&part, state, began))
        };
        // A write that removed nothing must not make up for an earlier one that is pending.
        let is_confirmed =
            record(true, WriteState::Unapplied) & (deleted.is_declined || record(false, state));
        if is_confirmed { Delivery::Confirmed } else { Delivery::Queued }
    }

    /// A loader that reads a replica may bring the old value back until the replica has caught up.
    async fn repeat_after_lag(&self, change: &Change) {
        let Some(lag) = self.lag_after_write(&change.scope) else { return };
        let deadline = deadline_after(MAX_WAIT_FOR_ROOM);
        while self.journal.is_worth_waiting(&change.scope, deadline)
            && self.backend.is_reachable()
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(10)).await;
        }
        self.journal.repeat_at(change, deadline_after(lag));
    }

    /// To be called between rounds of the replay.
    pub(super) fn forget_replayed(&self) {
        self.lag_repeats.forget_if_replayed(&self.journal);
    }

    fn lag_after_write(&self, scope: &Scope) -> Option<Duration> {
        if self.journal.depth() > 0 {
            self.lag_repeats.note(scope, self.lag_in(scope).unwrap_or_default());
        }
        // Asked again, because the replay may have learnt it just before the note.
        self.lag_in(scope)
    }

    /// After how long a write is repeated, if it is.
    pub(crate) fn lag_in(&self, scope: &Scope) -> Option<Duration> {
        let lag = match scope {
            Scope::Keyspace(name) => self.registry.known(name).map(|record| record.replica_lag()),
            Scope::Tags => {
                let own = self.registry.records().iter().map(|record| record.replica_lag()).max();
                own.max(self.backend.l2().map(|l2| l2.tag_log().lag()))
            }
        };
        lag.filter(|lag| !lag.is_zero())
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(super) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    pub(super) fn registry(&self) -> &Registry {
        &self.registry
    }
}
