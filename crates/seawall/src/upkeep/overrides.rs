//! The overrides that an instance has seen.
//!
//! An incident may well include Redis. So an instance times each override by its own clock from
//! when it first saw it, and keeps it until it lapses or Redis has a later word on that setting.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use seawall_resilience::deadline_after;
use tokio::time::Instant;

use crate::backend::{Override, StoredOverrides};
use crate::env::{Env, NextRun, Timer};
use crate::settings::LiveSettings;

const MAX_OVERRIDES: usize = 4096;

pub(super) struct KnownOverrides {
    settings: Arc<LiveSettings>,
    /// By keyspace and setting.
    known: Mutex<BTreeMap<(String, String), Known>>,
    /// They lapse in a job of their own, so that a silent Redis does not delay that.
    lapse_timer: Timer,
}

struct Known {
    stored: Override,
    ends: Instant,
    /// When the last of the overrides that it has replaced would end. Until then one of those could
    /// come back from a replica or a snapshot, so this one is remembered and put back too.
    outlasts: Instant,
}

impl KnownOverrides {
    pub(super) fn start(env: &Env, settings: Arc<LiveSettings>) -> Arc<Self> {
        let lapse_timer = env.timers().timer();
        let known = Arc::new(Self { settings, known: Mutex::default(), lapse_timer });
        known.lapse_timer.start(&known, env.stop(), Self::lapse);
        known
    }

    /// Takes what Redis has, and returns what Redis lacks.
    pub(super) fn merge(&self, StoredOverrides { all, now_ms }: StoredOverrides) -> Vec<Override> {
        let (now, mut known) = (Instant::now(), self.known.lock());
        let in_redis = all.into_iter().map(|it| ((it.keyspace.clone(), it.setting.clone()), it));
        let in_redis = BTreeMap::from_iter(in_redis);
        known.retain(|_, it| now < it.outlasts);
        for (key, stored) in &in_redis {
            let (ends, earlier) = (deadline_after(stored.time_left(now_ms)), known.get(key));
            let is_news = match earlier {
                Some(it) => it.stored != *stored && it.stored.issued_ms <= stored.issued_ms,
                None => stored.until_ms > now_ms && known.len() < MAX_OVERRIDES,
            };
            if is_news {
                let outlasts = earlier.map_or(ends, |it| it.outlasts.max(ends));
                known.insert(key.clone(), Known { stored: stored.clone(), ends, outlasts });
                self.lapse_timer.wake_at(ends);
            }
        }
        self.apply(&known);
        let lost = known.iter().filter(|(key, it)| match in_redis.get(key) {
            Some(stored) => stored.issued_ms < it.stored.issued_ms,
            None => Instant::now() < it.ends,
        });
        lost.map(|(_, it)| it.stored.clone()).collect()
    }

    async fn lapse(self: Arc<Self>) -> NextRun {
        self.apply(&self.known.lock())
    }

    /// Passes on those that are in force, and returns when the first of them ends.
    fn apply(&self, known: &BTreeMap<(String, String), Known>) -> Option<Instant> {
        let now = Instant::now();
        let in_force = known.values().filter(|it| it.stored.value.is_some() && now < it.ends);
        self.settings.set_overrides(in_force.clone().map(|it| it.stored.clone()).collect());
        in_force.map(|it| it.ends).min()
    }
}
