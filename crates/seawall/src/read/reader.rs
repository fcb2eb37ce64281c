//! A read that was not a plain hit, as the caller's task sees it:
//!
//! ```text
//! catch up with the log -> look in Redis -> join or lead the key's flight
//! ```
//!
//! A fresh entry in Redis ends it at [`super::first_lookup`]. The rest is in [`super::flight_reader`].

use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall_policy::Moment;
use smallvec::{SmallVec, smallvec};

use super::call::{Read, Start};
use super::context::Context;
use super::fetcher::Fetched;
use super::first_lookup::FirstLookup;
use super::flight::Route;
use super::flight_reader::FlightReader;
use super::freshness::Freshness;
use crate::Error;
use crate::answer::Answer;
use crate::log::Assurance;

pub(crate) struct Reader {
    context: Arc<Context>,
    freshness: Freshness,
    first_lookup: FirstLookup,
    flights: FlightReader,
}

/// Reads that wait for their first lookup. If their caller goes, they get flights that nobody waits for.
/// Otherwise callers that give up sooner than Redis answers would never fill the cache.
struct Unfinished<'a> {
    flights: &'a FlightReader,
    reads: SmallVec<[Read; 1]>,
    start: Start,
    assurance: Assurance,
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if !self.reads.is_empty() && !std::thread::panicking() {
            self.flights.start_flights(self.reads.drain(..), self.start, self.assurance);
        }
    }
}

impl Reader {
    pub(crate) fn new(
        context: Arc<Context>,
        first_lookup: FirstLookup,
        flights: FlightReader,
    ) -> Self {
        Self { freshness: Freshness::new(Arc::clone(&context)), context, first_lookup, flights }
    }

    /// If the instance is trusted, the read begins at once, and not when the future is polled.
    pub(crate) fn read(&self, read: Read) -> BoxFuture<'_, Result<Answer, Error>> {
        let start = self.start();
        match self.freshness.assurance() {
            Some(assurance) => self.read_assured(read, start, assurance),
            None => {
                let go_on = move |assurance| self.read_assured(read, start, assurance);
                // The first box is freed when the wait ends.
                self.freshness.catch_up(start.wait_until()).map(go_on).boxed().flatten().boxed()
            }
        }
    }

    /// Its steps are chained with combinators, because an `async` block would keep room for all of them, and
    /// that doubles the memory of a burst.
    fn read_assured(
        &self,
        mut read: Read,
        start: Start,
        assurance: Assurance,
    ) -> BoxFuture<'_, Result<Answer, Error>> {
        let Some(begun) = self.first_lookup.begin(&mut read, assurance) else {
            return self.flights.read(read, None, start, assurance).boxed();
        };
        let (reply, span) = self.first_lookup.ask(&begun, start);
        let mut unfinished =
            Unfinished { flights: &self.flights, reads: smallvec![read], start, assurance };
        let go_on = move |reply: Result<Fetched, _>| {
            let (read, reply) = (unfinished.reads.remove(0), reply.ok());
            let arrived_at = reply.as_ref().map(|it| it.arrived_at);
            match self.first_lookup.end(begun, &read.key, reply) {
                Ok(answer) => ready(Ok(answer)).left_future(),
                Err(looked) => {
                    let start = self.resumed(unfinished.start, arrived_at);
                    let rest = self.flights.read(read, Some((looked, span)), start, assurance);
                    rest.boxed().right_future()
                }
            }
        };
        reply.then(go_on).boxed()
    }

    /// Reads many keys, which go to Redis and through the pipeline together.
    pub(crate) async fn read_many(
        &self,
        mut reads: Vec<Read>,
        start: Start,
    ) -> Vec<Result<Answer, Error>> {
        let assurance = match self.freshness.assurance() {
            Some(assurance) => assurance,
            None if reads.iter().all(|read| read.route != Route::ThroughCache) => {
                Assurance::Unknown
            }
            None => self.freshness.catch_up(start.wait_until()).await,
        };
        let begun =
            Vec::from_iter(reads.iter_mut().map(|read| self.first_lookup.begin(read, assurance)));
        let mut unfinished =
            Unfinished { flights: &self.flights, reads: reads.into(), start, assurance };
        let (replies, span) = self.first_lookup.ask_all(&begun, start).await;
        let (reads, start) = (
            std::mem::take(&mut unfinished.reads).into_vec(),
            self.resumed(start, replies.first().map(|it| it.arrived_at)),
        );
        let (mut replies, mut rest) = (replies.into_iter(), Vec::new());
        let hits = Vec::from_iter(reads.into_iter().zip(begun).map(|(read, begun)| {
            match begun
                .map(|begun| self.first_lookup.end(begun, &read.key, replies.next()))
                .transpose()
            {
                Ok(Some(answer)) => return Some(answer),
                ended => rest.push((read, ended.err())),
            }
            None
        }));
        let mut others = self.flights.read_many(rest, span, start, assurance).await.into_iter();
        hits.into_iter().filter_map(|hit| hit.map(Ok).or_else(|| others.next())).collect()
    }

    /// The time for which a caller has left a reply unread is not the read's own.
    fn resumed(&self, start: Start, arrived_at: Option<Moment>) -> Start {
        arrived_at.map_or(start, |at| start.later_by(self.context.env.now().since(at)))
    }

    #[cfg(feature = "derive")]
    pub(crate) fn origin(&self) -> &super::load::Origin {
        self.flights.origin()
    }

    pub(crate) fn start(&self) -> Start {
        Start::now(&self.context)
    }
}
