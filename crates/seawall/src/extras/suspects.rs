//! Finding the entries that an `invalidate` should have removed, by comparing them with loads.
//!
//! An entry that differs from a load proves nothing: its invalidation may be on the way, or the
//! loader may give another value each time. So it becomes a *suspect*. If that very entry is still
//! served when every invalidation has had its time, a second load decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::Scope;
use seawall_l1::{AnyValue, KeyId};
use seawall_policy::Moment;

use crate::Source;
use crate::answer::InputTrust;
use crate::env::Timer;
use crate::key::AnyKey;
use crate::observe::Verdict;
use crate::read::{Context, Found, Functions, LocalLevel};

/// Another program's notice reaches every instance within 3 s. The writer has a second more to make it.
const TIME_TO_INVALIDATE: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A suspect that has had no second load this long after it fell due is dropped.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 256;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// What the cache had for a key, and what a load found afterwards.
pub(super) struct Comparison<'a> {
    pub(super) key: &'a AnyKey,
    pub(super) id: &'a [u8],
    pub(super) cached: &'a Found,
    /// When the cache had that.
    pub(super) cached_at: Moment,
    pub(super) loaded: &'a Option<AnyValue>,
    /// What the loader made it from.
    pub(super) inputs: InputTrust,
}

pub(crate) struct Suspects {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    suspects: Mutex<BTreeMap<KeyId, Suspect>>,
    warn_from: Mutex<Moment>,
    /// That of the job which makes the second loads.
    timer: Timer,
}

struct Suspect {
    key: AnyKey,
    /// What the first load found.
    loaded: Option<AnyValue>,
    /// The entry was loaded before this, and one that replaces it is loaded later.
    seen_at: Moment,
    /// L1's count of gaps, then.
    gaps: u32,
    due: Moment,
    next_try: Moment,
}

impl Suspects {
    pub(crate) fn new(context: Arc<Context>, local: Arc<LocalLevel>) -> Self {
        let timer = context.env.timers().timer();
        Self {
            context,
            local,
            suspects: Mutex::default(),
            warn_from: Mutex::new(Moment::PAST),
            timer,
        }
    }

    pub(super) fn timer(&self) -> &Timer {
        &self.timer
    }

    pub(super) fn contains(&self, id: &[u8]) -> bool {
        self.suspects.lock().contains_key(id)
    }

    /// Says whether the two are equal, and counts a verdict if they allow one.
    pub(super) fn compare(&self, it: Comparison<'_>) -> bool {
        let matches = self.are_equal(&it.cached.entry.value, it.loaded);
        // A row that the filter hides is the audit's matter, and a load that was made from a
        // fallback or an unchecked entry is no better a witness than the cache.
        let can_judge = it.cached.source != Source::Filter
            && it.inputs == InputTrust::Checked
            && self.context.provided().comparison;
        if let Some(verdict) = can_judge.then(|| self.judge(&it, matches)).flatten() {
            self.context.counters.count_verdict(verdict);
            if verdict == Verdict::Stale {
                self.heal(it.id);
            }
        }
        matches
    }

    /// A suspect that is due for its second load, among those whose keys are `free`.
    pub(super) fn next_due(&self, is_free: impl Fn(&KeyId) -> bool) -> Option<(AnyKey, KeyId)> {
        let (now, suspects) = (self.local.now(), self.suspects.lock());
        let (id, suspect) = suspects.iter().find(|(id, it)| now >= it.next_try && is_free(id))?;
        Some((suspect.key.clone(), id.clone()))
    }

    /// The cache has been asked about the key. If no verdict follows, a suspect gets another try.
    pub(super) fn note_second_look(&self, id: &[u8], is_still_cached: bool) {
        let (now, mut suspects) = (self.local.now(), self.suspects.lock());
        let Some(suspect) = suspects.get_mut(id).filter(|it| now >= it.due) else { return };
        suspect.next_try = now + RETRY_AFTER;
        if !is_still_cached {
            suspects.remove(id);
            self.context.counters.count_verdict(Verdict::Raced);
        }
    }

