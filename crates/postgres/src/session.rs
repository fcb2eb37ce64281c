//! One turn at the slot, from waiting for it until something fails. Four loops run side by side:
//!
//! ```text
//! read     the stream -> the keys and tags of each commit -> a queue
//! apply    the queue -> wait until the commits are visible -> invalidate
//! probe    check the server and the tables -> put a heartbeat into the log
//! report   tell the readers, through Redis, how far `apply` has got
//! ```
//!
//! The failure of any of them ends all four, and the next session streams again from the last
//! acknowledged heartbeat. That is also what lets PostgreSQL shut down: it waits for a stream that
//! is behind, but it ends the connection of `probe` first.

use std::convert::Infallible;
use std::time::Duration;

use pgwire_replication::{Lsn, ReplicationConfig};
use seawall::Invalidator;
use seawall::follower_access::Access;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::sleep;

use crate::Error;
use crate::applier::Applier;
use crate::database::{Catalogue, Connection, Server, Slot, SlotState, Stream, wait_until_visible};
use crate::heartbeat::Heartbeat;
use crate::progress::FollowerPosition;
use crate::rules::{Names, Rules};
use crate::stream::{Commit, Decoder, MAX_COMMIT_BYTES};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
const ASK_FOR_SLOT_EVERY: Duration = Duration::from_millis(250);
/// What a commit takes in the queue besides its names. The queue has [`MAX_COMMIT_BYTES`] in all.
const BYTES_PER_COMMIT: usize = 512;
const MAX_QUEUED_COMMITS: usize = MAX_COMMIT_BYTES / BYTES_PER_COMMIT;

/// What all the sessions of a follower work with.
pub(crate) struct Plan {
    pub(crate) cache: Access,
    pub(crate) database: ReplicationConfig,
    pub(crate) rules: Rules,
    pub(crate) names: Names,
    /// They make the client remember the keyspaces' records, also while Redis is away.
    pub(crate) _keyspaces: Vec<Invalidator>,
}

/// A commit, with its share of the queue's memory.
type Queued<'a> = (Commit, SemaphorePermit<'a>);

pub(crate) struct Session<'a> {
    plan: &'a Plan,
    connection: Connection,
    progress: FollowerPosition,
    /// The server's process that sends the stream.
    sender: i32,
    start: Lsn,
}

impl<'a> Session<'a> {
    /// Waits until the slot is free, and takes it.
    pub(crate) async fn start(plan: &'a Plan) -> Result<(Self, Stream), Error> {
        let connection = Connection::open(&plan.database).await?;
        let slot = Slot::new(&connection, &plan.names.slot);
        let server = Server::check(&connection).await?;
        Catalogue::read(&connection, &server, &plan.rules, &plan.names.publication)
            .await?
            .check_publication()?;
        wait_for_slot(&slot, &plan.names.slot).await?;
        let previous = plan.cache.report(&plan.names.slot).await?;
        let progress = FollowerPosition::new(
            previous,
            plan.rules.late_after(),
            Server::check(&connection).await?.now(),
        );
        let streaming = Connection::open(&plan.database).await?.into_stream().await;
        let (stream, sender) = discard_if_unreadable(streaming, &slot).await?;
        // Only now can no other follower move it.
        let start = own_state(&slot, sender).await?.acknowledged();
        Ok((Self { plan, connection, progress, sender, start }, stream))
    }

    pub(crate) async fn run(self, stream: Stream) -> Result<Infallible, Error> {
        let (memory, (queue, queued)) =
            (Semaphore::new(MAX_COMMIT_BYTES), mpsc::channel(MAX_QUEUED_COMMITS));
        let ended = tokio::select! {
            // A stream's own error says more than the probe's finding that the slot is free.
            biased;
            ended = self.read(stream, &queue, &memory) => ended,
            ended = self.apply(queued) => return ended,
            ended = self.probe() => return ended,
            ended = self.report() => return ended,
        };
        discard_if_unreadable(ended, &self.slot()).await
    }

