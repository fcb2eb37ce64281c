//! Every metric that is read from a client's counters and states when the SDK collects.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::{ENDINGS, Label, PURPOSES, Text, keyspace_label, load_labels, server_labels};
use crate::observe::counters::REFUSALS;
use crate::observe::{ClientSnapshot, KeyspaceSnapshot};
use crate::{
    BreakerState, Failure, FilterState, FollowerHealth, Health, HeldUp, Mode, NodeHealth, Reads,
    ShadowReads, Verified,
};

/// A value, and the labels that it has besides the client's and the keyspace's.
type Point = (u64, Vec<Label>);

pub(super) struct Metric {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) unit: &'static str,
    pub(super) description: &'static str,
    subject: Subject,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
    /// A gauge that is read in milliseconds, and reported in seconds.
    Time,
}

enum Subject {
    Client(fn(&Health) -> Vec<Point>),
    Keyspace(fn(&KeyspaceSnapshot) -> Vec<Point>),
}

/// The series of one metric that have been above zero, among those of the keyspaces that exist.
#[derive(Default)]
pub(super) struct Occurred(Mutex<BTreeSet<Vec<Label>>>);

impl Metric {
    /// OpenTelemetry keeps 2,000 series of a metric by default. So where a keyspace has several, each is
    /// left out until it has `occurred`.
    pub(super) fn read(&self, client: &ClientSnapshot, occurred: &Occurred) -> Vec<Point> {
        let read = match self.subject {
            Subject::Client(read) => return read(&client.health),
            Subject::Keyspace(read) => read,
        };
        let (mut points, mut occurred) = (Vec::new(), occurred.0.lock());
        let earlier = std::mem::take(&mut *occurred);
        for keyspace in &client.keyspaces {
            for (value, mut labels) in read(keyspace) {
                let is_only_series = labels.is_empty();
                labels.push(keyspace_label(&keyspace.health.name));
                if is_only_series {
                    points.push((value, labels));
                } else if value > 0 || earlier.contains(&labels) {
                    occurred.insert(labels.clone());
                    points.push((value, labels));
                }
            }
        }
        points
    }
}

macro_rules! metrics {
    ($($kind:ident $name:literal $unit:literal $description:literal $subject:ident($read:expr);)*) => {
        pub(super) const METRICS: &[Metric] = &[$(Metric {
            name: $name,
            kind: Kind::$kind,
            unit: $unit,
            description: $description,
            subject: Subject::$subject($read),
        }),*];
    };
}

