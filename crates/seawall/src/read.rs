//! The read path, as the caller's task sees it:
//!
//! ```text
//! L1 -> validate -> join or lead the key's flight -> wait -> a stale value, the fallback, the error
//! ```
//!
//! What a flight does is in [`crate::flight`].

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use seawall_l1::{Boarding, KeyId, Miss};
use seawall_policy::Moment;
use seawall_resilience::{Refusal, deadline_after};
use tokio::time::timeout_at;

use crate::flight::{Board, Found, Job, Lineage, Seat, Waited};
use crate::key::bare::Digits;
use crate::keyspace::{Core, OwnLoader};
use crate::stats::Trigger;
use crate::{Error, ErrorKind, Key, KeyWriter, Lookup, Source, Value};

/// What a caller brings to a read besides the key.
pub(crate) struct Reader<V> {
    pub(crate) loader: Option<OwnLoader<V>>,
    /// Whose `caller_rate` pays for a load.
    pub(crate) caller: Option<u64>,
}

/// A read that was not a plain hit.
struct Read<K, V> {
    key: K,
    id: KeyId,
    reader: Reader<V>,
    began: Moment,
}

enum Step<V> {
    Done(Result<Lookup<V>, Error>),
    Wait(Seat<V>),
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// The whole of a hit. Nothing invalid ever gets into L1, so it need not validate.
    #[inline(always)]
    pub(crate) fn hit(&self, key: &(impl Key + ?Sized)) -> Result<Option<Arc<V>>, Miss<V>> {
        let (mut digits, mut written) = (Digits::default(), None);
        let id = key.bare(&mut digits).unwrap_or_else(|| {
            let written = written.insert(KeyWriter::new());
            key.write_key(written);
            written.text()
        });
        self.l1.hit(id, self.hub.clock.now(), |hash, reads| {
            // A sample is not worth waiting for.
            if let Some(mut hot) =
                self.hot.try_lock().filter(|_| id.len() <= self.settings.max_key_bytes)
            {
                hot.observe(hash, id, reads);
            }
        })
    }