    /// Gives up on the suspects that are overdue, and says when the first of the others needs a look.
    pub(super) fn tidy(&self) -> Option<Moment> {
        let (now, mut suspects) = (self.local.now(), self.suspects.lock());
        for _overdue in suspects.extract_if(.., |_, it| now >= it.due + GIVE_UP_AFTER) {
            self.context.counters.count_verdict(Verdict::Raced);
        }
        // Without a loader of the keyspace, only the next read in shadow mode can decide.
        let can_load = self.context.functions.can_load();
        suspects
            .values()
            .map(|it| if can_load { it.next_try } else { it.due + GIVE_UP_AFTER })
            .min()
    }

    /// `None` while the entry is a suspect.
    fn judge(&self, it: &Comparison<'_>, matches: bool) -> Option<Verdict> {
        let mut suspects = self.suspects.lock();
        if suspects.get(it.id).is_some_and(|suspect| it.cached_at < suspect.due) {
            return None;
        }
        let earlier = suspects.remove(it.id);
        drop(suspects);
        Some(match earlier {
            None if matches => Verdict::Matched,
            None => match self.gaps_if_sound() {
                Some(gaps) => {
                    self.suspect(it, gaps);
                    return None;
                }
                None => Verdict::Raced,
            },
            Some(first) if matches || it.cached.entry.life.loaded_at > first.seen_at => {
                Verdict::Raced
            }
            Some(first) if self.gaps_if_sound() != Some(first.gaps) => Verdict::Raced,
            Some(first) if self.are_equal(&first.loaded, it.loaded) => Verdict::Stale,
            Some(_) => Verdict::Unstable,
        })
    }

    fn suspect(&self, it: &Comparison<'_>, gaps: u32) {
        let Context { writer, record, functions, .. } = &*self.context;
        let tags_lag = functions.tags.as_ref().and_then(|_| writer.steps().lag_in(&Scope::Tags));
        let lag = record.replica_lag().max(tags_lag.unwrap_or_default());
        let due = self.local.now() + TIME_TO_INVALIDATE + lag;
        let (key, loaded, mut suspects) = (it.key.clone(), it.loaded.clone(), self.suspects.lock());
        if suspects.len() < MAX_SUSPECTS {
            let suspect = Suspect { key, loaded, seen_at: it.cached_at, gaps, due, next_try: due };
            suspects.entry(it.id.into()).or_insert(suspect);
            self.timer.wake();
        }
    }

    /// L1's count of gaps, unless trouble that this instance can see may be holding up writes.
    fn gaps_if_sound(&self) -> Option<u32> {
        let (l1, writer) = (self.local.l1(), &self.context.writer);
        let is_sound = writer.log().standing.log_vouches()
            && writer.backend().is_writable()
            && writer.journal().depth() == 0;
        is_sound.then(|| l1.gaps())
    }

    fn heal(&self, id: &[u8]) {
        let (Context { name: keyspace, env, writer, record, .. }, now) =
            (&*self.context, self.local.now());
        if now >= *self.warn_from.lock() {
            *self.warn_from.lock() = now + WARN_EVERY;
            let key = env.spans().key_if_traced(id);
            tracing::warn!(keyspace, key, "an entry was stale: a write has not invalidated it");
        }
        writer.submit_in_background(record.change_of(id));
    }

    fn are_equal(&self, a: &Option<AnyValue>, b: &Option<AnyValue>) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
        let Context { functions: Functions { is_equal, encoding, .. }, writer, .. } =
            &*self.context;
        let are_equal = |a: &AnyValue, b: &AnyValue| {
            is_equal.map_or_else(|| encoding.are_equal(a, b), |equal| equal(a, b))
        };
        let as_stored = |value| encoding.round_trip(self.context.settings().codec, value);
        are_equal(a, b)
            || writer.l2().is_some()
                && as_stored(a).zip(as_stored(b)).as_ref().is_some_and(|(a, b)| are_equal(a, b))
    }
}
