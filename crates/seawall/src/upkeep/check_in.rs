//! All that an instance asks and tells Redis about the fleet, once a second and at a cost that does
//! not grow with its keyspaces: the overrides, its own status, and the followers'
//! reports.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::FleetBudgets;
use super::overrides::KnownOverrides;
use super::status::InstanceStatus;
use crate::backend::L2;
use crate::env::{Env, NextRun, Timer};
use crate::observe::KnownFollowers;
use crate::settings::LiveSettings;
use crate::{FollowerHealth, Health};

const EVERY: Duration = Duration::from_secs(1);
/// After a round that was out of turn, a tick may be left out.
const LEAST_PAUSE: Duration = Duration::from_millis(900);
/// The status is sent, and the followers' reports are read, in one of so many rounds.
const ROUNDS_PER_STATUS: u64 = 2;

/// Gives `None` once the client is gone.
type TakeHealth = Box<dyn Fn() -> Option<Health> + Send + Sync>;

pub(crate) struct CheckIn {
    env: Arc<Env>,
    l2: L2,
    settings: Arc<LiveSettings>,
    budgets: Arc<FleetBudgets>,
    timer: Timer,
    overrides: Arc<KnownOverrides>,
    followers: KnownFollowers,
    health: OnceLock<TakeHealth>,
    /// Held during a round, so that none follows the check-out. `None` from then on.
    rounds: Mutex<Option<Rounds>>,
}

#[derive(Default)]
struct Rounds {
    count: u64,
    /// The last status had this time of Redis's clock, at this instant.
    last_status: Option<(u64, Instant)>,
}

impl CheckIn {
    pub(crate) fn new(
        env: Arc<Env>,
        l2: L2,
        settings: Arc<LiveSettings>,
        budgets: Arc<FleetBudgets>,
    ) -> Self {
        Self {
            overrides: KnownOverrides::start(&env, Arc::clone(&settings)),
            timer: env.timers().timer(),
            env,
            l2,
            settings,
            budgets,
            followers: KnownFollowers::default(),
            health: OnceLock::new(),
            rounds: Mutex::new(Some(Rounds::default())),
        }
    }

    pub(crate) fn start(self: &Arc<Self>, health: TakeHealth) {
        self.health.get_or_init(|| health);
        self.timer.start(self, self.env.stop(), Self::round);
    }

    pub(crate) fn followers(&self) -> Vec<FollowerHealth> {
        self.followers.health()
    }

    async fn round(self: Arc<Self>) -> NextRun {
        let (began, mut rounds) = (Instant::now(), self.rounds.lock().await);
        let rounds = rounds.as_mut()?;
        // The first round comes before the service has built anything to report.
        let reports = rounds.count % ROUNDS_PER_STATUS == 1;
        rounds.count += 1;
        let health = || self.health.get().and_then(|health| health());

        let overrides_and_status = async {
            let now_ms = self.follow_overrides().await;
            if let Some((now_ms, health)) =
                now_ms.filter(|_| reports).and_then(|it| Some((it, health()?)))
            {
                rounds.last_status = Some((now_ms, Instant::now()));
                self.send_status(&health, now_ms).await;
            }
        };
        let followers = async {
            if reports
                && health().is_some_and(|health| !health.keyspaces.is_empty())
                && let Ok(reports) = self.l2.followers().read().await
            {
                self.followers.update(reports);
            }
        };
        join(overrides_and_status, followers).await;
        Some(self.env.timers().tick_after(Instant::now().max(began + LEAST_PAUSE), EVERY))
    }

    /// Follows the overrides, and puts back those that Redis has lost. Returns Redis's time.
    pub(crate) async fn follow_overrides(&self) -> Option<u64> {
        let stored = self.l2.overrides().read().await.ok()?;
        let (now_ms, lost) = (stored.now_ms, self.overrides.merge(stored));
        if !lost.is_empty() {
            // The next round tries again.
            let _ = self.l2.overrides().write(&lost, now_ms).await;
        }
        Some(now_ms)
    }

    async fn send_status(&self, health: &Health, now_ms: u64) {
        let status = InstanceStatus::of(health, &self.settings, self.env.clock().is_simulated());
        if let Ok(text) = serde_json::to_string(&status) {
            // Without it the instance shows as silent, which is as much as anyone could be told.
            let _ = self.l2.statuses().write(&text, now_ms).await;
        }
    }

    /// Leaves the fleet. If that fails, it shows as silent for about two minutes.
    pub(crate) async fn check_out(&self) {
        let status = async {
            let Some(rounds) = self.rounds.lock().await.take() else { return };
            if let Some((then_ms, at)) = rounds.last_status {
                let _ =
                    self.l2.statuses().write("", then_ms + at.elapsed().as_millis() as u64).await;
            }
        };
        join(self.budgets.check_out(), status).await;
    }
}
