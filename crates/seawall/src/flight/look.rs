//! Looking in Redis, and telling an entry that counts from one that does not.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use seawall_invalidation::{Checkpoint, Scope};
use seawall_l1::Entry;
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{Body, Content, L2, Raw, Record, Stamp};
use seawall_policy::{Evidence, Moment};

use super::{Found, Job};
use crate::keyspace::Core;
use crate::{Key, Source, Value};

/// A key's entry in Redis, and what it must match.
#[derive(Clone)]
pub(crate) struct Spot {
    pub(super) name: Bytes,
    pub(super) stamp: Stamp,
    /// Taken before the journal was asked about the key.
    began: Checkpoint,
}

/// What Redis had for a key.
pub(super) struct Sighting<V> {
    /// The entry, if it is valid, and its stored form.
    pub(super) found: Option<(Entry<V>, Body)>,
    /// Another load holds the lease.
    pub(super) leased: bool,
    pub(super) fingerprint: Bytes,
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// Finds each job's place in Redis. It comes after the flight's ticket and before its load, so
    /// a clear at any time voids the one or changes the generation in the other.
    pub(crate) async fn locate(&self, jobs: &mut [Job<K, V>]) {
        let Some(l2) = self.hub.l2.as_ref().filter(|_| jobs.iter().any(|job| job.caches)) else {
            return;
        };
        let began = self.hub.journal.checkpoint();
        let unblocked: Vec<_> = jobs.iter().map(|job| !self.is_blocked(job.id())).collect();
        let record = self.space.record_for_read(l2).await;
        for (job, unblocked) in jobs.iter_mut().zip(unblocked).filter(|(job, _)| job.caches) {
            match record.as_ref().filter(|_| unblocked) {
                Some(record) => job.spot = Some(self.spot(job.id(), record, began)),
                None => job.cut_off(),
            }
        }
    }

    /// Answers the jobs that the cache can answer, and returns those that need a load.
    pub(super) async fn look(&self, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
        let Some(l2) = &self.hub.l2 else {
            return jobs.into_iter().filter_map(|job| self.weigh(job, None)).collect();
        };
        if self.copies.is_empty() {
            return self.look_at_primaries(l2, jobs).await;
        }
        let (mut hot, mut cold) = (Vec::new(), Vec::new());
        for job in jobs {
            match self.pick_copy(l2, &job) {
                Some(copy) => hot.push(self.look_at_copy(l2, job, copy)),
                None => cold.push(job),
            }
        }
        let (hot, mut missing) =
            Box::pin(join(join_all(hot), self.look_at_primaries(l2, cold))).await;
        missing.extend(hot.into_iter().flatten());
        missing
    }

    async fn look_at_primaries(&self, l2: &L2, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
        let spots: Vec<_> = jobs.iter().filter_map(|job| job.spot.as_ref()).collect();
        let asked_at = self.hub.clock.now();
        let raws =
            l2.entries().read_all(spots.iter().map(|spot| spot.name.clone()).collect()).await;
        let mut sightings =
            self.examine(l2, spots.into_iter().zip(raws), asked_at).await.into_iter();
        let weigh = |mut job: Job<K, V>| {
            let sighting = job.spot.as_ref().and_then(|_| sightings.next()).flatten();
            job.checked_at = asked_at;
            self.weigh(job, sighting)
        };
        jobs.into_iter().filter_map(weigh).collect()
    }

    /// Reads the key without a flight. If Redis does not answer, L1's unverified entry has to do.
    pub(crate) async fn peek_shared(&self, id: &[u8]) -> Option<Found<V>> {
        let l2 = self.hub.l2.as_ref().filter(|_| !self.is_bypassed())?;
        let (began, now) = (self.hub.journal.checkpoint(), self.hub.clock.now());
        let mut sighting = None;
        if !self.is_blocked(id)
            && let Some(record) = self.space.record_for_read(l2).await
        {
            let spot = self.spot(id, &record, began);
            sighting = self.look_at(l2, &spot, spot.name.clone()).await;
        }
        let (found, evidence) = match sighting {
            Some(sighting) => {
                (Found { entry: sighting.found?.0, source: Source::L2 }, Evidence::Checked)
            }
            None => self.standing(&self.l1.probe(id, now).held?, true),
        };
        (now < self.terms(&found, evidence).serve_until).then_some(found)
    }

    /// Reads one Redis key, the primary of `spot` or a copy of it.
    pub(super) async fn look_at(&self, l2: &L2, spot: &Spot, name: Bytes) -> Option<Sighting<V>> {
        let asked_at = self.hub.clock.now();
        let raw = l2.entries().read(name).await;
        self.examine(l2, [(spot, raw)], asked_at).await.pop().flatten()
    }