    /// Everything but a hit. It is boxed and out of line to keep the hit's future small.
    #[inline(never)]
    pub(crate) fn read<'a>(
        self: &'a Arc<Self>,
        key: K,
        miss: Miss<V>,
        reader: Reader<V>,
    ) -> BoxFuture<'a, Result<Lookup<V>, Error>> {
        let mut jobs = Vec::new();
        let (read, step) = self.begin(key, miss, reader, &mut jobs);
        self.launch(jobs);
        self.finish(read, step).boxed()
    }

    /// The same for many keys, whose flights are launched together.
    pub(crate) async fn read_many(
        self: &Arc<Self>,
        keys: Vec<K>,
        caller: Option<u64>,
    ) -> Vec<Result<Option<Arc<V>>, Error>> {
        let (mut results, mut misses, mut jobs) = (Vec::with_capacity(keys.len()), vec![], vec![]);
        for (place, key) in keys.into_iter().enumerate() {
            results.push(Ok(self.hit(&key).unwrap_or_else(|miss| {
                let (read, step) =
                    self.begin(key, miss, Reader { loader: None, caller }, &mut jobs);
                misses.push(self.finish(read, step).map(move |result| (place, result)));
                None
            })));
        }
        self.launch(jobs);
        for (place, result) in join_all(misses).await {
            results[place] = result.map(Lookup::into_value);
        }
        results
    }

    fn begin(
        self: &Arc<Self>,
        key: K,
        miss: Miss<V>,
        reader: Reader<V>,
        jobs: &mut Vec<Job<K, V>>,
    ) -> (Read<K, V>, Step<V>) {
        let admitted = self.admit(&key);
        let mut read = Read { key, id: KeyId::new(), reader, began: self.hub.clock.now() };
        let step = match admitted {
            Ok(id) => {
                read.id = id;
                self.board(&mut read, miss, jobs)
            }
            Err(error) => Step::Done(Err(error)),
        };
        (read, step)
    }

    /// Serves what L1 holds if that will do, and otherwise takes a seat on the key's flight.
    fn board(
        self: &Arc<Self>,
        read: &mut Read<K, V>,
        mut miss: Miss<V>,
        jobs: &mut Vec<Job<K, V>>,
    ) -> Step<V> {
        loop {
            let now = self.hub.clock.now();
            if let Some(found) = self.servable(&read.id, miss.held.as_ref(), now) {
                if now >= found.entry.life.renew_at {
                    jobs.extend(self.renew(&read.key, &read.id, miss, read.reader.loader.take()));
                }
                return Step::Done(Ok(found.lookup(now)));
            }
            let lineage = Lineage::current();
            if lineage.as_ref().is_some_and(|lineage| lineage.is_loading(&self.space, &read.id)) {
                let message = "a loader asked for a key that it is loading itself";
                return Step::Done(Err(Error::new(ErrorKind::Recursive, message)));
            }
            let claim = Lineage::claim(lineage.as_deref(), &self.guard);
            let board = || Board::new(claim.clone());
            match self.l1.board(&read.id, miss, now, |board| board.is_joinable(now), board) {
                Boarding::Changed => miss = self.l1.probe(&read.id, self.hub.clock.now()),
                Boarding::Full => return Step::Done(Err(Error::refused(Refusal::QueueFull))),
                Boarding::Join { flight, verified } => {
                    let sponsors = read.reader.caller.is_none();
                    return Step::Wait(Seat::joining(flight, now, claim, verified, sponsors));
                }
                Boarding::Lead(flight, held) => {
                    let mut job =
                        Job::new(self, Arc::clone(&flight), read.key.clone(), held, Trigger::Read);
                    (job.loader, job.caller) = (read.reader.loader.take(), read.reader.caller);
                    job.lineage = lineage;
                    jobs.push(job);
                    return Step::Wait(Seat::leading(flight, now, claim));
                }
            }
        }
    }

    async fn finish(
        self: &Arc<Self>,
        mut read: Read<K, V>,
        mut step: Step<V>,
    ) -> Result<Lookup<V>, Error> {
        let mut first = true;
        let mut result = loop {
            let mut seat = match step {
                Step::Done(result) => break result,
                Step::Wait(seat) => seat,
            };
            // A second flight began after this read did, so it cannot have missed anything.
            seat.sure |= !std::mem::take(&mut first);
            match self.wait(seat).await {
                Waited::Done(result) => break result,
                // The leader's rate did not allow a load. This read's own may.
                Waited::Declined => match self.charge(read.reader.caller.take()) {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
                Waited::Again => {}
            }
            let (now, mut jobs) = (self.hub.clock.now(), Vec::new());
            let patience = self.settings.max_wait.saturating_add(self.settings.load_timeout);
            if now.since(read.began) > patience.saturating_mul(2) {
                break Err(Error::refused(Refusal::NoPermitInTime));
            }
            let miss = self.l1.probe(&read.id, now);
            step = self.board(&mut read, miss, &mut jobs);
            self.launch(jobs);
        };

        if let (Err(error), Some(fallback)) = (&result, &self.functions.fallback)
            && error.allows_stand_in()
            && let fallback = fallback(read.key, error.clone())
            && let Ok(Some(value)) =
                timeout_at(deadline_after(self.settings.load_timeout), fallback).await
        {
            result =
                Ok(Lookup { value: Some(Arc::new(value)), source: Source::Fallback, stale: false });
        }
        self.counters.read(&result);
        result
    }

    /// What a read would get without a load. It takes no flight, and so fills nothing.
    pub(crate) async fn peek(&self, id: &[u8]) -> Option<Lookup<V>> {
        let now = self.hub.clock.now();
        // A load that has answered its waiters is as good as cached, though its commit is under way.
        let landing = self.l1.verified_flight(id, now).and_then(|flight| {
            flight.payload.answer(now).filter(|found| self.l1.stands(&flight, &found.entry.tags))
        });
        let here = landing.map(|found| Found { source: Source::L1, ..found });
        let found =
            match here.or_else(|| self.servable(id, self.l1.probe(id, now).held.as_ref(), now)) {
                Some(found) => found,
                None => self.peek_shared(id).await?,
            };
        Some(found.lookup(now))
    }
}
