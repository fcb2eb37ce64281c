use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use seawall_policy::{Joined, Moment};

use crate::KeyHasher;
use crate::contents::{Contents, Miss};
use crate::entry::{AnyValue, Entry, Held, Hit, Snapshot, Stored, WhenFull};
use crate::flights::{Flight, Flights, Lookup, Shard};
use crate::front::{AnyFront, Front, Hits};
use crate::hit_path::HitPath;
use crate::joining::{Joiner, Joining, Phase};
use crate::lookups::Standing;
use crate::names::Dependencies;
use crate::store::{Store, Usage};
use crate::terms::Terms;
use crate::trust::Trust;

/// With one, a load that hangs would hold up every read that follows a write of its key.
const LOADS_PER_KEY: usize = 2;

/// What a level may hold, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct L1Settings {
    /// The most values. Zero stores nothing; flights still work.
    pub entries: u64,
    /// The most bytes, as encoded. Zero stores nothing.
    pub bytes: u64,
    /// The terms to begin with.
    pub terms: Terms,
}

/// One keyspace's entries and flights. `P` is what a flight carries.
pub struct L1<P> {
    hit_path: HitPath,
    flights: Flights<P>,
    hasher: KeyHasher,
    contents: Contents,
}

impl<P> L1<P> {
    /// An empty level.
    pub fn new(
        settings: L1Settings,
        front: AnyFront,
        trust: Arc<Trust>,
        hasher: KeyHasher,
    ) -> Self {
        Self {
            hit_path: HitPath::new(front, settings.entries, settings.bytes),
            flights: Flights::new(),
            contents: Contents::new(
                (settings.entries, settings.bytes),
                settings.terms,
                trust,
                &hasher,
            ),
            hasher,
        }
    }

    /// Changes the terms, also for the entries that it has.
    pub fn set_terms(&self, terms: Terms) {
        self.contents.set_terms(terms);
        self.hit_path.restart_sampling(&self.contents);
    }