    /// Opens what Redis returned, and checks its tags. `None` where Redis failed.
    pub(super) async fn examine<'a>(
        &self,
        l2: &L2,
        reads: impl IntoIterator<Item = (&'a Spot, Result<Raw, Fault>)>,
        asked_at: Moment,
    ) -> Vec<Option<Sighting<V>>> {
        let mut began = None;
        let sight = |(spot, raw): (&Spot, Result<Raw, Fault>)| {
            // A new server may have what the journal had not yet been told to distrust.
            let raw = raw.ok().filter(|_| !self.hub.journal.server_changed_since(spot.began))?;
            began = Some(spot.began);
            let (leased, fingerprint) = (raw.lease_left().is_some(), raw.fingerprint());
            Some(Sighting { found: self.open(spot, &raw, asked_at), leased, fingerprint })
        };
        let mut sightings: Vec<_> = reads.into_iter().map(sight).collect();

        let tagged: Vec<_> = (sightings.iter().enumerate())
            .filter_map(|(place, sighting)| {
                let tagged = sighting.as_ref()?.found.as_ref()?.1.tagged.as_ref()?;
                (!tagged.names.is_empty()).then_some((place, tagged))
            })
            .collect();
        if let Some(began) = began.filter(|_| !tagged.is_empty()) {
            let (places, tagged): (Vec<_>, Vec<_>) = tagged.into_iter().unzip();
            let checks = Box::pin(l2.tag_log().check(&tagged)).await;
            let same_server = !self.hub.journal.server_changed_since(began);
            for (place, stands) in places.into_iter().zip(checks) {
                match (stands, &mut sightings[place]) {
                    (Ok(true), _) if same_server => {}
                    (Ok(false), Some(sighting)) => sighting.found = None,
                    (_, sighting) => *sighting = None,
                }
            }
        }
        sightings
    }

    fn open(&self, spot: &Spot, raw: &Raw, asked_at: Moment) -> Option<(Entry<V>, Body)> {
        let unreadable = || self.counters.decode_failures.add();
        let (body, age) = match raw.open(&spot.name) {
            Content::Entry { body, age } if body.stamp.generation == spot.stamp.generation => {
                (body, age)
            }
            Content::Entry { .. } | Content::Empty => return None,
            Content::Unreadable => {
                unreadable();
                return None;
            }
        };
        // A `Deserialize` that panics must not fail the other keys of a batch or a convoy.
        let decode = |payload: &Bytes| {
            let decode = AssertUnwindSafe(|| self.settings.codec.decode::<V>(payload));
            catch_unwind(decode).ok().flatten().map(Into::into)
        };
        let value = (body.stamp == spot.stamp).then(|| body.payload.as_ref().map(decode));
        let Some(value) = value.filter(|value| !matches!(value, Some(None))).map(Option::flatten)
        else {
            unreadable();
            return None;
        };

        // An entry from before the keyspace had tags would outlive their invalidation.
        let tags = body.tagged.as_ref().map(|tagged| &tagged.names[..]);
        let tags = tags.or(self.functions.tags.is_none().then_some(&[]))?;
        if tags.iter().any(|tag| self.hub.journal.blocks(&Scope::Tags, tag)) {
            return None;
        }
        // This instance's ceiling holds too, whatever the writer's was.
        let ceiling = match (&value, &self.functions.ttl_for) {
            (None, _) => self.settings.absent_ttl(),
            (Some(_), None) => self.settings.ttl,
            (Some(_), Some(_)) => Duration::MAX,
        };
        let life = self.expiry.life(asked_at - age, body.life.min(ceiling), body.load_time);
        let bytes = super::commit::size(&spot.name, body.payload.as_deref());
        Some((Entry { value, life, tags: self.hub.trust.tags(tags), bytes }, body))
    }

    fn spot(&self, id: &[u8], record: &Record, began: Checkpoint) -> Spot {
        let (codec, schema) = (self.settings.codec.id(), self.settings.schema_version);
        let stamp = Stamp { codec, schema, generation: record.generation };
        Spot { name: self.space.shelf.entry(id), stamp, began }
    }

    /// Whether Redis may still have a value that this instance has invalidated.
    pub(super) fn is_blocked(&self, id: &[u8]) -> bool {
        self.hub.journal.blocks(&self.space.scope, &String::from_utf8_lossy(id))
    }
}
