//! Testing the dependencies of the entries that Redis returned: against the mirror, and where that does
//! not go back far enough, against the log's lists of changes.

use std::sync::Arc;

use seawall_invalidation::Dependency;
use seawall_l1::Verdict;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::entry_key::EntryKey;
use super::l2_read::{L2Read, LookupError, LookupResult};
use crate::backend::{L2, ListCheck};
use crate::read::context::Context;

/// The most tasks that move marks. An entry that finds no room keeps its mark until its next check.
const MAX_ADVANCES: usize = 4096;

pub(super) struct DependencyChecker {
    context: Arc<Context>,
    advances: Arc<Semaphore>,
}

impl DependencyChecker {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, advances: Arc::new(Semaphore::new(MAX_ADVANCES)) }
    }

    /// Takes the entry out of the read if the mirror knows it to be void. False if it needs a
    /// [check](Self::check).
    pub(super) fn test(&self, read: &mut L2Read) -> bool {
        matches!(self.test_by_mirror(read), Verdict::Stands | Verdict::Void)
    }

    fn test_by_mirror(&self, read: &mut L2Read) -> Verdict {
        let log = self.context.writer.log();
        let Some(((entry, _), depends)) = read.found.as_ref().zip(read.depends()) else {
            return Verdict::Stands;
        };
        let is_followed = || {
            !log.standing.may_lack_lines()
                && log.list_mark(depends.mark.number) == Some(depends.mark)
        };
        match log.mirror().test(&entry.dependencies, depends.mark.number) {
            Verdict::Void => {
                read.found = None;
                Verdict::Void
            }
            // No write deletes such an entry, so one that cannot be checked could be old until its `ttl`.
            Verdict::Stands | Verdict::Ageing if !depends.names.is_empty() && !is_followed() => {
                Verdict::TooOld { keys_up_to: 0 }
            }
            verdict => verdict,
        }
    }

    /// Takes the void entries out of `reads`, fails those that Redis could not check, and gives
    /// the others later marks.
    pub(super) async fn check(
        &self,
        l2: &L2,
        keys: &[&EntryKey],
        reads: &mut [LookupResult],
        deadline: Option<Instant>,
    ) {
        let log = self.context.writer.log();
        // A mark moves only as far as it was tested, which a log that has lost its end cannot do.
        let tested = log.list_mark(log.mirroring.applied()).filter(|_| log.standing.log_vouches());
        let (mut places, mut results) = (Vec::new(), Vec::new());
        for (place, read) in reads.iter_mut().enumerate() {
            match read.as_mut().ok().map(|read| self.test_by_mirror(read)) {
                Some(Verdict::TooOld { .. }) if self.lacks_lines_for(read) => {
                    *read = Err(LookupError::Failed);
                }
                Some(Verdict::TooOld { keys_up_to }) => places.push((place, keys_up_to)),
                Some(Verdict::Ageing) => results.push((place, Ok(ListCheck::Stands))),
                _ => {}
            }
        }
        let entries = places.iter().filter_map(|(place, keys_up_to)| {
            Some((reads[*place].as_ref().ok()?.depends()?, *keys_up_to))
        });
        let checks = l2.change_lists().check(&Vec::from_iter(entries), deadline).await;
        results.extend(places.into_iter().map(|(place, _)| place).zip(checks));
        let mut ageing = Vec::new();
        for (place, check) in results {
            match (check, &mut reads[place]) {
                (Ok(ListCheck::Stands), Ok(read)) => {
                    let is_primary = read.side.is_none() && keys[place].side_until().is_none();
                    let is_later = |mark: &_| read.depends().is_some_and(|it| it.is_before(*mark));
                    let body = read.found.as_ref().filter(|_| is_primary).map(|it| it.1.clone());
                    let moved = body.zip(tested.filter(is_later));
                    ageing
                        .extend(moved.map(|(body, mark)| (keys[place].name().clone(), body, mark)));
                }
                (Ok(ListCheck::Changed { .. } | ListCheck::Lost), Ok(read)) => read.found = None,
                (Ok(ListCheck::FellOff), Ok(read)) => {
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
                l2.change_lists().advance(ageing).await;
                drop(room);
            });
        }
    }

    /// A list has a key's change only once its line is swept. The later ones are known from the lines alone,
    /// which an instance may still lack when the lists answer again.
    fn lacks_lines_for(&self, read: &LookupResult) -> bool {
        let names = read.iter().filter_map(L2Read::depends).flat_map(|it| it.names.iter());
        self.context.writer.log().standing.may_lack_lines()
            && names.filter_map(Dependency::keyspace).next().is_some()
    }

    fn count_miss(&self) {
        let misses = &self.context.counters.tag_log_misses;
        misses.add();
        if misses.get() == 1 {
            tracing::warn!(
                "an entry is older than the log's lists of changes, and is loaded again"
            );
        }
    }
}
