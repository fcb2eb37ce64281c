//! The process's copy of the recent end of the change log: when each name was last changed.
//!
//! Every cached value is tested against it, in one of two ways:
//!
//! - An entry in the process, or a flight, has the *serial number* of the latest change that the
//!   process had applied when the flight began. That count includes changes which the log has not
//!   numbered, such as a write during an outage.
//! - An entry from Redis has a *mark*: a number of the log from before its load.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::fast::RandomState;
use seawall_invalidation::{Dependency, family_tag};
use smallvec::SmallVec;

use crate::KeyHasher;
use crate::history::{Changed, History};
use crate::names::{Dependencies, Name, ScopeId};
use crate::sync::{AtomicU64, RwLock};
use crate::watchlist::Watchlist;

/// With more scopes than this, those whose changes are all swept are forgotten.
const MOST_SCOPES: usize = 4096;

/// What the mirror says of an entry's dependencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// None has changed since the entry's mark.
    Stands,
    /// One has, or is open.
    Void,
    /// None has, but the mark will soon be older than the mirror.
    Ageing,
    /// The mark is older than the mirror. Only the log can tell.
    TooOld {
        /// The mirror may lack changes of keys up to this number, so the log must have them.
        keys_up_to: u64,
    },
}

/// The numbers after which the mirror has every change.
#[derive(Clone, Copy, Default)]
pub struct KnownFrom {
    /// Of tags.
    pub tags: u64,
    /// Of keys.
    pub keys: u64,
    /// Of keys, as far as the changes had lines.
    pub lines: u64,
}

/// When each name was last changed, by the recent end of the change log.
pub struct Mirror {
    hasher: KeyHasher,
    serial: AtomicU64,
    /// That of the latest change which may have voided an entry in the process by a dependency.
    watched_serial: AtomicU64,
    state: RwLock<State>,
}

struct State {
    scopes: HashMap<ScopeId, History, RandomState>,
    /// The history of any scope that is not listed.
    others: History,
    /// The log has swept its lines up to this number, so no entry that they void is left in Redis.
    swept: u64,
    known_from: KnownFrom,
    watchlist: Watchlist,
}

/// What a change does to a name.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Change,
    Open,
    Close,
}

impl Effect {
    fn apply(self, history: &mut History, name: u64) {
        match self {
            Self::Change => {}
            Self::Open => history.open(name),
            Self::Close => history.close(name),
        }
    }
}

impl State {
    #[inline]
    fn of(&self, name: Name) -> &History {
        self.scopes.get(&name.scope).unwrap_or(&self.others)
    }

    fn of_scope(&mut self, scope: ScopeId) -> &mut History {
        self.scopes.entry(scope).or_insert_with(|| History::after(self.others.forgotten()))
    }

    #[inline]
    fn are_unchanged(&self, names: &[Name], since_serial: u64) -> bool {
        names.iter().all(|name| {
            let history = self.of(*name);
            history.of(name.hash).serial.max(history.forgotten().serial) <= since_serial
                && !history.is_open(name.hash)
        })
    }

    /// The log remembers tags for long after their sweep, so the mirror need not wait for that.
    fn may_forget(&self, scope: ScopeId) -> u64 {
        if scope == ScopeId::TAGS { u64::MAX } else { self.swept }
    }
}

impl Mirror {
    pub(crate) fn new(hasher: KeyHasher) -> Self {
        let mut state = State {
            scopes: HashMap::default(),
            others: History::default(),
            swept: 0,
            known_from: KnownFrom::default(),
            watchlist: Watchlist::new(1),
        };
        state.of_scope(ScopeId::TAGS);
        let (serial, watched_serial) = (AtomicU64::new(1), AtomicU64::new(1));
        Self { hasher, serial, watched_serial, state: RwLock::new(state) }
    }

    /// The scope of a keyspace's keys.
    pub fn scope(&self, keyspace: &str) -> ScopeId {
        ScopeId(self.hasher.hash_one(keyspace).max(1))
    }

    /// The scope for changes that void a keyspace's hot copies, and not its entries.
    pub fn scope_of_copies(&self, keyspace: ScopeId) -> ScopeId {
        ScopeId(self.hasher.hash_one(keyspace).max(1))
    }

