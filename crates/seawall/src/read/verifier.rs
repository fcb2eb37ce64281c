//! Finding the entries that an `invalidate` should have removed.
//!
//! An entry that differs from a load proves nothing: its invalidation may be on the way, or the
//! loader may give another value each time. So it becomes a *suspect*. If that very entry is still
//! served when every invalidation has had its time, a second load decides.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{Extent, Scope};
use seawall_l1::KeyId;
use seawall_policy::Moment;
use tokio::sync::Notify;

use super::leader::Compared;
use super::origin::{Basis, LoadedRow};
use super::{Context, LocalLevel, Outcome};
use crate::key::text_of;
use crate::observe::{ShadowResult, Verdict};
use crate::write::{RecordCache, Writer};
use crate::{Key, Source, ThreadSafe};

/// A confirmed write reaches every instance within 3 s. The writer has a second more to make it.
const TIME_TO_INVALIDATE: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A suspect that has had no second load this long after it fell due is dropped.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const MAX_SAMPLES: usize = 256;
const MAX_SUSPECTS: usize = 256;
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Verifier<K, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    local: Arc<LocalLevel<V>>,
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    state: Mutex<State<K, V>>,
    added: Notify,
}

struct State<K, V> {
    /// Hits that wait to be verified.
    samples: VecDeque<(K, KeyId)>,
    /// Their keys, and those of the verifications that are running.
    busy: HashSet<KeyId>,
    suspects: BTreeMap<KeyId, Suspect<K, V>>,
    warn_from: Moment,
}

struct Suspect<K, V> {
    key: K,
    /// What the first load found.
    loaded: Option<Arc<V>>,
    /// The entry was loaded before this, and one that replaces it is loaded later.
    seen_at: Moment,
    /// L1's count of gaps in the subscription, then.
    gaps: u32,
    due: Moment,
    next_try: Moment,
}

