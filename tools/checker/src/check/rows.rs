//! The history, key by key.

use std::hash::Hash;

use foldhash::HashMap;

use super::spans::Spans;
use crate::history::{
    Answer, Commit, History, Instance, Outcome, Read, Row, Source, Write, WriteCall,
};
use crate::plan::{Key, Plan, Space};
use crate::time::{Span, Time};

/// What a write is listed under. A tag or a clear is listed once, however many keys it covers.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Key(Key),
    Tag(u64),
    Space(Space),
}

pub(super) struct Rows<'h> {
    plan: &'h Plan,
    commits: HashMap<Key, Vec<&'h Commit>>,
    deletions: HashMap<Key, Vec<&'h Commit>>,
    writes: HashMap<Subject, Vec<&'h Write>>,
    /// The reads that took long enough for a command to have timed out.
    slow_reads: HashMap<(Instance, Key), Spans<()>>,
    /// With each load, whether it failed.
    loads: HashMap<(Instance, Key), Spans<bool>>,
    /// The loads of each page that succeeded, and who made them.
    page_loads: HashMap<Key, Spans<Instance>>,
}

impl<'h> Rows<'h> {
    pub(super) fn new(history: &'h History) -> Self {
        let mut rows = Self {
            plan: &history.plan,
            commits: HashMap::default(),
            deletions: HashMap::default(),
            writes: HashMap::default(),
            slow_reads: HashMap::default(),
            loads: HashMap::default(),
            page_loads: HashMap::default(),
        };
        for commit in &history.commits {
            rows.commits.entry(commit.key).or_default().push(commit);
            if !commit.exists {
                rows.deletions.entry(commit.key).or_default().push(commit);
            }
        }
        for write in &history.writes {
            let mut list = |subject| rows.writes.entry(subject).or_default().push(write);
            match &write.call {
                WriteCall::InvalidateTag(tag) => list(Subject::Tag(*tag)),
                WriteCall::Clear(space) => list(Subject::Space(*space)),
                call => {
                    // Nobody reads the keys of a flood.
                    let is_read = |key: &&Key| key.1 < history.plan.of(key.0).keys;
                    call.named_keys().iter().filter(is_read).for_each(|it| list(Subject::Key(*it)));
                }
            }
        }
        let timeout = history.plan.command_timeout;
        for read in history.reads.iter().filter(|read| read.span.length() >= timeout) {
            rows.slow_reads.entry((read.instance, read.key)).or_default().push(read.span, ());
        }
        for load in &history.loads {
            for key in &load.keys {
                rows.loads.entry((load.instance, *key)).or_default().push(load.span, load.failed);
                if !load.failed && history.plan.of(key.0).pages_of.is_some() {
                    rows.page_loads.entry(*key).or_default().push(load.span, load.instance);
                }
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
        let deletions = of(&self.deletions, &self.plan.row_of(read.key));
        let done = deletions.partition_point(|commit| commit.at <= read.span.end);
        deletions[..done].last().map_or(0, |commit| commit.version)
    }

    /// The writes that began after `version` was replaced, and returned before the read began.
    pub(super) fn writes_against(
        &self,
        read: &Read,
        version: u64,
    ) -> impl Iterator<Item = &'h Write> {
        let replaced = self.commit(read.key, version + 1).map(|commit| commit.at);
        // A new row is hidden by the filter until a write names it.
        let filtered = self.plan.of(read.key.0).bloom
            && matches!(read.answer, Answer::Absent)
            && read.marks.is_none_or(|marks| marks.source == Source::Filter);
        let row = self.plan.row_of(read.key);
        let mut subjects = vec![Subject::Key(row)];
        if !filtered {
            subjects.extend(self.plan.tags_of(row).into_iter().map(Subject::Tag));
            subjects.push(Subject::Space(row.0));
        }
        let since_replaced = move |subject: Subject| {
            let (replaced, writes) = (replaced?, of(&self.writes, &subject));
            let writes = &writes[writes.partition_point(|write| write.span.start <= replaced)..];
            Some(writes.iter().copied().take_while(|write| write.span.start < read.span.start))
        };
        let writes = subjects.into_iter().filter_map(since_replaced).flatten();
        // A `set` says nothing of the commits that overtook its value. Their own writes do.
        let has_made_answer = |write: &Write| {
            matches!((&write.call, &read.answer), (WriteCall::Set(_), Answer::Row(row))
                if row.maker == write.instance && row.made == write.span.start)
        };
        writes.filter(move |it| {
            it.span.end < read.span.start
                && it.outcome != Outcome::Abandoned
                && !has_made_answer(it)
        })
    }

    /// The time in which the flight that answered the read can have asked Redis. It may have been
    /// loading already when the read joined it.
    pub(super) fn flight_of(&self, read: &Read) -> Span {
        let running = self.loads_of(read, read.span);
        let start = running.map(|(span, _)| span.start).fold(read.span.start, Time::min);
        Span { start: start - self.plan.command_timeout, end: read.span.end }
    }

    /// Whether a load that had begun by then was still running on the reader's instance when it read.
    pub(super) fn joined_load_from_before(&self, read: &Read, time: Time) -> bool {
        let began = Span { end: read.span.start, ..read.span };
        self.loads_of(read, began).any(|(load, _)| load.start <= time)
    }

    /// The loads since `write` began that can have made the page which the read got. An absence does
    /// not say which load it is from.
    pub(super) fn page_loads_behind(
        &self,
        read: &Read,
        write: &Write,
    ) -> impl Iterator<Item = (Span, Instance)> {
        let since = Span { start: write.span.start, end: read.span.end };
        let loads = self.page_loads.get(&read.key).into_iter();
        let loads = loads.flat_map(move |loads| loads.overlapping(since));
        loads.map(|(span, maker)| (span, *maker)).filter(|(span, maker)| match &read.answer {
            Answer::Row(page) => (page.maker, page.made) == (*maker, span.end),
            _ => true,
        })
    }

    pub(super) fn had_slow_read(&self, read: &Read, within: Span) -> bool {
        let slow = self.slow_reads.get(&(read.instance, read.key));
        slow.is_some_and(|slow| slow.any_overlaps(within))
    }

    pub(super) fn had_failed_load(&self, read: &Read, within: Span) -> bool {
        self.loads_of(read, within).any(|(_, failed)| *failed)
    }

    fn loads_of(&self, read: &Read, within: Span) -> impl Iterator<Item = (Span, &bool)> {
        let loads = self.loads.get(&(read.instance, read.key));
        loads.into_iter().flat_map(move |loads| loads.overlapping(within))
    }

    fn commit(&self, key: Key, version: u64) -> Option<&'h Commit> {
        let commits = of(&self.commits, &self.plan.row_of(key));
        commits.binary_search_by_key(&version, |commit| commit.version).ok().map(|at| commits[at])
    }
}

fn of<'a, K: Hash + Eq, T>(lists: &'a HashMap<K, Vec<T>>, key: &K) -> &'a [T] {
    lists.get(key).map_or(&[], Vec::as_slice)
}