    async fn read<'m>(
        &self,
        mut stream: Stream,
        queue: &mpsc::Sender<Queued<'m>>,
        memory: &'m Semaphore,
    ) -> Result<Infallible, Error> {
        let mut decoder = Decoder::new(&self.plan.rules, &self.plan.names.slot);
        loop {
            let Some(commit) = decoder.take(stream.next().await?)? else { continue };
            stream.acknowledge(self.progress.safe_position());
            let bytes = MAX_COMMIT_BYTES.min(commit.stale.bytes() + BYTES_PER_COMMIT);
            let share = memory.acquire_many(bytes as u32).await.map_err(Error::database)?;
            queue.send((commit, share)).await.map_err(Error::database)?;
        }
    }

    async fn apply(&self, mut queue: mpsc::Receiver<Queued<'_>>) -> Result<Infallible, Error> {
        let mut applier =
            Applier::new(&self.plan.cache, &self.plan.rules, &self.progress, self.start);
        loop {
            let mut batch = Vec::new();
            queue.recv_many(&mut batch, MAX_QUEUED_COMMITS).await;
            let (commits, _shares): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let transactions = commits.iter().map(|commit| commit.stamp.transaction).collect();
            wait_until_visible(&self.connection, transactions).await?;
            applier.apply(commits).await?;
        }
    }

    /// A table that no longer fits its rule is reported, and the others are still followed.
    async fn probe(&self) -> Result<Infallible, Error> {
        let Plan { rules, names, .. } = self.plan;
        loop {
            let slot = own_state(&self.slot(), self.sender).await?;
            let server = Server::check(&self.connection).await?;
            self.progress.set_clock(server.now());
            let catalogue =
                Catalogue::read(&self.connection, &server, rules, &names.publication).await?;
            let problem = rules.all().iter().find_map(|rule| catalogue.problem(rule));
            if self.progress.probed(slot.retained_bytes, problem.clone()) {
                match problem {
                    Some(problem) => tracing::error!("a table is not being followed: {problem}"),
                    None => tracing::info!("every table is being followed again"),
                }
            }
            let fingerprints =
                rules.all().iter().map(|rule| (rule.id(), catalogue.fingerprint(rule)));
            let heartbeat = Heartbeat::from_iter(fingerprints).encode();
            self.connection.emit(&Heartbeat::prefix(&names.slot), &heartbeat).await?;
            sleep(HEARTBEAT_EVERY).await;
        }
    }

    async fn report(&self) -> Result<Infallible, Error> {
        loop {
            let report = self.progress.next_report().await;
            // The client logs what is wrong with Redis, and readers see the last report age.
            let _ = self.plan.cache.publish(&self.plan.names.slot, &report).await;
        }
    }

    fn slot(&self) -> Slot<'_> {
        Slot::new(&self.connection, &self.plan.names.slot)
    }
}

async fn wait_for_slot(slot: &Slot<'_>, name: &str) -> Result<(), Error> {
    let mut is_standing_by = false;
    loop {
        match slot.state().await? {
            None => {
                tracing::info!(
                    slot = name,
                    "creating the slot, which waits for running transactions"
                );
                slot.create().await?;
            }
            Some(SlotState { user: Some(_), .. }) => {
                if !std::mem::replace(&mut is_standing_by, true) {
                    tracing::info!(
                        slot = name,
                        "standing by, because another follower has the slot"
                    );
                }
                sleep(ASK_FOR_SLOT_EVERY).await;
            }
            Some(SlotState { is_lost: true, .. }) => {
                tracing::warn!(
                    slot = name,
                    "the slot was lost: the database has dropped log that it needed"
                );
                slot.remove().await?;
            }
            Some(_) => return Ok(()),
        }
    }
}

/// Fails if the server has given up on the stream, which a cut network would not tell its reader.
async fn own_state(slot: &Slot<'_>, sender: i32) -> Result<SlotState, Error> {
    let state = slot.state().await?.filter(|state| state.user == Some(sender));
    state.ok_or_else(|| Error::database("the server has ended the stream of changes"))
}

/// The errors of a stream that would come again at the same place. The slot is invalidated, its log
/// is gone, it has changes from a time without the publication, or a row cannot be sent: as text
/// that is not valid, that has no form in UTF-8, or (the last two) that is too long.
const UNREADABLE: [&str; 7] = ["55000", "58P01", "42704", "22021", "22P05", "54000", "XX000"];

/// The next session then makes a new slot, and clears.
async fn discard_if_unreadable<T>(result: Result<T, Error>, slot: &Slot<'_>) -> Result<T, Error> {
    if let Err(error) = &result
        && UNREADABLE.iter().any(|code| error.has_code(code))
    {
        tracing::warn!("the slot was lost: {error}");
        slot.remove().await?;
    }
    result
}
