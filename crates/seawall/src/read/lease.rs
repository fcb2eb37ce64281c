//! Stage 5: taking the lease, or waiting for the instance that has it.
//!
//! A waiter polls with the script that takes the lease, so it gets the value when the holder
//! commits, and the lease when the holder fails or dies. [`seawall_policy::LeaseWait`] says when it
//! gives up and loads for L1 alone. The part of a batch whose leases are granted is loaded at once:
//! nobody waits for a lease while holding one, so batches that overlap cannot deadlock.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use seawall_policy::{LeaseWait, poll_delay};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::context::Context;
use super::flight::{Route, Stage};
use super::leader::{L2State, Leader};
use super::lookup::CacheLookup;
use super::shared::{LookupError, SharedLevel};
use crate::backend::{L2, LeaseReply};
use crate::observe::Spans;
use crate::{AfterWait, Error, ErrorKind};

pub(super) struct Leases {
    context: Arc<Context>,
    shared: Arc<SharedLevel>,
    lookup: Arc<CacheLookup>,
}

/// The flights of a batch after one round of asking.
struct Round {
    ready: Vec<Leader>,
    /// Another load holds the lease.
    held: Vec<Leader>,
    /// The entry has changed, and the new one will not do either.
    changed: Vec<Leader>,
}

impl Leases {
    pub(super) fn new(
        context: Arc<Context>,
        shared: Arc<SharedLevel>,
        lookup: Arc<CacheLookup>,
    ) -> Self {
        Self { context, shared, lookup }
    }

    /// Yields the batch in groups that are ready to load: they have their lease, or go without one.
    pub(super) fn acquire<'a>(
        &'a self,
        l2: &'a L2,
        batch: Vec<Leader>,
    ) -> BoxStream<'a, Vec<Leader>> {
        batch.iter().for_each(|leader| leader.state().enter(Stage::Lease));
        let began = Instant::now();
        let next = move |(mut asking, mut pause, mut span): (Vec<Leader>, bool, Option<Span>)| async move {
            while !asking.is_empty() {
                if pause {
                    sleep(poll_delay(began.elapsed())).await;
                }
                let round =
                    self.ask(l2, asking).instrument(span.clone().unwrap_or_else(Span::current));
                let Round { mut ready, held, changed } = round.await;
                pause = !held.is_empty();
                if pause && span.is_none() {
                    held.iter().for_each(|_| self.context.counters.lease_waits.add());
                    span = Some(tracing::info_span!(
                        "seawall.lease_wait",
                        keys = Spans::count(held.len())
                    ));
                }
                asking = held.into_iter().chain(changed).collect();
                let late =
                    asking.extract_if(.., |it| pause && it.request.deadline <= Instant::now());
                ready.extend(late.filter_map(|leader| self.after_wait(leader)));
                if !ready.is_empty() {
                    let span = span.filter(|_| !asking.is_empty());
                    return Some((ready, (asking, pause, span)));
                }
            }
            None
        };
        stream::unfold((batch, false, None), next).boxed()
    }

    /// Asks once for the leases that the group gave up while it waited for its permit. Returns the flights
    /// that are ready to load, and those that must [wait](Self::acquire) for another load.
    pub(super) async fn ask_again(
        &self,
        l2: &L2,
        group: Vec<Leader>,
    ) -> (Vec<Leader>, Vec<Leader>) {
        let Round { ready, mut held, changed } = self.ask(l2, group).await;
        held.extend(changed);
        (ready, held)
    }

    async fn ask(&self, l2: &L2, mut ready: Vec<Leader>) -> Round {
        let asking: Vec<_> = ready.extract_if(.., |leader| leader.located().is_some()).collect();
        let mut round = Round { ready, held: Vec::new(), changed: Vec::new() };
        if asking.is_empty() {
            return round;
        }
        let wanted = |leader: &Leader| match leader.l2() {
            L2State::Located { key, seen, .. } => {
                Some((key.clone(), (key.name().clone(), seen.clone())))
            }
            _ => None,
        };
        let (keys, wanted): (Vec<_>, Vec<_>) = asking.iter().filter_map(wanted).unzip();
        let asked_at = self.context.env.now();
        let deadline = Leader::first_deadline(&asking);
        let options = self.shared.options(deadline);
        let mark = self.context.writer.log().mark();
        let replies = l2.entries().request_leases(wanted, mark, &options).await;

        let (mut changed, mut changed_keys, mut raws) = (Vec::new(), Vec::new(), Vec::new());
        for ((mut leader, key), reply) in asking.into_iter().zip(&keys).zip(replies) {
            leader.checked(asked_at, None);
            match reply {
                Ok(LeaseReply::Granted(lease)) => {
                    leader.stop_asking(Some(self.shared.hold(lease)));
                    round.ready.push(leader);
                }
                Ok(LeaseReply::Held(holder)) if leader.request.is_awaited() => {
                    if self.keeps_waiting(&mut leader, holder) {
                        round.held.push(leader);
                    } else {
                        leader.stop_asking(None);
                        round.ready.push(leader);
                    }
                }
                Ok(LeaseReply::Held(_)) => self.lookup.leave_to_holder(leader),
                Ok(LeaseReply::Changed(raw)) => {
                    changed.push(leader);
                    changed_keys.push(key);
                    raws.push(Ok(raw));
                }
                _ => {
                    leader.cut_off(LookupError::Failed);
                    round.ready.push(leader);
                }
            }
        }
        let reads = self.shared.open_and_check(l2, &changed_keys, raws, asked_at, &options).await;
        let reads = changed.into_iter().zip(reads);
        round
            .changed
            .extend(reads.filter_map(|(it, read)| self.lookup.decide(it, Some(read), asked_at)));
        round.changed.iter_mut().filter_map(Leader::lease_wait).for_each(LeaseWait::rejected_entry);
        round
    }

    fn after_wait(&self, mut leader: Leader) -> Option<Leader> {
        if self.context.settings().after_wait == AfterWait::Load {
            leader.set_l2(L2State::Uncached);
            return Some(leader);
        }
        leader.fail(Error::new(ErrorKind::Busy, "another instance's load outlasted `max_wait`"));
        None
    }

    fn keeps_waiting(&self, leader: &mut Leader, holder: u64) -> bool {
        let is_strict = self.context.settings().after_wait == AfterWait::Fail;
        let is_invalidated = leader.is_invalidated();
        leader.route() == Route::ThroughCache
            && leader
                .lease_wait()
                .is_some_and(|it| it.keeps_waiting(holder, is_invalidated, is_strict))
    }
}
