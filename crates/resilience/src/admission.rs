//! Decides, under the guard's one lock, which call goes next.
//!
//! A call gets its slot, its rate token and its pass through the breaker in one step, or none of
//! them. Taken one after the other, tokens would pile up behind busy slots and be spent in a burst,
//! or background work would sit on a slot that a caller needs while it waits for a token.
//!
//! Every change ends in [`Admission::dispatch`], so a waiter that has a slot lacks only a token.
//! No task watches the clock for that token: the first such waiter does.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::Verdict;
use crate::breaker::{Breaker, Ending, Pass};
use crate::demand::{Demand, DemandMeter};
use crate::limit::{Call, Limit};
use crate::queue::{Class, Queue, Ticket};
use crate::slots::{CallId, Slot, Slots};
use crate::{BreakerState, GuardSettings, Share, Throttle};

/// What a [`Guard`](crate::Guard) is doing at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardSnapshot {
    /// Slots taken. A lender and its borrower take one.
    pub running: usize,
    /// How many slots there are just now.
    pub limit: usize,
    /// How many it can count on if it has a use for them. That is more than `limit` while a fleet's
    /// budget gives it only what it has been using.
    pub limit_on_demand: usize,
    /// Its part of a fleet's budget, if it has one.
    pub share: Option<Share>,
    /// Calls in the queue.
    pub waiting: usize,
    /// The state of the breaker.
    pub breaker: BreakerState,
}

/// Why a guard turned a call away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The queue had no room, or a call that goes sooner took this one's place in it.
    QueueFull,
    /// No concurrency slot came free in time.
    NoPermitInTime,
    /// A slot was free, but the rate allowed no call in time.
    RateLimited,
    /// The breaker is open, or its one probe is out.
    BreakerOpen,
}

/// An admitted call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    ticket: Ticket,
    pass: Pass,
    at: Instant,
    /// Its partition, or else the call's own number.
    source: u64,
}

impl Grant {
    pub(crate) fn for_partition(self, partition: u64) -> Self {
        Self { source: partition, ..self }
    }
}

/// A call that asks to be admitted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    class: Class,
    lender: Option<Grant>,
}

impl Request {
    pub(crate) fn top_level(class: Class) -> Self {
        Self { class, lender: None }
    }

    pub(crate) fn nested(lender: Grant) -> Self {
        Self { class: lender.ticket.class, lender: Some(lender) }
    }

    fn lending_call(self) -> Option<CallId> {
        self.lender.map(|lender| lender.ticket.call)
    }
}

pub(crate) enum Wait {
    Decided(Result<Grant, Refusal>),
    /// Ask again at this instant, or when woken.
    Until(Instant),
}

#[derive(Debug)]
struct Waiter {
    request: Request,
    deadline: Instant,
    wake: Arc<Notify>,
}

#[derive(Debug)]
pub(crate) struct Admission {
    slots: Slots,
    limit: Limit,
    rate: Option<Throttle>,
    breaker: Option<Breaker>,
    max_waiters: usize,
    last_call: CallId,
    queue: Queue<Waiter>,
    /// The tokens of calls that were not made after all.
    spare_tokens: usize,
    /// Only a guard with a share of a fleet's budget has one.
    demand: Option<DemandMeter>,
    /// Answers that their waiters have yet to collect.
    decided: HashMap<Ticket, Result<Grant, Refusal>>,
    /// The waiter that gets the next token, and when that comes.
    timekeeper: Option<(Ticket, Instant)>,
}

impl Admission {
    pub(crate) fn new(settings: GuardSettings) -> Self {
        Self {
            slots: Slots::new(settings.max_concurrent),
            limit: Limit::new(&settings),
            rate: settings.rate.map(Throttle::smooth),
            breaker: settings.breaker.map(Breaker::new),
            max_waiters: settings.max_waiters,
            last_call: 0,
            queue: Queue::new(),
            spare_tokens: 0,
            demand: None,
            decided: HashMap::new(),
            timekeeper: None,
        }
    }

