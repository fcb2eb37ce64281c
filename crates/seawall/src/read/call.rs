//! What a caller asks for, and by when.

use std::time::Duration;

use seawall_l1::Miss;
use seawall_policy::FOREVER;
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
    began: Instant,
    wait_until: Instant,
    end: Instant,
}

impl Start {
    pub(super) fn now(context: &Context) -> Self {
        let settings = context.settings();
        let began = Instant::now();
        let wait_until = began + settings.max_wait.min(FOREVER);
        Self {
            began,
            wait_until,
            end: wait_until + settings.load_timeout.min(FOREVER) + context.command_timeout,
        }
    }

    /// For a read whose caller has not polled it for so long.
    pub(super) fn later_by(self, time: Duration) -> Self {
        Self { began: self.began + time, wait_until: self.wait_until + time, end: self.end + time }
    }

    /// When so long has passed since the read began.
    pub(super) fn after(self, time: Duration) -> Instant {
        self.began + time.min(FOREVER)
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
