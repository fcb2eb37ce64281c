//! Shadow mode: a read looks in the cache, is answered by the origin all the same, and compares the
//! two. The cache is filled as it would be in normal mode, so that the counts are true to that.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use seawall_l1::KeyId;
use seawall_policy::Moment;
use tokio::time::Instant;
use tracing::Instrument;

use super::suspects::{Comparison, Suspects};
use crate::answer::Answer;
use crate::filter::{Filter, Presence};
use crate::key::AnyKey;
use crate::observe::ShadowResult;
use crate::read::{Cached, Found, Launcher, Read, Reader, Route, Start, Store};
use crate::{Error, Source};

pub(crate) struct Shadow {
    launcher: Arc<Launcher>,
    filter: Option<Arc<Filter>>,
    suspects: Arc<Suspects>,
}

impl Shadow {
    pub(crate) fn new(
        launcher: Arc<Launcher>,
        filter: Option<Arc<Filter>>,
        suspects: Arc<Suspects>,
    ) -> Self {
        Self { launcher, filter, suspects }
    }

    pub(crate) async fn read(
        &self,
        reader: &Reader,
        mut reads: Vec<Read>,
        start: Start,
    ) -> Vec<Result<Answer, Error>> {
        // The reader reports the keys that are not valid.
        let context = self.launcher.context();
        let valid = |(place, read): (usize, &Read)| {
            Some((place, (read.key.clone(), context.validate(&read.key).ok()?)))
        };
        let (places, keys): (Vec<_>, Vec<_>) = reads.iter().enumerate().filter_map(valid).unzip();

        let mut cached = self.launcher.look_up_and_keep(&keys).await;
        self.ask_filter(&keys, &mut cached, start.wait_until()).await;
        let cached_at = context.env.now();
        for (place, cached) in places.iter().zip(&cached) {
            let read = &mut reads[*place];
            read.route = Route::OriginOnly(store_after(cached, cached_at));
            // What would have been a hit costs its caller nothing.
            read.caller.take_if(|_| cached.found.is_some());
        }

        let answers = reader.read_many(reads, start).await;
        for ((place, (key, id)), cached) in places.into_iter().zip(&keys).zip(cached) {
            if let Some(answer) =
                answers[place].as_ref().ok().filter(|it| it.source == Source::Origin)
            {
                self.count((key, id), cached.found.as_ref().map(|it| (it, cached_at)), answer);
            }
        }
        answers
    }

    /// Gives the keys that no level has the Bloom filter's answer, if it would have rejected them.
    async fn ask_filter(&self, keys: &[(AnyKey, KeyId)], cached: &mut [Cached], deadline: Instant) {
        let missing = keys.iter().zip(cached).filter(|(_, cached)| cached.found.is_none());
        let (ids, missing): (Vec<_>, Vec<_>) =
            missing.map(|((_, id), it)| ((id.clone(), !it.cut_off), it)).unzip();
        let Some(filter) = self.filter.clone().filter(|_| !ids.is_empty()) else { return };
        let check = async move {
            let ids = Vec::from_iter(ids.iter().map(|(id, may_ask)| (&id[..], *may_ask)));
            filter.check(&ids, Some(deadline)).await
        };
        let env = &self.launcher.context().env;
        let presences = env.runtime().run(check.in_current_span()).await.unwrap_or_default();
        for (cached, presence) in missing.into_iter().zip(presences) {
            match presence {
                Presence::MayExist => {}
                Presence::Absent => cached.found = Some(Found::absent_by_filter(env.now())),
                Presence::Unanswered { timed_out } => cached.cut_off |= timed_out,
            }
        }
    }

    fn count(
        &self,
        (key, id): (&AnyKey, &[u8]),
        cached: Option<(&Found, Moment)>,
        answer: &Answer,
    ) {
        let counters = &self.launcher.context().counters;
        let Some((cached, cached_at)) = cached else {
            return counters.count_shadow_read(ShadowResult::Miss);
        };
        let comparison =
            Comparison { key, id, cached, cached_at, loaded: &answer.value, inputs: answer.inputs };
        // A comparison that panics must not fail a read that the origin has answered.
        let matches =
            catch_unwind(AssertUnwindSafe(|| self.suspects.compare(comparison))).unwrap_or(false);
        counters.count_shadow_read(if matches {
            ShadowResult::Hit
        } else {
            ShadowResult::Mismatch
        });
        if let Some(filter) =
            self.filter.as_ref().filter(|_| cached.source == Source::Filter && !matches)
        {
            filter.add_hidden_row(id);
        }
    }
}

/// Where a read in normal mode would have put a load, if it had made one.
fn store_after(cached: &Cached, now: Moment) -> Store {
    let would_load = |it: &Found| it.source != Source::Filter && now >= it.entry.life.refresh_at;
    match cached.found.as_ref().is_none_or(would_load) {
        false => Store::Nowhere,
        // The read has had its one timeout.
        true if cached.cut_off => Store::InL1,
        true => Store::Everywhere,
    }
}
