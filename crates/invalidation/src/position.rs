//! How far an instance has followed the log, and the lines that it could put back.
//!
//! Lines reach an instance in three ways: in batches from its subscription, in pages that it asks for,
//! and as the replies to its own writes. Each comes with the number of the line before it. A line is
//! applied as soon as it arrives, but the position moves only along an unbroken chain, so a missing
//! line is always noticed. So is a chain that the log has abandoned, as after a failover.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use crate::Line;

/// Past this the oldest lines are dropped, and a failover that loses those voids their whole server.
const MOST_BYTES: usize = 128 << 20;
/// What the tables take for a line, besides its text.
const OVERHEAD: usize = 96;
const BYTES_PER_RESTORE: usize = 256 << 10;

/// What the log says when it is asked for the lines after a number.
pub struct Page {
    /// Another birth means that the log was lost.
    pub birth: u64,
    /// Another epoch means that it may have lost lines.
    pub epoch: u64,
    /// It has forgotten its lines up to this number.
    pub swept: u64,
    /// No line before this number has been put back. `None` if it has no such line at all.
    pub restored_from: Option<u64>,
    /// Its last line at or before the number that was asked for, or zero.
    pub previous: u64,
    /// The first of the lines after it.
    pub lines: Vec<Line>,
}

/// What a [`Page`] has brought.
pub struct Pulled {
    /// The lines to apply.
    pub news: Vec<Line>,
    /// Some lines were missed for good.
    pub has_gap: bool,
}

/// What the log has lost, for this instance to put back.
pub struct Restore {
    /// The oldest of the lost lines.
    pub lines: Vec<Line>,
    /// The instance has every line that it heard after this number.
    pub kept_from: u64,
    /// The log has also lost lines up to that number.
    pub has_lost_more: bool,
}

/// How far an instance has followed the log, and the lines that it could put back.
#[derive(Default)]
pub struct Position {
    birth: u64,
    epoch: u64,
    applied: u64,
    /// The number after which `lines` has all that was heard.
    kept_from: u64,
    lines: BTreeMap<u64, Line>,
    bytes: usize,
    /// The lines beyond `applied`, by the number of the line before each.
    ahead: BTreeMap<u64, u64>,
    lost: BTreeSet<u64>,
    /// The latest `again` line among `lines` for each line that has any, by their numbers.
    repeats: BTreeMap<u64, u64>,
    /// The log has gone back, and has yet to be told. True if it went back before `kept_from`.
    rollback: Option<bool>,
}

impl Position {
    /// Every line up to this number has been applied. Zero until the log has first answered.
    pub fn applied(&self) -> u64 {
        self.applied
    }

    /// Whether it has ever taken a [`Page`].
    pub fn has_pulled(&self) -> bool {
        self.birth != 0
    }

    /// Lines up to this number are no longer kept.
    pub fn kept_from(&self) -> u64 {
        self.kept_from
    }

    /// The oldest line that is.
    pub fn first_kept(&self) -> Option<u64> {
        self.lines.keys().next().copied()
    }

