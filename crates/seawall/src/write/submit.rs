//! Where every write begins: it is let in, waits for its turn, and runs in a task of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall_invalidation::{self as invalidation, Change, Journal};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::holders::{Holders, Holding};
use super::intents::Intents;
use super::steps::{Applied, NAMES_PER_LINE};
use super::{Removal, Steps};
use crate::backend::{Backend, L2};
use crate::env::Env;
use crate::log::{ChangeLog, Logged};
use crate::registry::Registry;
use crate::{Consistency, Delivery, Error};

/// The bound on intents, and again on other writes.
const MAX_RUNNING_WRITES: usize = 10_000;

tokio::task_local! {
    /// The address of the writer that is waiting for this task's commit.
    static COMMITTING_FOR: usize;
}

/// What a caller wants done.
pub(crate) struct Write {
    pub(crate) changes: Vec<Change>,
    pub(crate) removal: Removal,
    /// False if no caller is going to read what was written, so that it need not wait for the members.
    pub(crate) is_awaited: bool,
}

impl Write {
    /// A plain invalidation.
    pub(crate) fn of(changes: Vec<Change>) -> Self {
        Self { changes, removal: Removal::Delete, is_awaited: true }
    }

    /// The same, for a writer that nobody waits for.
    pub(crate) fn unawaited(changes: Vec<Change>) -> Self {
        Self { is_awaited: false, ..Self::of(changes) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plain,
    Intent,
}

/// What a write holds while it runs.
pub(super) struct Admission {
    /// A shutdown waits for it.
    pub(super) accepted: TaskTrackerToken,
    pub(super) turn: Option<OwnedSemaphorePermit>,
}

/// How far a write got, and a way to learn when it is confirmed.
#[cfg_attr(not(feature = "__follower"), expect(unreachable_pub, reason = "a follower holds it"))]
pub struct Receipt {
    delivery: Delivery,
    journal: Arc<Journal>,
    /// What was pending when the write ended.
    pending: invalidation::Receipt,
    client_stopped: CancellationToken,
}

#[cfg_attr(
    not(feature = "__follower"),
    expect(dead_code, unreachable_pub, reason = "only a follower waits")
)]
impl Receipt {
    /// How far the write had got when it returned.
    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    /// Whether it is confirmed by now. If it was queued, so are then all that were queued before it.
    pub fn is_confirmed(&self) -> bool {
        self.delivery == Delivery::Confirmed || self.journal.is_confirmed(self.pending)
    }

    /// Waits until it [is](Self::is_confirmed). It fails if the client stops first.
    pub async fn confirmed(&self) -> Result<(), Error> {
        if self.delivery == Delivery::Confirmed {
            return Ok(());
        }
        let replayed =
            self.client_stopped.run_until_cancelled(self.journal.confirmed(self.pending));
        replayed.await.ok_or_else(Error::closed)
    }
}

/// Dropping it stops the client's tasks and closes its connections. Running writes hold it.
pub(crate) struct Writer {
    env: Arc<Env>,
    steps: Arc<Steps>,
    intents: Arc<Intents>,
    holders: Arc<Holders>,
    consistency: Consistency,
    running: TaskTracker,
    turns: Arc<Semaphore>,
    /// Intents have turns of their own, so a hung database holds up no other write.
    intent_turns: Arc<Semaphore>,
    commits: TaskTracker,
    /// The invalidations that a shutdown refused while a commit ran, perhaps in a task that the commit
    /// had spawned.
    turned_away: AtomicUsize,
}

impl Writer {
    pub(crate) fn new(env: Arc<Env>, steps: Arc<Steps>, consistency: Consistency) -> Self {
        Self {
            intents: Intents::start(Arc::clone(&env), Arc::clone(&steps)),
            holders: Arc::default(),
            consistency,
            env,
            steps,
            running: TaskTracker::new(),
            turns: Arc::new(Semaphore::new(MAX_RUNNING_WRITES)),
            intent_turns: Arc::new(Semaphore::new(MAX_RUNNING_WRITES)),
            commits: TaskTracker::new(),
            turned_away: AtomicUsize::new(0),
        }
    }

