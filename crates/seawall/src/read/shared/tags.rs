//! Testing the tags of the entries that Redis returned: against the mirror, and where that does not go
//! back far enough, against the log's list of tags.

use std::sync::Arc;

use seawall_l1::Verdict;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::entry_key::EntryKey;
use super::l2_read::{L2Read, LookupError, LookupResult};
use crate::backend::{L2, TagCheck};
use crate::read::context::Context;

/// The most tasks that move marks. An entry that finds no room keeps its mark until its next check.
const MAX_ADVANCES: usize = 4096;

pub(super) struct TagChecker {
    context: Arc<Context>,
    advances: Arc<Semaphore>,
}

impl TagChecker {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, advances: Arc::new(Semaphore::new(MAX_ADVANCES)) }
    }

    /// Takes the entry out of the read if the mirror knows it to be void. False if only the log can tell.
    pub(super) fn test(&self, read: &mut L2Read) -> bool {
        let log = self.context.writer.log();
        let Some(((entry, _), tagged)) = read.found.as_ref().zip(read.tagged()) else {
            return true;
        };
        match log.mirror().test_tags(&entry.tags, tagged.mark.number) {
            _ if tagged.names.is_empty() => true,
            Verdict::Void => {
                read.found = None;
                true
            }
            // No write deletes a tagged entry, so one that cannot be checked could be old until its `ttl`.
            Verdict::Stands => {
                !log.standing.is_down() && log.tag_mark(tagged.mark.number) == Some(tagged.mark)
            }
            Verdict::TooOld => false,
        }
    }

    /// Takes the void entries out of `reads`, and fails those that Redis could not check.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        reads: &mut [LookupResult],
        deadline: Option<Instant>,
    ) {
        let log = self.context.writer.log();
        // A mark moves only as far as it was tested, which a log that has lost its end cannot do.
        let tested = log.tag_mark(log.mirroring.applied()).filter(|_| log.standing.log_vouches());
        let is_open = |place: &usize| reads[*place].as_mut().is_ok_and(|read| !self.test(read));
        let places = Vec::from_iter((0..keys.len()).filter(is_open));
        let tagged =
            Vec::from_iter(places.iter().filter_map(|it| reads[*it].as_ref().ok()?.tagged()));
        let (checks, mut ageing) = (l2.tags().check(&tagged, deadline).await, Vec::new());
        for (place, check) in places.into_iter().zip(checks) {
            match (check, &mut reads[place]) {
                (Ok(TagCheck::Stands), Ok(read)) => {
                    let is_primary = read.side.is_none() && keys[place].side_until().is_none();
                    let is_later = |mark: &_| read.tagged().is_some_and(|it| it.is_before(*mark));
                    let body = read.found.as_ref().filter(|_| is_primary).map(|it| it.1.clone());
                    let moved = body.zip(tested.filter(is_later));
                    ageing
                        .extend(moved.map(|(body, mark)| (keys[place].name().clone(), body, mark)));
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
            && !log.servers.is_suspect(l2.log().key())
            && let Ok(room) = Arc::clone(&self.advances).try_acquire_owned()
        {
            let l2 = l2.clone();
            self.context.env.spawn(async move {
                l2.tags().advance(ageing).await;
                drop(room);
            });
        }
    }

    fn count_miss(&self) {
        let misses = &self.context.counters.tag_log_misses;
        misses.add();
        if misses.get() == 1 {
            tracing::warn!("an entry is older than the log's list of tags, and is loaded again");
        }
    }
}
