//! The rules whose entries no instance may cache, because their tables' changes may go unseen.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use seawall::follower_access::{Access, Suspension};
use tokio::sync::Mutex;

use crate::Error;
use crate::rules::RuleSet;

/// By the rule's place among the rules. They outlast a session, so that a reconnection does not end them.
#[derive(Default)]
pub(crate) struct Suspensions(Mutex<BTreeMap<usize, Suspension>>);

impl Suspensions {
    /// Suspends the rules whose places `is_unsure` accepts, and resumes the others, which clears them.
    pub(crate) async fn set(
        &self,
        cache: &Access,
        rules: &RuleSet,
        is_unsure: impl Fn(usize) -> bool,
    ) -> Result<(), Error> {
        let mut suspended = self.0.lock().await;
        for (place, rule) in rules.all().iter().enumerate() {
            if !is_unsure(place) {
                if let Some(suspension) = suspended.remove(&place) {
                    // If the suspension has once expired, Redis takes its own clear for a repeat.
                    cache.write(vec![rule.everything()]).await?;
                    suspension.end().await?;
                }
            } else if let Entry::Vacant(entry) = suspended.entry(place) {
                entry.insert(cache.suspend(rule.everything()).await?);
            }
        }
        Ok(())
    }
}
