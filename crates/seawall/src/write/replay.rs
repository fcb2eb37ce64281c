//! The two jobs that carry out what is in the journal. The journal wakes them, so neither runs while
//! it is empty.

use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::{Change, Extent, Replayer, Scope};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::Steps;
use super::steps::NAMES_PER_LINE;
use crate::Delivery;
use crate::env::{Env, NextRun, Timer};

/// The pauses after a round that leaves writes pending: if nothing went wrong or Redis is away, if
/// some writes had no way to get further, and if one failed.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
const WHILE_OUT_OF_REACH: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Leaves room between batches for a server that has just come back, and for the subscribers.
const BETWEEN_BATCHES: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(crate) struct ReplayTimers {
    replay: Timer,
    repeats: Timer,
}

impl ReplayTimers {
    pub(crate) fn new(env: &Env) -> Self {
        Self { replay: env.timers().timer(), repeats: env.timers().timer() }
    }

    /// Starts the jobs, for the steps whose journal has these timers.
    pub(crate) fn start(&self, env: &Env, steps: &Arc<Steps>) {
        self.replay.start(steps, env.stop(), replay);
        self.repeats.start(steps, env.stop(), start_repeats);
    }
}

impl Replayer for ReplayTimers {
    fn writes_are_pending(&self) {
        self.replay.wake();
    }

    fn repeat_is_due(&self, at: Instant) {
        self.repeats.wake_at(at);
    }
}

/// Starts the repeats for `replica_lag`. It is a job apart from the replay, which can be waiting for
/// a silent Redis when a repeat falls due; this instance's L1 would keep the old value meanwhile.
async fn start_repeats(steps: Arc<Steps>) -> NextRun {
    let now = Instant::now();
    while let due = steps.journal().fall_due(now)
        && !due.is_empty()
    {
        due.iter().for_each(|change| steps.registry().apply(change, 0));
        yield_now().await;
    }
    steps.journal().next_repeat()
}

/// Makes one round over the pending writes.
async fn replay(steps: Arc<Steps>) -> NextRun {
    let (journal, nodes, mut pause) = (steps.journal(), steps.backend().nodes(), BETWEEN_ROUNDS);
    if nodes.is_empty() && steps.backend().is_reachable() || nodes.iter().any(|node| node.reachable)
    {
        let mut round = journal.round();
        while let Some(change) = journal.next_in(&mut round, NAMES_PER_LINE) {
            match within_reach(&steps, change) {
                None => pause = pause.max(WHILE_OUT_OF_REACH),
                Some(change) => match steps.replay(&change).await {
                    Delivery::Confirmed => {}
                    Delivery::Queued => pause = AFTER_FAILURE,
                },
            }
            sleep(BETWEEN_BATCHES).await;
        }
    }
    steps.forget_replayed();
    (journal.depth() > 0).then(|| Instant::now() + pause)
}

/// The part of a change that can get further now. Trying the rest would only log it
/// and empty the L1s over and over, just when they are needed.
fn within_reach(steps: &Steps, mut change: Change) -> Option<Change> {
    let Some(l2) = steps.backend().l2() else { return Some(change) };
    let cache = match &change.scope {
        Scope::Keyspace(name) => Some(steps.registry().record(name)),
        Scope::Tags => None,
    };
    let has_log = l2.reaches(l2.log().key());
    // Without the log, only a write whose delete is still missing has anything to gain.
    let gains = |name: &str| has_log || steps.journal().blocks(&change.scope, name);
    let home = cache.as_ref().map_or(has_log, |it| l2.reaches(it.names().record()));
    match (&mut change.extent, cache) {
        (Extent::Named(keys), Some(cache)) => {
            let (record, names) = (cache.last_known(), cache.names());
            if !home && record.as_ref().is_none_or(|record| record.filter) {
                return None;
            }
            let copies = record.as_ref().map_or(&[][..], |record| &record.copies);
            keys.retain(|key| {
                let copies = copies.iter().map(|slot| names.listed_copy(key.as_bytes(), *slot));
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
