//! What a flight does after its lookup, and what a read does with the flight's progress.
//!
//! A flight's answer is as old as the flight. That is fine for a read that began before it, and for
//! a later one if no invalidation came between. Invalidating the key or clearing the keyspace takes
//! the flight out of the table, so nobody joins it afterwards. Two cases are left to the waiter: a
//! tag that the answer turns out to carry, and notices that may have been missed.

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

/// How a read came to wait for a flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    /// It started the flight.
    AsLeader,
    /// An earlier flight did not answer it, so this one began after the read did.
    OnRetry,
    /// The subscription has been live since the flight began.
    Verified,
    /// A notice may have been missed since the flight began.
    Unverified,
}

/// What a flight has to offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlightEnd {
    /// A value or an absence.
    Answer {
        /// None of its tags was invalidated since the flight began.
        tags_stand: bool,
    },
    /// An error for every waiter.
    Failed {
        /// An old value may be served in its place.
        allows_backup: bool,
    },
    /// The leader's own `caller_rate` allowed no load.
    Declined,
    /// Nothing.
    Passed,
}

/// The entry that the cache had when the flight went on to load.
#[derive(Clone, Copy, Debug)]
pub struct OldValue {
    /// It could be served when the read joined.
    pub servable: bool,
    /// None of its tags was invalidated since the flight began.
    pub tags_stand: bool,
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
    /// The read has waited for `soft_timeout`.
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
    /// Read again.
    Retry,
    /// Go on waiting.
    Wait,
}

/// Decides whether what a flight has so far is good for one read.
pub fn for_waiter(facts: WaiterFacts) -> WaiterStep {
    let began_later = matches!(facts.joined, Joined::AsLeader | Joined::OnRetry);
    let trusted = facts.joined != Joined::Unverified || facts.cut_off;
    let current = |tags_stand: bool| began_later || trusted && tags_stand;
    let has_backup = trusted && facts.old.is_some_and(|old| old.is_backup);
    let fail = |backup: bool| if backup { WaiterStep::Backup } else { WaiterStep::Fail };
    match (facts.end, facts.old) {
        (Some(FlightEnd::Answer { tags_stand }), _) if current(tags_stand) => WaiterStep::Answer,
        (_, Some(old)) if old.servable && current(old.tags_stand) => WaiterStep::OldValue,
        // The next flight checks the old value against Redis, and may then offer it as a backup.
        (Some(FlightEnd::Failed { .. }), Some(_)) if !trusted => WaiterStep::Retry,
        (Some(FlightEnd::Failed { allows_backup }), _) => fail(allows_backup && has_backup),
        (Some(FlightEnd::Declined), _) if facts.joined == Joined::AsLeader => fail(has_backup),
        (Some(FlightEnd::Declined), _) => WaiterStep::PayAndRetry,
        (Some(_), _) if facts.finished => WaiterStep::Retry,
        _ if facts.slow && has_backup => WaiterStep::Backup,
        _ => WaiterStep::Wait,
    }
}
