//! Stage 5: taking the lease, or waiting for the instance that has it.
//!
//! A waiter polls with the script that takes the lease, so it gets the value when the holder
//! commits, and the lease when the holder fails or dies. [`seawall_policy::LeaseWait`] says when it
//! gives up and loads for L1 alone. The part of a batch whose leases are granted is loaded at once:
//! nobody waits for a lease while holding one, so batches that overlap cannot deadlock.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::join;
use futures_util::stream::{self, BoxStream, StreamExt};
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{L2, LEASE, Lease, LeaseReply};
use seawall_policy::poll_delay;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::flight::Stage;
use super::leader::{L2State, Leader};
use super::shared::Unread;
use super::{CacheLookup, Context, SharedLevel};
use crate::observe::Spans;
use crate::{AfterWait, Error, ErrorKind, Key, ThreadSafe};

pub(super) struct Leases<K, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    shared: Arc<SharedLevel<K, V>>,
    lookup: Arc<CacheLookup<K, V>>,
}

/// The flights of a batch after one round of asking.
struct Round<K, V: ThreadSafe> {
    ready: Vec<Leader<K, V>>,
    /// Another load holds the lease.
    held: Vec<Leader<K, V>>,
    /// The entry has changed, and the new one will not do either.
    changed: Vec<Leader<K, V>>,
}

impl<K: Key + Clone, V: ThreadSafe> Leases<K, V> {
    pub(super) fn new(
        context: Arc<Context<K, V>>,
        shared: Arc<SharedLevel<K, V>>,
        lookup: Arc<CacheLookup<K, V>>,
    ) -> Self {
        Self { context, shared, lookup }
    }

    /// Yields the batch in groups that are ready to load: they have their lease, or go without one.
    pub(super) fn acquire<'a>(
        &'a self,
        l2: &'a L2,
        batch: Vec<Leader<K, V>>,
    ) -> BoxStream<'a, Vec<Leader<K, V>>> {
        batch.iter().for_each(|leader| leader.state().enter(Stage::Lease));
        let began = Instant::now();
        let next = move |(mut asking, mut pause, mut span): (
            Vec<Leader<K, V>>,
            bool,
            Option<Span>,
        )| async move {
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
                let late = asking.extract_if(.., |it| pause && it.deadline() <= Instant::now());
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

    async fn ask(&self, l2: &L2, mut ready: Vec<Leader<K, V>>) -> Round<K, V> {
        let asking: Vec<_> = ready.extract_if(.., |leader| leader.located().is_some()).collect();
        let mut round = Round { ready, held: Vec::new(), changed: Vec::new() };
        if asking.is_empty() {
            return round;
        }
        let wanted = |leader: &Leader<K, V>| match leader.l2() {
            L2State::Located { key, seen } => {
                Some((key.clone(), (key.name().clone(), seen.clone())))
            }
            _ => None,
        };
        let (keys, wanted): (Vec<_>, Vec<_>) = asking.iter().filter_map(wanted).unzip();
        let asked_at = self.context.env.now();
        let deadline = Leader::first_deadline(&asking);
        let options = self.shared.options(deadline);
        let leases = l2.entries().request_leases(wanted, &options);
        let (replies, tag_mark) = join(leases, self.shared.tag_mark(deadline)).await;
        // After one timeout, a read asks Redis nothing more that it would wait for.
        let timed_out = matches!(tag_mark, Err(Fault::Timeout));
        let tag_mark = tag_mark.ok().flatten();

        let (mut changed, mut changed_keys, mut raws) = (Vec::new(), Vec::new(), Vec::new());
        for ((mut leader, key), reply) in asking.into_iter().zip(&keys).zip(replies) {
            leader.checked(asked_at, None);
            match reply {
                Ok(LeaseReply::Granted(lease)) => {
                    let (key, lease) = (key.clone(), self.shared.hold(lease));
                    leader.set_l2(L2State::Leased { key, lease, tag_mark });
                    round.ready.push(leader);
                }
                Ok(LeaseReply::Held(holder)) if !timed_out && leader.is_awaited() => {
                    let strict = self.context.settings().after_wait == AfterWait::Fail;
                    if !leader.compares() && leader.keeps_waiting_for(holder, strict) {
                        round.held.push(leader);
                    } else {
                        leader.set_l2(L2State::LocalOnly);
                        round.ready.push(leader);
                    }
                }
                Ok(LeaseReply::Held(_)) if !timed_out => self.lookup.leave_to_holder(leader),
                Ok(LeaseReply::Changed(raw)) if !timed_out => {
                    changed.push(leader);
                    changed_keys.push(key);
                    raws.push(Ok(raw));
                }
                _ => {
                    leader.cut_off(Unread::Failed);
                    round.ready.push(leader);
                }
            }
        }
        let reads = self.shared.check(l2, &changed_keys, raws, asked_at, &options).await;
        let reads = changed.into_iter().zip(reads);
        round
            .changed
            .extend(reads.filter_map(|(it, read)| self.lookup.decide(it, Some(read), asked_at)));
        round.changed.iter_mut().for_each(Leader::rejected_entry);
        round
    }

    fn after_wait(&self, mut leader: Leader<K, V>) -> Option<Leader<K, V>> {
        if self.context.settings().after_wait == AfterWait::Load {
            leader.set_l2(L2State::Uncached);
            return Some(leader);
        }
        leader.fail(Error::new(ErrorKind::Busy, "another instance's load outlasted `max_wait`"));
        None
    }

    /// Extends the group's leases until it is dropped. An extension that fails is not a reason to
    /// stop: the commit finds out whether the lease stood.
    pub(super) fn keep_extending<'a>(
        &'a self,
        group: &[Leader<K, V>],
    ) -> impl Future<Output = Infallible> + use<'a, K, V> {
        let lease = |leader: &Leader<K, V>| match leader.l2() {
            L2State::Leased { lease, .. } => Some(lease.lease().clone()),
            _ => None,
        };
        let leases: Vec<_> = group.iter().filter_map(lease).collect();
        async move {
            while let Some(l2) = self.shared.l2().filter(|_| !leases.is_empty()) {
                sleep(LEASE / 4).await;
                l2.entries().update_leases(leases.iter().map(Lease::extend).collect()).await;
            }
            std::future::pending().await
        }
    }
}
