//! The writes that must be done again.
//!
//! A write is *pending* if a step of it failed. It is *recent* for a while after it was confirmed,
//! because a failover or a restart from disk can still lose it, and becomes pending if the server
//! changes. It is *delayed* if it is to be repeated once a database replica has caught up.
//!
//! All three are bounded. Writes that do not fit turn into a clear of their scope, at the time when
//! they would have become pending, so nothing is lost.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Change, Clear, Extent, Scope};

/// How many keys and tags each of the three parts holds.
const CAPACITY: usize = 32_768;
/// How long before its last good reply a lost server's writes are suspect.
const AT_RISK: Duration = Duration::from_secs(30);

/// How far a write got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The shared level may still hold the old value.
    Unapplied,
    /// The old value is gone from the shared level, but another step failed.
    Applied,
    /// Every step succeeded.
    Confirmed,
}

/// The journal's position before a write or a read began.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    serial: u64,
    servers: u64,
}

#[derive(Clone, Copy)]
struct Mark {
    /// Only a write that began after this one failed makes up for it.
    serial: u64,
    progress: Progress,
}

#[derive(Default)]
struct Ledger {
    named: BTreeMap<Arc<str>, Mark>,
    all: Option<(Clear, Mark)>,
}

#[derive(Default)]
struct State {
    pending: BTreeMap<Scope, Ledger>,
    recent: VecDeque<(Instant, Change)>,
    recent_size: usize,
    /// For each scope, when the latest recent write that did not fit was confirmed.
    recent_overflow: BTreeMap<Scope, Instant>,
    delayed: BTreeMap<(Instant, u64), Change>,
    delayed_size: usize,
    /// For each scope, when the first and the last delayed write that did not fit are due.
    delayed_clears: BTreeMap<Scope, (Instant, Instant)>,
}

/// One client's writes that are not yet safe.
#[derive(Default)]
pub struct Journal {
    state: Mutex<State>,
    /// The size of `pending`, so that a healthy read takes no lock.
    depth: AtomicUsize,
    serial: AtomicU64,
    servers: AtomicU64,
}

