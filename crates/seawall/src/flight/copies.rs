//! Hot copies: a hot key's reads spread over several Redis keys, and so over a cluster's nodes.
//!
//! A copy is filled under a lease of its own, taken *before* the primary is read (rule 2). A write
//! deletes the primary and then the copies (rule 3). So either the filler finds the primary gone,
//! or its lease is there in time for the write to revoke it.

use std::time::Duration;

use bytes::Bytes;
use seawall_l2_redis::{L2, LeaseReply};

use super::Job;
use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Key, Value};

/// Short, so that a key that has cooled leaves nothing behind.
const COPY_LIFE: Duration = Duration::from_secs(2);

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// The copy to read, if the key is hot and every writer knows of the copies.
    pub(super) fn pick_copy(&self, l2: &L2, job: &Job<K, V>) -> Option<Bytes> {
        if job.trigger != Trigger::Read || job.spot.is_none() {
            return None;
        }
        let rate = self.hot.lock().rate(job.flight.key_hash(), job.id());
        if rate < self.settings.hot_threshold.into() && !self.pins.contains(job.id()) {
            return None;
        }
        let tag = fastrand::choice(&self.copies)?;
        let known = self.space.recent()?.usable_copies.contains(tag);
        Some(self.space.shelf.copy(job.id(), *tag)).filter(|copy| known && l2.reaches(copy))
    }

    pub(super) async fn look_at_copy(
        &self,
        l2: &L2,
        mut job: Job<K, V>,
        copy: Bytes,
    ) -> Option<Job<K, V>> {
        let Some(spot) = job.spot.clone() else { return self.weigh(job, None) };
        job.checked_at = self.hub.clock.now();
        let Some(seen) = self.look_at(l2, &spot, copy.clone()).await else {
            return self.weigh(job, None);
        };
        if seen.found.as_ref().is_some_and(|(entry, _)| self.hub.clock.now() < entry.life.renew_at)
        {
            return self.weigh(job, Some(seen));
        }

        let mut lease = None;
        if !seen.leased {
            match l2.entries().request_leases(vec![(copy, seen.fingerprint)]).await.pop() {
                Some(Ok(LeaseReply::Granted(granted))) => lease = Some(granted),
                Some(Err(fault))
                    if !matches!(fault, seawall_l2_redis::transport::Fault::Refused(_)) =>
                {
                    return self.weigh(job, None);
                }
                _ => {}
            }
        }
        let primary = self.look_at(l2, &spot, spot.name.clone()).await;
        if let Some(lease) = lease {
            // A copy ends when its value falls due, because a renewal does not delete it.
            let now = self.hub.clock.now();
            let settlement = match primary.as_ref().and_then(|primary| primary.found.as_ref()) {
                Some((entry, body)) if now < entry.life.renew_at => {
                    let keep = entry.life.renew_at.since(now).min(COPY_LIFE);
                    lease.store(&spot.name, body, now.since(entry.life.loaded_at), keep)
                }
                _ => lease.discard(),
            };
            let l2 = l2.clone();
            let settle = async move { l2.entries().update_leases(vec![settlement]).await };
            self.hub.errands.spawn_on(settle, &self.hub.runtime);
        }
        self.weigh(job, primary)
    }
}
