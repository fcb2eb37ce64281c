//! Checking the entries that Redis returned against the tag log.

use std::sync::Arc;

use crate::backend::{L2, TagCheck};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::entry_key::EntryKey;
use super::l2_read::{LookupError, LookupResult};
use crate::env::Env;
use crate::observe::Counters;

/// The most tasks that move marks. An entry that finds no room keeps its mark until its next check.
const MAX_ADVANCES: usize = 4096;

pub(super) struct TagChecker {
    env: Arc<Env>,
    counters: Arc<Counters>,
    advances: Arc<Semaphore>,
}

impl TagChecker {
    pub(super) fn new(env: Arc<Env>, counters: Arc<Counters>) -> Self {
        Self { env, counters, advances: Arc::new(Semaphore::new(MAX_ADVANCES)) }
    }

    /// Takes the void entries out of `reads`, and fails those that Redis could not check.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        reads: &mut [LookupResult],
        deadline: Option<Instant>,
    ) {
        let tagged = reads.iter().enumerate().filter_map(|(place, read)| {
            Some((place, read.as_ref().ok()?.tagged().filter(|it| !it.names.is_empty())?))
        });
        let (places, tagged): (Vec<_>, Vec<_>) = tagged.unzip();
        let (checks, mut ageing) = (l2.tag_log().check(&tagged, deadline).await, Vec::new());
        for (place, check) in places.into_iter().zip(checks) {
            match (check, &mut reads[place]) {
                (Ok(TagCheck::Stands), _) => {}
                (Ok(TagCheck::Ageing(mark)), Ok(read)) => {
                    let is_primary = read.side.is_none() && keys[place].side_until().is_none();
                    let body = read.found.as_ref().filter(|_| is_primary).map(|it| it.1.clone());
                    ageing.extend(body.map(|body| (keys[place].name().clone(), body, mark)));
                }
                (Ok(TagCheck::Void), Ok(read)) => read.found = None,
                (Ok(TagCheck::FellOff), Ok(read)) => {
                    read.found = None;
                    self.count_miss();
                }
                (_, read) => *read = Err(LookupError::Failed),
            }
        }
        if !ageing.is_empty()
            && let Ok(room) = Arc::clone(&self.advances).try_acquire_owned()
        {
            let l2 = l2.clone();
            self.env.spawn(async move {
                l2.tag_log().advance(ageing).await;
                drop(room);
            });
        }
    }

    fn count_miss(&self) {
        self.counters.tag_log_misses.add();
        if self.counters.tag_log_misses.get() == 1 {
            tracing::warn!("an entry is older than the tag log, and is loaded again");
        }
    }
}
