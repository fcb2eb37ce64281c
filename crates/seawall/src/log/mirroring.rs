//! Applies the log's lines to this process, each once.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{
    Change, Event, Extent, Line, NOBODY, OpenIntents, Page, Position, Restore, numbers_in,
    sweep_after,
};
use seawall_l1::KnownFrom;
use seawall_policy::Moment;
use tokio::time::Instant;

use crate::env::Env;
use crate::observe::Count;
use crate::registry::Registry;

pub(crate) struct Mirroring {
    id: u64,
    env: Arc<Env>,
    registry: Arc<Registry>,
    /// Held while lines are applied, so `applied` never runs ahead of L1 and the mirror.
    state: Mutex<State>,
    applied: AtomicU64,
    /// The highest number that the log is known to have given out.
    highest: AtomicU64,
    /// The highest up to which it is known to have swept.
    swept: AtomicU64,
    last_gap: AtomicU64,
    gaps: Count,
    others_changes: Count,
}

#[derive(Default)]
struct State {
    position: Position,
    intents: OpenIntents,
}

impl Mirroring {
    pub(super) fn new(id: u64, env: Arc<Env>, registry: Arc<Registry>) -> Self {
        Self {
            id,
            last_gap: env.now().0.into(),
            env,
            registry,
            state: Mutex::default(),
            applied: 0.into(),
            highest: 0.into(),
            swept: 0.into(),
            gaps: Count::default(),
            others_changes: Count::default(),
        }
    }

    /// Every line up to this number has been applied.
    pub(crate) fn applied(&self) -> u64 {
        self.applied.load(SeqCst)
    }

    pub(super) fn highest(&self) -> u64 {
        self.highest.load(SeqCst)
    }

    pub(crate) fn swept(&self) -> u64 {
        self.swept.load(SeqCst)
    }

    /// The log has given out this number.
    pub(super) fn note_number(&self, number: u64) {
        self.highest.fetch_max(number, SeqCst);
    }

    /// Takes lines that follow each other and the line `previous`.
    pub(super) fn take(&self, previous: u64, lines: Vec<Line>) {
        let mut state = self.state.lock();
        self.note_number(lines.last().map_or(previous, Line::number));
        let news = state.position.take(previous, lines);
        self.apply_all(&mut state, &news);
    }

    /// Takes the log's answer to asking for the lines after `from`. Says whether some were missed for
    /// good.
    pub(super) fn take_page(
        &self,
        from: u64,
        page: Page,
        tags_changed: u64,
        unlisted: u64,
    ) -> bool {
        let mut state = self.state.lock();
        let is_first = !state.position.has_pulled();
        let known_from = KnownFrom { tags: tags_changed, keys: unlisted, lines: page.swept };
        let pulled = state.position.pulled(from, page);
        if pulled.has_gap {
            self.doubt(known_from, !is_first);
        }
        self.apply_all(&mut state, &pulled.news);
        pulled.has_gap
    }

    /// Numbers an event by the process's own clock and applies it, for a client without Redis.
    pub(crate) fn take_here(&self, writer: u64, event: Event) -> u64 {
        let mut state = self.state.lock();
        let number = (self.highest() + 1).max(self.own_number());
        self.apply(&mut state, number, writer, event);
        self.highest.store(number, SeqCst);
        self.applied.store(number, SeqCst);
        drop(state);
        // Half as often as would be needed, since nothing is left to sweep.
        let kept = numbers_in(sweep_after());
        if number > self.swept() + 2 * kept {
            self.set_swept(number - kept);
        }
        number
    }

    /// The number that a line would get now, for a client without Redis.
    pub(super) fn own_number(&self) -> u64 {
        numbers_in(self.env.now().since(Moment::PAST))
    }

    /// The log has forgotten its lines up to this number.
    pub(super) fn set_swept(&self, swept: u64) {
        if self.swept.fetch_max(swept, SeqCst) < swept {
            let mut state = self.state.lock();
            let swept = swept.min(self.applied());
            state.position.forget_up_to(swept);
            state.intents.forget_up_to(swept);
            self.registry.mirror().set_swept(swept);
        }
    }

    /// Changes up to now may have been missed for good. Nothing in L1 stays verified, and each record is
    /// read again before anything is.
    pub(crate) fn gap(&self) {
        self.doubt_up_to(self.highest());
    }

