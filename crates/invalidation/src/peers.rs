//! What an instance knows of the others on its bus: whether it has missed a message of theirs, and up to when
//! it has heard them all.
//!
//! A bus may drop, delay or repeat any message, and keeps no order between senders. So each sender counts its
//! own, and every message says how many came before it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::{BusMessage, MessageKind};

/// A sender that falls silent may be dead, or may be writing on the other side of a partition. For so long it
/// is taken to be alive.
const REMEMBERED_FOR: Duration = Duration::from_secs(300);
/// By then it has missed two heartbeats.
const SILENT_AFTER: Duration = Duration::from_millis(900);
/// Beyond this, the one that was heard longest ago is forgotten.
const MAX_PEERS: usize = 4096;

/// The other instances.
pub struct Peers {
    peers: BTreeMap<u64, Peer>,
    /// Nothing that the instance has cached is older, so no earlier message matters.
    cached_since: Instant,
}

struct Peer {
    /// How many of its messages with events are accounted for.
    sent: u64,
    /// That of its latest message.
    uptime: Duration,
    heard_at: Instant,
    /// When it last said that it has no write queued. `None` once it has left.
    caught_up_at: Option<Instant>,
    replica_lag: Duration,
}

/// What a message turns out to be.
#[derive(Debug, PartialEq)]
pub enum Heard {
    /// It is the next one.
    InOrder,
    /// Earlier events of its sender were missed, so nothing that is cached can be trusted.
    AfterGap,
    /// It is a repeat, or was overtaken, and is to be ignored.
    Late,
}

impl Peers {
    /// For an instance that has cached nothing yet.
    pub fn new(now: Instant) -> Self {
        Self { peers: BTreeMap::new(), cached_since: now }
    }

    /// Takes the heading of another instance's message.
    pub fn hear(&mut self, message: &BusMessage<'_>, now: Instant) -> Heard {
        let BusMessage { sender, kind, uptime, sent_before, quiet_for, replica_lag, .. } = *message;
        let known = self.peers.get(&sender);
        if known.is_some_and(|it| {
            sent_before < it.sent || uptime < it.uptime || it.caught_up_at.is_none()
        }) {
            return Heard::Late;
        }
        let has_missed =
            sent_before > known.map_or(0, |it| it.sent) && quiet_for <= now - self.cached_since;
        let caught_up_at = match kind {
            MessageKind::Beat => Some(now),
            MessageKind::Left => None,
            _ => known.map_or(Some(now), |it| it.caught_up_at),
        };
        let sent = sent_before.saturating_add((kind == MessageKind::Events).into());
        self.peers.insert(sender, Peer { sent, uptime, heard_at: now, caught_up_at, replica_lag });
        let oldest =
            (self.peers.len() > MAX_PEERS).then(|| self.peers.values().map(|it| it.heard_at).min());
        let has_forgotten = oldest.flatten().is_some_and(|oldest| self.forget_up_to(oldest));
        if !has_missed && !has_forgotten {
            return Heard::InOrder;
        }
        self.cached_since = now;
        Heard::AfterGap
    }

    /// Forgets those that have long been silent. True if one of them may have had writes that never arrived,
    /// which is a gap.
    pub fn forget_silent(&mut self, now: Instant) -> bool {
        now.checked_sub(REMEMBERED_FOR).is_some_and(|moment| self.forget_up_to(moment))
    }

    fn forget_up_to(&mut self, moment: Instant) -> bool {
        let forgotten = self.peers.extract_if(.., |_, peer| peer.heard_at <= moment);
        forgotten.filter(|(_, peer)| peer.caught_up_at.is_some()).count() > 0
    }

    /// The moment up to which every other instance's writes are known to have arrived, if there are any others.
    pub fn heard_until(&self) -> Option<Instant> {
        self.peers.values().filter_map(|peer| peer.caught_up_at).min()
    }

    /// Whether one of them has fallen silent without leaving.
    pub fn has_silent(&self, now: Instant) -> bool {
        self.peers
            .values()
            .any(|peer| peer.caught_up_at.is_some() && now - peer.heard_at > SILENT_AFTER)
    }

    /// The longest replica lag of any of them.
    pub fn replica_lag(&self) -> Duration {
        let running = self.peers.values().filter(|peer| peer.caught_up_at.is_some());
        running.map(|peer| peer.replica_lag).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What an instance that has run for 5 s makes of these messages of one sender.
    fn hear(headings: &[&str]) -> Vec<Heard> {
        let start = Instant::now();
        let mut peers = Peers::new(start);
        let hear = |heading: &&str| {
            let text = format!("swb1 a {heading} 0");
            peers
                .hear(&BusMessage::decode(text.as_bytes()).unwrap(), start + Duration::from_secs(5))
        };
        headings.iter().map(hear).collect()
    }

    #[test]
    fn only_a_missed_message_from_the_instances_own_time_is_a_gap() {
        use Heard::*;
        assert_eq!(
            hear(&["hello 0 0 0", "events 1 0 0", "events 1 0 0", "beat 2 1 1"]),
            [InOrder, InOrder, Late, InOrder]
        );
        assert_eq!(hear(&["beat 9000 7 6000", "events 9001 7 6001"]), [InOrder, InOrder]);
        assert_eq!(hear(&["beat 9000 7 4000", "events 9000 6 0"]), [AfterGap, Late]);
        assert_eq!(hear(&["events 1 0 0", "left 3 2 1", "beat 3 2 1"]), [InOrder, AfterGap, Late]);
    }
}
