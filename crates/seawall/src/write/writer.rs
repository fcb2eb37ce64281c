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
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use seawall_invalidation::{Change, Checkpoint, Extent, Journal, Notice, Progress, Scope};
use seawall_l2_redis::{L2, Lease};
use seawall_policy::Moment;
use seawall_resilience::deadline_after;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument, Span};

use super::delete::{Deleted, NoticeState, delete, delete_copies};
use super::unrepeated::Unrepeated;
use super::{RecordCache, Registry};
use crate::env::Env;
use crate::{Delivery, Error};

pub(super) const NAMES_PER_NOTICE: usize = 512;
const MAX_RUNNING_WRITES: usize = 10_000;
/// How long each part of a write waits for a full journal to drain, while Redis answers.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The writer whose `invalidate_after` this task is running.
    static WRITING_FOR: u64;
}

/// What a write leaves in the place of the entries that it deletes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeleteMode {
    Plain,
    /// The change is one key, which is left with a lease for a `set` to commit under.
    LeaveLease,
}

/// Dropping it stops the client's tasks and closes its connections. Running writes hold it.
pub(crate) struct Writer {
    env: Arc<Env>,
    /// Tells this instance's notices from the others'.
    id: u64,
    l2: Option<L2>,
    journal: Arc<Journal>,
    registry: Arc<Registry>,
    unrepeated: Unrepeated,
    running: TaskTracker,
    turns: Arc<Semaphore>,
    /// The users' writes that run inside `invalidate_after`.
    user_writes: TaskTracker,
    /// The invalidations that a shutdown refused while one of those ran, perhaps in a task that it
    /// had spawned.
    turned_away: AtomicUsize,
}

impl Writer {
    pub(crate) fn new(
        env: Arc<Env>,
        id: u64,
        l2: Option<L2>,
        journal: Arc<Journal>,
        registry: Arc<Registry>,
    ) -> Self {
        let turns = Arc::new(Semaphore::new(MAX_RUNNING_WRITES));
        let (unrepeated, running, user_writes, turned_away) = Default::default();
        Self {
            env,
            id,
            l2,
            journal,
            registry,
            unrepeated,
            running,
            turns,
            user_writes,
            turned_away,
        }
    }

    /// Carries out the changes one after the other.
    pub(crate) async fn write(
        self: &Arc<Self>,
        changes: impl AsRef<[Change]> + Send + Sync + 'static,
    ) -> Result<Delivery, Error> {
        let accepted = self.accept().inspect_err(|_| {
            if !self.user_writes.is_empty() {
                self.turned_away.fetch_add(changes.as_ref().iter().map(Change::size).sum(), SeqCst);
            }
        })?;
        let turn = self.wait_for_turn(changes.as_ref()).await;
        let (writer, span) = (Arc::clone(self), self.env.spans().write(changes.as_ref()));
        let write = async move { (writer.apply_in_parts(changes.as_ref()).await, turn).0 };
        self.detach(accepted, span, write).await
    }

