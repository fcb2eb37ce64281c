//! The history, key by key.

use std::collections::HashMap;

use crate::clock::{Span, Time};
use crate::history::{Answer, Commit, History, Instance, Read, Row, Source, Write, WriteCall};
use crate::plan::{COMMAND_TIMEOUT, Key, Space};

#[derive(Default)]
pub(super) struct Rows<'h> {
    commits: HashMap<Key, Vec<&'h Commit>>,
    writes: HashMap<Key, Vec<&'h Write>>,
    /// The reads that took long enough for a command to have timed out.
    slow_reads: HashMap<(Instance, Key), Vec<Span>>,
    loads: HashMap<(Instance, Key), Vec<(Span, bool)>>,
}

impl<'h> Rows<'h> {
    pub(super) fn new(history: &'h History) -> Self {
        let mut rows = Self::default();
        for commit in &history.commits {
            rows.commits.entry(commit.key).or_default().push(commit);
        }
        for write in &history.writes {
            for key in write.call.keys() {
                rows.writes.entry(key).or_default().push(write);
            }
        }
        for read in history.reads.iter().filter(|read| read.span.length() >= COMMAND_TIMEOUT) {
            rows.slow_reads.entry((read.instance, read.key)).or_default().push(read.span);
        }
        for load in &history.loads {
            for key in &load.keys {
                rows.loads.entry((load.instance, *key)).or_default().push((load.span, load.failed));
            }
        }
        rows
    }

    /// Whether the origin had this row under the read's key, by the time that the read ended.
    pub(super) fn had(&self, read: &Read, row: &Row) -> bool {
        let made = |commit: &Commit| commit.exists && commit.at <= read.span.end;
        row.key == read.key && self.commit(read.key, row.version).is_some_and(made)
    }

    /// An absence has no version, so it is taken for the newest that it can be.
    pub(super) fn latest_absence(&self, read: &Read) -> u64 {
        let commits = of(&self.commits, read.key);
        let commits = &commits[..commits.partition_point(|commit| commit.at <= read.span.end)];
        commits.iter().rfind(|commit| !commit.exists).map_or(0, |commit| commit.version)
    }

    /// The writes that began after `version` was replaced, and returned before the read began.
    pub(super) fn writes_against(
        &self,
        read: &Read,
        version: u64,
    ) -> impl Iterator<Item = &'h Write> {
        let replaced = self.commit(read.key, version + 1).map_or(Time::NEVER, |commit| commit.at);
        // A new row is hidden by the filter until a write names it.
        let filtered = read.key.0 == Space::Filtered
            && matches!(read.answer, Answer::Absent)
            && read.marks.is_none_or(|marks| marks.source == Source::Filter);
        let writes = of(&self.writes, read.key);
        writes[writes.partition_point(|write| write.span.start <= replaced)..]
            .iter()
            .copied()
            .take_while(|write| write.span.start < read.span.start)
            .filter(|write| write.span.end < read.span.start)
            .filter(move |write| !filtered || write.call.names_its_keys())
    }

    /// The `set` that brought the read's value, unless a load did.
    pub(super) fn set_behind(&self, read: &Read) -> Option<&'h Write> {
        let Answer::Row(row) = &read.answer else { return None };
        let writes = of(&self.writes, read.key);
        let later = &writes[writes.partition_point(|write| write.span.start < row.made)..];
        let mut then = later.iter().copied().take_while(|write| write.span.start == row.made);
        then.find(|write| write.instance == row.maker && write.call == WriteCall::Set(row.key))
    }

    /// The time in which the flight that answered the read can have asked Redis. It may have been
    /// loading already when the read joined it.
    pub(super) fn flight_of(&self, read: &Read) -> Span {
        let running = self.loads_of(read).filter(|(span, _)| span.overlaps(read.span));
        let start = running.map(|(span, _)| span.start).fold(read.span.start, Time::min);
        Span { start: start - COMMAND_TIMEOUT, end: read.span.end }
    }

    pub(super) fn had_slow_read(&self, read: &Read, within: Span) -> bool {
        let slow = self.slow_reads.get(&(read.instance, read.key));
        slow.into_iter().flatten().any(|span| span.overlaps(within))
    }

    pub(super) fn had_failed_load(&self, read: &Read, within: Span) -> bool {
        self.loads_of(read).any(|(span, failed)| failed && span.overlaps(within))
    }

    fn loads_of(&self, read: &Read) -> impl Iterator<Item = (Span, bool)> {
        self.loads.get(&(read.instance, read.key)).into_iter().flatten().copied()
    }

    fn commit(&self, key: Key, version: u64) -> Option<&'h Commit> {
        let commits = of(&self.commits, key);
        commits.binary_search_by_key(&version, |commit| commit.version).ok().map(|at| commits[at])
    }
}

fn of<T>(lists: &HashMap<Key, Vec<T>>, key: Key) -> &[T] {
    lists.get(&key).map_or(&[], Vec::as_slice)
}
