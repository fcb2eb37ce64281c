//! The steps that every write and every replay takes:
//!
//! ```text
//! add to the filter -> delete the entry -> log, which also drops it from this process -> journal
//!                   -> plan the repeat for `replica_lag`
//! ```
//!
//! The line follows the delete, so whoever hears it finds the old value gone from Redis. A step that
//! fails does not stop the later ones. The write is then `Queued`, and its replay repeats them all.

use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::{Change, Checkpoint, Event, Journal, Scope, WriteState};
use seawall_resilience::deadline_after;
use tokio::time::{Instant, sleep};

use super::Removal;
use super::delete::{Deleted, delete};
use super::lag_repeats::LagRepeats;
use crate::Delivery;
use crate::backend::{Backend, Lease};
use crate::log::{ChangeLog, Logged};
use crate::registry::{RecordCache, Registry};

pub(super) const NAMES_PER_LINE: usize = 512;
/// How long each part of a write waits for a full journal to drain, while Redis answers.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

pub(crate) struct Steps {
    backend: Backend,
    log: Arc<ChangeLog>,
    journal: Arc<Journal>,
    registry: Arc<Registry>,
    lag_repeats: LagRepeats,
}

/// How far the steps of one change got.
pub(super) struct Applied {
    pub(super) delivery: Delivery,
    /// Its line, if the log took one.
    pub(super) logged: Option<Logged>,
    /// The lease that it left, if it was to leave one.
    pub(super) lease: Option<Lease>,
}

impl Applied {
    pub(super) const NOTHING: Self =
        Self { delivery: Delivery::Confirmed, logged: None, lease: None };

    /// With the steps of the next part of the same write.
    pub(super) fn and(self, next: Self) -> Self {
        let delivery =
            if self.delivery == Delivery::Queued { self.delivery } else { next.delivery };
        Self { delivery, logged: next.logged.or(self.logged), lease: next.lease }
    }
}

impl Steps {
    pub(crate) fn new(
        backend: Backend,
        log: Arc<ChangeLog>,
        journal: Arc<Journal>,
        registry: Arc<Registry>,
    ) -> Self {
        Self { backend, log, journal, registry, lag_repeats: LagRepeats::default() }
    }

    /// Carries out a change of at most [`NAMES_PER_LINE`] names.
    pub(super) async fn apply(&self, change: &Change, removal: &Removal) -> Applied {
        let Removal::DeleteIf(condition) = removal else {
            return self.apply_as(change, removal, Event::Change(change.clone())).await;
        };
        condition.wait_for_commits().await;
        let began = self.journal.checkpoint();
        let (deleted, logged) =
            self.delete_and_log(change, removal, Event::Discard(change.clone())).await;
        let delivery = match deleted.is_declined && (logged.is_some() || !condition.is_shared()) {
            // A write that removed nothing must not make up for an earlier one that is pending.
            true if deleted.failed.is_empty() => Delivery::Confirmed,
            _ => self.record(change, &deleted, logged, began),
        };
        // A repeat has no condition, so it would remove the newer value that the write has spared.
        if condition.remove_from_process() || self.backend.l2().is_some() && !deleted.is_declined {
            self.repeat_after_lag(change).await;
        }
        Applied { delivery, logged, lease: None }
    }

    /// Ends an intent, which is a change of the names that it held open.
    pub(super) async fn close(&self, intent: u64, change: &Change) -> Applied {
        self.apply_as(change, &Removal::Delete, Event::Close { intent, change: change.clone() })
            .await
    }

    /// Carries out a change again, and sees to a repeat that its write did not know of.
    pub(super) async fn replay(&self, change: &Change) -> Delivery {
        let (began_at, began) = (Instant::now(), self.journal.checkpoint());
        let event = Event::Change(change.clone());
        let (deleted, logged) = self.delete_and_log(change, &Removal::Delete, event).await;
        // Before the change leaves the journal, or a shutdown could find nothing left to wait for.
        if let Some(lag) = self.lag_in(&change.scope)
            && let Some(written) = self.lag_repeats.latest_with_shorter_lag(&change.scope, lag)
            && began_at < written + lag
        {
            self.journal.repeat_at(change, written + lag);
        }
        let delivery = self.record(change, &deleted, logged, began);
        self.drop_if_queued(change, delivery);
        delivery
    }