impl Journal {
    /// To be taken before the first step of a write, or before a read of the shared level.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { servers: self.servers.load(SeqCst), serial: self.serial.load(SeqCst) }
    }

    /// Whether a server was replaced since the checkpoint. What it said may then be out of date.
    pub fn server_changed_since(&self, checkpoint: Checkpoint) -> bool {
        self.servers.load(SeqCst) != checkpoint.servers
    }

    /// Records how a write ended, and returns whether it is confirmed.
    pub fn record(&self, change: &Change, mut progress: Progress, began: Checkpoint) -> bool {
        let mut state = self.state.lock();
        if self.server_changed_since(began) {
            progress = Progress::Unapplied;
        }
        self.mark(&mut state, change, progress, began.serial);
        if progress == Progress::Confirmed {
            state.recent_size += change.size();
            state.recent.push_back((Instant::now(), change.clone()));
            while state.recent_size > CAPACITY
                && let Some((at, oldest)) = state.pop_recent()
            {
                state.recent_overflow.insert(oldest.scope, at);
            }
        }
        progress == Progress::Confirmed
    }

    /// Whether the shared level may hold a value for this name that this instance has invalidated.
    pub fn blocks(&self, scope: &Scope, name: &str) -> bool {
        self.depth() > 0
            && self.state.lock().pending.get(scope).is_some_and(|ledger| {
                let mut marks = ledger.named.get(name).into_iter().chain(ledger.clear_mark());
                marks.any(|mark| mark.progress == Progress::Unapplied)
            })
    }

    /// A server was replaced by one that may lack its last writes, which become pending.
    pub fn server_changed(&self, last_good_reply: Instant) {
        let mut state = self.state.lock();
        state.recent_size = 0;
        let mut suspect = std::mem::take(&mut state.recent);
        for (scope, at) in std::mem::take(&mut state.recent_overflow) {
            suspect.push_back((at, Change { scope, extent: Extent::All(Clear::new(true)) }));
        }
        // A scope's latest clear stands for its earlier ones.
        let mut cleared = HashSet::new();
        for (at, change) in suspect.into_iter().rev() {
            let named = matches!(change.extent, Extent::Named(_));
            if at + AT_RISK >= last_good_reply && (named || cleared.insert(change.scope.clone())) {
                self.mark(&mut state, &change, Progress::Unapplied, 0);
            }
        }
        // The delete of a write that is pending for another step can be lost as well.
        let serial = self.serial.fetch_add(1, SeqCst) + 1;
        for ledger in state.pending.values_mut() {
            let marks = ledger.named.values_mut().chain(ledger.all.as_mut().map(|(_, mark)| mark));
            marks.for_each(|mark| *mark = Mark { serial, progress: Progress::Unapplied });
        }
        // Last, so that whoever sees the new count also sees the marks.
        self.servers.fetch_add(1, SeqCst);
    }

    /// Forgets the confirmed writes that no server can lose any more.
    pub fn forget_safe(&self, oldest_good_reply: Instant) {
        let is_safe = |at: Instant| at + AT_RISK < oldest_good_reply;
        let mut state = self.state.lock();
        state.recent_overflow.retain(|_, at| !is_safe(*at));
        while state.recent.front().is_some_and(|(at, _)| is_safe(*at)) {
            state.pop_recent();
        }
    }

    /// Makes the change pending again at `due`.
    pub fn repeat_at(&self, change: &Change, due: Instant) {
        let mut state = self.state.lock();
        if state.delayed_size + change.size() > CAPACITY {
            let clears = state.delayed_clears.entry(change.scope.clone()).or_insert((due, due));
            clears.1 = due.max(clears.1);
            return;
        }
        let mut change = change.clone();
        if let Extent::All(clear) = &mut change.extent {
            *clear = Clear::new(false);
        }
        state.delayed_size += change.size();
        state.delayed.insert((due, self.serial.fetch_add(1, SeqCst)), change);
    }

    /// Makes the delayed writes that are due at `now` pending, and returns them.
    pub fn fall_due(&self, now: Instant) -> Vec<Change> {
        let mut state = self.state.lock();
        let due = state.take_due(now);
        due.iter().for_each(|change| self.mark(&mut state, change, Progress::Unapplied, 0));
        due
    }

    /// Everything that is pending, with at most `batch` names to a change.
    pub fn pending(&self, batch: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        for (scope, ledger) in &self.state.lock().pending {
            let names: Vec<_> = ledger.named.keys().cloned().collect();
            let named = names.chunks(batch).map(|names| Extent::Named(names.to_vec()));
            let extents = ledger.all.map(|(clear, _)| Extent::All(clear)).into_iter().chain(named);
            changes.extend(extents.map(|extent| Change { scope: scope.clone(), extent }));
        }
        changes
    }

    /// How many writes are pending.
    pub fn depth(&self) -> usize {
        self.depth.load(SeqCst)
    }

    /// How many writes wait for their repeat.
    pub fn delayed(&self) -> usize {
        let state = self.state.lock();
        state.delayed_size + state.delayed_clears.len()
    }

    /// Notes the progress of a write that makes up for the marks up to serial `covers`.
    fn mark(&self, state: &mut State, change: &Change, progress: Progress, covers: u64) {
        if progress == Progress::Confirmed && self.depth() == 0 {
            return;
        }
        let serial = self.serial.fetch_add(1, SeqCst) + 1;
        let next = |old: Option<Mark>| {
            let uncovered = old.filter(|old| old.serial > covers);
            let progress = uncovered.map_or(progress, |old| old.progress.min(progress));
            (progress != Progress::Confirmed).then_some(Mark { serial, progress })
        };
        let ledger = state.pending.entry(change.scope.clone()).or_default();
        match (&change.extent, ledger.all) {
            (Extent::Named(names), _) => {
                for name in names {
                    if let Some(mark) = next(ledger.named.remove(name)) {
                        ledger.named.insert(Arc::clone(name), mark);
                    }
                }
            }
            // Another clear is pending. Redis ignores a clear whose id it has seen, and may have
            // seen either, so one with a new id replaces both.
            (Extent::All(clear), Some((other, mark))) if other.id != clear.id => {
                if progress != Progress::Confirmed {
                    let mark = Mark { serial, progress: progress.min(mark.progress) };
                    ledger.all = Some((Clear::new(other.keys_lost || clear.keys_lost), mark));
                }
            }
            (Extent::All(clear), all) => {
                ledger.all = next(all.map(|(_, mark)| mark)).map(|mark| (*clear, mark));
            }
        }
        // Writes that lack only their notice leave Redis right, so their clear blocks no read.
        if state.pending_size() > CAPACITY {
            state.pending.values_mut().for_each(|ledger| ledger.fold_applied(serial));
        }
        while state.pending_size() > CAPACITY
            && let Some(largest) = state.pending.values_mut().max_by_key(|it| it.named.len())
            && !largest.named.is_empty()
        {
            tracing::warn!(writes = largest.named.len(), "journal full: will clear on recovery");
            let mark = Mark { serial, progress: Progress::Unapplied };
            *largest = Ledger { named: BTreeMap::new(), all: Some((Clear::new(true), mark)) };
        }
        state.pending.retain(|_, ledger| ledger.size() > 0);
        self.depth.store(state.pending_size(), SeqCst);
    }
}

impl Ledger {
    fn size(&self) -> usize {
        self.named.len() + usize::from(self.all.is_some())
    }

    /// Puts a clear in place of the applied writes, if that frees a fair share of the journal.
    fn fold_applied(&mut self, serial: u64) {
        let applied = |mark: &Mark| mark.progress == Progress::Applied;
        let writes = self.named.values().filter(|mark| applied(mark)).count();
        if writes >= CAPACITY / 16 {
            tracing::warn!(writes, "journal full: will clear on recovery");
            self.named.retain(|_, mark| !applied(mark));
            let keys_lost = self.all.is_some_and(|(clear, _)| clear.keys_lost);
            let progress = self.clear_mark().map_or(Progress::Applied, |mark| mark.progress);
            self.all = Some((Clear::new(keys_lost), Mark { serial, progress }));
        }
    }

    fn clear_mark(&self) -> Option<&Mark> {
        self.all.as_ref().map(|(_, mark)| mark)
    }
}

impl State {
    fn pending_size(&self) -> usize {
        self.pending.values().map(Ledger::size).sum()
    }

    fn pop_recent(&mut self) -> Option<(Instant, Change)> {
        self.recent.pop_front().inspect(|(_, oldest)| self.recent_size -= oldest.size())
    }

    fn take_due(&mut self, now: Instant) -> Vec<Change> {
        let mut due = Vec::new();
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            self.delayed_size -= first.get().size();
            due.push(first.remove());
        }
        self.delayed_clears.retain(|scope, (next, last)| {
            if *next > now {
                return true;
            }
            due.push(Change { scope: scope.clone(), extent: Extent::All(Clear::new(false)) });
            *next = *last;
            *last > now
        });
        due
    }
}

#[cfg(test)]
mod tests;
