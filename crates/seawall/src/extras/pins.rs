//! The job that keeps pinned keys loaded.
//!
//! A pin is looked after like a refresh that nobody asked for: through a flight, which looks in
//! Redis first. Doing so at least once a second is what finds a flush or an eviction.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_policy::{Moment, Purpose};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::env::NextRun;
use crate::read::{Launcher, Outcome, Pins};

/// The least time between two runs, so that pins which fall due together are loaded together.
const TICK: Duration = Duration::from_millis(10);
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct PinLoader {
    launcher: Arc<Launcher>,
    pins: Arc<Pins>,
}

impl PinLoader {
    pub(crate) fn start(
        launcher: Arc<Launcher>,
        pins: Arc<Pins>,
        stop: &CancellationToken,
    ) -> Arc<Self> {
        let loader = Arc::new(Self { launcher, pins });
        loader.pins.timer().start(&loader, stop, Self::load_due);
        loader
    }

    pub(crate) fn pins(&self) -> &Pins {
        &self.pins
    }

    async fn load_due(self: Arc<Self>) -> NextRun {
        // The end of a bypass makes every pin due, and so wakes this again.
        if self.launcher.is_bypassed() {
            return None;
        }
        let env = &self.launcher.context().env;
        let due = self.pins.take_due(env.now());
        if !due.is_empty() {
            let ids = Vec::from_iter(due.iter().map(|(_, id)| id.clone()));
            let outcomes = ids.into_iter().zip(self.launcher.load(due, Purpose::Pin));
            env.spawn(join_all(outcomes.map(|(id, outcome)| {
                let (pins, env) = (Arc::clone(&self.pins), Arc::clone(env));
                async move { pins.done(&id, next_check(&outcome.await, env.now())) }
            })));
            sleep(TICK).await;
        }
        self.pins.next_due().map(|due| env.instant_of(due))
    }
}

fn next_check(outcome: &Outcome, now: Moment) -> Moment {
    let next = match outcome {
        Outcome::Answer(found) if found.entry.life.loaded_at < found.entry.life.fresh_until => {
            // If the value is still due, another instance is refreshing it or its loads fail. The
            // longer that lasts, the less often Redis is asked.
            let due = found.entry.life.pinned_refresh_at();
            due.max(now + (now.since(due) / 2).max(TICK * 2))
        }
        Outcome::Retry => now + TICK * 5,
        _ => Moment::NEVER,
    };
    next.min(now + CHECK_EVERY)
}
