//! This keyspace's canaries: loads of keys that have loaded before, which tell the guard's breaker whether
//! the origin is sick or the failing keys are bad. Their results are not stored.

use std::sync::Arc;

use seawall_policy::Purpose;
use seawall_resilience::{Canary, Priority, Verdict};
use tokio::time::Instant;

use super::context::Context;
use super::flight::Outcome;
use super::functions::OwnLoader;
use super::launcher::Launcher;
use super::load::Origin;
use super::local::LocalLevel;
use crate::ErrorKind;
use crate::key::AnyKey;
use crate::settings::{CanaryKeyspace, Offer};

pub(crate) struct CanarySender {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    origin: Arc<Origin>,
    launcher: Arc<Launcher>,
}

impl CanarySender {
    pub(super) fn start(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        origin: Arc<Origin>,
        launcher: Arc<Launcher>,
    ) -> Arc<Self> {
        let sender = Arc::new(Self { context, local, origin, launcher });
        sender.origin.shared_guard().add_keyspace(Arc::<Self>::downgrade(&sender));
        sender
    }

    /// A read has found its key in L1. If a hit was wanted, this takes the read's loader for a canary.
    pub(super) fn use_hit(&self, key: &AnyKey, loader: &mut Option<OwnLoader>) {
        if self.local.is_diverting_hits() {
            let guard = self.origin.shared_guard().guard();
            if let Some(canary) = loader.as_ref().and_then(|_| guard.canary()) {
                self.send(canary, key.clone(), loader.take());
            }
            if !guard.wants_canary() {
                self.local.divert_hits(&self.context, false);
            }
        }
    }

    fn send(&self, canary: Canary, key: AnyKey, loader: Option<OwnLoader>) {
        loader.iter().for_each(OwnLoader::note_refresh);
        let outcome = self.launcher.load_apart(key, loader, Purpose::Canary, Priority::Urgent);
        let (guard, origin, began) =
            (self.origin.shared_guard().clone(), Arc::clone(&self.origin), Instant::now());
        self.context.env.spawn(async move {
            let verdict = match outcome.await {
                Outcome::Answer(_) => Verdict::Succeeded,
                Outcome::Failed(error) => match error.root_kind() {
                    ErrorKind::Rejected => Verdict::Succeeded,
                    ErrorKind::Origin | ErrorKind::Panicked | ErrorKind::LoadTimeout => {
                        origin.verdict_on(&error, began)
                    }
                    // The next load that fails sends another.
                    _ => return,
                },
                Outcome::Declined(_) | Outcome::Retry => return,
            };
            canary.finish(verdict);
            guard.send_canary_if_wanted();
        });
    }
}

impl CanaryKeyspace for CanarySender {
    fn offer(&self) -> Option<Offer> {
        Some(
            match (self.context.functions.can_load(), self.origin.good_keys().peek()?.is_derived) {
                (true, false) => Offer::Load,
                (false, false) => Offer::NextHit,
                (true, true) => Offer::DerivedLoad,
                (false, true) => Offer::DerivedHit,
            },
        )
    }

    fn send_canary(self: Arc<Self>) {
        if !self.context.functions.can_load() {
            self.local.divert_hits(&self.context, true);
        } else if let Some(good) = self.origin.good_keys().next()
            && let Some(canary) = self.origin.shared_guard().guard().canary()
        {
            self.send(canary, good.key, None);
        }
    }
}
