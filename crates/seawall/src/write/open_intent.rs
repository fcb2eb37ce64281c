//! One intent, from before its commit until after it:
//!
//! ```text
//! Fresh    open -> commit -> delete -> close -> wait
//! Strict   open -> wait -> commit -> delete -> close -> wait
//! ```
//!
//! While it is open, no instance that knows of it caches its names. If its writer dies, another instance
//! closes it. The last wait covers those that had not heard of it, or had taken its writer for dead.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use seawall_invalidation::{Change, Event};
use tracing::Instrument;

use super::Writer;
use super::holders::Holding;
use super::steps::NAMES_PER_LINE;
use super::submit::{Admission, Kind};
use crate::{Delivery, Error, ErrorKind};

pub(crate) struct OpenIntent {
    writer: Arc<Writer>,
    /// Each has a line and an id of its own in the log.
    parts: Vec<(u64, Change)>,
    /// `None` once it is closing.
    admission: Option<Admission>,
    _holding: Holding,
}

impl OpenIntent {
    /// Opens an intent. If this is dropped, so is the intent.
    pub(crate) fn begin(
        writer: &Arc<Writer>,
        changes: Vec<Change>,
    ) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            let admission = writer.admit(&changes, Kind::Intent).await?;
            let holding = writer.hold(&changes);
            let opening = Self::open(Arc::clone(writer), changes, admission, holding);
            writer.env().runtime().run(opening.in_current_span()).await?
        })
    }

    /// Opens an intent, runs the caller's commit and closes the intent, all in one task. A commit that
    /// panics drops the intent. If this is dropped while it waits for its turn, the commit never starts.
    pub(crate) fn around<'a>(
        writer: &'a Arc<Writer>,
        changes: Vec<Change>,
        commit: BoxFuture<'static, ()>,
    ) -> BoxFuture<'a, Result<Delivery, Error>> {
        Box::pin(async move {
            let admission = writer.admit(&changes, Kind::Intent).await?;
            let (own, span) = (Arc::clone(writer), writer.env().spans().write(&changes));
            let commit = writer.track(commit);
            let task = async move {
                let holding = own.hold(&changes);
                let intent = Self::open(own, changes, admission, holding).await?;
                commit.await;
                Ok(intent.close().await)
            };
            writer.env().runtime().run(task.instrument(span)).await?
        })
    }

    /// To be run in a task of its own, so that no line that closes it can overtake those that open it.
    async fn open(
        writer: Arc<Writer>,
        changes: Vec<Change>,
        admission: Admission,
        holding: Holding,
    ) -> Result<Self, Error> {
        let parts = changes.iter().flat_map(|change| change.split(NAMES_PER_LINE));
        let parts = parts.map(|change| (writer.intents().add(&change), change)).collect();
        let intent = Self { writer, parts, admission: Some(admission), _holding: holding };
        let open = |(id, change): &(u64, Change)| {
            intent.writer.log().append(Event::Open { intent: *id, change: change.clone() })
        };
        let lines = join_all(intent.parts.iter().map(open)).await;
        if !intent.writer.is_strict() {
            return Ok(intent);
        }
        match lines.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(lines) => {
                intent.writer.wait_for_members(lines.into_iter().max_by_key(|it| it.number)).await;
                Ok(intent)
            }
            Err(fault) => {
                // A line that timed out may have been logged all the same.
                let writer = Arc::clone(&intent.writer);
                writer.env().spawn(intent.close());
                let message =
                    format!("a `Strict` write cannot begin without the change log: {fault}");
                Err(Error::new(ErrorKind::RedisUnavailable, message))
            }
        }
    }

    /// Once this is polled, the intent is closed even if it is dropped.
    pub(crate) async fn finish(self) -> Result<Delivery, Error> {
        let writer = Arc::clone(&self.writer);
        let changes = Vec::from_iter(self.parts.iter().map(|(_, change)| change.clone()));
        writer
            .env()
            .runtime()
            .run(self.close().instrument(writer.env().spans().write(&changes)))
            .await
    }

    async fn close(mut self) -> Delivery {
        let _admission = self.admission.take();
        let closed = self.writer.intents().close(&self.parts).await;
        self.writer.wait_for_members(closed.logged).await;
        closed.delivery
    }

    /// How many keys and tags it holds open.
    pub(crate) fn size(&self) -> usize {
        self.parts.iter().map(|(_, change)| change.size()).sum()
    }
}

/// Its commit may have been made, or may still be on its way.
impl Drop for OpenIntent {
    fn drop(&mut self) {
        let Some(Admission { accepted, turn }) = self.admission.take() else { return };
        let (writer, parts) = (Arc::clone(&self.writer), std::mem::take(&mut self.parts));
        if writer.is_strict() {
            return writer.intents().let_expire(parts.iter().map(|(id, _)| *id), turn);
        }
        parts.iter().for_each(|(_, change)| writer.intents().repeat_later(change.clone()));
        self.writer.env().spawn(async move {
            writer.intents().close(&parts).await;
            drop((accepted, turn));
        });
    }
}
