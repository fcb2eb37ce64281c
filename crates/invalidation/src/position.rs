//! How far an instance has followed the log.
//!
//! Lines reach an instance in three ways: in batches from its subscription, in pages that it asks for,
//! and as the replies to its own writes. Each comes with the number of the line before it. A line is
//! applied as soon as it arrives, but the position moves only along an unbroken chain, so a missing
//! line is always noticed. So is a chain that the log has abandoned, as after a failover.

mod kept;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use self::kept::KeptLines;
use crate::Line;

/// What the log says when it is asked for the lines after a number.
pub struct Page {
    /// Another birth means that the log was lost.
    pub birth: u64,
    /// Another epoch means that it may have lost lines.
    pub epoch: u64,
    /// It has forgotten its lines up to this number.
    pub swept: u64,
    /// No line outside this range has been put back.
    pub restored: Option<RangeInclusive<u64>>,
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
    kept: KeptLines,
    /// The lines beyond `applied`, by the number of the line before each.
    ahead: BTreeMap<u64, u64>,
    /// In this epoch the log has yet to show a line that both have, and that nobody has put back.
    seeks_common_line: bool,
    /// The log has gone back, and has yet to be told. True if it went back before the kept lines.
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
        self.kept.starts_after()
    }

    /// The oldest line that is.
    pub fn first_kept(&self) -> Option<u64> {
        self.lines().next().map(Line::number)
    }

    /// The lines that are kept, oldest first.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &Line> {
        self.kept.iter()
    }

    /// Takes lines that follow each other and the line `previous`. Returns those that are new, each
    /// after the line that it puts back, if that is new too.
    pub fn take(&mut self, previous: u64, lines: Vec<Line>) -> Vec<Line> {
        // A new line that the chain has passed is a late one from a server that was replaced.
        let is_passed = |number: &u64| *number <= self.applied && !self.kept.has_heard(*number);
        let passed = Vec::from_iter(lines.iter().map(Line::number).filter(is_passed));
        let news = self.follow(previous, lines);
        passed.into_iter().for_each(|number| self.kept.note_lost(number..=number));
        news
    }

    /// Takes the log's answer to asking for the lines after `from`, which was the position then.
    pub fn pulled(&mut self, from: u64, page: Page) -> Pulled {
        let earlier_birth = std::mem::replace(&mut self.birth, page.birth);
        let is_new_epoch = std::mem::replace(&mut self.epoch, page.epoch) != page.epoch;
        let shared = page.previous.max(page.swept);
        let has_gap = if earlier_birth != page.birth {
            if earlier_birth != 0 {
                self.kept.note_lost(..);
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
        self.seeks_common_line =
            (self.seeks_common_line || is_new_epoch) && self.go_back_before_restored(&page);
        // A log that has gone back far is followed from the oldest line that can be put back.
        let follows = shared.max(self.kept_from().min(from));
        let news = self.follow(follows, page.lines);
        if is_new_epoch {
            self.kept.note_new_epoch();
        }
        self.forget_up_to(page.swept.min(self.applied));
        Pulled { news, has_gap }
    }

    /// What to put back next, if anything.
    pub fn to_restore(&self) -> Option<Restore> {
        let (lines, kept_from) = (self.kept.oldest_lost(), self.kept_from());
        let has_lost_more = self.rollback == Some(true);
        (self.rollback.is_some() || !lines.is_empty()).then_some(Restore {
            lines,
            kept_from,
            has_lost_more,
        })
    }

    /// The log has taken it, and now ends with the line `latest`.
    pub fn restored(&mut self, restore: &Restore, latest: u64) {
        self.rollback = None;
        self.kept.restored(&restore.lines, latest);
    }

    /// The log has swept its lines up to this number.
    pub fn forget_up_to(&mut self, swept: u64) {
        self.kept.forget_up_to(swept);
        self.forget_links_to_dropped_lines();
    }

    fn follow(&mut self, mut previous: u64, lines: Vec<Line>) -> Vec<Line> {
        let mut news = Vec::new();
        for line in lines {
            if line.number() > self.applied {
                self.ahead.insert(previous, line.number());
            }
            previous = previous.max(line.number());
            if line.number() > self.kept_from().min(self.applied) {
                self.kept.keep(line, &mut news);
            }
        }
        self.advance();
        self.forget_links_to_dropped_lines();
        news
    }

    /// The log no longer has the line `from`, and its own chain goes through `shared`. Says whether
    /// that leaves a gap.
    fn leave_abandoned_chain(&mut self, from: u64, shared: u64) -> bool {
        let kept_from = self.kept_from();
        self.kept.note_lost(shared + 1..=from);
        self.rollback = Some(shared < kept_from || self.rollback == Some(true));
        // A new server whose clock is far behind has given out numbers below this position.
        let is_unknown = shared > kept_from && !self.kept.has(shared);
        self.go_back_to(if is_unknown { kept_from } else { shared.max(kept_from) });
        is_unknown
    }

    /// If the page follows a line that was put back, that says nothing of the lines before it: whoever put
    /// it back may have missed some, or have heard others. Says whether the position went back to compare them.
    fn go_back_before_restored(&mut self, page: &Page) -> bool {
        let Some(restored) = page.restored.as_ref().filter(|it| it.contains(&page.previous)) else {
            return false;
        };
        let before = self.kept.last_before(*restored.start()).max(self.kept_from()).max(page.swept);
        let is_past = before < self.applied;
        if is_past {
            self.go_back_to(before);
        }
        is_past
    }

    fn go_back_to(&mut self, number: u64) {
        self.applied = number;
        self.ahead.clear();
    }

    fn advance(&mut self) {
        while let Some(next) = self.ahead.remove(&self.applied) {
            // A line between two neighbours is one that the log has lost.
            self.kept.note_lost(self.applied + 1..next);
            self.applied = next;
        }
        while self.ahead.first_key_value().is_some_and(|(previous, _)| *previous < self.applied) {
            self.ahead.pop_first();
        }
    }

    fn forget_links_to_dropped_lines(&mut self) {
        while self.ahead.first_key_value().is_some_and(|(_, next)| !self.kept.has(*next)) {
            self.ahead.pop_first();
        }
    }
}

#[cfg(test)]
mod tests;
