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

use crate::KeyHasher;
use crate::history::{Changed, History};
use crate::sync::{AtomicU64, RwLock};
use crate::tags::{Name, ScopeId, Tags};

/// With more scopes than this, those whose changes are all swept are forgotten.
const MOST_SCOPES: usize = 4096;

/// What the mirror says of an entry's tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// None has changed since the entry's mark.
    Stands,
    /// One has, or is open.
    Void,
    /// The mark is older than the mirror, or soon will be. Only the log can tell.
    TooOld,
}

/// When each name was last changed, by the recent end of the change log.
pub struct Mirror {
    hasher: KeyHasher,
    serial: AtomicU64,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    scopes: HashMap<ScopeId, History, RandomState>,
    /// The history of any scope that is not listed.
    others: History,
    /// The log has swept its lines up to this number, so no entry that they void is left in Redis.
    swept: u64,
    /// Changes of tags up to this number may never have reached the mirror.
    tags_known_from: u64,
}

impl State {
    #[inline]
    fn of(&self, name: Name) -> &History {
        self.scopes.get(&name.scope).unwrap_or(&self.others)
    }

    fn of_scope(&mut self, scope: ScopeId) -> &mut History {
        self.scopes.entry(scope).or_insert_with(|| History::after(self.others.forgotten()))
    }

    /// The log remembers tags for long after their sweep, so the mirror need not wait for that.
    fn may_forget(&self, scope: ScopeId) -> u64 {
        if scope == ScopeId::TAGS { u64::MAX } else { self.swept }
    }
}

impl Mirror {
    pub(crate) fn new(hasher: KeyHasher) -> Self {
        let mut state = State::default();
        state.of_scope(ScopeId::TAGS);
        Self { hasher, serial: AtomicU64::new(0), state: RwLock::new(state) }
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
        Name { scope, hash: self.hasher.hash_one(name) }
    }

    /// The form in which an entry carries these tags.
    pub fn tags(&self, tags: &[Arc<str>]) -> Tags {
        Tags::new(tags.iter().map(|tag| self.name(ScopeId::TAGS, tag.as_bytes())).collect())
    }

    /// Notes a change of these names. Its `number` is zero if the log has given it none.
    pub fn change(&self, scope: ScopeId, names: &[Arc<str>], number: u64) {
        self.update(scope, number, |history, changed, may_forget| {
            self.hashes(scope, names).for_each(|name| history.change(name, changed, may_forget));
        });
    }

    /// Notes a change of a whole scope.
    pub fn clear(&self, scope: ScopeId, number: u64) {
        self.update(scope, number, |history, changed, _| history.clear(changed));
    }

    /// One more intent holds these names open. Nothing that has one of them is served meanwhile.
    pub fn open(&self, scope: ScopeId, names: &[Arc<str>]) {
        self.update(scope, 0, |history, changed, may_forget| {
            for name in self.hashes(scope, names) {
                history.change(name, changed, may_forget);
                history.open(name);
            }
        });
    }

    /// Undoes one [`open`](Self::open). Note the intent's change first.
    pub fn close(&self, scope: ScopeId, names: &[Arc<str>]) {
        self.update(scope, 0, |history, changed, may_forget| {
            for name in self.hashes(scope, names) {
                history.change(name, changed, may_forget);
                history.close(name);
            }
        });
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
                    || history.latest().number > swept;
                forgotten = if is_needed { forgotten } else { forgotten.and(history.latest()) };
                is_needed
            });
            state.others = History::after(forgotten);
        }
    }

    /// The mirror may have missed changes of tags up to this number.
    pub fn set_tags_known_from(&self, number: u64) {
        let mut state = self.state.write();
        state.tags_known_from = state.tags_known_from.max(number);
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

    /// Whether an entry with these tags is right by its mark.
    pub fn test_tags(&self, tags: &Tags, mark: u64) -> Verdict {
        let (state, mut verdict) = (self.state.read(), Verdict::Stands);
        for tag in tags.names() {
            let history = state.of(*tag);
            if history.of(tag.hash).number > mark || history.is_open(tag.hash) {
                return Verdict::Void;
            }
            if mark < history.forgotten_next().number.max(state.tags_known_from) {
                verdict = Verdict::TooOld;
            }
        }
        verdict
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

    /// Whether none of the tags is open, or has changed after the change with this serial number.
    #[inline]
    pub(crate) fn tags_stand(&self, tags: &Tags, since: u64) -> bool {
        tags.is_empty() || {
            let state = self.state.read();
            tags.names().iter().all(|tag| {
                let history = state.of(*tag);
                history.of(tag.hash).serial.max(history.forgotten().serial) <= since
                    && !history.is_open(tag.hash)
            })
        }
    }

    /// As [`tags_stand`](Self::tags_stand), for a stored entry. Each check goes on from the last, so
    /// an entry that is read or swept now and then never gets older than the mirror.
    #[inline]
    pub(crate) fn entry_tags_stand(&self, tags: &Tags, loaded_after: u64) -> bool {
        let Some(own) = &tags.0 else { return true };
        let (latest, checked) = (self.serial(), own.checked.load(SeqCst));
        if checked == latest {
            return true;
        }
        let stand = self.tags_stand(tags, loaded_after.max(checked));
        if stand {
            own.checked.store(latest, SeqCst);
        }
        stand
    }

    fn update(&self, scope: ScopeId, number: u64, update: impl FnOnce(&mut History, Changed, u64)) {
        let mut state = self.state.write();
        let changed = Changed { serial: self.serial() + 1, number, number_before: 0 };
        let may_forget = state.may_forget(scope);
        update(state.of_scope(scope), changed, may_forget);
        self.serial.store(changed.serial, SeqCst);
    }

    fn hashes(&self, scope: ScopeId, names: &[Arc<str>]) -> impl Iterator<Item = u64> {
        names.iter().map(move |name| self.name(scope, name.as_bytes()).hash)
    }
}
