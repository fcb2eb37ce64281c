//! A read's first look in Redis, which needs no flight. A fresh entry answers the read and fills L1.
//! Anything else goes to the flight that the read then leads, so that Redis is not asked twice.
//!
//! A key has one such lookup at a time. A second reader starts a flight, which all later ones share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use seawall_l1::{Dependencies, KeyId};
use seawall_policy::Moment;
use tokio::sync::oneshot;
use tracing::Span;

use super::call::{Read, Start};
use super::context::Context;
use super::fetcher::{Fetched, Fetcher};
use super::flight::{FlightState, Found, Route};
use super::freshness::Freshness;
use super::leader::Leader;
use super::local::LocalLevel;
use super::lookup::CacheLookup;
use super::nested::Nesting;
use super::request::Finding;
use super::shared::{L2Read, SharedLevel};
use crate::Source;
use crate::answer::Answer;
use crate::key::AnyKey;
use crate::log::Assurance;

/// A reply that its caller has left for longer is not used. The mirror remembers a write for only 30 s, and a
/// failure of Redis may be over.
const LONGEST_UNREAD: Duration = Duration::from_secs(5);

type Lookup<'a> = seawall_l1::Lookup<'a, FlightState>;

pub(crate) struct FirstLookup {
    context: Arc<Context>,
    freshness: Freshness,
    local: Arc<LocalLevel>,
    shared: Arc<SharedLevel>,
    lookup: Arc<CacheLookup>,
    fetcher: Arc<Fetcher>,
}

/// A lookup that has yet to hear from Redis.
pub(super) struct Begun<'a> {
    lookup: Lookup<'a>,
    id: KeyId,
    nesting: Option<Nesting>,
    assurance: Assurance,
}

/// A lookup that did not answer its read.
pub(super) struct Looked<'a> {
    lookup: Lookup<'a>,
    /// `None` if a flight must ask again, as when the key has moved to another node.
    finding: Option<Box<Finding>>,
}

