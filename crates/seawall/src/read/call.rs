//! What a caller asks for, and by when.

use seawall_l1::Miss;
use seawall_policy::FOREVER;
use seawall_resilience::deadline_after;
use tokio::time::Instant;

use super::context::Context;
use super::flight::Route;
use super::functions::OwnLoader;
use crate::key::AnyKey;

pub(crate) struct Read {
    pub(crate) key: AnyKey,
    /// What L1 had in place of a hit.
    pub(crate) miss: Miss,
    pub(crate) loader: Option<OwnLoader>,
    /// Whose `caller_rate` pays for a load.
    pub(crate) caller: Option<u64>,
    pub(crate) route: Route,
}

/// What a read fixes when it begins, however often it goes round afterwards.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    wait_until: Instant,
    end: Instant,
}

impl Start {
    pub(super) fn now(context: &Context) -> Self {
        let settings = context.settings();
        let wait_until = deadline_after(settings.max_wait);
        Self {
            wait_until,
            end: wait_until + settings.load_timeout.min(FOREVER) + context.command_timeout,
        }
    }

    /// The end of `max_wait`.
    pub(crate) fn wait_until(self) -> Instant {
        self.wait_until
    }

    /// One `load_timeout` and one `command_timeout` later: the read's one deadline.
    pub(super) fn end(self) -> Instant {
        self.end
    }
}
