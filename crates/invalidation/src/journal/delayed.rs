//! One scope's writes that are to be repeated once a database replica has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::names::weight;
use crate::{Clear, Extent};

/// Repeats that are due within this of each other are made together, and those of one name once.
const STEP: Duration = Duration::from_millis(50);
pub(super) const MOST_TAKEN: usize = 4096;

#[derive(Default)]
pub(super) struct Delayed {
    /// `None` stands for a clear.
    steps: BTreeMap<Instant, BTreeSet<Option<Arc<str>>>>,
    /// When the first and the last of the repeats that did not fit are due.
    overflow: Option<(Instant, Instant)>,
    len: usize,
    bytes: usize,
}

impl Delayed {
    pub(super) fn len(&self) -> usize {
        self.len + usize::from(self.overflow.is_some())
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn first_due(&self) -> Option<Instant> {
        self.steps.keys().next().copied()
    }

    /// As [`first_due`](Self::first_due), with the clears that stand for what did not fit.
    pub(super) fn next_due(&self) -> Option<Instant> {
        self.first_due().into_iter().chain(self.overflow.map(|(next, _)| next)).min()
    }

    pub(super) fn add(&mut self, extent: &Extent, due: Instant) {
        let at = self.steps.range(due..=due + STEP).next().map_or(due + STEP, |(at, _)| *at);
        let names = match extent {
            Extent::Named(names) => names.iter().cloned().map(Some).collect(),
            Extent::All(_) => vec![None],
        };
        for name in names {
            let bytes = weight(name.as_deref().unwrap_or_default());
            if self.steps.entry(at).or_default().insert(name) {
                (self.len, self.bytes) = (self.len + 1, self.bytes + bytes);
            }
        }
    }

    pub(super) fn take_due(&mut self, now: Instant) -> Vec<Extent> {
        let (mut names, mut clears) = (Vec::new(), false);
        while names.len() < MOST_TAKEN
            && let Some(mut step) = self.steps.first_entry().filter(|step| *step.key() <= now)
        {
            if let Some(name) = step.get_mut().pop_first() {
                self.len -= 1;
                self.bytes -= weight(name.as_deref().unwrap_or_default());
                clears |= name.is_none();
                names.extend(name);
            }
            if step.get().is_empty() {
                step.remove();
            }
        }
        if let Some((_, last)) = self.overflow.take_if(|(next, _)| *next <= now) {
            (clears, self.overflow) = (true, (last > now).then_some((last, last)));
        }
        let named = (!names.is_empty()).then_some(Extent::Named(names));
        clears.then(|| Extent::All(Clear::new(false))).into_iter().chain(named).collect()
    }

    /// Puts two clears in place of the repeats: when the first is due, and when the last is.
    pub(super) fn fold(&mut self) {
        let times =
            self.steps.keys().copied().chain(self.overflow.into_iter().flat_map(<[_; 2]>::from));
        *self = Self { overflow: times.clone().min().zip(times.max()), ..Self::default() };
    }
}