    /// Takes only the steps in the process, and leaves the rest to the replay.
    pub(super) fn queue(&self, change: &Change) {
        self.journal.record(change, WriteState::Unapplied, self.journal.checkpoint());
        self.registry.apply(change, 0);
        if let Some(lag) = self.lag_after_write(&change.scope) {
            self.journal.repeat_at(change, deadline_after(lag));
        }
    }

    async fn apply_as(&self, change: &Change, removal: &Removal, event: Event) -> Applied {
        let began = self.journal.checkpoint();
        let (deleted, logged) = self.delete_and_log(change, removal, event).await;
        let delivery = self.record(change, &deleted, logged, began);
        self.drop_if_queued(change, delivery);
        self.repeat_after_lag(change).await;
        Applied { delivery, logged, lease: deleted.lease }
    }

    /// A change is logged even if its delete has failed: its line voids the entry until the sweep.
    async fn delete_and_log(
        &self,
        change: &Change,
        removal: &Removal,
        event: Event,
    ) -> (Deleted, Option<Logged>) {
        let deleted = match self.backend.l2() {
            Some(l2) => delete(l2, &self.registry, change, removal, self.log.mark()).await,
            None => Deleted {
                is_declined: matches!(removal, Removal::DeleteIf(_)),
                ..Deleted::default()
            },
        };
        if let Scope::Keyspace(name) = &change.scope {
            let is_known =
                |it: &Arc<RecordCache>| self.backend.is_alone() || it.last_known().is_some();
            self.registry
                .known(name)
                .filter(is_known)
                .into_iter()
                .for_each(|it| self.registry.unknown().note_write(it));
        }
        // Another caller may have removed the unwanted entry and not yet logged that, so the line is
        // needed even if there was nothing to remove. But a value that each instance loads for itself
        // says nothing about the others'.
        let is_private =
            matches!(removal, Removal::DeleteIf(it) if deleted.is_declined && !it.is_shared());
        let logged = if is_private { None } else { self.log.append(event).await.ok() };
        (deleted, logged)
    }

    /// It follows the journal, so that a read which finds L1 empty already knows not to believe Redis.
    fn drop_if_queued(&self, change: &Change, delivery: Delivery) {
        if delivery == Delivery::Queued {
            self.registry.apply(change, 0);
        }
    }

    /// Tells the journal how far each name has got.
    fn record(
        &self,
        change: &Change,
        deleted: &Deleted,
        logged: Option<Logged>,
        began: Checkpoint,
    ) -> Delivery {
        let state = match (logged, &change.scope) {
            (Some(_), _) => WriteState::Confirmed,
            (None, Scope::Keyspace(_)) => WriteState::Applied,
            (None, Scope::Tags) => WriteState::Unapplied,
        };
        let record = |failed: bool, state| {
            let part = change.select(|place| deleted.failed.contains(&place) == failed);
            part.is_none_or(|part| self.journal.record(&part, state, began))
        };
        let is_confirmed = record(true, WriteState::Unapplied) & record(false, state);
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
            Scope::Keyspace(name) => match (self.registry.known(name), self.backend.bus()) {
                (Some(record), bus) if bus.is_none() || record.keyspace().is_some() => {
                    Some(record.replica_lag())
                }
                // A bus does not say which keyspace has the lag.
                (_, bus) => bus.map(|it| it.replica_lag()),
            },
            Scope::Tags => {
                let own = self.registry.records().iter().map(|record| record.replica_lag()).max();
                own.max(Some(self.log.tag_lag()))
            }
        };
        lag.filter(|lag| !lag.is_zero())
    }

    pub(super) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(super) fn log(&self) -> &Arc<ChangeLog> {
        &self.log
    }

    pub(super) fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    pub(super) fn registry(&self) -> &Registry {
        &self.registry
    }
}