    pub(super) fn last_gap(&self) -> Moment {
        Moment(self.last_gap.load(SeqCst))
    }

    pub(super) fn to_restore(&self) -> Option<Restore> {
        self.state.lock().position.to_restore()
    }

    pub(super) fn restored(&self, restore: &Restore, latest: u64) {
        self.state.lock().position.restored(restore, latest);
    }

    /// The oldest line that the log has yet to sweep, as far as this instance knows.
    pub(crate) fn oldest_line(&self) -> Option<u64> {
        let State { position, .. } = &*self.state.lock();
        let dropped = position.kept_from() > self.swept();
        dropped.then(|| self.swept() + 1).or(position.first_kept())
    }

    /// How many lines the log has, as far as this instance knows.
    pub(crate) fn line_count(&self) -> usize {
        self.state.lock().position.lines().len()
    }

    /// The number of the line that so many follow, or zero.
    pub(crate) fn line_before_latest(&self, count: usize) -> u64 {
        let state = self.state.lock();
        let place = state.position.lines().len().checked_sub(count + 1);
        place.and_then(|place| state.position.lines().nth(place)).map_or(0, Line::number)
    }

    /// A server may have lost the deletes of these lines, which do not otherwise void an entry.
    pub(super) fn void_discarded_entries(&self) {
        let state = self.state.lock();
        for line in state.position.lines().filter(|line| line.text().contains(" discard ")) {
            if let (original, Event::Discard(change)) = line.original() {
                self.registry.apply(&change, original.number());
            }
        }
    }

    /// The oldest line of an intent that is open.
    pub(crate) fn oldest_open_line(&self) -> Option<u64> {
        self.state.lock().intents.oldest_line()
    }

    /// The intents that nobody has renewed in time, nor for so long after.
    pub(crate) fn expired_intents(&self, overdue: Duration, most: usize) -> Vec<(u64, Change)> {
        // A line does not say so, but a whole keyspace is open because its written keys are unknown.
        let without_filter = |(id, mut change): (u64, Change)| {
            if let Extent::All(clear) = &mut change.extent {
                clear.keys_lost = true;
            }
            (id, change)
        };
        self.state
            .lock()
            .intents
            .expired(Instant::now(), overdue)
            .take(most)
            .map(without_filter)
            .collect()
    }

    /// How many changes of other instances were applied, and how many gaps there were.
    pub(super) fn counts(&self) -> (u64, u64) {
        (self.others_changes.get(), self.gaps.get())
    }

    fn doubt_up_to(&self, number: u64) {
        self.doubt(KnownFrom { tags: number, keys: number, lines: 0 }, true);
    }

    fn doubt(&self, known_from: KnownFrom, is_counted: bool) {
        self.registry.mirror().set_known_from(known_from);
        self.last_gap.store(self.env.now().0, SeqCst);
        self.registry.records().iter().for_each(|record| record.missed_changes());
        if is_counted {
            self.gaps.add();
        }
    }

    fn apply_all(&self, state: &mut State, news: &[Line]) {
        news.iter().for_each(|line| self.apply(state, line.number(), line.writer(), line.event()));
        self.applied.store(state.position.applied(), SeqCst);
    }

    fn apply(&self, state: &mut State, number: u64, writer: u64, event: Event) {
        match event {
            Event::Change(change) => self.registry.apply(&change, number),
            Event::Discard(change) => {
                self.registry.void_copies(&change, number);
                // The writer has removed only the bad value, and has left its flights alone.
                if writer != self.id {
                    self.registry.drop_from_l1(&change);
                }
            }
            Event::Open { intent, change } => {
                if state.intents.open(intent, &change, number, Instant::now()) {
                    self.registry.open(&change);
                }
                return;
            }
            Event::Close { intent, change } => {
                self.registry.apply(&change, number);
                state.intents.close(intent, number).iter().for_each(|it| self.registry.close(it));
            }
            Event::Doubt => return self.doubt_up_to(number),
            Event::Again(earlier) => {
                let change = earlier.original().1.into_change();
                return change.iter().for_each(|it| self.registry.void_dependents(it, number));
            }
            Event::Left | Event::Tick => return,
        }
        if writer != self.id && writer != NOBODY {
            self.others_changes.add();
        }
    }
}
