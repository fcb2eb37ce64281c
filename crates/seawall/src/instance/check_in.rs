//! What an instance asks and tells Redis about the fleet, at a cost that does not grow with its
//! keyspaces: the overrides, its own status, and the followers' reports.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join;
use seawall_l2_redis::L2;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::Instance;
use super::overrides::KnownOverrides;
use super::status::InstanceStatus;
use crate::config::LiveConfig;

const READ_OVERRIDES_EVERY: Duration = Duration::from_secs(1);
/// The rest is done in one of so many rounds.
const ROUNDS_PER_STATUS: u64 = 2;

pub(super) struct CheckIn {
    l2: L2,
    overrides: KnownOverrides,
    /// Held while a status is sent, so that none follows the last.
    listing: Mutex<Listing>,
}

/// Whether `seawall status` lists the instance.
enum Listing {
    NotYet,
    /// Its last status had this time of Redis's clock, at this instant.
    Listed(u64, Instant),
    Left,
}

impl CheckIn {
    pub(super) fn new(l2: L2, config: Arc<LiveConfig>) -> Self {
        Self { l2, overrides: KnownOverrides::new(config), listing: Mutex::new(Listing::NotYet) }
    }

    /// The overrides lapse in a loop of their own, so that a silent Redis does not delay that.
    pub(super) async fn run(self: Arc<Self>, instance: Weak<Instance>) {
        let rounds = async {
            for round in 0.. {
                sleep(READ_OVERRIDES_EVERY).await;
                let now_ms = self.follow().await;
                if round % ROUNDS_PER_STATUS == 0 {
                    join(self.send_status(&instance, now_ms), self.read_followers(&instance)).await;
                }
            }
        };
        join(rounds, self.overrides.keep_lapsing()).await;
    }

    /// Follows the overrides, and puts back those that Redis has lost. Returns Redis's time.
    pub(super) async fn follow(&self) -> Option<u64> {
        let stored = self.l2.overrides().read().await.ok()?;
        let (now_ms, lost) = (stored.now_ms, self.overrides.merge(stored));
        if !lost.is_empty() {
            // The next round tries again.
            let _ = self.l2.overrides().write(&lost, now_ms).await;
        }
        Some(now_ms)
    }

    async fn send_status(&self, instance: &Weak<Instance>, now_ms: Option<u64>) {
        let mut listing = self.listing.lock().await;
        let Some(now_ms) = now_ms.filter(|_| !matches!(*listing, Listing::Left)) else { return };
        let status = instance.upgrade().map(|instance| InstanceStatus::of(&instance));
        if let Some(Ok(text)) = status.as_ref().map(serde_json::to_string) {
            *listing = Listing::Listed(now_ms, Instant::now());
            // Without it the instance shows as silent, which is as much as anyone could be told.
            let _ = self.l2.statuses().write(&text, now_ms).await;
        }
    }

    async fn read_followers(&self, instance: &Weak<Instance>) {
        let reads = |it: &Arc<Instance>| !it.writer.registry().keyspaces().is_empty();
        if let Some(followers) = instance.upgrade().filter(reads).map(|it| it.followers.clone())
            && let Ok(reports) = self.l2.followers().read().await
        {
            followers.update(reports);
        }
    }

    /// Takes the instance off the list. If that fails, it shows as silent for a minute or two.
    pub(super) async fn check_out(&self) {
        let listing = std::mem::replace(&mut *self.listing.lock().await, Listing::Left);
        if let Listing::Listed(then_ms, at) = listing {
            let _ = self.l2.statuses().write("", then_ms + at.elapsed().as_millis() as u64).await;
        }
    }
}