    /// A key or a tag, from its written form.
    #[inline]
    pub fn name(&self, scope: ScopeId, name: &[u8]) -> Name {
        Name { scope, hash: self.hasher.hash_one(name).max(Name::ANY + 1) }
    }

    /// The form in which an entry carries these.
    pub fn dependencies(&self, written: Arc<[Dependency]>) -> Dependencies {
        let name_of = |dependency: &Dependency| {
            let scope = dependency.keyspace().map_or(ScopeId::TAGS, |name| self.scope(name));
            let any = Name { scope, hash: Name::ANY };
            dependency.name().map_or(any, |name| self.name(scope, name.as_bytes()))
        };
        let mut families =
            SmallVec::<[_; 4]>::from_iter(written.iter().flat_map(Dependency::families));
        families.sort_unstable();
        families.dedup();
        let families =
            families.into_iter().map(|it| self.name(ScopeId::TAGS, family_tag(it).as_bytes()));
        let names = written.iter().map(name_of).chain(families).collect();
        Dependencies::new(written, names)
    }

    /// Notes a change of these names, or of the whole scope if they are `None`. Its `number` is zero if
    /// the log has given it none.
    pub fn change(&self, scope: ScopeId, names: Option<&[Arc<str>]>, number: u64) {
        let changed = Changed { number, known_from: number, ..Changed::default() };
        self.update(scope, names, changed, Effect::Change);
    }

    /// The log had lost a change of these names, and has it back from this number on. That voids what
    /// depends on them once more, and not their own entries.
    pub fn change_again(&self, scope: ScopeId, names: Option<&[Arc<str>]>, number: u64) {
        self.update(
            scope,
            names,
            Changed { known_from: number, ..Changed::default() },
            Effect::Change,
        );
    }

    /// One more intent holds these names open, or the whole scope if they are `None`. Nothing that has one
    /// of them is served meanwhile.
    pub fn open(&self, scope: ScopeId, names: Option<&[Arc<str>]>) {
        self.update(scope, names, Changed::default(), Effect::Open);
    }

    /// Undoes one [`open`](Self::open). Note the intent's change first.
    pub fn close(&self, scope: ScopeId, names: Option<&[Arc<str>]>) {
        self.update(scope, names, Changed::default(), Effect::Close);
    }

    /// The log has swept its lines up to this number.
    pub fn set_swept(&self, swept: u64) {
        let mut state = self.state.write();
        let swept = swept.max(state.swept);
        state.swept = swept;
        state.scopes.values_mut().for_each(|history| history.make_room(swept));
        if state.scopes.len() > MOST_SCOPES {
            let mut forgotten = state.others.forgotten();
            state.scopes.retain(|scope, history| {
                let is_needed = *scope == ScopeId::TAGS
                    || history.has_open_names()
                    || history.latest().known_from > swept;
                forgotten = if is_needed { forgotten } else { forgotten.and(history.latest()) };
                is_needed
            });
            state.others = History::after(forgotten);
        }
    }

    /// The mirror may have missed changes up to these numbers.
    pub fn set_known_from(&self, numbers: KnownFrom) {
        let KnownFrom { tags, keys, lines } = &mut self.state.write().known_from;
        (*tags, *keys) = (numbers.tags.max(*tags), numbers.keys.max(*keys));
        *lines = numbers.lines.max(*lines);
    }

    /// Whether an entry of this key is right by its mark.
    #[inline]
    pub fn key_stands(&self, key: Name, mark: u64) -> bool {
        let state = self.state.read();
        let history = state.of(key);
        history.of(key.hash).number <= mark
            && history.forgotten().number <= mark.max(state.swept)
            && !history.is_open(key.hash)
    }

    /// Whether an entry with these dependencies is right by its mark.
    pub fn test(&self, dependencies: &Dependencies, mark: u64) -> Verdict {
        let (state, mut keys_up_to) = (self.state.read(), 0);
        let (mut is_too_old, mut is_ageing) = (false, false);
        for name in dependencies.names() {
            let history = state.of(*name);
            if history.of(name.hash).known_from > mark || history.is_open(name.hash) {
                return Verdict::Void;
            }
            let KnownFrom { tags, keys, lines } = state.known_from;
            let known_from = if name.scope == ScopeId::TAGS { tags } else { keys.max(lines) };
            is_too_old |= mark < history.forgotten().known_from.max(known_from);
            is_ageing |= mark < history.forgotten_next().known_from;
            if name.scope != ScopeId::TAGS {
                keys_up_to = keys_up_to.max(history.forgotten().known_from).max(lines);
            }
        }
        match (is_too_old, is_ageing) {
            (true, _) => Verdict::TooOld { keys_up_to },
            (false, true) => Verdict::Ageing,
            (false, false) => Verdict::Stands,
        }
    }

