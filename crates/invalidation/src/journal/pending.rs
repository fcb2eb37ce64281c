//! One scope's writes that wait for their replay.

use std::sync::Arc;

use super::WriteState;
use super::names::{Names, weight};
use crate::{Clear, Extent};

#[derive(Clone, Copy)]
pub(super) struct Mark {
    /// Only a write that began after this one failed makes up for it.
    pub(super) serial: u64,
    /// The serial number of the oldest failure that nothing has made up for.
    pub(super) since: u64,
    pub(super) state: WriteState,
}

#[derive(Default)]
pub(super) struct Pending {
    named: Names<Mark>,
    clear: Option<(Clear, Mark)>,
}

impl Pending {
    pub(super) fn len(&self) -> usize {
        self.named.len() + usize::from(self.clear.is_some())
    }

    pub(super) fn bytes(&self) -> usize {
        self.named.bytes()
    }

    /// The earliest state of a pending write of this name, a clear included.
    pub(super) fn state_of(&self, name: &str) -> Option<WriteState> {
        let marks = self.named.get(name).into_iter().chain(self.clear.map(|(_, mark)| mark));
        marks.map(|mark| mark.state).min()
    }

    /// Whether a failure up to this serial number is still to be made up for.
    pub(super) fn has_failure_up_to(&self, serial: u64) -> bool {
        let mut marks =
            self.named.iter().map(|(_, mark)| mark).chain(self.clear.iter().map(|it| &it.1));
        marks.any(|mark| mark.since <= serial)
    }

    /// Notes how far a write got. It makes up for the failures up to serial `covers`.
    pub(super) fn note(&mut self, extent: &Extent, new: Mark, covers: u64) {
        let next = |old: Option<Mark>| {
            let uncovered = old.filter(|old| old.serial > covers);
            let state = uncovered.map_or(new.state, |old| old.state.min(new.state));
            let since = match old {
                None => new.since,
                Some(old) if new.state == WriteState::Confirmed => old.since.max(covers + 1),
                Some(old) => old.since,
            };
            (state != WriteState::Confirmed).then_some(Mark { state, since, ..new })
        };
        match (extent, self.clear) {
            (Extent::Named(names), _) => {
                for name in names {
                    match next(self.named.get(name)) {
                        Some(mark) => self.named.set(name, mark),
                        None => self.named.remove(name),
                    }
                }
            }
            // Another clear is pending. Redis ignores a clear whose id it has seen, and may have
            // seen either, so one with a new id replaces both.
            (Extent::All(clear), Some((other, _))) if other.id != clear.id => {
                if new.state != WriteState::Confirmed {
                    self.add_clear(clear.keys_lost, new);
                }
            }
            (Extent::All(clear), old) => {
                self.clear = next(old.map(|(_, mark)| mark)).map(|mark| (*clear, mark));
            }
        }
    }

    /// A server has changed. The delete of a write that is pending for another step can have been
    /// lost as well, so the writes that went there start again from `mark`.
    pub(super) fn restart(&mut self, went_there: impl Fn(Option<&str>) -> bool, mark: Mark) {
        let restart = |old: &mut Mark| *old = Mark { since: old.since, ..mark };
        self.named.retain(|name, old| {
            if went_there(Some(name)) {
                restart(old);
            }
            true
        });
        self.clear.iter_mut().filter(|_| went_there(None)).for_each(|(_, old)| restart(old));
    }

    pub(super) fn clear(&self) -> Option<Clear> {
        self.clear.map(|(clear, _)| clear)
    }

    /// The names whose turn it is. They go to the back of the line until they are confirmed.
    pub(super) fn next_names(&mut self, most: usize) -> Vec<Arc<str>> {
        let first = self.named.iter().take(most).map(|(name, mark)| (Arc::clone(name), *mark));
        let first = Vec::from_iter(first);
        first.iter().for_each(|(name, mark)| self.named.push(name, *mark));
        first.into_iter().map(|(name, _)| name).collect()
    }

    /// Lets names pass the line, which may be a dead shard's long backlog.
    pub(super) fn put_first(&mut self, extent: &Extent) {
        if let Extent::Named(names) = extent {
            names.iter().rev().for_each(|name| self.named.move_to_front(name));
        }
    }

    /// Puts a clear in place of names. Writes that lack only their notice go first, if that frees a
    /// fair share: they have left Redis right, so their clear blocks no read and spares the filter.
    pub(super) fn fold(&mut self, serial: u64) {
        let since = self.named.iter().map(|(_, mark)| mark.since).fold(serial, u64::min);
        let applied = |mark: &Mark| mark.state == WriteState::Applied;
        let weights = self.named.iter().filter(|it| applied(it.1)).map(|(name, _)| weight(name));
        if weights.sum::<usize>() > self.bytes() / 16 {
            self.named.retain(|_, mark| !applied(mark));
            self.add_clear(false, Mark { serial, since, state: WriteState::Applied });
        } else {
            self.named = Names::default();
            self.add_clear(true, Mark { serial, since, state: WriteState::Unapplied });
        }
    }

    pub(super) fn shrink(&mut self) {
        self.named.shrink();
    }

    fn add_clear(&mut self, mut keys_lost: bool, mut mark: Mark) {
        if let Some((other, old)) = self.clear {
            keys_lost |= other.keys_lost;
            mark.state = mark.state.min(old.state);
            mark.since = mark.since.min(old.since);
        }
        self.clear = Some((Clear::new(keys_lost), mark));
    }
}
