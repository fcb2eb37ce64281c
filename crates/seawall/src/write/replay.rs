//! The writer's background tasks: replaying the journal, and keeping the records current.

use std::sync::Weak;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_invalidation::{Change, Extent, Scope};
use seawall_l2_redis::L2;
use seawall_resilience::deadline_after;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::Writer;
use super::record::Poll;
use super::writer::NAMES_PER_NOTICE;
use crate::Delivery;

const POLL_RECORDS_EVERY: Duration = Duration::from_secs(1);
/// A node that answers has answered several pings in this time.
const SILENT_AFTER: Duration = Duration::from_secs(2);
const REPLAY_EVERY: Duration = Duration::from_millis(50);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Leaves room between batches for a server that has just come back, and for the subscribers.
const BETWEEN_BATCHES: Duration = Duration::from_millis(1);

/// Reads the record of each keyspace in use once a second, which finds a clear whose notice was lost,
/// keeps this instance's requirements declared, and keeps the record from eviction.
pub(crate) async fn poll_records(writer: Weak<Writer>) {
    for turn in 0.. {
        sleep(POLL_RECORDS_EVERY).await;
        let Some(writer) = writer.upgrade() else { return };
        writer.registry().tick();
        let (journal, now) = (writer.journal(), Instant::now());
        let Some(l2) = writer.l2() else {
            // There is no server to lose anything.
            let never = deadline_after(Duration::MAX);
            journal.forget_safe(never, never, |_| Box::new(|_| false));
            continue;
        };
        let lately = now.checked_sub(SILENT_AFTER).unwrap_or(now);
        let silent = l2.redis().silent_since(lately);
        let went_to_silent = |scope: &Scope| writer.registry().writes_in(&silent, scope);
        journal.forget_safe(l2.redis().oldest_good_reply(), lately, went_to_silent);
        let records = writer.registry().records();
        let polled = records.iter().filter_map(|record| Some((record, record.next_poll()?)));
        let (mut due, idle): (Vec<_>, Vec<_>) = polled.partition(|(_, poll)| *poll == Poll::Now);
        due.extend(idle.get(turn % idle.len().max(1)));
        join_all(due.iter().map(|(record, _)| record.fetch(l2))).await;
    }
}

/// Starts the repeats for `replica_lag`. It is a task apart from the replay, which can be waiting
/// for a silent Redis when a repeat falls due; this instance's L1 would keep the old value meanwhile.
pub(crate) async fn start_repeats(writer: Weak<Writer>) {
    loop {
        sleep(REPLAY_EVERY).await;
        let Some(writer) = writer.upgrade() else { return };
        let now = Instant::now();
        while let due = writer.journal().fall_due(now)
            && !due.is_empty()
        {
            due.iter().for_each(|change| writer.registry().apply(change));
            yield_now().await;
        }
    }
}

pub(crate) async fn replay(writer: Weak<Writer>) {
    let mut pause = REPLAY_EVERY;
    loop {
        sleep(pause).await;
        let Some(writer) = writer.upgrade() else { return };
        pause = REPLAY_EVERY;
        writer.forget_replayed();
        let is_away = |l2: &L2| l2.redis().health().iter().all(|node| !node.reachable);
        if writer.journal().depth() == 0 || writer.l2().is_some_and(is_away) {
            continue;
        }
        let mut round = writer.journal().round();
        while let Some(change) = writer.journal().next_in(&mut round, NAMES_PER_NOTICE) {
            match within_reach(&writer, change) {
                None => pause = pause.max(REPLAY_EVERY * 4),
                Some(change) => match writer.replay(&change).await {
                    Delivery::Confirmed => {}
                    Delivery::Queued => pause = AFTER_FAILURE,
                },
            }
            sleep(BETWEEN_BATCHES).await;
        }
    }
}

/// The part of a change that can get further now. Trying the rest would only publish its notice
/// and empty the L1s over and over, just when they are needed.
fn within_reach(writer: &Writer, mut change: Change) -> Option<Change> {
    let Some(l2) = writer.l2() else { return Some(change) };
    let cache = match &change.scope {
        Scope::Keyspace(name) => Some(writer.registry().record(name)),
        Scope::Tags => None,
    };
    let bus = l2.bus().is_reachable();
    // Without the bus, only a write whose delete is still missing has anything to gain.
    let gains = |name: &str| bus || writer.journal().blocks(&change.scope, name);
    let home =
        cache.as_ref().map_or(l2.tag_log().is_reachable(), |it| l2.reaches(it.names().record()));
    match (&mut change.extent, cache) {
        (Extent::Named(keys), Some(cache)) => {
            let (record, names) = (cache.last_known(), cache.names());
            if !home && record.as_ref().is_none_or(|record| record.filter) {
                return None;
            }
            let copies = record.as_ref().map_or(&[][..], |record| &record.copies);
            keys.retain(|key| {
                let copies = copies.iter().map(|slot| names.copy(key.as_bytes(), *slot));
                let mut places = [names.entry(key.as_bytes())].into_iter().chain(copies);
                places.all(|name| l2.reaches(&name)) && gains(key)
            });
        }
        (Extent::Named(tags), None) => tags.retain(|tag| home && gains(tag)),
        (Extent::All(_), _) if home && gains("") => {}
        (Extent::All(_), _) => return None,
    }
    (change.size() > 0).then_some(change)
}
