//! The writes that must be done again.
//!
//! A write is [`pending`] if a step of it failed. It is [`delayed`] if it is to be repeated once a
//! database replica has caught up. A write that is confirmed is the change log's concern.
//!
//! One bound, in bytes, covers both. Past it the scope that takes the most room gives up its
//! names, and is cleared at the time when they would have been replayed. So no write is lost, and
//! no scope pays for another.

mod delayed;
mod names;
mod pending;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::delayed::Delayed;
use self::pending::{Mark, Pending};

use crate::{Change, Dependency, Extent, Scope};

/// How far a write got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WriteState {
    /// The shared level may still hold the old value.
    Unapplied,
    /// The old value is gone from the shared level, but the write is not in the log.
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

/// Stands for the writes that were pending at some moment.
#[derive(Clone, Copy, Debug)]
pub struct Receipt(u64);

/// Who carries out the journal's writes. It is told when there are some, so it need not poll. Its
/// methods must not call the journal.
pub trait Replayer: Send + Sync {
    /// Writes are pending, after a time in which none was.
    fn writes_are_pending(&self);

    /// [`Journal::fall_due`] will have something to do then.
    fn repeat_is_due(&self, at: Instant);
}

/// Picks some of one scope's writes, by their name. A clear has none.
pub type Selection<'a> = Box<dyn Fn(Option<&str>) -> bool + 'a>;

/// One pass of the replay over what was pending when it began.
pub struct Round(VecDeque<Turn>);

enum Turn {
    Clear(Scope),
    Names { scope: Scope, left: usize },
}

#[derive(Default)]
struct Ledger {
    pending: Pending,

    delayed: Delayed,
}

impl Ledger {
    fn bytes(&self) -> usize {
        self.pending.bytes() + self.delayed.bytes()
    }

    fn is_empty(&self) -> bool {
        self.pending.len() + self.delayed.len() == 0
    }
}

type Ledgers = BTreeMap<Scope, Ledger>;

/// One client's writes that are not yet safe.
pub struct Journal {
    ledgers: Mutex<Ledgers>,
    max_bytes: usize,
    /// How often each scope has been cleared for lack of room.
    overflows: Mutex<BTreeMap<Scope, u64>>,
    /// The number of pending writes, so that a healthy read takes no lock.
    depth: AtomicUsize,
    serial: AtomicU64,
    servers: AtomicU64,
    replayer: Box<dyn Replayer>,
    /// Told when a write ends while some are pending.
    write_ended: Notify,
}

impl Journal {
    /// An empty journal.
    pub fn new(max_bytes: usize, replayer: Box<dyn Replayer>) -> Self {
        Self {
            ledgers: Mutex::default(),
            max_bytes,
            overflows: Mutex::default(),
            depth: AtomicUsize::new(0),
            serial: AtomicU64::new(0),
            servers: AtomicU64::new(0),
            replayer,
            write_ended: Notify::new(),
        }
    }