    /// Returns and counts the key's value if it is verified, trusted and not yet due for a refresh.
    /// `sampled` is called for a small share of all reads, with the key's hash and the number of
    /// its reads that the sample stands for. `front` is the one that the level was made with.
    #[inline(always)]
    pub fn hit<V: Send + Sync + 'static>(
        &self,
        front: &Front<V>,
        key: &[u8],
        now: Moment,
        sampled: impl FnOnce(u64, u32),
    ) -> Result<Hit<V>, Miss> {
        self.hit_path.read(&self.contents, front, (self.hash(key), key), now, sampled)
    }

    /// What the level has for the key, whatever its state. Nothing is counted. The caller says
    /// whether the process [is current](Miss::is_current).
    pub fn probe(&self, key: &[u8], now: Moment, is_current: bool) -> Miss {
        self.contents.look(self.hash(key), key, now, is_current)
    }

    /// Whether the level may now have something else for the key.
    pub fn has_changed_since(&self, miss: &Miss) -> bool {
        self.contents.has_changed_since(miss)
    }

    /// Begins a look in Redis for one read, unless the key has a flight or a lookup to share.
    pub fn begin_lookup(&self, key: &[u8], miss: &Miss) -> Option<Lookup<'_, P>> {
        self.flights.begin_lookup(miss.hash, key, || self.contents.snapshot())
    }

    /// Stores what the lookup found, unless the key was invalidated or a flight has begun since.
    pub fn fill_after(&self, lookup: Lookup<'_, P>, key: &[u8], entry: &Entry, checked_at: Moment) {
        let (hash, snapshot) = (lookup.hash, lookup.snapshot);
        let (standing, shard) = lookup.end();
        if standing == Standing::Untouched && self.contents.store().is_some() {
            let stored = Stored { entry: entry.clone(), snapshot, checked_at };
            self.contents.replace(hash, key, Some((stored, WhenFull::TryOut)));
            drop(shard);
            self.hit_path.let_go_of_removed(&self.contents);
        }
    }

    /// Whether the flight may take what the lookup found, with these dependencies, for its own finding: nothing
    /// that concerns it has happened between their beginnings.
    pub fn is_continued_by(
        &self,
        lookup: Lookup<'_, P>,
        flight: &Flight<P>,
        dependencies: &Dependencies,
    ) -> bool {
        let Snapshot { clears, gaps, serial } = lookup.snapshot;
        let (standing, _) = lookup.end();
        standing == Standing::Followed(flight.number)
            && (clears, gaps) == (flight.snapshot.clears, flight.snapshot.gaps)
            && self.contents.trust().mirror().dependencies_stand(dependencies, serial)
    }

    /// Joins a flight of the key, or starts one that carries `payload()`.
    pub fn join_or_lead(
        &self,
        key: &[u8],
        miss: Miss,
        now: Moment,
        joiner: Joiner,
        phase: impl Fn(&P) -> Phase,
        payload: impl FnOnce() -> P,
    ) -> Joining<P> {
        let mut shard = self.flights.lock(miss.hash);
        let (snapshot, running) = (self.contents.snapshot(), shard.running(key));
        let mut later = running.iter().filter(|it| it.number > joiner.began);
        if let Some(flight) = later.find(|it| phase(&it.payload).is_joinable(true)) {
            return Joining::Join(Arc::clone(flight), Joined::Earlier);
        }
        if !running.is_empty()
            && let Some(flight) =
                shard.current(key).filter(|it| phase(&it.payload).is_joinable(false))
            && flight.snapshot.clears == snapshot.clears
        {
            let verified = miss.is_current && flight.snapshot.gaps == snapshot.gaps;
            let joined = if verified { Joined::Verified } else { Joined::Unverified };
            return Joining::Join(Arc::clone(flight), joined);
        }
        // A flight may have filled the entry and finished since the miss. Leading another would load
        // twice, and what the miss saw may be older than the snapshot.
        let (has_changed, mut held) = (self.has_changed_since(&miss), miss.held);
        if has_changed {
            held = self.contents.look(miss.hash, key, now, miss.is_current).held;
            if held.as_ref().is_some_and(|held| now < held.hit_until()) {
                return Joining::Changed;
            }
        }
        let loading = || running.iter().filter(|it| phase(&it.payload).is_loading());
        if joiner.may_queue && loading().count() >= LOADS_PER_KEY {
            return Joining::Queue(loading().cloned().collect());
        }
        let new = || {
            Flight::new(
                key,
                miss.hash,
                snapshot,
                self.contents.trust().next_flight(),
                held,
                payload(),
            )
        };
        shard.open(new).map_or(Joining::Full, Joining::Lead)
    }

    /// The key's flight, if there is one that began after the last gap.
    pub fn verified_flight(&self, key: &[u8]) -> Option<Arc<Flight<P>>> {
        let flight = self.flights.lock(self.hash(key)).current(key).cloned()?;
        (flight.snapshot.gaps == self.contents.snapshot().gaps).then_some(flight)
    }

    /// Invalidates the key and starts its next flight in one step, for a caller that brings the
    /// value. `None` if too many keys are in flight.
    pub fn supersede(&self, key: &[u8], payload: P) -> Option<Arc<Flight<P>>> {
        let hash = self.hash(key);
        let mut shard = self.flights.lock(hash);
        self.invalidate_in(&mut shard, hash, key);
        shard.open(|| {
            Flight::new(
                key,
                hash,
                self.contents.snapshot(),
                self.contents.trust().next_flight(),
                None,
                payload,
            )
        })
    }

    /// A flight that invalidations reach, and that takes the place of no other. `None` if too many keys
    /// are in flight.
    pub fn flight_beside(
        &self,
        key: &[u8],
        now: Moment,
        is_current: bool,
        payload: P,
    ) -> Option<Arc<Flight<P>>> {
        let new = || self.unlisted_flight(key, now, is_current, payload);
        self.flights.lock(self.hash(key)).open_beside(new)
    }

    /// A flight that is not in the table: no read finds it, and it fills nothing.
    pub fn unlisted_flight(
        &self,
        key: &[u8],
        now: Moment,
        is_current: bool,
        payload: P,
    ) -> Arc<Flight<P>> {
        let (snapshot, Miss { hash, held, .. }) =
            (self.contents.snapshot(), self.probe(key, now, is_current));
        Flight::new(key, hash, snapshot, self.contents.trust().next_flight(), held, payload)
    }

    /// What the level had when the flight began, unless that has been invalidated since.
    pub fn held_at_start<'a>(&self, flight: &'a Flight<P>) -> Option<&'a Held> {
        flight.held.as_ref().filter(|held| self.stands(flight, &held.entry.dependencies))
    }

    /// Replaces the key's entry with what the flight found, or removes it, unless the flight was
    /// invalidated or another has begun since. `checked_at` is when the finding was last known to be
    /// true. A full level soon evicts a new key that is not read.
    pub fn fill(&self, flight: &Flight<P>, entry: Option<Entry>, checked_at: Moment) {
        self.fill_if(flight, entry, checked_at, WhenFull::TryOut, |it| it.is_current(flight));
    }

    /// As [`fill`](Self::fill), but a full level keeps it as if it had been read.
    pub fn fill_even_if_full(&self, flight: &Flight<P>, entry: Option<Entry>, checked_at: Moment) {
        self.fill_if(flight, entry, checked_at, WhenFull::Keep, |it| it.is_current(flight));
    }

    /// As [`fill`](Self::fill), for one of several flights that overlap all the time.
    pub fn fill_unless_invalidated(
        &self,
        flight: &Flight<P>,
        entry: Option<Entry>,
        checked_at: Moment,
    ) {
        // An invalidation of the key reaches only the flights that are listed.
        let stands = |shard: &Shard<P>| {
            shard.running(&flight.key).iter().any(|it| it.number == flight.number)
                && self.stands(flight, &Dependencies::default())
        };
        self.fill_if(flight, entry, checked_at, WhenFull::TryOut, stands);
    }

    fn fill_if(
        &self,
        flight: &Flight<P>,
        entry: Option<Entry>,
        checked_at: Moment,
        when_full: WhenFull,
        may_fill: impl FnOnce(&Shard<P>) -> bool,
    ) {
        if self.contents.store().is_none() {
            return;
        }
        let shard = self.flights.lock(flight.hash);
        if may_fill(&shard) {
            let stored = entry.map(|entry| Stored { entry, snapshot: flight.snapshot, checked_at });
            self.contents.replace(flight.hash, &flight.key, stored.map(|it| (it, when_full)));
        }
        drop(shard);
        self.hit_path.let_go_of_removed(&self.contents);
    }

    /// Ends a flight: later reads start their own.
    pub fn finish(&self, flight: &Flight<P>) {
        self.flights.lock(flight.hash).finish(flight);
    }

    /// Whether nothing has invalidated an entry with these dependencies since the flight began.
    pub fn stands(&self, flight: &Flight<P>, dependencies: &Dependencies) -> bool {
        !flight.is_invalidated()
            && flight.snapshot.clears == self.contents.versions().clears()
            && self.dependencies_stand(flight, dependencies)
    }

    /// Whether none of these dependencies has changed since the flight began.
    pub fn dependencies_stand(&self, flight: &Flight<P>, dependencies: &Dependencies) -> bool {
        self.contents.trust().mirror().dependencies_stand(dependencies, flight.snapshot.serial)
    }

    /// Removes the key's entry and invalidates its flights.
    pub fn invalidate(&self, key: &[u8]) {
        let hash = self.hash(key);
        self.invalidate_in(&mut self.flights.lock(hash), hash, key);
    }

    /// Removes the key's entry if it holds this very value, and leaves its flights alone. The key's
    /// shortcuts and its lookup go in any case.
    pub fn remove_value(&self, key: &[u8], value: Option<&AnyValue>) {
        let hash = self.hash(key);
        let mut shard = self.flights.lock(hash);
        shard.void_lookup(hash);
        self.contents.remove_value(hash, key, value);
    }

    /// All of the key's flights.
    pub fn flights_of(&self, key: &[u8]) -> Vec<Arc<Flight<P>>> {
        self.flights.lock(self.hash(key)).running(key).to_vec()
    }

    /// Invalidates one flight, and neither the key's entry nor its other flights.
    pub fn invalidate_flight(&self, flight: &Flight<P>) {
        self.flights.lock(flight.hash).invalidate_one(flight);
    }

    /// Voids every entry and flight.
    pub fn clear(&self) {
        self.contents.versions().count_clear();
        self.contents.store().into_iter().for_each(Store::clear);
    }

    /// Keeps every entry and flight, but as unverified.
    pub fn unverify(&self) {
        self.contents.versions().count_gap();
    }

    /// Counts every verified entry as checked at that moment.
    pub fn vouch_for_verified(&self, checked_at: Moment) {
        self.contents.versions().vouch(checked_at);
    }

    /// As in its [`Terms`].
    pub fn trust_for(&self) -> Duration {
        self.contents.terms().trusted_until(Moment::PAST).since(Moment::PAST)
    }

    /// How often the level has been [unverified](Self::unverify).
    pub fn gaps(&self) -> u32 {
        self.contents.versions().gaps()
    }

    /// Lets go of evicted and invalidated values. Meant to run about once a second.
    pub fn tidy(&self) {
        let Some(store) = self.contents.store() else { return };
        store.flush();
        self.hit_path.let_go_of_changed(&self.contents, |key| self.hash(key));
    }

    /// Frees expired and void entries, and returns when the first of the others expires. It visits
    /// every entry.
    pub fn sweep(&self, now: Moment) -> Option<Moment> {
        let first_end = self.contents.sweep(now);
        self.hit_path.let_go_of_expired(now);
        first_end
    }

    /// What it shares with the client's other levels.
    pub fn trust(&self) -> &Trust {
        self.contents.trust()
    }

    /// The reads that [`hit`](Self::hit) has answered.
    pub fn hits(&self) -> Hits {
        self.hit_path.hits()
    }

    /// How full the level is.
    pub fn usage(&self) -> Usage {
        self.contents.store().map(Store::usage).unwrap_or_default()
    }

    fn invalidate_in(&self, shard: &mut Shard<P>, hash: u64, key: &[u8]) {
        shard.invalidate(hash, key);
        self.contents.replace(hash, key, None);
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}
