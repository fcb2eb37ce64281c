//! A slot's stream, as commits with the keys and tags that each has made stale.

mod decoder;
mod pgoutput;
mod tables;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BufMut;
use parking_lot::Mutex;
use postgres_protocol::message::frontend::CopyData;
use seawall_follow::source::{Commit, RuleSet, Stream};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use self::decoder::Decoder;
pub(crate) use self::decoder::Position;
use crate::Error;
use crate::database::TableFacts;
use crate::wire::{Message, QUERY_TIMEOUT, Reader, Wire, Writer, failure, within};

const FEEDBACK_EVERY: Duration = Duration::from_millis(500);
/// A message with log data has a letter and three numbers before it.
const DATA_HEADER_BYTES: usize = 25;

/// What a follower's streams share with the rest of it.
pub(crate) struct Shared {
    rules: Arc<RuleSet>,
    /// In the order of the rules.
    facts: Mutex<Vec<TableFacts>>,
    /// The latest commit that a stream had begun when it failed.
    failure: Mutex<Option<u64>>,
}

impl Shared {
    pub(crate) fn new(rules: Arc<RuleSet>) -> Self {
        let facts = Mutex::new(vec![TableFacts::default(); rules.all().len()]);
        Self { rules, facts, failure: Mutex::default() }
    }

    pub(crate) fn rules(&self) -> &RuleSet {
        &self.rules
    }

    /// A column that has allowed `NULL` still counts so, since the service's key may still be an `Option`.
    pub(crate) fn learn(&self, latest: impl Iterator<Item = TableFacts>) {
        for (known, mut latest) in
            self.facts.lock().iter_mut().zip(latest).filter(|it| it.1.id.is_some())
        {
            latest
                .nullable
                .iter_mut()
                .zip(&known.nullable)
                .for_each(|(now, before)| *now |= before);
            *known = latest;
        }
    }

    /// Where the last stream failed, if it was the stream that ended its session.
    pub(crate) fn take_failure(&self) -> Option<u64> {
        self.failure.lock().take()
    }

    fn fail(&self, position: u64, error: Error) -> Error {
        *self.failure.lock() = Some(position);
        error
    }
}

/// The commits of a replication slot.
pub struct SlotStream {
    reader: Reader,
    decoder: Decoder,
    shared: Arc<Shared>,
    /// Where the slot was acknowledged.
    start: Option<u64>,
    _feedback: AbortOnDropHandle<()>,
}

impl SlotStream {
    /// What tells the heartbeats of a slot from other messages.
    pub(crate) fn heartbeat_prefix(slot: &str) -> String {
        format!("seawall:{slot}")
    }

    /// Takes the slot. Both names consist of small letters, digits and underscores.
    pub(crate) async fn start(
        Wire { mut reader, mut writer }: Wire,
        slot: &str,
        publication: &str,
        shared: Arc<Shared>,
        acknowledged: Arc<AtomicU64>,
    ) -> Result<Self, Error> {
        let options =
            format!("proto_version '1', publication_names '{publication}', messages 'true'");
        let started = within(QUERY_TIMEOUT, async {
            writer
                .query(&format!("START_REPLICATION SLOT \"{slot}\" LOGICAL 0/0 ({options})"))
                .await?;
            while reader.next_or_error().await?.tag != b'W' {}
            Ok(())
        });
        started.await.map_err(|error| shared.fail(0, error))?;
        let decoder = Decoder::new(Arc::clone(&shared.rules), Self::heartbeat_prefix(slot));
        let _feedback = AbortOnDropHandle::new(tokio::spawn(send_feedback(writer, acknowledged)));
        Ok(Self { reader, decoder, shared, start: None, _feedback })
    }

    pub(crate) fn beginning_at(self, start: Option<u64>) -> Self {
        Self { start, ..self }
    }

    async fn next_commit(&mut self) -> Result<Commit<Position>, Error> {
        loop {
            // One read of the socket brings a thousand rows. The feedback must go on meanwhile, or the server
            // ends the stream, and a large transaction never gets through.
            tokio::task::coop::consume_budget().await;
            let data = match self.reader.next_or_error().await? {
                Message { tag: b'd', body } if body.first() == Some(&b'w') => body,
                Message { tag: b'c' | b'C', .. } => {
                    return Err(failure("the stream of changes has ended"));
                }
                _ => continue,
            };
            let message = data.get(DATA_HEADER_BYTES..).and_then(pgoutput::Message::decode);
            let message = message.ok_or_else(|| failure("a message of the stream is malformed"))?;
            if let Some(commit) = self.decoder.take(message, &self.shared.facts.lock()) {
                return Ok(commit.acknowledged(Some(self.decoder.position()) == self.start));
            }
        }
    }
}

#[async_trait]
impl Stream for SlotStream {
    type Position = Position;

    async fn next(&mut self) -> Result<Commit<Position>, Error> {
        let commit = self.next_commit().await;
        commit.map_err(|error| self.shared.fail(self.decoder.position(), error))
    }
}

/// Tells the server how far the slot may move, and that the follower is alive. It has a task of its own,
/// because one row may take longer to arrive than the server waits.
async fn send_feedback(mut writer: Writer, acknowledged: Arc<AtomicU64>) {
    loop {
        let mut status = vec![b'r'];
        // Written, flushed and applied; then the time, which may be left out, and no wish for a reply.
        (0..3).for_each(|_| status.put_u64(acknowledged.load(SeqCst)));
        status.put_bytes(0, 9);
        if writer
            .send(|output| CopyData::new(&status[..]).map(|it| it.write(output)))
            .await
            .is_err()
        {
            return;
        }
        sleep(FEEDBACK_EVERY).await;
    }
}