    /// Whether an intent holds one of these names open.
    pub fn is_any_open(&self, names: &[Name]) -> bool {
        let state = self.state.read();
        names.iter().any(|name| state.of(*name).is_open(name.hash))
    }

    /// The number of the latest change that named this very key, if the log has yet to sweep it.
    pub fn unswept_change(&self, key: Name) -> Option<u64> {
        let state = self.state.read();
        Some(state.of(key).of_name_alone(key.hash).number).filter(|number| *number > state.swept)
    }

    /// The number of the scope's latest clear, or zero.
    pub fn last_clear(&self, scope: ScopeId) -> u64 {
        self.state.read().scopes.get(&scope).map_or(0, |history| history.last_clear().number)
    }

    /// Whether none of the names is open or has changed after the number `since`, apart from the
    /// change that has the number `own`.
    pub fn are_quiet(&self, names: &[Name], since: u64, own: u64) -> bool {
        let state = self.state.read();
        names.iter().all(|name| {
            let history = state.of(*name);
            let Changed { number, number_before, .. } = history.of(name.hash);
            let latest = if number == own { number_before } else { number };
            latest.max(history.forgotten().number) <= since && !history.is_open(name.hash)
        })
    }

    /// The serial number of the latest change.
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        self.serial.load(SeqCst)
    }

    /// That of the latest change which may have voided an entry that has been
    /// [tested](Self::entry_stands).
    #[inline]
    pub(crate) fn watched_serial(&self) -> u64 {
        self.watched_serial.load(SeqCst)
    }

    /// Whether none of them is open, or has changed after the change with this serial number.
    #[inline]
    pub(crate) fn dependencies_stand(&self, dependencies: &Dependencies, since: u64) -> bool {
        dependencies.is_empty() || self.state.read().are_unchanged(dependencies.names(), since)
    }

    /// As [`dependencies_stand`](Self::dependencies_stand), for a stored entry. Each test goes on from
    /// the last, so an entry that is read or swept now and then never gets older than the mirror.
    #[inline]
    pub(crate) fn entry_stands(&self, dependencies: &Dependencies, loaded_after: u64) -> bool {
        let Some(list) = &dependencies.0 else { return true };
        // A change raises the watched serial number first, so these are read in the other order.
        let (latest, checked) = (self.serial(), list.checked.load(SeqCst));
        if checked < self.watched_serial() {
            let state = self.state.read();
            if !state.are_unchanged(dependencies.names(), loaded_after.max(checked)) {
                return false;
            }
            if checked < state.watchlist.began_at() {
                dependencies.names().iter().for_each(|name| state.watchlist.add(*name));
            }
        }
        if checked < latest {
            list.checked.store(latest, SeqCst);
        }
        true
    }

    fn update(&self, scope: ScopeId, names: Option<&[Arc<str>]>, changed: Changed, effect: Effect) {
        let mut state = self.state.write();
        let changed = Changed { serial: self.serial() + 1, ..changed };
        let mut is_watched = state.watchlist.may_have(Name { scope, hash: Name::ANY });
        if names.is_none() {
            state.of_scope(scope).clear(changed);
            effect.apply(state.of_scope(scope), Name::ANY);
            is_watched = true;
        }
        let may_forget = state.may_forget(scope);
        for name in names.into_iter().flatten().map(|name| self.name(scope, name.as_bytes())) {
            is_watched |= state.watchlist.may_have(name);
            let history = state.of_scope(scope);
            history.change(name.hash, changed, may_forget);
            effect.apply(history, name.hash);
        }
        if state.watchlist.renew_if_full(changed.serial) || is_watched {
            self.watched_serial.store(changed.serial, SeqCst);
        }
        self.serial.store(changed.serial, SeqCst);
    }
}