    /// Runs the user's write and then ours in one task. Ours follows even a panic, because the
    /// database may have committed by then.
    pub(crate) async fn write_after<T: Send + 'static>(
        self: &Arc<Self>,
        changes: impl AsRef<[Change]> + Send + Sync + 'static,
        first: impl Future<Output = T> + Send + 'static,
    ) -> Result<(T, Delivery), Error> {
        let accepted = self.accept()?;
        let (writer, span) = (Arc::clone(self), self.env.spans().write(changes.as_ref()));
        let first = self.user_writes.track_future(WRITING_FOR.scope(self.id, first));
        let both = async move {
            let output = AssertUnwindSafe(first).catch_unwind().await;
            (output, writer.apply_in_parts(changes.as_ref()).await)
        };
        let (output, delivery) = self.detach(accepted, span, both).await?;
        Ok((output.unwrap_or_else(|panic| resume_unwind(panic)), delivery))
    }

    /// Lets a write in, unless the client is closed. It is counted before that check, so a shutdown
    /// on another thread either refuses it or waits for it.
    ///
    /// A shutdown waits for the user's write inside `invalidate_after`, so it must also let that
    /// write invalidate what it changes.
    pub(crate) fn accept(&self) -> Result<TaskTrackerToken, Error> {
        let accepted = self.running.token();
        let is_awaited = WRITING_FOR.try_with(|id| *id == self.id).unwrap_or(false);
        if !is_awaited || self.env.stop().is_cancelled() {
            self.env.check_open()?;
        }
        Ok(accepted)
    }

    /// Waits until fewer than the most writes are running. If the caller is dropped meanwhile, its
    /// write goes to the journal.
    pub(crate) async fn wait_for_turn(&self, changes: &[Change]) -> Option<OwnedSemaphorePermit> {
        if let Ok(turn) = Arc::clone(&self.turns).try_acquire_owned() {
            return Some(turn);
        }
        let mut waiting = Waiting(Some((self, changes)));
        let turn = self.env.runtime().watch(Arc::clone(&self.turns).acquire_owned()).await;
        waiting.0 = None;
        turn.ok()?.ok()
    }

    /// Runs a write in a task of its own, so that it finishes even if its caller is dropped.
    pub(crate) async fn detach<T: Send + 'static>(
        &self,
        accepted: TaskTrackerToken,
        span: Span,
        write: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        let task = self.env.spawn(async move { (write.instrument(span).await, accepted).0 });
        self.env
            .runtime()
            .watch(task)
            .await?
            .map_err(|error| error.try_into_panic().map_or(Error::closed(), |it| resume_unwind(it)))
    }

    /// Leaves a write to the replay.
    fn queue(&self, change: &Change) {
        self.journal.record(change, Progress::Unapplied, self.journal.checkpoint());
        self.registry.apply(change);
        self.lag_after_write(&change.scope)
            .inspect(|lag| self.journal.repeat_at(change, deadline_after(*lag)));
    }

    async fn apply_in_parts(&self, changes: &[Change]) -> Delivery {
        let mut delivery = Delivery::Confirmed;
        for part in changes.iter().flat_map(|change| change.split(NAMES_PER_NOTICE)) {
            if self.apply(&part, DeleteMode::Plain).await.0 == Delivery::Queued {
                delivery = Delivery::Queued;
            }
            self.repeat_after_lag(&part).await;
        }
        delivery
    }

    /// The steps of a write.
    pub(crate) async fn apply(
        &self,
        change: &Change,
        mode: DeleteMode,
    ) -> (Delivery, Option<Lease>) {
        let began = self.journal.checkpoint();
        let (deleted, progress) = self.apply_in_redis(change, mode).await;
        (self.apply_here(change, &deleted, progress, began), deleted.lease)
    }

    /// The deletes and the notice. The progress is that of the names whose deletes succeeded.
    async fn apply_in_redis(&self, change: &Change, mode: DeleteMode) -> (Deleted, Progress) {
        let (mut deleted, mut progress) = (Deleted::default(), Progress::Confirmed);
        if let Some(l2) = &self.l2 {
            let notice = Notice::Change(change.clone()).encode(self.id);
            deleted = delete(l2, &self.registry, change, &notice, mode).await;
            // Rule 4: whoever hears the notice finds the old value gone from Redis.
            let published = match deleted.notice {
                NoticeState::Unsent => l2.bus().publish(notice).await.is_ok(),
                state => state == NoticeState::Sent,
            };
            progress = if published { Progress::Confirmed } else { Progress::Applied };
        }
        (deleted, progress)
    }

    /// The journal, and then this instance's L1.
    fn apply_here(
        &self,
        change: &Change,
        deleted: &Deleted,
        progress: Progress,
        began: Checkpoint,
    ) -> Delivery {
        let record = |failed: bool, progress| {
            let part = change.select(|place| deleted.failed.contains(&place) == failed);
            part.is_none_or(|part| self.journal.record(&part, progress, began))
        };
        let confirmed = record(true, Progress::Unapplied) & record(false, progress);
        // Rule 6: a read that began before the deletes may have put the old value in L1.
        self.registry.apply(change);
        if confirmed { Delivery::Confirmed } else { Delivery::Queued }
    }

    /// The steps that follow a conditional delete of one key, which says whether it removed the
    /// entry, or `None` if Redis failed. The journal cannot keep the condition, so a replay is an
    /// ordinary invalidation. The caller sees to this instance's L1.
    pub(crate) async fn apply_conditional(
        &self,
        l2: &L2,
        (record, key): (&RecordCache, Arc<str>),
        delete: impl Future<Output = Option<bool>>,
    ) -> Delivery {
        let (began, keys) = (self.journal.checkpoint(), vec![key]);
        let mut removed = delete.await;
        // Whoever did remove the entry may not have got as far as its copies.
        if removed.is_some() {
            let (known, names) = (record.for_write(l2).await.ok(), record.names());
            let are_gone = match known {
                Some(it) => delete_copies(l2, names, &keys, &it.copies).await.is_empty(),
                None => false,
            };
            removed = removed.filter(|_| are_gone);
        }
        let change = record.change(Extent::Named(keys));
        let progress = match removed {
            Some(false) => return Delivery::Confirmed,
            Some(true) => {
                match l2.bus().publish(Notice::Change(change.clone()).encode(self.id)).await {
                    Ok(()) => Progress::Confirmed,
                    Err(_) => Progress::Applied,
                }
            }
            None => Progress::Unapplied,
        };
        if self.journal.record(&change, progress, began) {
            Delivery::Confirmed
        } else {
            Delivery::Queued
        }
    }

    /// A loader that reads a replica may bring the old value back until the replica has caught up.
    pub(crate) async fn repeat_after_lag(&self, change: &Change) {
        let Some(lag) = self.lag_after_write(&change.scope) else { return };
        let deadline = deadline_after(MAX_WAIT_FOR_ROOM);
        while self.journal.is_worth_waiting(&change.scope, deadline)
            && self.l2.as_ref().is_none_or(|l2| l2.redis().health().iter().all(|it| it.reachable))
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(10)).await;
        }
        self.journal.repeat_at(change, deadline_after(lag));
    }

    /// Carries out a change from the journal, and sees to a repeat that its write did not know of.
    pub(super) async fn replay(&self, change: &Change) -> Delivery {
        let (began_at, began) = (Instant::now(), self.journal.checkpoint());
        let (deleted, progress) = self.apply_in_redis(change, DeleteMode::Plain).await;
        // Before the change leaves the journal, or a shutdown could find nothing left to wait for.
        if let Some(lag) = self.lag_in(&change.scope)
            && let Some(written) = self.unrepeated.last_unaware_of(&change.scope, lag)
            && began_at < written + lag
        {
            self.journal.repeat_at(change, written + lag);
        }
        self.apply_here(change, &deleted, progress, began)
    }

    pub(super) fn forget_replayed(&self) {
        self.unrepeated.forget_if_replayed(&self.journal);
    }

    fn lag_after_write(&self, scope: &Scope) -> Option<Duration> {
        if self.journal.depth() > 0 {
            self.unrepeated.note(scope, self.lag_in(scope).unwrap_or_default());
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
                own.max(self.l2.as_ref().map(|l2| l2.tag_log().lag()))
            }
        };
        lag.filter(|lag| !lag.is_zero())
    }

    /// The writes that are running, queued, or waiting for their repeat.
    pub(crate) fn unconfirmed(&self) -> usize {
        self.running.len() + self.journal.outstanding()
    }

    pub(crate) fn turned_away(&self) -> usize {
        self.turned_away.load(SeqCst)
    }

    /// Halts without a shutdown, and says what that loses.
    pub(crate) fn abandon(&self) {
        let writes = self.journal.depth();
        if writes > 0 && !self.env.stop().is_cancelled() {
            tracing::warn!(
                writes,
                "the client was dropped with queued writes; call `shutdown` first"
            );
        }
        self.halt();
    }

    pub(crate) fn halt(&self) {
        self.env.stop().cancel();
        if let Some(l2) = &self.l2 {
            self.registry.trust().set_live_until(Moment::PAST);
            l2.redis().close();
        }
    }

    pub(crate) fn env(&self) -> &Arc<Env> {
        &self.env
    }

    pub(crate) fn l2(&self) -> Option<&L2> {
        self.l2.as_ref()
    }

    pub(crate) fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.registry
    }
}

/// A write that has yet to get its turn.
struct Waiting<'a>(Option<(&'a Writer, &'a [Change])>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.inspect(|(writer, changes)| changes.iter().for_each(|it| writer.queue(it)));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.abandon();
    }
}
