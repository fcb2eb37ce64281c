//! `peek`: what a read would get without a load. It stores nothing.

use std::sync::Arc;

use seawall_policy::Purpose;
use seawall_resilience::deadline_after;

use super::context::Context;
use super::flight::Found;
use super::freshness::Freshness;
use super::launcher::Launcher;
use super::local::LocalLevel;
use super::nested::Nesting;
use super::tracker::Tracker;
use crate::answer::{Answer, InputTrust};
use crate::key::AnyKey;
use crate::log::Assurance;
use crate::{Error, Mode, Source};

pub(crate) struct Peeker {
    context: Arc<Context>,
    freshness: Freshness,
    local: Arc<LocalLevel>,
    launcher: Arc<Launcher>,
}

impl Peeker {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        launcher: Arc<Launcher>,
    ) -> Self {
        Self { freshness: Freshness::new(Arc::clone(&context)), context, local, launcher }
    }

    pub(crate) async fn peek(&self, key: AnyKey) -> Result<Option<Answer>, Error> {
        let (id, nesting) = (self.context.validate(&key)?, Nesting::current());
        let tracker = nesting.as_ref().and_then(Nesting::tracker);
        tracker.iter().for_each(|tracker| tracker.begin_read(&self.context, &id));
        let answer = self.look_up(&key, &id, tracker).await;
        self.context.env.runtime().check()?;
        tracker.iter().for_each(|tracker| tracker.end_read(&self.context, &id, answer.as_ref()));
        Ok(answer)
    }

    async fn look_up(&self, key: &AnyKey, id: &[u8], tracker: Option<&Tracker>) -> Option<Answer> {
        if self.local.mode() != Mode::Normal {
            return None;
        }
        let assurance = match self.freshness.assurance() {
            Some(assurance) => assurance,
            None => self.freshness.catch_up(deadline_after(self.context.settings().max_wait)).await,
        };
        // Without Redis's word, the cache may well have a value that it does not show.
        let doubt = || tracker.iter().for_each(|tracker| tracker.downgrade(InputTrust::Unchecked));
        if assurance != Assurance::Checked {
            doubt();
        }
        if !self.freshness.accepts(assurance) || self.local.is_open(id) {
            return None;
        }
        let (l1, now, is_current) = (self.local.l1(), self.local.now(), assurance.is_current());
        // A load that has answered its waiters is as good as cached, though its commit is under way.
        let committing = l1.verified_flight(id).filter(|_| is_current).and_then(|flight| {
            flight.payload.answer(now).filter(|found| l1.stands(&flight, &found.entry.dependencies))
        });
        let found = match committing {
            Some(found) => Found { source: Source::L1, ..found },
            None => {
                let cached = self.launcher.look_up(key, id, Purpose::Read, is_current).await;
                if cached.cut_off && cached.found.is_none() {
                    doubt();
                }
                cached.found?
            }
        };
        Some(found.answer(now, assurance))
    }
}
