//! What a flight does after its lookup, and what a read does with the flight's progress.
//!
//! A flight's answer is as old as the flight. That is fine for a read that began before it, and for
//! a later one if no invalidation came between. Once the key is invalidated or the keyspace
//! cleared, no later read joins the flight. Two cases are left to the waiter: a
//! dependency that the answer turns out to have, and changes that may have been missed.

use crate::{Life, Moment, ServeLimits};

/// Why a flight runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A caller waits for the value.
    Read,
    /// The value is near the end of its life, and callers are served the old one meanwhile.
    Refresh,
    /// The key is pinned.
    Pin,
    /// The key is a part of a warm-up.
    Warm,
    /// The Bloom filter rejected the key, and this load tests whether it was right.
    Audit,
    /// The cached entry is compared with a new load, which is not stored.
    Verify,
    /// The key has loaded before, and this load tests whether the origin is sick. It is not stored.
    Canary,
    /// A `set` brings the value, so nothing is looked up or loaded.
    Set,
}

/// The best entry that L1 or Redis had for a key.
#[derive(Clone, Copy, Debug)]
pub struct Cached {
    /// Its deadlines.
    pub life: Life,
    /// What it may be used for.
    pub limits: ServeLimits,
}

/// What a flight knows once it has looked in both levels.
#[derive(Clone, Copy, Debug)]
pub struct LookupFacts {
    /// Why it runs.
    pub purpose: Purpose,
    /// What it found.
    pub cached: Option<Cached>,
    /// Redis answered, and has no valid entry.
    pub missing_in_l2: bool,
    /// Another load holds the key's lease.
    pub leased: bool,
    /// The key is pinned.
    pub pinned: bool,
    /// A load of the key failed a moment ago, or the key was left to the holder of its lease.
    pub backing_off: bool,
}

/// What a flight does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterLookup {
    /// Answer with the cached entry.
    Answer,
    /// Answer with the cached entry, and leave its refresh to the holder of the lease.
    LeaveToHolder,
    /// Serve the cached entry, and load a new one in the background.
    Refresh,
    /// Load, since nothing that is cached may be served.
    Load,
}

/// Decides whether the cache can answer, and whether the origin must be asked.
pub fn after_lookup(facts: LookupFacts, now: Moment) -> AfterLookup {
    let Some(Cached { life, .. }) = facts.cached.filter(|it| now < it.limits.serve_until) else {
        return AfterLookup::Load;
    };
    let due = match facts.purpose {
        Purpose::Pin => facts.missing_in_l2 || now >= life.pinned_refresh_at(),
        Purpose::Warm => facts.missing_in_l2 || now >= life.refresh_at,
        // The scheduler of pins may have joined this flight, which must then do the pin's work.
        _ if facts.pinned => now >= life.pinned_refresh_at(),
        _ => now >= life.refresh_at,
    };
    match due {
        true if facts.leased => AfterLookup::LeaveToHolder,
        true if !facts.backing_off || facts.purpose == Purpose::Warm => AfterLookup::Refresh,
        _ => AfterLookup::Answer,
    }
}

/// What a flight has seen while it waited for other instances' loads.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeaseWait {
    holder: Option<u64>,
    /// How many of the leases that it waited for have ended.
    ended: u8,
    /// One of them ended in an entry that would not do.
    in_vain: bool,
}

impl LeaseWait {
    /// The key has a new entry, which would not do.
    pub fn rejected_entry(&mut self) {
        self.in_vain |= self.holder.is_some();
    }

    /// Notes who holds the lease now, and decides whether the flight goes on waiting.
    ///
    /// Under constant writes each lease is revoked before its commit, and the instances would load
    /// one after the other for nothing. So a flight that has lost one lease to a write waits for no
    /// other. If the holder has merely failed, one more gets its chance, or all if it is `strict`.
    pub fn keeps_waiting(&mut self, holder: u64, invalidated: bool, strict: bool) -> bool {
        if self.holder.replace(holder).is_some_and(|earlier| earlier != holder) {
            self.ended = self.ended.saturating_add(1);
        }
        self.ended == 0 || !(invalidated || self.in_vain) && (self.ended == 1 || strict)
    }
}

