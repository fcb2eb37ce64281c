//! Flights that nobody waits for: refreshes, pins and warm-ups.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_l1::{Boarding, KeyId, Miss};
use seawall_policy::{Moment, retry_delay};
use seawall_resilience::Refusal;
use tokio::sync::Semaphore;

use super::{Board, Job, Outcome};
use crate::keyspace::{Core, OwnLoader};
use crate::stats::Trigger;
use crate::{Error, Key, Value};

/// A key that falls due while this many are being refreshed keeps its value until a later read.
const MAX_REFRESHES: usize = 256;
const SETBACK_SLOTS: usize = 1024;
/// How long a key is left to the instance that is renewing it.
const LEAVE_TO_HOLDER: Duration = Duration::from_millis(20);

/// Why a key that still has a value is left alone for now.
struct Setback {
    hash: u64,
    until: Moment,
    failures: u32,
    error: Option<Error>,
}

/// What keeps refreshes within bounds. Keys that share a slot forget each other's setbacks; when
/// that many fail, the breaker is what protects the origin.
pub(crate) struct Renewals {
    places: Arc<Semaphore>,
    setbacks: Box<[Mutex<Option<Setback>>]>,
}

impl Default for Renewals {
    fn default() -> Self {
        let setbacks = (0..SETBACK_SLOTS).map(|_| Mutex::default()).collect();
        Self { places: Arc::new(Semaphore::new(MAX_REFRESHES)), setbacks }
    }
}

impl Renewals {
    pub(super) fn failed(&self, hash: u64, now: Moment, error: &Error) {
        let mut slot = self.slot(hash).lock();
        let failures = slot.as_ref().filter(|it| it.hash == hash).map_or(0, |it| it.failures) + 1;
        let until = now + retry_delay(failures, fastrand::f64());
        *slot =
            Some(Setback { hash, until, failures: failures.min(16), error: Some(error.clone()) });
    }

    pub(super) fn succeeded(&self, hash: u64) {
        self.slot(hash).lock().take_if(|setback| setback.hash == hash);
    }

    pub(super) fn recent_failure(&self, hash: u64, now: Moment) -> Option<Error> {
        self.setback(hash, now).flatten()
    }

    pub(super) fn leave_to_holder(&self, hash: u64, now: Moment) {
        let mut slot = self.slot(hash).lock();
        if slot.as_ref().is_none_or(|setback| setback.until <= now) {
            let failures = slot.as_ref().filter(|it| it.hash == hash).map_or(0, |it| it.failures);
            *slot = Some(Setback { hash, until: now + LEAVE_TO_HOLDER, failures, error: None });
        }
    }

    fn setback(&self, hash: u64, now: Moment) -> Option<Option<Error>> {
        let slot = self.slot(hash).lock();
        slot.as_ref().filter(|it| it.hash == hash && now < it.until).map(|it| it.error.clone())
    }

    fn slot(&self, hash: u64) -> &Mutex<Option<Setback>> {
        &self.setbacks[hash as usize % SETBACK_SLOTS]
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// The job that refreshes an entry of L1 that has fallen due, unless that must wait.
    pub(crate) fn renew(
        self: &Arc<Self>,
        key: &K,
        id: &[u8],
        miss: Miss<V>,
        loader: Option<OwnLoader<V>>,
    ) -> Option<Job<K, V>> {
        let now = self.hub.clock.now();
        let can_load = loader.is_some() || self.functions.can_load();
        if !can_load || self.renewals.setback(miss.hash, now).is_some() {
            return None;
        }
        let place = Arc::clone(&self.renewals.places).try_acquire_owned().ok()?;
        let Boarding::Lead(flight, held) = self.l1.board(id, miss, now, |_| true, Board::default)
        else {
            return None;
        };
        let mut job = Job::new(self, flight, key.clone(), held, Trigger::Refresh);
        (job.loader, job.renewal) = (loader, Some(place));
        Some(job)
    }

    /// Turns a job whose value is due, but good enough for its waiters, into a renewal. False if
    /// the value should stay as it is for now.
    pub(super) fn begin_renewal(&self, job: &mut Job<K, V>, leased: bool) -> bool {
        let (hash, now) = (job.flight.key_hash(), self.hub.clock.now());
        if leased {
            self.renewals.leave_to_holder(hash, now);
            return false;
        }
        if job.trigger != Trigger::Warm && self.renewals.setback(hash, now).is_some() {
            return false;
        }
        if job.trigger == Trigger::Read {
            job.renewal = Arc::clone(&self.renewals.places).try_acquire_owned().ok();
            if job.renewal.is_none() || (job.loader.is_none() && !self.functions.can_load()) {
                return false;
            }
            (job.trigger, job.lineage) = (Trigger::Refresh, None);
            job.flight.payload.lower();
        }
        true
    }

    /// Starts or joins the flight of each key, and returns a future for each one's outcome.
    pub(crate) fn tend(
        self: &Arc<Self>,
        keys: Vec<(K, KeyId)>,
        trigger: Trigger,
    ) -> Vec<impl Future<Output = Outcome<V>> + use<K, V>> {
        let mut jobs = Vec::new();
        let board = |(key, id): (K, KeyId)| {
            let now = self.hub.clock.now();
            let flight =
                match self.l1.board(&id, self.l1.probe(&id, now), now, |_| true, Board::default) {
                    Boarding::Lead(flight, held) => {
                        jobs.push(Job::new(self, Arc::clone(&flight), key, held, trigger));
                        Ok(flight)
                    }
                    Boarding::Join { flight, .. } => Ok(flight),
                    Boarding::Changed => Err(Outcome::Passed),
                    Boarding::Full => Err(Outcome::Failed(Error::refused(Refusal::QueueFull))),
                };
            async move {
                match flight {
                    Ok(flight) => flight.payload.ending().await,
                    Err(outcome) => outcome,
                }
            }
        };
        let endings = keys.into_iter().map(board).collect();
        self.launch(jobs);
        endings
    }
}