metrics! {
    Counter "seawall.reads" "{read}" "Reads, by where they were answered"
        Keyspace(reads);
    Counter "seawall.shared_reads" "{read}" "Reads that waited for another read's flight"
        Keyspace(|it| one(it.stats.shared_reads));
    Counter "seawall.unchecked_reads" "{read}" "Reads whose answer the change log could not vouch for"
        Keyspace(|it| one(it.stats.unchecked_reads));
    Counter "seawall.loads" "{key}" "Keys handed to a loader"
        Keyspace(loads);
    Counter "seawall.refused_loads" "{key}" "Loads that the guard or a caller's rate did not allow"
        Keyspace(refusals);
    Counter "seawall.uncacheable_loads" "{key}" "Loaded values too large to cache, or not encodable"
        Keyspace(|it| one(it.stats.uncacheable_loads));
    Counter "seawall.lease_waits" "{key}" "Flights that waited for another instance's lease"
        Keyspace(|it| one(it.stats.lease_waits));
    Counter "seawall.refused_commits" "{key}" "Loads not stored because their lease was gone"
        Keyspace(|it| one(it.stats.refused_commits));
    Counter "seawall.decode_failures" "{entry}" "Entries in Redis that could not be read"
        Keyspace(|it| one(it.stats.decode_failures));
    Gauge "seawall.guard.running" "{call}" "Loaders running under the origin guard"
        Keyspace(|it| one(it.health.running_loads as u64));
    Gauge "seawall.guard.waiting" "{call}" "Loads in the origin guard's queue"
        Keyspace(|it| one(it.health.waiting_loads as u64));
    Gauge "seawall.guard.limit" "{call}" "Loaders that the origin guard lets run just now"
        Keyspace(|it| one(it.health.load_limit as u64));
    Gauge "seawall.fleet.share" "{call}" "This instance's part of the fleet's budget of loads"
        Keyspace(|it| it.health.fleet.map(|fleet| one(fleet.share as u64)).unwrap_or_default());
    Gauge "seawall.fleet.members" "{instance}" "Instances that divide the fleet's budget of loads"
        Keyspace(|it| it.health.fleet.map(|fleet| one(fleet.members as u64)).unwrap_or_default());
    Gauge "seawall.partitions.open" "{partition}" "Partitions whose own breaker is not closed"
        Keyspace(|it| one(it.health.open_partitions as u64));
    Gauge "seawall.breaker.state" "" "1 for the state that the origin's breaker is in"
        Keyspace(breaker);
    Gauge "seawall.filter.state" "" "1 for the state that the Bloom filter is in"
        Keyspace(filter);
    Counter "seawall.filter.misses" "{key}" "Rows that exist although the filter rejected them"
        Keyspace(|it| one(it.stats.filter_misses));
    Counter "seawall.tag_log.misses" "{entry}" "Entries that were older than the log's list of tags"
        Keyspace(|it| one(it.stats.tag_log_misses));
    Gauge "seawall.l1.entries" "{entry}" "Values and absences in L1"
        Keyspace(|it| one(it.stats.l1_entries));
    Gauge "seawall.l1.size" "By" "The size of L1's entries as encoded"
        Keyspace(|it| one(it.stats.l1_bytes));
    Counter "seawall.l1.evictions" "{entry}" "Entries that L1 dropped for lack of room"
        Keyspace(|it| one(it.stats.l1_evictions));
    Gauge "seawall.bypass" "" "1 while the keyspace is in bypass"
        Keyspace(|it| one((it.health.mode == Mode::Bypass).into()));
    Gauge "seawall.overrides" "{setting}" "Settings that an operator has overridden just now"
        Keyspace(overrides);
    Counter "seawall.verified" "{entry}" "Entries that were compared with the origin"
        Keyspace(verdicts);
    Counter "seawall.shadow.reads" "{read}" "Reads in shadow mode, by what the cache would have done"
        Keyspace(shadow_reads);
    Gauge "seawall.diagnosis" "" "1 for each failure that the last minute shows"
        Keyspace(failures);
    Counter "seawall.notices" "{notice}" "Other instances' invalidations that were heard"
        Client(|it| one(it.notices));
    Counter "seawall.unreadable_notices" "{notice}" "Messages on the bus that were not notices"
        Client(|it| one(it.unreadable_notices));
    Counter "seawall.gaps" "{gap}" "Times that changes may have been missed for good"
        Client(|it| one(it.gaps));
    Gauge "seawall.subscription.live" "" "1 while other instances' invalidations are heard"
        Client(|it| one(it.subscription_problem.is_none().into()));
    Gauge "seawall.log.vouches" "" "1 while the change log answers, and is not recovering"
        Client(|it| one(it.log_problem.is_none().into()));
    Time "seawall.write.held_up" "s" "The longest wait of a write in the last minute, by who caused it"
        Client(held_up);
    Gauge "seawall.journal.depth" "{write}" "Writes that wait to be replayed"
        Client(|it| one(it.queued_writes as u64));
    Gauge "seawall.journal.size" "By" "The memory of the writes that may have to be replayed"
        Client(|it| one(it.journal_bytes));
    Counter "seawall.journal.overflows" "{clear}" "Clears in place of writes that did not fit"
        Client(|it| one(it.journal_overflows));
    Gauge "seawall.redis.reachable" "" "1 while commands are being sent to this Redis server"
        Client(|it| nodes(it, |node| node.reachable));
    Gauge "seawall.redis.writable" "" "1 while this Redis server takes invalidations"
        Client(|it| nodes(it, |node| node.writable));
    Gauge "seawall.follower.healthy" "" "1 while this follower is in time and follows every table"
        Client(|it| followers(it, |follower| follower.problem.is_none().into()));
    Time "seawall.follower.heartbeat_age" "s" "Every commit older than this has been invalidated"
        Client(|it| followers(it, |follower| follower.heartbeat_age.as_millis() as u64));
    Time "seawall.follower.lag" "s" "From the latest commit to its invalidation"
        Client(|it| followers(it, |follower| follower.lag.as_millis() as u64));
    Gauge "seawall.follower.retained_wal" "By" "The log that the database keeps for this follower"
        Client(|it| followers(it, |follower| follower.retained_wal_bytes));
    Counter "seawall.follower.clears" "{clear}" "Keyspaces that this follower had to clear"
        Client(|it| followers(it, |follower| follower.clears));
}

