//! The one way into a keyspace for every read that was not a plain hit.

use std::iter::from_fn;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall_l1::Miss;

use crate::answer::Answer;
use crate::env::Env;
use crate::extras::{Shadow, Verifier};
use crate::key::AnyKey;
use crate::read::{LocalLevel, OwnLoader, Peeker, Read, Reader, Route, Start};
use crate::{Error, Mode, Source};

/// A larger batch is read in parts, so that it leaves room in the table of flights.
const MISSES_AT_ONCE: usize = 32_768;

/// Gives the next key of a batch that is not a hit, with its place in the batch.
pub(crate) type NextMiss<'a> = &'a mut (dyn FnMut() -> Option<(usize, AnyKey, Miss)> + Send);

pub(crate) struct Reads {
    env: Arc<Env>,
    local: Arc<LocalLevel>,
    reader: Reader,
    peeker: Peeker,
    shadow: Shadow,
    verifier: Arc<Verifier>,
}

impl Reads {
    pub(super) fn new(
        env: Arc<Env>,
        local: Arc<LocalLevel>,
        reader: Reader,
        peeker: Peeker,
        shadow: Shadow,
        verifier: Arc<Verifier>,
    ) -> Self {
        Self { env, local, reader, peeker, shadow, verifier }
    }

    /// It is boxed and out of line, which also keeps the future of a hit small.
    #[inline(never)]
    pub(crate) fn read(
        &self,
        key: AnyKey,
        miss: Miss,
        loader: Option<OwnLoader>,
        caller: Option<u64>,
    ) -> BoxFuture<'_, Result<Answer, Error>> {
        self.env.activity().note();
        let read = Read { key, miss, loader, caller, route: Route::ThroughCache };
        if !read.miss.picked && self.local.mode() != Mode::Shadow {
            return self.reader.read(read);
        }
        self.read_part(vec![read], self.reader.start()).map(|mut answers| answers.remove(0)).boxed()
    }

    /// Runs the loader under the guard. It does not look in the cache, and stores nothing.
    #[cfg(feature = "__layer")]
    pub(crate) fn read_apart(
        &self,
        key: AnyKey,
        loader: OwnLoader,
    ) -> BoxFuture<'_, Result<Answer, Error>> {
        self.env.activity().note();
        let (miss, route) =
            (self.local.probe(&key.id()), Route::OriginOnly(crate::read::Store::Nowhere));
        self.reader.read(Read { key, miss, loader: Some(loader), caller: None, route })
    }

    /// Returns the answer for each place. All parts together have the deadline of one read, which begins with
    /// the first part that the cache does not answer in full.
    pub(crate) fn read_many<'a>(
        &'a self,
        next_miss: NextMiss<'a>,
        caller: Option<u64>,
    ) -> BoxFuture<'a, Vec<(usize, Result<Answer, Error>)>> {
        Box::pin(async move {
            let (mut answers, mut start) = (Vec::new(), None);
            loop {
                let part =
                    from_fn(&mut *next_miss).take(MISSES_AT_ONCE).map(|(place, key, miss)| {
                        (
                            place,
                            Read { key, miss, loader: None, caller, route: Route::ThroughCache },
                        )
                    });
                let (places, reads): (Vec<_>, Vec<_>) = part.unzip();
                if reads.is_empty() {
                    return answers;
                }
                self.env.activity().note();
                let own_start = start.unwrap_or_else(|| self.reader.start());
                let part = self.read_part(reads, own_start).await;
                if !part.iter().all(|answer| answer.as_ref().is_ok_and(is_hit)) {
                    start = Some(own_start);
                }
                answers.extend(places.into_iter().zip(part));
            }
        })
    }

    #[cfg(feature = "derive")]
    pub(crate) fn origin(&self) -> &crate::read::Origin {
        self.reader.origin()
    }

    pub(crate) fn peek(&self, key: AnyKey) -> BoxFuture<'_, Result<Option<Answer>, Error>> {
        self.peeker.peek(key).boxed()
    }

    async fn read_part(&self, reads: Vec<Read>, start: Start) -> Vec<Result<Answer, Error>> {
        if self.local.mode() == Mode::Shadow {
            return Box::pin(self.shadow.read(&self.reader, reads, start)).await;
        }
        let picked = reads.iter().enumerate().filter(|(_, read)| read.miss.picked);
        let picked = Vec::from_iter(picked.map(|(place, read)| (place, read.key.clone())));
        let answers = self.reader.read_many(reads, start).await;

        for (place, key) in picked {
            if answers[place].as_ref().is_ok_and(is_hit) {
                self.verifier.sample(key);
            }
        }
        answers
    }
}

fn is_hit(answer: &Answer) -> bool {
    matches!(answer.source, Source::L1 | Source::L2) && !answer.stale
}