    /// The lines that are kept, oldest first.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &Line> {
        self.lines.values()
    }

    /// Takes lines that follow each other and the line `previous`. Returns those that are new, each
    /// after the line that it puts back, if that is new too.
    pub fn take(&mut self, mut previous: u64, lines: Vec<Line>) -> Vec<Line> {
        let mut news = Vec::new();
        for line in lines {
            if line.number() > self.applied {
                self.ahead.insert(previous, line.number());
            }
            previous = previous.max(line.number());
            if line.number() > self.kept_from.min(self.applied) {
                self.keep(line, &mut news);
            }
        }
        self.advance();
        news
    }

    /// Takes the log's answer to asking for the lines after `from`, which was the position then.
    pub fn pulled(&mut self, from: u64, page: Page) -> Pulled {
        let earlier_birth = std::mem::replace(&mut self.birth, page.birth);
        let is_new_epoch = std::mem::replace(&mut self.epoch, page.epoch) != page.epoch;
        let shared = page.previous.max(page.swept);
        let has_gap = if earlier_birth != page.birth {
            if earlier_birth != 0 {
                self.note_lost(..);
            }
            self.rollback = (earlier_birth != 0).then_some(false);
            self.go_back_to(page.swept);
            true
        } else if from <= page.swept {
            let has_gap = self.applied < page.swept;
            self.applied = self.applied.max(page.swept);
            has_gap
        } else {
            shared != from && self.leave_abandoned_chain(from, shared)
        };
        if let Some(restored_from) = page.restored_from.filter(|_| is_new_epoch) {
            self.compare_again_from(restored_from, page.swept);
        }
        // A log that has gone back far is followed from the oldest line that can be put back.
        let follows = shared.max(self.kept_from.min(from));
        let news = self.take(follows, page.lines);
        self.forget_up_to(page.swept.min(self.applied));
        Pulled { news, has_gap }
    }

    /// What to put back next, if anything.
    pub fn to_restore(&self) -> Option<Restore> {
        let mut bytes = 0;
        let fits = |line: &&Line| {
            let has_room = bytes < BYTES_PER_RESTORE;
            bytes += line.text().len() + OVERHEAD;
            has_room
        };
        let lost = self.lost.iter().filter_map(|number| self.lines.get(number));
        let lines = Vec::from_iter(lost.take_while(fits).cloned());
        let (kept_from, has_lost_more) = (self.kept_from, self.rollback == Some(true));
        (self.rollback.is_some() || !lines.is_empty()).then_some(Restore {
            lines,
            kept_from,
            has_lost_more,
        })
    }

    /// The log has taken it.
    pub fn restored(&mut self, restore: &Restore) {
        self.rollback = None;
        restore.lines.iter().for_each(|line| _ = self.lost.remove(&line.number()));
    }

    /// The log has swept its lines up to this number.
    pub fn forget_up_to(&mut self, swept: u64) {
        // A line that is yet to be put back has not been swept.
        let swept = self.lost.first().map_or(swept, |lost| swept.min(lost - 1));
        self.kept_from = self.kept_from.max(swept);
        while self.first_kept().is_some_and(|first| first <= self.kept_from) {
            self.drop_oldest();
        }
    }

    /// The log no longer has the line `from`, and its own chain goes through `shared`. Says whether
    /// that leaves a gap.
    fn leave_abandoned_chain(&mut self, from: u64, shared: u64) -> bool {
        self.note_lost(shared + 1..=from);
        self.rollback = Some(shared < self.kept_from || self.rollback == Some(true));
        // A new server whose clock is far behind has given out numbers below this position.
        let is_unknown = shared > self.kept_from && !self.lines.contains_key(&shared);
        self.go_back_to(if is_unknown { self.kept_from } else { shared.max(self.kept_from) });
        is_unknown
    }

    /// Goes back to before the lines that others have put back. That the log has one of those says nothing
    /// of the lines before it: whoever put it back may have missed some, or have heard others.
    fn compare_again_from(&mut self, restored_from: u64, swept: u64) {
        let before = self.lines.range(..restored_from).next_back().map_or(0, |(number, _)| *number);
        let before = before.max(self.kept_from).max(swept);
        if before < self.applied {
            self.go_back_to(before);
        }
    }

    /// The log lacks the lines in this range.
    ///
    /// Putting a line back adds an `again` line. If those were all put back too, each further loss would
    /// double the log. So one is left out if it has a later one, or if its own line is to be put back.
    fn note_lost(&mut self, range: impl RangeBounds<u64>) {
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

    fn go_back_to(&mut self, number: u64) {
        self.applied = number;
        self.ahead.clear();
    }

    fn advance(&mut self) {
        while let Some(next) = self.ahead.remove(&self.applied) {
            // A line between two neighbours is one that the log has lost.
            self.note_lost(self.applied + 1..next);
            self.applied = next;
        }
        while self.ahead.first_key_value().is_some_and(|(previous, _)| *previous < self.applied) {
            self.ahead.pop_first();
        }
    }

    fn keep(&mut self, line: Line, news: &mut Vec<Line>) {
        if self.lines.contains_key(&line.number()) {
            return;
        }
        self.bytes += line.text().len() + OVERHEAD;
        self.lines.insert(line.number(), line.clone());
        if let Some(earlier) = line.repeated() {
            let latest = self.repeats.entry(earlier.number()).or_default();
            *latest = line.number().max(*latest);
            news.extend(
                Some(earlier).filter(|earlier| !self.lines.contains_key(&earlier.number())),
            );
        }
        while self.bytes > MOST_BYTES {
            self.drop_oldest();
        }
        news.push(line);
    }

    fn drop_oldest(&mut self) {
        if let Some((number, line)) = self.lines.pop_first() {
            self.bytes -= line.text().len() + OVERHEAD;
            self.kept_from = self.kept_from.max(number);
            self.lost.remove(&number);
            if let Some(earlier) = line.repeated()
                && self.repeats.get(&earlier.number()) == Some(&number)
            {
                self.repeats.remove(&earlier.number());
            }
            while self.ahead.first_key_value().is_some_and(|(_, next)| *next <= number) {
                self.ahead.pop_first();
            }
        }
    }
}

#[cfg(test)]
mod tests;