    /// Admits a call that need not wait.
    pub(crate) fn try_admit(&mut self, request: Request) -> Result<Grant, Refusal> {
        if self.breaker_refuses(request) {
            return Err(Refusal::BreakerOpen);
        }
        let slot = self.slots.vacancy(request.lending_call()).ok_or(Refusal::NoPermitInTime)?;
        let overtakes = self.first_with_a_slot().is_some_and(|first| first.class <= request.class);
        if overtakes || self.take_token().is_err() {
            return Err(Refusal::RateLimited);
        }
        let ticket = self.next_ticket(request.class);
        let grant = self.grant(ticket, slot);
        self.dispatch();
        Ok(grant)
    }

    /// Queues a call, which then asks for its [`Self::progress`] until it is decided or withdrawn.
    pub(crate) fn enqueue(
        &mut self,
        request: Request,
        deadline: Instant,
        wake: Arc<Notify>,
    ) -> Result<Ticket, Refusal> {
        if self.queue.len() >= self.max_waiters {
            let displaced = self.queue.displaced_by(request.class).ok_or(Refusal::QueueFull)?;
            self.decide(displaced, Err(Refusal::QueueFull));
        }
        let ticket = self.next_ticket(request.class);
        self.queue.push(ticket, request.lending_call(), Waiter { request, deadline, wake });
        self.dispatch();
        Ok(ticket)
    }

    pub(crate) fn progress(&mut self, ticket: Ticket) -> Wait {
        self.dispatch();
        if let Some(answer) = self.decided.remove(&ticket) {
            return Wait::Decided(answer);
        }
        let Waiter { request, deadline, .. } = *self.queue.get(ticket);
        if Instant::now() < deadline {
            let token_at = self.timekeeper.filter(|&(keeper, _)| keeper == ticket);
            return Wait::Until(token_at.map_or(deadline, |(_, at)| at));
        }
        self.withdraw(ticket);
        Wait::Decided(Err(match self.slots.vacancy(request.lending_call()) {
            Some(_) => Refusal::RateLimited,
            None => Refusal::NoPermitInTime,
        }))
    }

