//! One scope's confirmed writes that a failover or a restart from disk can still lose.

use std::time::Duration;

use tokio::time::Instant;

use super::names::Names;
use crate::{Clear, Extent};

/// How long before its last good reply a lost server's writes are suspect.
pub const AT_RISK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Recent {
    /// When each was last confirmed, the oldest first.
    named: Names<Instant>,
    /// Those that would be safe by now, if their server had not fallen silent.
    stranded: Names<Instant>,
    /// The latest clear stands for the earlier ones.
    clear: Option<(Clear, Instant)>,
    /// When the latest write that did not fit was confirmed.
    dropped: Option<Instant>,
}

/// The writes that a server may have lost.
pub(super) struct Suspects {
    pub(super) extents: Vec<Extent>,
    /// Some of them did not fit, so the last of `extents` is a clear in their place.
    pub(super) overflowed: bool,
}

impl Recent {
    pub(super) fn bytes(&self) -> usize {
        self.named.bytes() + self.stranded.bytes()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes() == 0 && self.clear.is_none() && self.dropped.is_none()
    }

    /// Whether one of the writes may be of this name.
    pub(super) fn covers(&self, name: &str) -> bool {
        let named = self.named.get(name).or_else(|| self.stranded.get(name));
        named.is_some() || self.clear.is_some() || self.dropped.is_some()
    }

    pub(super) fn add(&mut self, extent: &Extent, now: Instant) {
        match extent {
            Extent::Named(names) => names.iter().for_each(|name| self.named.push(name, now)),
            // If both are lost, the later clear must void the filter as the earlier one did.
            Extent::All(clear) => {
                let keys_lost = clear.keys_lost || self.clear.is_some_and(|it| it.0.keys_lost);
                self.clear = Some((Clear { keys_lost, ..*clear }, now));
            }
        }
    }

    /// Lets go of names that are pending again, and will come back once they are confirmed.
    pub(super) fn remove(&mut self, extent: &Extent) {
        if let Extent::Named(names) = extent {
            names.iter().for_each(|name| self.named.remove(name));
        }
    }

    /// Takes out the writes that went to a server which has been replaced.
    pub(super) fn take_suspects(
        &mut self,
        last_good_reply: Instant,
        went_there: impl Fn(Option<&str>) -> bool,
    ) -> Suspects {
        let at_risk = |at: Instant| at + AT_RISK >= last_good_reply;
        let mut names = Vec::new();
        for line in [&mut self.stranded, &mut self.named] {
            line.retain(|name, at| {
                let suspect = at_risk(*at) && went_there(Some(name));
                names.extend(suspect.then(|| name.clone()));
                !suspect
            });
        }
        let mut extents = vec![Extent::Named(names)];
        let clear = self.clear.take_if(|(_, at)| at_risk(*at) && went_there(None));
        extents.extend(clear.map(|(clear, _)| Extent::All(clear)));
        let overflowed = self.dropped.take_if(|at| at_risk(*at)).is_some();
        extents.extend(overflowed.then(|| Extent::All(Clear::new(true))));
        Suspects { extents, overflowed }
    }

    /// Forgets what no server can lose any more. Every server has answered since `all_answered`, and
    /// all but the silent ones since `most_answered`.
    pub(super) fn forget_safe(
        &mut self,
        all_answered: Instant,
        most_answered: Instant,
        went_to_silent: impl Fn(Option<&str>) -> bool,
    ) {
        let is_safe = |at: Instant| at + AT_RISK < all_answered;
        while let Some((name, at)) =
            self.named.pop_if(|at| is_safe(at) || at + AT_RISK < most_answered)
        {
            if !is_safe(at) && went_to_silent(Some(&name)) {
                self.stranded.push(&name, at);
            }
        }
        while self.stranded.pop_if(is_safe).is_some() {}
        self.clear.take_if(|(_, at)| is_safe(*at));
        self.dropped.take_if(|at| is_safe(*at));
        self.named.shrink();
        self.stranded.shrink();
    }

    /// Drops the oldest write. False if there is none.
    pub(super) fn drop_oldest(&mut self) -> bool {
        let oldest = self.stranded.pop_if(|_| true).or_else(|| self.named.pop_if(|_| true));
        self.dropped = self.dropped.max(oldest.as_ref().map(|(_, at)| *at));
        oldest.is_some()
    }
}
