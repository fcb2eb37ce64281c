//! What a read must find out about writes before it may use the cache.

use std::sync::Arc;

use tokio::time::Instant;

use super::context::Context;

use crate::log::Assurance;

pub(super) struct Freshness {
    context: Arc<Context>,
}

impl Freshness {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context }
    }

    /// What a read that begins now may assume. `None` if it must [catch up](Self::catch_up) first.
    pub(super) fn assurance(&self) -> Option<Assurance> {
        let log = self.context.writer.log();
        log.note_read();
        log.standing.at(self.context.env.now())
    }

    /// It waits for as long as the log answers and the read may wait, because a process that has stalled
    /// may be far behind.
    pub(super) async fn catch_up(&self, wait_until: Instant) -> Assurance {
        let Context { env, writer, command_timeout, .. } = &*self.context;
        let (standing, deadline) = (&writer.log().standing, wait_until + *command_timeout);
        let caught_up = env.runtime().timeout_at(deadline, standing.catch_up()).await;
        caught_up.unwrap_or_else(|| standing.give_up_catching_up())
    }

    /// Whether a read with this assurance may use the cache.
    pub(super) fn accepts(&self, assurance: Assurance) -> bool {
        assurance == Assurance::Checked || !self.context.writer.is_strict()
    }

    /// Whether the caller's own loader could return what an open intent's transaction has yet to commit.
    pub(super) fn may_be_in_transaction(&self, id: &[u8]) -> bool {
        let holders = self.context.writer.holders();
        holders.has_current_task() || holders.has_any(&[self.context.record.name_of(id)])
    }
}
