//! Turning a loaded value into an entry, and storing it if its lease still stands (rule 1).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use seawall_l1::Entry;
use seawall_l2_redis::{Body, Lease, LeaseUpdate, Tagged};
use seawall_policy::jittered;

use super::{Found, Job};
use crate::client::MAX_TAG_BYTES;
use crate::key::name_of;
use crate::keyspace::Core;
use crate::{Key, Source, Value};

const MAX_TAGS: usize = 256;

/// A value or an absence, ready to be stored.
pub(crate) struct Draft<V> {
    entry: Entry<V>,
    pub(crate) keep: Result<Encoded, Unfit>,
}

impl<V> Draft<V> {
    pub(super) fn found(&self) -> Found<V> {
        Found { entry: self.entry.clone(), source: Source::Origin }
    }
}

pub(crate) struct Encoded {
    payload: Option<Bytes>,
    tags: Option<Vec<Arc<str>>>,
    load_time: Duration,
}

/// Why a value is not cached.
pub(crate) enum Unfit {
    NoLifetime,
    TooLarge,
    Unencodable,
}

/// What an entry weighs in L1.
pub(super) fn size(key: &[u8], payload: Option<&[u8]>) -> u32 {
    u32::try_from(key.len() + payload.map_or(0, <[u8]>::len)).unwrap_or(u32::MAX)
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(crate) fn draft(
        &self,
        key: &K,
        id: &[u8],
        value: Option<Arc<V>>,
        load_time: Duration,
    ) -> Draft<V> {
        let ttl = match (&value, &self.functions.ttl_for) {
            (None, _) => self.settings.absent_ttl(),
            (Some(_), None) => self.settings.ttl,
            (Some(value), Some(ttl_for)) => ttl_for(key, value),
        };
        let tags = self.functions.tags.as_ref().map(|tags| tags(key, value.as_deref()));
        let tags: Option<Vec<_>> = tags.map(|tags| tags.iter().map(name_of).collect());
        let names = tags.as_deref().unwrap_or_default();
        let too_many = names.len() > MAX_TAGS || names.iter().any(|tag| tag.len() > MAX_TAG_BYTES);
        let encode = |value: &V| match self.settings.codec.encode(value) {
            None => Err(Unfit::Unencodable),
            Some(bytes) if bytes.len() > self.settings.max_value_bytes => Err(Unfit::TooLarge),
            Some(bytes) => Ok(Bytes::from(bytes)),
        };
        let payload = match ttl < Duration::from_millis(1) {
            true => Err(Unfit::NoLifetime),
            false if too_many => Err(Unfit::TooLarge),
            false => value.as_deref().map(encode).transpose(),
        };

        let span = payload.as_ref().map(|_| jittered(ttl, self.jitter, fastrand::f64()));
        let entry = Entry {
            value,
            life: self.expiry.life(self.hub.clock.now(), span.unwrap_or_default(), load_time),
            tags: self.hub.trust.tags(names),
            bytes: payload.as_ref().map_or(0, |payload| size(id, payload.as_deref())),
        };
        Draft { entry, keep: payload.map(|payload| Encoded { payload, tags, load_time }) }
    }

    /// Answers a load's waiters. Returns the job if it has a lease to settle, which they need not
    /// wait for.
    pub(super) fn deliver(
        &self,
        mut job: Job<K, V>,
        draft: Draft<V>,
    ) -> Option<(Job<K, V>, Draft<V>)> {
        if let Err(Unfit::TooLarge | Unfit::Unencodable) = draft.keep {
            self.counters.uncacheable_loads.add();
            if self.counters.uncacheable_loads.get() == 1 {
                let keyspace = &self.name;
                tracing::warn!(keyspace, "a value is too large to cache, or cannot be encoded");
            }
        }
        let found = draft.found();
        if job.caches && (job.lease.is_none() || draft.keep.is_err()) {
            // What cannot be cached still replaces what was.
            self.l1.fill(
                &job.flight,
                draft.keep.is_ok().then(|| found.entry.clone()),
                job.checked_at,
            );
        }
        if job.lease.is_none() {
            job.answer(found);
            return None;
        }
        job.errand = Some(self.hub.errands.token());
        job.announce(found);
        Some((job, draft))
    }

    /// Settles each job's lease, and fills L1 unless Redis says that the lease was gone.
    pub(crate) async fn commit(&self, mut drafts: Vec<(Job<K, V>, Draft<V>)>) {
        let mut settlements = Vec::new();
        let mut leased = Vec::with_capacity(drafts.len());
        for (job, draft) in &mut drafts {
            let settlement = job.lease.take().map(|lease| self.settlement(&lease, job, draft));
            leased.push(settlement.is_some());
            settlements.extend(settlement);
        }
        let asked_at = self.hub.clock.now();
        let mut results = match self.hub.l2.as_ref().filter(|_| !settlements.is_empty()) {
            Some(l2) => l2.entries().update_leases(settlements).await.into_iter(),
            None => Vec::new().into_iter(),
        };

        for ((job, draft), leased) in drafts.into_iter().zip(leased) {
            let entry = draft.keep.is_ok().then_some(draft.entry);
            match if leased { results.next() } else { None } {
                Some(Ok(false)) => self.counters.refused_commits.add(),
                Some(Ok(true)) => self.l1.fill(&job.flight, entry, asked_at),
                // Without Redis, L1 has to carry the key, and rule 5 guards the fill.
                Some(Err(_)) | None => self.l1.fill(&job.flight, entry, job.checked_at),
            }
            job.pass();
        }
    }

    fn settlement(&self, lease: &Lease, job: &Job<K, V>, draft: &Draft<V>) -> LeaseUpdate {
        let (Ok(encoded), Some(spot)) = (&draft.keep, &job.spot) else { return lease.discard() };
        let tagged = match (&encoded.tags, job.tag_mark) {
            (Some(names), Some(mark)) => Some(Tagged { mark, names: names.clone() }),
            (Some(_), None) => return lease.discard(),
            (None, _) => None,
        };
        let stale_window = match draft.entry.value {
            Some(_) => self.expiry.stale_window(),
            None if self.absences.admit() => Duration::ZERO,
            None => return lease.discard(),
        };
        let (life, now) = (draft.entry.life, self.hub.clock.now());
        let body = Body {
            stamp: spot.stamp,
            life: life.fresh_until.since(life.loaded_at),
            load_time: encoded.load_time,
            tagged,
            payload: encoded.payload.clone(),
        };
        let keep = life.fresh_until.since(now).saturating_add(stale_window);
        lease.store(&spot.name, &body, now.since(life.loaded_at), keep)
    }
}
