//! The lines that an instance has heard, and those of them that the log has lost.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{RangeBounds, RangeInclusive};

use crate::Line;

/// Past this the oldest lines are dropped, and a failover that loses those voids their whole server.
const MOST_BYTES: usize = 128 << 20;
/// What the tables take for a line, besides its text.
const OVERHEAD: usize = 96;
const BYTES_PER_RESTORE: usize = 256 << 10;

#[derive(Default)]
pub(super) struct KeptLines {
    /// The number after which `lines` has all that was heard.
    starts_after: u64,
    lines: BTreeMap<u64, Line>,
    bytes: usize,
    /// The latest `again` line among `lines` for each line that has any, by their numbers.
    repeats: BTreeMap<u64, u64>,
    lost: BTreeSet<u64>,
    put_back: Option<PutBack>,
}

/// What this instance has put back in the log's present epoch.
struct PutBack {
    numbers: RangeInclusive<u64>,
    /// The log's latest line after that.
    latest: u64,
}

impl KeptLines {
    /// Lines up to this number are no longer kept.
    pub(super) fn starts_after(&self) -> u64 {
        self.starts_after
    }

    /// Oldest first.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Line> {
        self.lines.values()
    }

    pub(super) fn has(&self, number: u64) -> bool {
        self.lines.contains_key(&number)
    }

    /// The number of the last line before this one, or zero.
    pub(super) fn last_before(&self, number: u64) -> u64 {
        self.lines.range(..number).next_back().map_or(0, |(number, _)| *number)
    }

    /// Whether it has the line, or one that puts it back.
    pub(super) fn has_heard(&self, number: u64) -> bool {
        self.has(number) || self.repeats.contains_key(&number)
    }

    /// Adds the line to `news` if it is new, after the line that it puts back, if that is new too.
    pub(super) fn keep(&mut self, line: Line, news: &mut Vec<Line>) {
        if self.has(line.number()) {
            return;
        }
        if let Some(earlier) = line.repeated() {
            let number = earlier.number();
            news.extend(Some(earlier).filter(|_| !self.has_heard(number)));
            let latest = self.repeats.entry(number).or_default();
            *latest = line.number().max(*latest);
        }
        if !self.has_heard(line.number()) {
            news.push(line.clone());
        }
        self.bytes += bytes_of(&line);
        self.lines.insert(line.number(), line);
        while self.bytes > MOST_BYTES {
            self.drop_oldest();
        }
    }

    /// The log lacks the lines in this range.
    ///
    /// Putting a line back adds an `again` line. If those were all put back too, each further loss would
    /// double the log. So one is left out if it has a later one, or if its own line is to be put back.
    pub(super) fn note_lost(&mut self, range: impl RangeBounds<u64>) {
        for (number, line) in self.lines.range(range) {
            let is_needless = line.repeated().is_some_and(|earlier| {
                self.lost.contains(&earlier.number())
                    || self.repeats.get(&earlier.number()) != Some(number)
            });
            if !is_needless {
                self.lost.insert(*number);
            }
        }
    }

    /// The oldest of the lost lines, as many as one call may put back.
    pub(super) fn oldest_lost(&self) -> Vec<Line> {
        let mut bytes = 0;
        let fits = |line: &&Line| {
            let has_room = bytes < BYTES_PER_RESTORE;
            bytes += bytes_of(line);
            has_room
        };
        let lost = self.lost.iter().filter_map(|number| self.lines.get(number));
        lost.take_while(fits).cloned().collect()
    }

    /// The log has these lines back, and now ends with the line `latest`.
    pub(super) fn restored(&mut self, lines: &[Line], latest: u64) {
        for number in lines.iter().map(Line::number) {
            self.lost.remove(&number);
            let (first, last) =
                self.put_back.take().map_or((number, number), |it| it.numbers.into_inner());
            self.put_back = Some(PutBack { numbers: first.min(number)..=last.max(number), latest });
        }
    }

    /// The log may have lost once more what was put back. If the `again` lines were heard, their absence
    /// shows that. If they were not, nothing would.
    pub(super) fn note_new_epoch(&mut self) {
        if let Some(PutBack { numbers, .. }) =
            self.put_back.take().filter(|it| !self.has(it.latest))
        {
            self.note_lost(numbers);
        }
    }

    /// The log has swept its lines up to this number.
    pub(super) fn forget_up_to(&mut self, swept: u64) {
        // A line that is yet to be put back has not been swept.
        let swept = self.lost.first().map_or(swept, |lost| swept.min(lost - 1));
        self.starts_after = self.starts_after.max(swept);
        while self.lines.first_key_value().is_some_and(|(first, _)| *first <= self.starts_after) {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some((number, line)) = self.lines.pop_first() {
            self.bytes -= bytes_of(&line);
            self.starts_after = self.starts_after.max(number);
            self.lost.remove(&number);
            if let Some(earlier) = line.repeated()
                && self.repeats.get(&earlier.number()) == Some(&number)
            {
                self.repeats.remove(&earlier.number());
            }
        }
    }
}

fn bytes_of(line: &Line) -> usize {
    line.text().len() + OVERHEAD
}