    /// To be taken before the first step of a write, or before a read of the shared level.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { servers: self.servers.load(SeqCst), serial: self.serial.load(SeqCst) }
    }

    /// Records how a write ended, and returns whether it is confirmed.
    pub fn record(&self, change: &Change, mut state: WriteState, began: Checkpoint) -> bool {
        self.update(|ledgers| {
            if self.servers.load(SeqCst) != began.servers {
                state = WriteState::Unapplied;
            }
            if state != WriteState::Confirmed || ledgers.contains_key(&change.scope) {
                let ledger = ledgers.entry(change.scope.clone()).or_default();
                ledger.pending.note(&change.extent, self.mark(state), began.serial);
                self.write_ended.notify_waiters();
            }
            state == WriteState::Confirmed
        })
    }

    /// A receipt for the writes that are pending now.
    pub fn receipt(&self) -> Receipt {
        Receipt(self.serial.load(SeqCst))
    }

    /// Whether every write that the receipt stands for has been confirmed since.
    pub fn is_confirmed(&self, Receipt(serial): Receipt) -> bool {
        !self.ledgers.lock().values().any(|ledger| ledger.pending.has_failure_up_to(serial))
    }

    /// Waits until the receipt [is confirmed](Self::is_confirmed).
    pub async fn confirmed(&self, receipt: Receipt) {
        loop {
            let write_ended = self.write_ended.notified();
            if self.is_confirmed(receipt) {
                return;
            }
            write_ended.await;
        }
    }

    /// Whether the shared level may hold a value for this name that this instance has invalidated.
    pub fn blocks(&self, scope: &Scope, name: &str) -> bool {
        let state = || self.ledgers.lock().get(scope)?.pending.state_of(name);
        self.depth() > 0 && state() == Some(WriteState::Unapplied)
    }

    /// Whether a server was replaced since the checkpoint.
    pub fn server_changed_since(&self, checkpoint: Checkpoint) -> bool {
        self.servers.load(SeqCst) != checkpoint.servers
    }

    /// Whether a write that voids the values with this dependency waits for its replay.
    pub fn voids(&self, dependency: &Dependency) -> bool {
        let is_pending = |pending: &Pending| match dependency.name() {
            Some(name) => {
                let is_pending = |name: &str| pending.state_of(name).is_some();
                is_pending(name)
                    || dependency.families().any(|it| is_pending(&crate::family_tag(it)))
            }
            None => pending.len() > 0,
        };
        self.depth() > 0
            && self
                .ledgers
                .lock()
                .get(&dependency.scope())
                .is_some_and(|it| is_pending(&it.pending))
    }

    /// Whether a write of this name waits for its replay.
    pub fn is_pending(&self, scope: &Scope, name: &str) -> bool {
        let state = || self.ledgers.lock().get(scope)?.pending.state_of(name);
        self.depth() > 0 && state().is_some()
    }

    /// A server was replaced by one that may lack its last deletes. The pending writes that
    /// `went_there` start again.
    pub fn server_changed<'a>(&self, went_there: impl Fn(&Scope) -> Selection<'a>) {
        let mut ledgers = self.ledgers.lock();
        let mark = self.mark(WriteState::Unapplied);
        ledgers.iter_mut().for_each(|(scope, it)| it.pending.restart(went_there(scope), mark));
        // Last, so that whoever sees the new count also sees the marks.
        self.servers.fetch_add(1, SeqCst);
    }

    /// Gives back the memory of the writes that are done.
    pub fn shrink(&self) {
        self.ledgers.lock().retain(|_, ledger| {
            ledger.pending.shrink();
            !ledger.is_empty()
        });
    }

    /// Makes the change pending again at `due`, or a moment later.
    pub fn repeat_at(&self, change: &Change, due: Instant) {
        self.update(|it| {
            it.entry(change.scope.clone()).or_default().delayed.add(&change.extent, due)
        });
        self.replayer.repeat_is_due(due);
    }

    /// Whether the journal is nearly full of this scope's writes, some of which are to be replayed
    /// by `deadline`. A writer that waits for them spares its scope a clear.
    pub fn is_worth_waiting(&self, scope: &Scope, deadline: Instant) -> bool {
        let ledgers = self.ledgers.lock();
        let Some(own) = ledgers.get(scope) else { return false };
        ledgers.values().map(Ledger::bytes).sum::<usize>() > self.max_bytes / 4 * 3
            && ledgers.values().all(|other| other.bytes() <= own.bytes())
            && (own.pending.len() > 0 || own.delayed.first_due().is_some_and(|due| due <= deadline))
    }

    /// Makes delayed writes that are due at `now` pending, and returns them. It takes a few thousand
    /// of each scope at most, because reads and writes wait meanwhile. Call it until it returns none.
    pub fn fall_due(&self, now: Instant) -> Vec<Change> {
        self.update(|ledgers| {
            let mut due = Vec::new();
            for (scope, ledger) in ledgers {
                for extent in ledger.delayed.take_due(now) {
                    ledger.pending.note(&extent, self.mark(WriteState::Unapplied), 0);
                    ledger.pending.put_first(&extent);

                    due.push(Change { scope: scope.clone(), extent });
                }
            }
            due
        })
    }

    /// When the next delayed write falls due.
    pub fn next_repeat(&self) -> Option<Instant> {
        self.ledgers.lock().values().filter_map(|ledger| ledger.delayed.next_due()).min()
    }

    /// Begins a pass over what is pending.
    pub fn round(&self) -> Round {
        let turns = |(scope, ledger): (&Scope, &Ledger)| {
            let left = ledger.pending.len();
            [Turn::Clear(scope.clone()), Turn::Names { scope: scope.clone(), left }]
        };
        let ledgers = self.ledgers.lock();
        Round(ledgers.iter().filter(|(_, it)| it.pending.len() > 0).flat_map(turns).collect())
    }

    /// The round's next change, of at most `most` names. The scopes take turns.
    pub fn next_in(&self, Round(turns): &mut Round, most: usize) -> Option<Change> {
        let mut ledgers = self.ledgers.lock();
        loop {
            let turn = turns.pop_front()?;
            let (Turn::Clear(scope) | Turn::Names { scope, .. }) = &turn;
            let Some(Ledger { pending, .. }) = ledgers.get_mut(scope) else { continue };
            let extent = match turn {
                Turn::Clear(_) => pending.clear().map(Extent::All),
                Turn::Names { left, .. } => {
                    let names = pending.next_names(left.min(most));
                    if names.len() == most && left > most {
                        turns.push_back(Turn::Names { scope: scope.clone(), left: left - most });
                    }
                    (!names.is_empty()).then_some(Extent::Named(names))
                }
            };
            if let Some(extent) = extent {
                return Some(Change { scope: scope.clone(), extent });
            }
        }
    }

    /// How many writes are pending.
    pub fn depth(&self) -> usize {
        self.depth.load(SeqCst)
    }

    /// How many writes are pending or wait for their repeat. One that is passing from the second
    /// state to the first is counted too.
    pub fn outstanding(&self) -> usize {
        self.ledgers.lock().values().map(|it| it.pending.len() + it.delayed.len()).sum()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.ledgers.lock().values().map(Ledger::bytes).sum()
    }

    /// How much of that the pending writes take.
    pub fn pending_bytes(&self) -> usize {
        self.ledgers.lock().values().map(|ledger| ledger.pending.bytes()).sum()
    }

    /// How often a clear has taken the place of writes that did not fit, in the chosen scopes.
    pub fn overflows(&self, chosen: impl Fn(&Scope) -> bool) -> u64 {
        self.overflows.lock().iter().filter(|(scope, _)| chosen(scope)).map(|(_, it)| it).sum()
    }

    fn mark(&self, state: WriteState) -> Mark {
        let serial = self.serial.fetch_add(1, SeqCst) + 1;
        Mark { serial, since: serial, state }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Ledgers) -> T) -> T {
        let mut ledgers = self.ledgers.lock();
        let result = change(&mut ledgers);
        self.settle(&mut ledgers);
        result
    }

    /// Brings the journal back within its bound, and publishes its depth.
    fn settle(&self, ledgers: &mut Ledgers) {
        while ledgers.values().map(Ledger::bytes).sum::<usize>() > self.max_bytes
            && let Some((scope, largest)) = ledgers.iter_mut().max_by_key(|(_, it)| it.bytes())
        {
            if largest.delayed.bytes() >= largest.pending.bytes() {
                largest.delayed.fold();
            } else {
                largest.pending.fold(self.mark(WriteState::Unapplied).serial);
            }
            self.note_overflow(scope);
        }
        let depth = ledgers.values().map(|ledger| ledger.pending.len()).sum();
        if self.depth.swap(depth, SeqCst) == 0 && depth > 0 {
            self.replayer.writes_are_pending();
        }
    }

    fn note_overflow(&self, scope: &Scope) {
        let mut overflows = self.overflows.lock();
        let count = overflows.entry(scope.clone()).or_default();
        *count += 1;
        // A journal that is far too small overflows with every write.
        if *count <= 8 || count.is_power_of_two() {
            let cleared = match scope {
                Scope::Keyspace(name) => format!("the keyspace `{name}`"),
                Scope::Tags => "every tagged entry".into(),
            };
            let (overflows, journal_max_bytes) = (*count, self.max_bytes);
            tracing::warn!(
                overflows,
                journal_max_bytes,
                "the journal is full: {cleared} will be cleared"
            );
        }
    }
}

#[cfg(test)]
mod tests;
