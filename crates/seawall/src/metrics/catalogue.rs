//! Every metric that is read from a client's counters and states when the SDK collects.

use super::{Label, Text, keyspace_label, load_labels, server_labels};
use crate::client::{Hub, Local};
use crate::diagnosis;
use crate::stats::{Ending, REFUSALS, Trigger};
use crate::{BreakerState, Failure, FilterState, Mode, Reads};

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
}

enum Subject {
    Client(fn(&Hub) -> Vec<Point>),
    Keyspace(fn(&Hub, &dyn Local) -> Vec<Point>),
}

impl Metric {
    pub(super) fn read(&self, hub: &Hub) -> Vec<Point> {
        let read = match self.subject {
            Subject::Client(read) => return read(hub),
            Subject::Keyspace(read) => read,
        };
        let mut points = Vec::new();
        for local in hub.locals() {
            for (value, mut labels) in read(hub, &*local) {
                labels.push(keyspace_label(local.name()));
                points.push((value, labels));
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
        Keyspace(|_, it| one(it.counters().shared_reads.get()));
    Counter "seawall.loads" "{key}" "Keys handed to a loader"
        Keyspace(loads);
    Counter "seawall.refused_loads" "{key}" "Loads that the guard or a caller's rate did not allow"
        Keyspace(refusals);
    Counter "seawall.uncacheable_loads" "{key}" "Loaded values too large to cache, or not encodable"
        Keyspace(|_, it| one(it.counters().uncacheable_loads.get()));
    Counter "seawall.lease_waits" "{key}" "Flights that waited for another instance's lease"
        Keyspace(|_, it| one(it.counters().lease_waits.get()));
    Counter "seawall.refused_commits" "{key}" "Loads not stored because their lease was gone"
        Keyspace(|_, it| one(it.counters().refused_commits.get()));
    Counter "seawall.decode_failures" "{entry}" "Entries in Redis that could not be read"
        Keyspace(|_, it| one(it.counters().decode_failures.get()));
    Gauge "seawall.guard.running" "{call}" "Loaders running under the origin guard"
        Keyspace(|_, it| one(it.health().running_loads as u64));
    Gauge "seawall.guard.waiting" "{call}" "Loads in the origin guard's queue"
        Keyspace(|_, it| one(it.health().waiting_loads as u64));
    Gauge "seawall.breaker.state" "" "1 for the state that the origin's breaker is in"
        Keyspace(breaker);
    Gauge "seawall.filter.state" "" "1 for the state that the Bloom filter is in"
        Keyspace(filter);
    Counter "seawall.filter.misses" "{key}" "Rows that exist although the filter rejected them"
        Keyspace(|_, it| one(it.counters().filter_misses.get()));
    Gauge "seawall.l1.entries" "{entry}" "Values and absences in L1"
        Keyspace(|_, it| one(it.l1_usage().entries));
    Gauge "seawall.l1.size" "By" "The size of L1's entries as encoded"
        Keyspace(|_, it| one(it.l1_usage().bytes));
    Counter "seawall.l1.evictions" "{entry}" "Entries that L1 dropped for lack of room"
        Keyspace(|_, it| one(it.l1_usage().evictions));
    Gauge "seawall.bypass" "" "1 while the keyspace is in bypass"
        Keyspace(|_, it| one((it.health().mode == Mode::Bypass).into()));
    Gauge "seawall.diagnosis" "" "1 for each failure that the last minute shows"
        Keyspace(failures);
    Counter "seawall.notices" "{notice}" "Other instances' invalidations that were heard"
        Client(|hub| one(hub.health().notices));
    Counter "seawall.unreadable_notices" "{notice}" "Messages on the bus that were not notices"
        Client(|hub| one(hub.health().unreadable_notices));
    Counter "seawall.gaps" "{gap}" "Times that notices may have been missed"
        Client(|hub| one(hub.health().gaps));
    Gauge "seawall.subscription.live" "" "1 while other instances' invalidations are heard"
        Client(|hub| one(hub.health().subscription_problem.is_none().into()));
    Gauge "seawall.journal.depth" "{write}" "Writes that wait to be replayed"
        Client(|hub| one(hub.health().queued_writes as u64));
    Gauge "seawall.redis.reachable" "" "1 while commands are being sent to this Redis server"
        Client(nodes);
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

fn reads(_: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    let Reads { l1, l2, origin, stale, absent, filter, fallback, error } = keyspace.reads();
    let cached = [("l1", l1), ("l2", l2), ("stale", stale), ("absent", absent)];
    let rest = [("origin", origin), ("filter", filter), ("fallback", fallback), ("error", error)];
    by("seawall.source", cached.into_iter().chain(rest))
}

fn loads(_: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    let triggers = [Trigger::Read, Trigger::Refresh, Trigger::Pin, Trigger::Warm, Trigger::Audit];
    let endings = |trigger| {
        [Ending::Found, Ending::Absent, Ending::Failed].map(|ending| {
            (keyspace.counters().loads_of(trigger, ending), load_labels(trigger, ending).to_vec())
        })
    };
    triggers.into_iter().flat_map(endings).collect()
}

fn refusals(_: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    by("seawall.reason", REFUSALS.map(|(kind, text)| (text, keyspace.counters().refusals_of(kind))))
}

fn breaker(_: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    use BreakerState::{Closed, HalfOpen, Open};
    state(keyspace.health().breaker, [("closed", Closed), ("open", Open), ("half_open", HalfOpen)])
}

fn filter(_: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    let all = [
        ("ready", FilterState::Ready),
        ("not_built", FilterState::NotBuilt),
        ("lost", FilterState::Lost),
        ("server_changed", FilterState::ServerChanged),
        ("too_old", FilterState::TooOld),
        ("unreachable", FilterState::Unreachable),
    ];
    keyspace.health().filter.map(|now| state(now, all)).unwrap_or_default()
}

fn failures(hub: &Hub, keyspace: &dyn Local) -> Vec<Point> {
    let found = diagnosis::of_keyspace(hub, keyspace);
    let all = [Failure::Penetration, Failure::Breakdown, Failure::Avalanche, Failure::OriginDown];
    by("seawall.failure", all.map(|failure| (failure.name(), found.has(failure).into())))
}

fn nodes(hub: &Hub) -> Vec<Point> {
    let nodes = hub.health().nodes.into_iter();
    nodes.map(|node| (node.reachable.into(), server_labels(&node.address))).collect()
}
