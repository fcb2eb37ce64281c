//! One turn at a slot, from waiting for it until something fails. Five loops run side by side:
//!
//! ```text
//! read     the stream -> the keys and tags of each commit -> a queue
//! apply    the queue -> wait until the commits are visible -> invalidate
//! probe    check the server and the tables -> put a heartbeat into the log
//! report   tell the readers, and the followers that stand by, how far `apply` has got
//! tidy     remove the slots that an earlier version of the rules has left
//! ```
//!
//! The failure of any of them ends all, and the next session streams again from the last acknowledged
//! heartbeat. That is also what lets PostgreSQL shut down: it waits for a stream that is behind, but it ends
//! the connection of `probe` first.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use seawall::follower_access::Access;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::applier::Applier;
use crate::election::{Board, Choice, Election};
use crate::heartbeat::Heartbeat;
use crate::progress::Progress;
use crate::rules::RuleSet;
use crate::source::{Connection, Holder, Inspection, Stream};
use crate::suspensions::Suspensions;
use crate::transaction::{Commit, MAX_COMMIT_BYTES};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const ASK_FOR_SLOT_EVERY: Duration = Duration::from_millis(250);
const ERROR_ARRIVES_WITHIN: Duration = Duration::from_millis(50);
const TIDY_EVERY: Duration = Duration::from_secs(5);
/// What a commit takes in the queue besides its names. The queue has [`MAX_COMMIT_BYTES`] in all.
const BYTES_PER_COMMIT: usize = 512;
const MAX_QUEUED_COMMITS: usize = MAX_COMMIT_BYTES / BYTES_PER_COMMIT;
/// A report names so many problems. The log has them all.
const MAX_REPORTED_PROBLEMS: usize = 8;

/// What all the sessions of a follower work with.
pub(crate) struct Plan {
    pub(crate) cache: Access,
    pub(crate) rules: Arc<RuleSet>,
    /// The slots that it may use, in the order in which they are made.
    pub(crate) slots: Vec<String>,
    pub(crate) suspensions: Suspensions,
}

impl Plan {
    pub(crate) async fn board(&self) -> Result<Board, Error> {
        Board::read(&self.cache, &self.rules).await
    }

    /// Waits until this follower has a slot to take.
    pub(crate) async fn wait_for_slot(
        &self,
        connection: &impl Connection,
    ) -> Result<String, Error> {
        let (mut election, mut is_standing_by) = (Election::default(), false);
        loop {
            let (slots, board) = (connection.slots(&self.slots).await?, self.board().await?);
            match election.choose(&self.slots, &slots, &board, Instant::now())? {
                Choice::Take(slot) => return Ok(slot),
                Choice::StandBy if !std::mem::replace(&mut is_standing_by, true) => {
                    tracing::info!("standing by, because another follower has the slot");
                    self.suspensions.set(&self.cache, &self.rules, |_| false).await?;
                }
                Choice::StandBy | Choice::Wait => {}
            }
            sleep(ASK_FOR_SLOT_EVERY).await;
        }
    }
}

/// A commit, with its share of the queue's memory.
type Queued<'a, P> = (Commit<P>, SemaphorePermit<'a>);

pub(crate) struct Session<'a, C> {
    plan: &'a Plan,
    connection: C,
    slot: &'a str,
    progress: Progress,
}

impl<'a, C: Connection> Session<'a, C> {
    pub(crate) async fn start(
        plan: &'a Plan,
        connection: C,
        slot: &'a str,
    ) -> Result<(Self, C::Stream), Error> {
        // The stream needs to know the tables from its first row on.
        connection.inspect().await?;
        let stream = connection.take(slot).await?;
        plan.cache.claim(slot, &plan.rules.claim()).await?;
        let now = connection.inspect().await?.now;
        let (asked, previous) = (Instant::now(), plan.cache.reports().await?.remove(slot));
        let now = now + asked.elapsed().as_micros() as i64;
        let progress = Progress::new(previous, plan.rules.late_after(), now);
        Ok((Self { plan, connection, slot, progress }, stream))
    }

    pub(crate) async fn run(self, stream: C::Stream) -> Result<Infallible, Error> {
        let (memory, (queue, queued)) =
            (Semaphore::new(MAX_COMMIT_BYTES), mpsc::channel(MAX_QUEUED_COMMITS));
        let Plan { cache, rules, .. } = self.plan;
        let applier = Applier::new(cache, rules, &self.progress);
        let mut reading = pin!(Self::read(stream, &queue, &memory));
        let Err(error) = tokio::select! {
                        // The reading comes last, or a stream that is always ready would leave the others no turn.
            biased;
            ended = self.apply(applier, queued) => ended,
            ended = self.probe() => ended,
            never = self.report() => match never {},
            never = self.tidy() => match never {},
            ended = &mut reading => return ended,
        };
        // A stream's own error says more than the probe's finding that the slot is free.
        timeout(ERROR_ARRIVES_WITHIN, reading).await.unwrap_or(Err(error))
    }

