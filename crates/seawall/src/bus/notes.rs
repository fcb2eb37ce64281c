//! The followers' reports and claims. With no Redis to hold them, every instance keeps a copy, and gives it
//! to each one that starts.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use seawall_invalidation::Note;
use tokio::time::Instant;

/// A report and a claim for each of 64 followers. Further ones are ignored.
const MAX_NOTES: usize = 128;

/// Each note by its name, with the time at which it had its age.
#[derive(Default)]
pub(super) struct Notes(Mutex<BTreeMap<String, (Note, Instant)>>);

impl Notes {
    /// Keeps the younger of it and the one of the same name.
    pub(super) fn take(&self, note: Note) {
        let mut notes = self.0.lock();
        let is_wanted = match notes.get(&note.name) {
            Some((known, at)) => note.age <= known.age + at.elapsed(),
            None => notes.len() < MAX_NOTES,
        };
        if is_wanted {
            notes.insert(note.name.clone(), (note, Instant::now()));
        }
    }

    pub(super) fn all(&self) -> Vec<Note> {
        self.0
            .lock()
            .values()
            .map(|(it, at)| Note { age: it.age + at.elapsed(), ..it.clone() })
            .collect()
    }
}