impl<K: Key + Clone, V: ThreadSafe> Verifier<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        local: Arc<LocalLevel<V>>,
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
    ) -> Self {
        let (samples, busy, suspects) = Default::default();
        let state = Mutex::new(State { samples, busy, suspects, warn_from: Moment::PAST });
        Self { context, local, writer, record, state, added: Notify::new() }
    }

    /// Asks for a hit's entry to be verified, unless too many wait already.
    pub(super) fn sample(&self, key: &K, id: &KeyId) {
        let State { samples, busy, suspects, .. } = &mut *self.state.lock();
        if samples.len() < MAX_SAMPLES && !suspects.contains_key(id) && busy.insert(id.clone()) {
            samples.push_back((key.clone(), id.clone()));
            self.added.notify_one();
        }
    }

    /// Waits until there is a sample or a suspect, and gives up on the suspects that are overdue.
    pub(crate) async fn wait_for_any(&self) {
        let is_idle = || {
            let (now, State { samples, suspects, .. }) =
                (self.local.now(), &mut *self.state.lock());
            let overdue = suspects.extract_if(.., |_, it| now > it.due + GIVE_UP_AFTER);
            overdue.for_each(|_| self.context.counters.count_verdict(Verdict::Raced));
            samples.is_empty() && suspects.is_empty()
        };
        while is_idle() {
            self.added.notified().await;
        }
    }

    /// The next key to verify, if there is one and `find_room` gives a place for it. The caller
    /// reports when it is [`done`](Self::done).
    pub(crate) fn next<R>(&self, find_room: impl FnOnce() -> Option<R>) -> Option<(K, KeyId, R)> {
        let now = self.local.now();
        let State { samples, busy, suspects, .. } = &mut *self.state.lock();
        // Without a loader of the keyspace, only the next read in shadow mode can decide.
        let can_load = self.context.functions.can_load();
        let due = suspects.iter().find(|(id, it)| now >= it.next_try && !busy.contains(*id));
        if !can_load || due.is_none() && samples.is_empty() {
            return None;
        }
        let room = find_room()?;
        let due = due.map(|(id, suspect)| (suspect.key.clone(), id.clone()));
        let (key, id) = due.or_else(|| samples.pop_front())?;
        busy.insert(id.clone());
        Some((key, id, room))
    }

    pub(crate) fn done(&self, id: &KeyId, outcome: &Outcome<V>) {
        let (now, mut state) = (self.local.now(), self.state.lock());
        state.busy.remove(id);
        let Some(suspect) = state.suspects.get_mut(id).filter(|it| now >= it.due) else { return };
        suspect.next_try = now + RETRY_AFTER;
        // The cache has no entry any more.
        if let Outcome::Passed = outcome {
            state.suspects.remove(id);
            self.context.counters.count_verdict(Verdict::Raced);
        }
    }

    /// Holds a flight's load against what the cache would have served, if the flight compares.
    pub(super) fn compare(&self, (leader, loaded): &LoadedRow<K, V>) {
        let Some(Compared { found, at }) = leader.compared() else { return };
        let matches = self.are_equal(&found.entry.value, loaded);
        let result = if matches { ShadowResult::Hit } else { ShadowResult::Mismatch };
        leader.state().note_shadow(result);
        // A row that the filter hides is the audit's matter, and a load that was made from a
        // fallback or an unchecked entry is no better a witness than the cache.
        let is_witness = leader.state().read(|progress| progress.basis) == Basis::Checked;
        let can_compare = self.context.functions.provided().comparison;
        if found.source == Source::Filter || !is_witness || !can_compare {
            return;
        }

        let (id, mut state) = (leader.id(), self.state.lock());
        if state.suspects.get(id).is_some_and(|suspect| *at < suspect.due) {
            return;
        }
        let earlier = state.suspects.remove(id);
        drop(state);
        let verdict = match earlier {
            None if matches => Verdict::Matched,
            None => return self.suspect(leader.key(), id, loaded, *at),
            Some(it) if matches || found.entry.life.loaded_at > it.seen_at => Verdict::Raced,
            Some(it) if self.gaps_if_sound() != Some(it.gaps) => Verdict::Raced,
            Some(it) if self.are_equal(&it.loaded, loaded) => Verdict::Stale,
            Some(_) => Verdict::Unstable,
        };
        self.context.counters.count_verdict(verdict);
        if verdict == Verdict::Stale {
            self.heal(id);
        }
    }

    fn suspect(&self, key: &K, id: &[u8], loaded: &Option<Arc<V>>, seen_at: Moment) {
        let Some(gaps) = self.gaps_if_sound() else {
            return self.context.counters.count_verdict(Verdict::Raced);
        };
        let tags_lag =
            self.context.functions.tags.as_ref().and_then(|_| self.writer.lag_in(&Scope::Tags));
        let lag = self.record.replica_lag().max(tags_lag.unwrap_or_default());
        let due = self.local.now() + TIME_TO_INVALIDATE + lag;
        let (key, loaded, mut state) = (key.clone(), loaded.clone(), self.state.lock());
        if state.suspects.len() < MAX_SUSPECTS {
            let suspect = Suspect { key, loaded, seen_at, gaps, due, next_try: due };
            state.suspects.entry(id.into()).or_insert(suspect);
            self.added.notify_one();
        }
    }

    /// L1's count of gaps, unless trouble that this instance can see may be holding up writes.
    fn gaps_if_sound(&self) -> Option<u32> {
        let (l1, nodes) = (self.local.l1(), self.writer.l2().map(|l2| l2.redis().health()));
        let is_sound = self.local.now() < l1.trust().live_until()
            && nodes.iter().flatten().all(|node| node.reachable && node.writable)
            && self.writer.journal().depth() == 0;
        is_sound.then(|| l1.gaps())
    }

    fn heal(&self, id: &[u8]) {
        let (Context { name: keyspace, env, .. }, now) = (&*self.context, self.local.now());
        if now >= self.state.lock().warn_from {
            self.state.lock().warn_from = now + WARN_EVERY;
            let key = env.spans().key_if_traced(id);
            tracing::warn!(keyspace, key, "an entry was stale: a write has not invalidated it");
        }
        let (writer, change) =
            (self.writer.clone(), self.record.change(Extent::Named(vec![text_of(id)])));
        env.spawn(async move { writer.write([change]).await });
    }

    fn are_equal(&self, a: &Option<Arc<V>>, b: &Option<Arc<V>>) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
        let byte_counts = |value: &V| {
            let mut counts = [0usize; 256];
            let encoded =
                self.context.functions.encoding.encode(self.context.settings().codec, value)?;
            encoded.into_iter().for_each(|byte| counts[usize::from(byte)] += 1);
            Some(counts)
        };
        match self.context.functions.is_equal {
            Some(is_equal) => is_equal(a, b),
            None => byte_counts(a) == byte_counts(b),
        }
    }
}