    async fn read<'m>(
        mut stream: C::Stream,
        queue: &mpsc::Sender<Queued<'m, C::Position>>,
        memory: &'m Semaphore,
    ) -> Result<Infallible, Error> {
        let ended = || Error::database("the session has ended", None);
        loop {
            let commit = stream.next().await?;
            let bytes = MAX_COMMIT_BYTES.min(commit.stale.bytes() + BYTES_PER_COMMIT);
            let share = memory.acquire_many(bytes as u32).await.map_err(|_| ended())?;
            queue.send((commit, share)).await.map_err(|_| ended())?;
        }
    }

    async fn apply(
        &self,
        mut applier: Applier<'_, C::Position>,
        mut queue: mpsc::Receiver<Queued<'_, C::Position>>,
    ) -> Result<Infallible, Error> {
        loop {
            let mut batch = Vec::new();
            queue.recv_many(&mut batch, MAX_QUEUED_COMMITS).await;
            let (commits, _shares): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let positions = Vec::from_iter(commits.iter().map(|commit| &commit.position));
            self.connection.wait_until_visible(&positions).await?;
            if let Some(heartbeat) = applier.apply(commits).await? {
                self.connection.acknowledge(self.slot, heartbeat).await?;
            }
        }
    }

    /// A rule whose table does not fit it is suspended and reported, and the others are still followed.
    async fn probe(&self) -> Result<Infallible, Error> {
        let Plan { cache, rules, suspensions, .. } = self.plan;
        let (mut known_problems, mut known_warnings) = (Vec::new(), Vec::new());
        loop {
            let Inspection { now, rules: states, warnings } = self.connection.inspect().await?;
            self.progress.set_clock(now);
            suspensions.set(cache, rules, |place| states[place].problem.is_some()).await?;

            let mut problems = Vec::from_iter(states.iter().filter_map(|it| it.problem.clone()));
            problems.dedup();
            for problem in problems.iter().filter(|it| !known_problems.contains(*it)) {
                tracing::error!("a rule's entries are not cached until this is mended: {problem}");
            }
            if problems.is_empty() && !known_problems.is_empty() {
                tracing::info!("every table is being followed again");
            }
            warnings
                .iter()
                .filter(|it| !known_warnings.contains(*it))
                .for_each(|it| tracing::warn!("{it}"));
            (known_problems, known_warnings) = (problems, warnings);

            let fingerprints =
                rules.all().iter().zip(&states).map(|(rule, it)| (rule.id(), it.fingerprint));
            let heartbeat = Heartbeat::from_iter(fingerprints).encode();
            let retained_bytes = self.connection.beat(self.slot, &heartbeat).await?;
            let reported = known_problems.iter().take(MAX_REPORTED_PROBLEMS).cloned();
            self.progress.probed(retained_bytes, reported.reduce(|a, b| format!("{a}; {b}")));
            sleep(HEARTBEAT_EVERY).await;
        }
    }

    /// The client logs what is wrong with Redis, and readers see the last report age.
    async fn report(&self) -> Infallible {
        let (cache, claim) = (&self.plan.cache, self.plan.rules.claim());
        loop {
            let report = self.progress.next_report().await;
            let _ = cache.claim(self.slot, &claim).await;
            if let Some(report) = report {
                let _ = cache.publish(self.slot, &report).await;
            }
        }
    }

    async fn tidy(&self) -> Infallible {
        loop {
            sleep(TIDY_EVERY).await;
            // The other loops notice what is wrong with either server, and the next round tries again.
            let _ = self.remove_superseded_slots().await;
        }
    }

    async fn remove_superseded_slots(&self) -> Result<(), Error> {
        let slots = self.connection.slots(&self.plan.slots).await?;
        if slots.len() < 2 {
            return Ok(());
        }
        let board = self.plan.board().await?;
        for slot in slots.iter().filter(|it| it.name != self.slot && board.is_superseded(&it.name))
        {
            // One that is held has been taken by another deployment, and is only forgotten.
            if slot.holder == Holder::Nobody {
                self.connection.remove(&slot.name).await?;
                tracing::info!(slot = slot.name, "removed a slot whose rules these have replaced");
            }
            self.plan.cache.withdraw(&slot.name).await?;
        }
        Ok(())
    }
}
