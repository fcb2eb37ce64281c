//! Stage 1 for the flights of single reads, which send their first `GET` together.
//!
//! A task and a command are most of what a hit in Redis costs, so flights that begin at about the
//! same moment share both. They share nothing else: a key that needs another call of Redis, or a
//! load, goes on in a task of its own, so no read waits for another's shard or loader.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use seawall_policy::Moment;
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use super::context::Context;
use super::flight::Flight;
use super::group::{Group, Groups};
use super::leader::Leader;
use super::lookup::CacheLookup;
use super::shared::{L2Read, LookupResult, SharedLevel};

/// Several short groups keep Redis and this process busy at once. With one long one they take turns.
const MEMBERS_PER_SHARD: usize = 32;

/// A flight, and its span. It passes through several lists, so it is boxed.
pub(super) type Member = (Box<Leader>, Span);

/// What a flight has yet to do when it leaves the group.
pub(super) enum Rest {
    /// The whole lookup, because its key has moved to another node.
    LookUp,
    /// Redis must be asked more about what it had at that moment.
    Check(Box<L2Read>, Moment),
    Load,
}

pub(super) struct SharedLookup {
    context: Arc<Context>,
    shared: Arc<SharedLevel>,
    lookup: Arc<CacheLookup>,
    groups: Groups<Member>,
}

impl SharedLookup {
    pub(super) fn new(
        context: Arc<Context>,
        shared: Arc<SharedLevel>,
        lookup: Arc<CacheLookup>,
    ) -> Self {
        Self { context, shared, lookup, groups: Groups::new() }
    }

    /// Large values are left out, since each read would wait while the others' are decoded.
    pub(super) fn takes(&self, leader: &Leader) -> bool {
        self.lookup.is_plain(leader) && self.shared.has_small_values()
    }

    /// Returns the group if it is new, and the caller then starts a task that [runs](Self::run) it.
    pub(super) fn join(&self, member: Member) -> Option<Arc<Group<Member>>> {
        member.0.state().update(|status| status.is_timed_by_group = true);
        let shards = || self.shared.l2().map_or(1, |l2| l2.redis().shards().max(1));
        self.groups.join(member, || MEMBERS_PER_SHARD * shards())
    }

    /// Answers the flights that the `GET` can answer, and hands the others to `go_on`.
    pub(super) async fn run(&self, group: Arc<Group<Member>>, go_on: impl Fn(Member, Rest) + Sync) {
        let members = self.groups.close(&group).await;
        let Some(deadline) = Leader::first_deadline(members.iter().map(|(it, _)| &**it)) else {
            return;
        };
        let flights = Vec::from_iter(members.iter().map(|(it, _)| Arc::clone(it.flight())));
        let go_on = |member: Member, rest| {
            time_alone(member.0.flight());
            go_on(member, rest);
        };
        let mut lookup = pin!(self.look_up(members, deadline, go_on));
        if timeout_at(deadline, &mut lookup).await.is_err() {
            flights.iter().for_each(|flight| time_alone(flight));
            lookup.await;
        }
    }

    async fn look_up(
        &self,
        mut members: Vec<Member>,
        deadline: Instant,
        go_on: impl Fn(Member, Rest) + Sync,
    ) {
        let Some(l2) = self.shared.l2() else { return };
        let keys =
            self.shared.locate(members.iter().map(|(leader, _)| leader.id()).collect()).await;
        for ((leader, _), key) in members.iter_mut().zip(keys) {
            leader.locate_at(key);
        }

        let asked_at = self.context.env.now();
        let decide = |(leader, span): Member, read: Option<LookupResult>| {
            // A `weigher` that panics fails its own key's flight, and no other.
            let decided =
                catch_unwind(AssertUnwindSafe(|| self.lookup.decide(*leader, read, asked_at)));
            if let Ok(Some(leader)) = decided {
                go_on((Box::new(leader), span), Rest::Load);
            }
        };
        members.extract_if(.., |(it, _)| it.located().is_none()).for_each(|it| decide(it, None));

        let options = self.shared.options(Some(deadline));
        let reading = l2.entries().read_each(members, name_and_span, &options, |member, reply| {
            let is_redirect = reply.as_ref().is_err_and(|fault| fault.is_redirect());
            let Some(key) = member.0.located().filter(|_| !is_redirect) else {
                return go_on(member, Rest::LookUp);
            };
            match self.shared.open_reply(key, reply, asked_at) {
                Ok(mut read) => match self.shared.test(key, &mut read) {
                    true => {
                        let read = self.shared.unless_write_was_lost(key, read);
                        decide(member, Some(read));
                    }
                    false => go_on(member, Rest::Check(Box::new(read), asked_at)),
                },
                failed => decide(member, Some(failed)),
            }
        });
        reading.await;
    }

    /// Carries out [`Rest::Check`]. Returns the flight if it needs a load.
    pub(super) async fn check(
        &self,
        leader: Leader,
        read: L2Read,
        asked_at: Moment,
    ) -> Option<Leader> {
        let Some((l2, key)) = self.shared.l2().zip(leader.located()) else { return Some(leader) };
        let options = self.shared.options(Some(leader.request.deadline));
        let read = self.shared.check(l2, &[key], vec![Ok(read)], &options).await.pop();
        self.lookup.decide(leader, read, asked_at)
    }
}

/// Tells the flight's waiters to keep their own time from here on.
fn time_alone(flight: &Flight) {
    flight.payload.publish(|status| status.is_timed_by_group = false);
}

fn name_and_span((leader, span): &Member) -> (&Bytes, &Span) {
    static NONE: Bytes = Bytes::new();
    (leader.located().map_or(&NONE, |key| key.name()), span)
}
