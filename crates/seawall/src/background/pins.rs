//! The scheduler that keeps pinned keys loaded.
//!
//! A pin is looked after like a refresh that nobody asked for: through a flight, which looks in
//! Redis first. Doing so at least once a second is what finds a flush or an eviction.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_policy::{Moment, Purpose};
use tokio::time::sleep;

use crate::read::{Outcome, Pins, Refresher};
use crate::{Key, ThreadSafe};

const TICK: Duration = Duration::from_millis(10);
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn keep_pins_loaded<K: Key + Clone, V: ThreadSafe>(
    refresher: Arc<Refresher<K, V>>,
    pins: Arc<Pins<K>>,
) {
    let env = &refresher.context().env;
    loop {
        pins.wait_for_any().await;
        let due = if refresher.is_bypassed() { Vec::new() } else { pins.take_due(env.now()) };
        if !due.is_empty() {
            let ids: Vec<_> = due.iter().map(|(_, id)| id.clone()).collect();
            let outcomes = ids.into_iter().zip(refresher.load(due, Purpose::Pin));
            env.spawn(join_all(outcomes.map(|(id, outcome)| {
                let (pins, env) = (Arc::clone(&pins), Arc::clone(env));
                async move { pins.done(&id, next_check(&outcome.await, env.now())) }
            })));
        }
        sleep(TICK).await;
    }
}

fn next_check<V>(outcome: &Outcome<V>, now: Moment) -> Moment {
    let next = match outcome {
        Outcome::Answer(found) if found.entry.life.loaded_at < found.entry.life.fresh_until => {
            // If the value is still due, another instance is refreshing it or its loads fail. The
            // longer that lasts, the less often Redis is asked.
            let due = found.entry.life.pinned_refresh_at();
            due.max(now + (now.since(due) / 2).max(TICK * 2))
        }
        Outcome::Passed => now + TICK * 5,
        _ => Moment::NEVER,
    };
    next.min(now + CHECK_EVERY)
}