    /// Carries out a write. Once this is polled, the changes are made even if it is dropped.
    pub(crate) fn submit(self: &Arc<Self>, write: Write) -> BoxFuture<'_, Result<Receipt, Error>> {
        let submitted = async move {
            let admission = self.admit(&write.changes, Kind::Plain).await?;
            let (writer, span) = (Arc::clone(self), self.env.spans().write(&write.changes));
            let task = async move {
                let _admission = admission;
                writer.carry_out(write).await
            };
            Ok(Receipt {
                delivery: self.env.runtime().run(task.instrument(span)).await?,
                journal: Arc::clone(self.steps.journal()),
                pending: self.journal().receipt(),
                client_stopped: self.env.stop().clone(),
            })
        };
        submitted.boxed()
    }

    /// Wraps a caller's commit, so that the writes which it makes are let in during a shutdown.
    pub(super) fn track(&self, commit: BoxFuture<'static, ()>) -> impl Future<Output = ()> + use<> {
        self.commits.track_future(COMMITTING_FOR.scope(self.address(), commit))
    }

    /// Invalidates for a commit that may or may not have been made, or may still be on its way.
    pub(crate) fn invalidate_in_doubt(&self, changes: Vec<Change>) {
        for change in changes.into_iter().filter(|_| !self.env.stop().is_cancelled()) {
            self.steps.queue(&change);
            self.intents.repeat_later(change);
        }
    }

    /// Submits a write that nobody waits for, except a shutdown.
    pub(crate) fn submit_in_background(self: &Arc<Self>, change: Change) {
        let (writer, write) = (Arc::clone(self), Write::unawaited(vec![change]));
        self.env.spawn(
            self.env
                .pending_tasks()
                .track_future(async move { writer.submit(write).await.map(drop) }),
        );
    }

    /// Lets a write in, unless the client is closed. It is counted before that check, so a shutdown
    /// on another thread either refuses it or waits for it.
    ///
    /// A shutdown waits for a commit, so it must also let that commit invalidate what it changes.
    pub(super) async fn admit(&self, changes: &[Change], kind: Kind) -> Result<Admission, Error> {
        let accepted = self.running.token();
        let is_awaited = self.is_inside_commit() && !self.env.stop().is_cancelled();
        let Some(error) = self.env.check_open().err().filter(|_| !is_awaited) else {
            return Ok(Admission { accepted, turn: self.wait_for_turn(changes, kind).await });
        };
        if kind == Kind::Plain && !self.commits.is_empty() {
            self.turned_away.fetch_add(changes.iter().map(Change::size).sum(), SeqCst);
        }
        Err(error)
    }

    /// Waits until fewer than the most writes are running. If the caller is dropped meanwhile, its
    /// changes go to the journal.
    async fn wait_for_turn(&self, changes: &[Change], kind: Kind) -> Option<OwnedSemaphorePermit> {
        let turns = match kind {
            Kind::Plain => &self.turns,
            // It runs on the turn of the commit around it, which would otherwise wait for ever.
            Kind::Intent if self.is_inside_commit() => return None,
            Kind::Intent => &self.intent_turns,
        };
        // Unlike a wait, this cannot be put off because the task has had its share of the thread.
        if let Ok(turn) = Arc::clone(turns).try_acquire_owned() {
            return Some(turn);
        }
        let mut waiting = Waiting { steps: &self.steps, changes };
        let turn = Arc::clone(turns).acquire_owned().await;
        waiting.changes = &[];
        turn.ok()
    }

    async fn carry_out(&self, Write { changes, removal, is_awaited }: Write) -> Delivery {
        let mut all = Applied::NOTHING;
        for part in changes.iter().flat_map(|change| change.split(NAMES_PER_LINE)) {
            all = all.and(self.steps.apply(&part, &removal).await);
        }
        if let Removal::Replace(value) = removal {
            value.store(all.lease, all.logged.map(|line| line.number)).await;
        }
        self.wait_for_members(all.logged.filter(|_| is_awaited)).await;
        all.delivery
    }

    /// Members apply lines in order, so a write's last line stands for them all.
    pub(super) async fn wait_for_members(&self, last_line: Option<Logged>) {
        if let Some(line) = last_line.filter(|_| self.consistency != Consistency::Eventual) {
            self.log().settle(line).await;
        }
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.consistency == Consistency::Strict
    }

    pub(super) fn hold(&self, changes: &[Change]) -> Holding {
        self.holders.hold(changes.iter().flat_map(|change| self.registry().names_of(change)))
    }

    pub(crate) fn holders(&self) -> &Holders {
        &self.holders
    }

    /// The last step of a shutdown that has left nothing queued.
    pub(crate) async fn say_goodbye(&self) {
        self.intents.hand_over_repeats().await;
        self.log().say_goodbye().await;
    }

    pub(super) fn intents(&self) -> &Intents {
        &self.intents
    }

    fn is_inside_commit(&self) -> bool {
        COMMITTING_FOR.try_with(|writer| *writer == self.address()).unwrap_or(false)
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The writes that are running, queued, or waiting for their repeat.
    pub(crate) fn unconfirmed(&self) -> usize {
        self.running.len() + self.journal().outstanding()
    }

    pub(crate) fn turned_away(&self) -> usize {
        self.turned_away.load(SeqCst)
    }

    /// Halts without a shutdown, and says what that loses.
    pub(crate) fn abandon(&self) {
        let writes = self.journal().depth();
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
        self.log().begin_to_leave();
        self.backend().close();
    }

    pub(crate) fn env(&self) -> &Arc<Env> {
        &self.env
    }

    pub(crate) fn steps(&self) -> &Steps {
        &self.steps
    }

    pub(crate) fn backend(&self) -> &Backend {
        self.steps.backend()
    }

    pub(crate) fn l2(&self) -> Option<&L2> {
        self.backend().l2()
    }

    pub(crate) fn log(&self) -> &Arc<ChangeLog> {
        self.steps.log()
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.steps.journal()
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.steps.registry()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// The changes of a write that has yet to get its turn.
struct Waiting<'a> {
    steps: &'a Steps,
    changes: &'a [Change],
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.changes.iter().for_each(|change| self.steps.queue(change));
    }
}