/// How a read came to wait for a flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    /// It started the flight.
    AsLeader,
    /// The read began before the flight did.
    Earlier,
    /// The subscription has been live since the flight began.
    Verified,
    /// A change may have been missed since the flight began.
    Unverified,
}

/// What a flight has to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlightEnd {
    /// A value or an absence.
    Answer {
        /// None of its dependencies has changed since the flight began.
        dependencies_stand: bool,
    },
    /// A value or an absence from a loader that was called after the read had joined.
    LaterLoad,
    /// An error for every waiter.
    Failed {
        /// An old value may be served in its place.
        allows_backup: bool,
    },
    /// A rejection, where the leader and this read would not run the same loader, or an answer that is
    /// for the leader alone.
    OtherLoaderRejected,
    /// The leader's own `caller_rate` allowed no load.
    Declined,
    /// Nothing, so whoever needs an answer reads again.
    Retry,
}

/// The entry that the cache had when the flight went on to load.
#[derive(Clone, Copy, Debug)]
pub struct OldValue {
    /// It could be served when the read joined.
    pub servable: bool,
    /// None of its dependencies has changed since the flight began.
    pub dependencies_stand: bool,
    /// It may stand in for a failed load now, and nothing has invalidated it.
    pub is_backup: bool,
}

/// What a waiting read sees.
#[derive(Clone, Copy, Debug)]
pub struct WaiterFacts {
    /// How it came to wait.
    pub joined: Joined,
    /// The flight could not ask Redis, and another flight could not either.
    pub cut_off: bool,
    /// What the cache had.
    pub old: Option<OldValue>,
    /// What the flight has come to, once it has.
    pub end: Option<FlightEnd>,
    /// The flight has left the table, so that a retry would start a new one.
    pub finished: bool,
    /// The read has waited for `soft_timeout`, or is out of time.
    pub slow: bool,
}

/// What a waiting read does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaiterStep {
    /// Return the flight's answer.
    Answer,
    /// Return the old value.
    OldValue,
    /// Return the old value, marked as stale.
    Backup,
    /// Return the flight's error.
    Fail,
    /// Pay for a load from its own `caller_rate`, and read again.
    PayAndRetry,
    /// Read again, with its own loader.
    UseOwnLoader,
    /// Read again.
    Retry,
    /// Go on waiting.
    Wait,
}

/// Decides whether what a flight has so far is good for one read.
pub fn for_waiter(facts: WaiterFacts) -> WaiterStep {
    let began_earlier = matches!(facts.joined, Joined::AsLeader | Joined::Earlier);
    let trusted = facts.joined != Joined::Unverified || facts.cut_off;
    let current = |dependencies_stand: bool| began_earlier || trusted && dependencies_stand;
    let has_backup = trusted && facts.old.is_some_and(|old| old.is_backup);
    let fail = |backup: bool| if backup { WaiterStep::Backup } else { WaiterStep::Fail };
    match (facts.end, facts.old) {
        (Some(FlightEnd::LaterLoad), _) => WaiterStep::Answer,
        (Some(FlightEnd::Answer { dependencies_stand }), _) if current(dependencies_stand) => {
            WaiterStep::Answer
        }
        (_, Some(old)) if old.servable && current(old.dependencies_stand) => WaiterStep::OldValue,
        // The next flight checks the old value against Redis, and may then offer it as a backup.
        (Some(FlightEnd::Failed { .. }), Some(_)) if !trusted => WaiterStep::Retry,
        (Some(FlightEnd::Failed { allows_backup }), _) => fail(allows_backup && has_backup),
        (Some(FlightEnd::OtherLoaderRejected), _) => WaiterStep::UseOwnLoader,
        (Some(FlightEnd::Declined), _) if facts.joined == Joined::AsLeader => fail(has_backup),
        (Some(FlightEnd::Declined), _) => WaiterStep::PayAndRetry,
        (Some(_), _) if facts.finished => WaiterStep::Retry,
        _ if facts.slow && has_backup => WaiterStep::Backup,
        _ => WaiterStep::Wait,
    }
}
