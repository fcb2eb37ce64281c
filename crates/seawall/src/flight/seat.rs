//! Waiting for a flight, and deciding whether its answer is good for this read.
//!
//! A flight's answer is as old as the flight. That is fine for a read that began before it, and for
//! a later one if no invalidation came between. Invalidating the key or clearing the keyspace takes
//! the flight out of the table, so nobody joins it afterwards. Two cases are left to the waiter
//! (rule 5): a tag that the answer turns out to carry, and notices that may have been missed.

use std::sync::Arc;

use seawall_l1::Flight;
use seawall_policy::Moment;
use seawall_resilience::{Claim, deadline_after};
use tokio::time::timeout_at;

use super::board::{Board, Found, News, Outcome};
use crate::keyspace::Core;
use crate::{Error, Key, Lookup, Source, Value};

/// One read's place on a flight.
pub(crate) struct Seat<V> {
    flight: Arc<Flight<Board<V>>>,
    taken_at: Moment,
    claim: Claim,
    leads: bool,
    /// The flight began after the read did.
    pub(crate) sure: bool,
    /// The subscription has been live since the flight began.
    verified: bool,
    /// The answer was there already, so for this read it is a hit in the process.
    late: bool,
}

pub(crate) enum Waited<V> {
    Done(Result<Lookup<V>, Error>),
    Declined,
    Again,
}

impl<V> Seat<V> {
    pub(crate) fn leading(flight: Arc<Flight<Board<V>>>, now: Moment, claim: Claim) -> Self {
        Self { flight, taken_at: now, claim, leads: true, sure: true, verified: true, late: false }
    }

    pub(crate) fn joining(
        flight: Arc<Flight<Board<V>>>,
        now: Moment,
        claim: Claim,
        verified: bool,
        sponsors: bool,
    ) -> Self {
        if sponsors {
            flight.payload.sponsor();
        }
        let late = flight.payload.answer(now).is_some();
        Self { flight, taken_at: now, claim, leads: false, sure: false, verified, late }
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// A flight ends by itself, within `max_wait`, `load_timeout` and a Redis timeout.
    pub(crate) async fn wait(&self, seat: Seat<V>) -> Waited<V> {
        let mut _span = None;
        let board = &seat.flight.payload;
        let soft_deadline = self.settings.soft_timeout.map(deadline_after);
        let (mut slow, mut counted) = (false, seat.leads);
        loop {
            let told = board.told.notified();
            let news = board.news();
            if let Some(waited) = self.judge(&seat, &news, slow) {
                return waited;
            }
            // A read that cannot rely on this flight's old value need not sit through its load.
            if news.old.as_ref().is_some_and(|(_, terms)| seat.taken_at < terms.serve_until)
                && let Some(found) = Box::pin(self.peek_shared(seat.flight.key())).await
            {
                return Waited::Done(Ok(found.lookup(seat.taken_at)));
            }
            if !std::mem::replace(&mut counted, true) {
                self.counters.shared_reads.add();
                board.waiters.add();
                _span = Some(self.hub.wait_span(&self.name, seat.flight.key()));
            }
            board.raise(&seat.claim);
            match soft_deadline {
                Some(deadline) if !slow => slow = timeout_at(deadline, told).await.is_err(),
                _ => told.await,
            }
        }
    }

    fn judge(&self, seat: &Seat<V>, news: &News<V>, slow: bool) -> Option<Waited<V>> {
        let stands = |found: &Found<V>| self.l1.stands(&seat.flight, &found.entry.tags);
        let trusted =
            seat.sure || seat.verified || (news.cut_off && self.is_out_of_reach(seat.flight.key()));
        // An untagged answer stands for whoever managed to join.
        let current = |found: &Found<V>| {
            seat.sure || trusted && self.l1.tags_stand(&seat.flight, &found.entry.tags)
        };
        let serve = |found: &Found<V>| {
            let source = if seat.late { Source::L1 } else { found.source };
            Waited::Done(Ok(Found { source, ..found.clone() }.lookup(seat.taken_at)))
        };
        let backup = || {
            let (old, terms) = news.old.as_ref()?;
            let usable = trusted && self.hub.clock.now() < terms.backup_until && stands(old);
            usable.then(|| {
                Waited::Done(Ok(Lookup { stale: true, ..old.clone().lookup(seat.taken_at) }))
            })
        };
        let fail = |error: &Error| {
            let backup = if error.allows_stand_in() { backup() } else { None };
            backup.unwrap_or_else(|| Waited::Done(Err(error.clone())))
        };

        match (&news.outcome, &news.old) {
            (Some(Outcome::Answer(found)), _) if current(found) => Some(serve(found)),
            (_, Some((old, terms))) if seat.taken_at < terms.serve_until && current(old) => {
                Some(serve(old))
            }
            // The next flight has the backup too, and may vouch for it.
            (Some(Outcome::Failed(_)), Some(_)) if !trusted => Some(Waited::Again),
            (Some(Outcome::Failed(error)), _) => Some(fail(error)),
            (Some(Outcome::Declined(error)), _) if seat.leads => Some(fail(error)),
            (Some(Outcome::Declined(_)), _) => Some(Waited::Declined),
            (Some(_), _) if news.landed => Some(Waited::Again),
            _ if slow => backup(),
            _ => None,
        }
    }
}
