//! What the subscription's news means for the process.

use seawall_invalidation::{Batch, Change, Line, Listener, PubSubError, Unreadable};
use tokio::time::Instant;

use super::change_log::ChangeLog;

pub(super) struct LogListener<'a> {
    pub(super) log: &'a ChangeLog,
    pub(super) database: u32,
}

impl Listener for LogListener<'_> {
    fn batch(&self, batch: Batch) {
        let (log, Batch { database, epoch, previous, settled, last_member, lines }) =
            (self.log, batch);
        if database != self.database {
            return;
        }
        let last = lines.last().map_or(previous, Line::number);
        log.subscription.note_batch(last);
        log.take(previous, lines);
        log.settlement.note_settled(epoch, settled, last_member);
        if log.mirroring.applied() < last || epoch != log.facts().epoch {
            log.pull();
        }
    }

    fn foreign(&self, change: Change) {
        self.log.registry.apply(&change, 0);
        self.log.subscription.foreign_notices.add();
        if self.log.relay.lock().hear(change, Instant::now()) {
            self.log.standing.want_beat();
        }
    }

    fn unreadable(&self, why: Unreadable) {
        self.log.note_unreadable(why);
    }

    /// An idle instance's heartbeat follows its echo, so that it reports that at once and wakes only once.
    fn echo(&self, sent: Instant, is_next: bool) {
        self.log.relay.lock().echo(sent, is_next);
        if self.log.subscription.note_echo(sent) {
            tracing::info!(namespace = self.log.registry.namespace(), "the subscription is live");
        }
        self.log.standing.want_beat();
    }

    fn lost(&self, cause: &PubSubError) {
        let (PubSubError::Outage(cause) | PubSubError::Refused(cause)) = cause;
        self.log.relay.lock().lose_subscription();
        if self.log.subscription.note_lost(cause) && !self.log.env.stop().is_cancelled() {
            let namespace = self.log.registry.namespace();
            tracing::warn!(namespace, cause, "the subscription is down: each read asks the log");
        }
        self.log.standing.want_beat();
    }
}