fn one(value: u64) -> Vec<Point> {
    vec![(value, Vec::new())]
}

fn by(label: &'static str, values: impl IntoIterator<Item = (&'static str, u64)>) -> Vec<Point> {
    values.into_iter().map(|(text, value)| (value, vec![(label, Text::Fixed(text))])).collect()
}

fn state<S: PartialEq>(now: S, all: impl IntoIterator<Item = (&'static str, S)>) -> Vec<Point> {
    by("seawall.state", all.into_iter().map(|(text, state)| (text, (state == now).into())))
}

fn reads(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let Reads { l1, l2, origin, stale, absent, filter, fallback, error } = keyspace.stats.reads;
    let cached = [("l1", l1), ("l2", l2), ("stale", stale), ("absent", absent)];
    let rest = [("origin", origin), ("filter", filter), ("fallback", fallback), ("error", error)];
    by("seawall.source", cached.into_iter().chain(rest))
}

fn loads(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let endings = |(purpose, _)| {
        ENDINGS.map(|(ending, _)| {
            (keyspace.counters.loads(purpose, ending).get(), load_labels(purpose, ending).to_vec())
        })
    };
    PURPOSES.into_iter().flat_map(endings).collect()
}

fn refusals(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    by(
        "seawall.reason",
        REFUSALS.map(|(kind, text)| (text, keyspace.counters.refusals(kind).get())),
    )
}

fn overrides(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let all = &keyspace.health.overrides;
    let refused = all.iter().filter(|it| it.problem.is_some()).count() as u64;
    by("seawall.state", [("followed", all.len() as u64 - refused), ("refused", refused)])
}

fn verdicts(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let Verified { matched, stale, raced, unstable } = keyspace.stats.verified;
    let all = [("matched", matched), ("stale", stale), ("raced", raced), ("unstable", unstable)];
    by("seawall.verdict", all)
}

fn shadow_reads(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let ShadowReads { hits, misses, mismatches } = keyspace.stats.shadow;
    by("seawall.outcome", [("hit", hits - mismatches), ("mismatch", mismatches), ("miss", misses)])
}

fn breaker(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    use BreakerState::{Closed, HalfOpen, Open};
    state(keyspace.health.breaker, [("closed", Closed), ("open", Open), ("half_open", HalfOpen)])
}

fn filter(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    let all = [
        ("ready", FilterState::Ready),
        ("not_built", FilterState::NotBuilt),
        ("lost", FilterState::Lost),
        ("server_changed", FilterState::ServerChanged),
        ("too_old", FilterState::TooOld),
        ("unreachable", FilterState::Unreachable),
    ];
    keyspace.health.filter.map(|now| state(now, all)).unwrap_or_default()
}

fn failures(keyspace: &KeyspaceSnapshot) -> Vec<Point> {
    use Failure::{Avalanche, Breakdown, OriginDown, Overflow, Penetration};
    let all = [Penetration, Breakdown, Avalanche, OriginDown, Overflow];
    by(
        "seawall.failure",
        all.map(|failure| (failure.name(), keyspace.diagnosis.has(failure).into())),
    )
}

fn held_up(health: &Health) -> Vec<Point> {
    let point = |it: &HeldUp| {
        (it.waited.as_millis() as u64, vec![("seawall.instance", Text::Name(it.instance.clone()))])
    };
    health.held_up.iter().map(point).collect()
}

fn nodes(health: &Health, is: fn(&NodeHealth) -> bool) -> Vec<Point> {
    health.nodes.iter().map(|node| (is(node).into(), server_labels(&node.address))).collect()
}

fn followers(health: &Health, read: fn(&FollowerHealth) -> u64) -> Vec<Point> {
    let slot = |it: &FollowerHealth| ("seawall.slot", Text::Name(it.slot.clone()));
    health.followers.iter().map(|follower| (read(follower), vec![slot(follower)])).collect()
}