    /// Removes a waiter, and gives back a grant that it has not collected.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        if let Some(Ok(grant)) = self.decided.remove(&ticket) {
            self.give_back(grant);
        } else if self.queue.remove(ticket).is_some() {
            self.dispatch();
        }
    }

    /// Ends a call that was not made, and passes its token on.
    pub(crate) fn give_back(&mut self, grant: Grant) {
        self.spare_tokens = (self.spare_tokens + 1).min(self.queue.len().max(1));
        self.release(grant, None);
    }

    pub(crate) fn release(&mut self, grant: Grant, ending: Option<Ending>) {
        if let Some(breaker) = &mut self.breaker {
            breaker.finish(grant.pass, ending);
        }
        if let Some(Ending { verdict, .. }) = ending {
            let succeeded = verdict == Verdict::Succeeded;
            self.limit.note(Call { began: grant.at, succeeded, source: grant.source });
            self.slots.set_limit(self.limit.get());
        }
        self.slots.vacate(grant.ticket.call);
        self.dispatch();
    }

    pub(crate) fn set_share(&mut self, share: Share) {
        self.demand.get_or_insert_with(DemandMeter::new);
        self.limit.set_share(share);
        self.slots.set_limit(self.limit.get());
        self.dispatch();
    }

    pub(crate) fn take_demand(&mut self) -> Demand {
        let (running, waiting) = (self.slots.taken(), self.queue.len());
        self.demand.as_mut().map(|meter| meter.take(running, waiting)).unwrap_or_default()
    }

    pub(crate) fn wants_canary(&self) -> bool {
        self.breaker.as_ref().is_some_and(Breaker::wants_canary)
    }

    pub(crate) fn begin_canary(&mut self) -> bool {
        self.breaker.as_mut().is_some_and(Breaker::begin_canary)
    }

    pub(crate) fn finish_canary(&mut self, verdict: Option<Verdict>) {
        self.breaker.iter_mut().for_each(|breaker| breaker.finish_canary(verdict));
    }

    pub(crate) fn reconfigure(&mut self, old: &GuardSettings, new: &GuardSettings) {
        if (new.max_concurrent, new.target_latency) != (old.max_concurrent, old.target_latency) {
            self.limit.reconfigure(new);
            self.slots.set_limit(self.limit.get());
        }
        if new.rate != old.rate {
            (self.rate, self.spare_tokens) = (new.rate.map(Throttle::smooth), 0);
        }
        if new.breaker != old.breaker {
            self.breaker = new.breaker.map(|it| Breaker::new(it).after_calls(self.last_call));
        }
        self.max_waiters = new.max_waiters;
        self.dispatch();
    }

    pub(crate) fn breaker_refuses(&self, request: Request) -> bool {
        let outer = request.lender.map(|lender| lender.pass);
        request.class != Class::Urgent
            && self.breaker.as_ref().is_some_and(|breaker| breaker.refuses(outer))
    }

    pub(crate) fn snapshot(&self) -> GuardSnapshot {
        GuardSnapshot {
            running: self.slots.taken(),
            limit: self.limit.get().get(),
            limit_on_demand: self.limit.on_demand().get(),
            share: self.limit.share(),
            waiting: self.queue.len(),
            breaker: self.breaker.as_ref().map_or(BreakerState::Closed, Breaker::state),
        }
    }

    fn dispatch(&mut self) {
        self.answer_waiters();
        let (running, waiting) = (self.slots.taken(), self.queue.len());
        self.demand.iter_mut().for_each(|meter| meter.note(running, waiting));
    }

    /// Answers waiters in order, until none has a slot or the first must wait for a token.
    fn answer_waiters(&mut self) {
        let previous_timekeeper = self.timekeeper.take();
        while let Some(ticket) = self.first_with_a_slot() {
            let Waiter { request, deadline, .. } = *self.queue.get(ticket);
            let Some(slot) = self.slots.vacancy(request.lending_call()) else { return };
            let answer = if self.breaker_refuses(request) {
                Err(Refusal::BreakerOpen)
            } else {
                match self.take_token() {
                    Ok(()) => {
                        self.queue.note_served(ticket);
                        Ok(self.grant(ticket, slot))
                    }
                    Err(token_at) if token_at > deadline => Err(Refusal::RateLimited),
                    Err(token_at) => {
                        self.timekeeper = Some((ticket, token_at));
                        if self.timekeeper != previous_timekeeper {
                            self.queue.get(ticket).wake.notify_one();
                        }
                        return;
                    }
                }
            };
            self.decide(ticket, answer);
        }
    }

    fn first_with_a_slot(&self) -> Option<Ticket> {
        match self.slots.vacancy(None) {
            Some(_) => self.queue.next(),
            None => self.queue.next_borrower(|lender| self.slots.can_lend(lender)),
        }
    }

    fn take_token(&mut self) -> Result<(), Instant> {
        match &self.rate {
            Some(rate) if self.spare_tokens == 0 => rate.take_token(),
            _ => {
                self.spare_tokens = self.spare_tokens.saturating_sub(1);
                Ok(())
            }
        }
    }

    fn next_ticket(&mut self, class: Class) -> Ticket {
        self.last_call += 1;
        Ticket { class, call: self.last_call }
    }

    fn grant(&mut self, ticket: Ticket, slot: Slot) -> Grant {
        self.slots.occupy(ticket.call, slot);
        let breaker = self.breaker.as_mut().filter(|_| ticket.class != Class::Urgent);
        let pass = breaker.map(Breaker::admit).unwrap_or_default();
        Grant { ticket, pass, at: Instant::now(), source: ticket.call }
    }

    fn decide(&mut self, ticket: Ticket, answer: Result<Grant, Refusal>) {
        if let Some(waiter) = self.queue.remove(ticket) {
            self.decided.insert(ticket, answer);
            waiter.wake.notify_one();
        }
    }
}