impl FirstLookup {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        shared: Arc<SharedLevel>,
        lookup: Arc<CacheLookup>,
    ) -> Self {
        let fetcher = Arc::new(Fetcher::new(Arc::clone(&context), Arc::clone(&shared)));
        Self {
            freshness: Freshness::new(Arc::clone(&context)),
            context,
            local,
            shared,
            lookup,
            fetcher,
        }
    }

    /// `None` unless the read's next step is a plain `GET` of its entry. Large values are left to flights, since
    /// each read of a group would wait for the others' bytes.
    pub(super) fn begin(&self, read: &mut Read, assurance: Assurance) -> Option<Begun<'_>> {
        let is_plain = read.route == Route::ThroughCache
            && self.shared.l2().is_some()
            && self.shared.has_small_values()
            && self.freshness.accepts(assurance);
        let id = is_plain.then(|| self.context.validate(&read.key).ok())??;
        let is_private = read.loader.is_some() && self.freshness.may_be_in_transaction(&id);
        if is_private || self.lookup.is_hot(read.miss.hash, &id) {
            return None;
        }
        // Whatever opens the key or begins a bypass after this point voids the lookup.
        let (l1, miss) = (self.local.l1(), &read.miss);
        let lookup = l1.begin_lookup(&id, miss)?;
        let is_in_l1 = (miss.held.is_some() || l1.has_changed_since(miss)) && {
            let now = self.local.now();
            let held = l1.probe(&id, now, assurance.is_current()).held;
            self.lookup.servable(&id, held.as_ref(), now).is_some()
        };
        if is_in_l1 || self.local.is_open(&id) || self.local.is_bypassed() {
            return None;
        }
        let nesting = Nesting::current();
        nesting.iter().for_each(|nesting| nesting.chain().note_read());
        nesting
            .iter()
            .filter_map(Nesting::tracker)
            .for_each(|it| it.begin_read(&self.context, &id));
        read.loader.iter().for_each(|_| self.context.note_loader());
        // L1 must be asked again after the wait.
        (read.miss.held, read.miss.is_current) = (None, false);
        Some(Begun { lookup, id, nesting, assurance })
    }

    /// Asks Redis for one read, and also returns the read's span.
    pub(super) fn ask(
        &self,
        begun: &Begun<'_>,
        start: Start,
    ) -> (oneshot::Receiver<Fetched>, Span) {
        let span =
            self.context.env.spans().flight(&self.context.name, true, [&begun.id[..]].into_iter());
        (self.fetcher.fetch(begun.id.clone(), start, span.clone()), span)
    }

    /// Asks Redis for those keys of a batch that have a lookup. There is a reply for each, or none at all.
    pub(super) async fn ask_all(
        &self,
        begun: &[Option<Begun<'_>>],
        start: Start,
    ) -> (Vec<Fetched>, Option<Span>) {
        let ids = Vec::from_iter(begun.iter().flatten().map(|it| it.id.clone()));
        if ids.is_empty() {
            return (Vec::new(), None);
        }
        let span =
            self.context.env.spans().flight(&self.context.name, true, ids.iter().map(|id| &id[..]));
        (self.fetcher.fetch_all(ids, start, span.clone()).await, Some(span))
    }

    /// Decodes the reply, and answers the read if the entry needs nothing more.
    pub(super) fn end<'a>(
        &self,
        begun: Begun<'a>,
        key: &AnyKey,
        reply: Option<Fetched>,
    ) -> Result<Answer, Looked<'a>> {
        let Begun { lookup, id, nesting, assurance } = begun;
        let now = self.local.now();
        let Some(Fetched { entry, asked_at, .. }) =
            reply.filter(|it| now < it.arrived_at + LONGEST_UNREAD)
        else {
            return Err(Looked { lookup, finding: None });
        };
        let read = entry.map(|(at, raw)| (self.shared.open(&at, &raw, asked_at), at));
        let read = match read {
            Ok((mut read, at)) => match self.shared.test(&at, &mut read) {
                true => self.shared.unless_write_was_lost(&at, read).map(|read| (read, at, true)),
                false => Ok((read, at, false)),
            },
            Err(why) => Err(why),
        };
        let entry = match read {
            Ok((L2Read { found: Some((entry, _)), .. }, _, true))
                if !self.lookup.is_due(&id, &entry, now) =>
            {
                entry
            }
            read => {
                let finding = Finding { read: read.map(|(read, at, _)| (at, read)), asked_at };
                return Err(Looked { lookup, finding: Some(Box::new(finding)) });
            }
        };
        // A `weigher` that panics does so again in a flight, which turns that into an error.
        let Ok(entry) = catch_unwind(AssertUnwindSafe(|| self.lookup.accept(key, entry))) else {
            return Err(Looked { lookup, finding: None });
        };
        self.local.l1().fill_after(lookup, &id, &entry, asked_at);
        Ok(self.conclude(Found::new(entry, Source::L2), (&id, nesting), now, assurance))
    }

    fn conclude(
        &self,
        found: Found,
        (id, nesting): (&[u8], Option<Nesting>),
        now: Moment,
        assurance: Assurance,
    ) -> Answer {
        let answer = found.answer(now, assurance);
        nesting
            .iter()
            .filter_map(Nesting::tracker)
            .for_each(|it| it.end_read(&self.context, id, Some(&answer)));
        self.context.counters.count_answer(&answer);
        answer
    }
}

impl Looked<'_> {
    /// Gives the finding to the flight that the read has just started, unless something has outdated it.
    pub(super) fn hand_to(self, leader: &mut Leader, local: &LocalLevel) {
        let is_wanted = leader.request.is_awaited()
            && leader.route() == Route::ThroughCache
            && leader.is_cached();
        let stands = |finding: &Finding| {
            // A failure stands in any case, so that it costs the read one timeout at most.
            let Ok((_, read)) = &finding.read else { return true };
            let none = Dependencies::default();
            let dependencies = read.found.as_ref().map_or(&none, |(entry, _)| &entry.dependencies);
            local.l1().is_continued_by(self.lookup, leader.flight(), dependencies)
        };
        leader.request.finding = self.finding.filter(|finding| is_wanted && stands(finding));
    }
}
