//! No needless reloads: a key that nobody writes is not loaded again, unless a fault explains it.
//!
//! Redis is *seen* to hold a key when a read is answered from it, or when the key is loaded while
//! nothing is faulty. A later load is explained if Redis has lost keys since, or if the instance was
//! cut off and had never got the key into its L1. Only the faults that the run inflicted count, and
//! not an instance's own reports: a client that takes its own queue for an outage has no excuse.

use std::time::Duration;

use foldhash::HashMap;

use super::timeline::{Timeline, is_on};
use crate::history::FaultKind::{Crash, Eviction, Failover, Flush, Freeze, Kill, RestartFromDisk};
use crate::history::{Fault, History, Instance, Load, ReadCall, Source, Target, WriteCall};
use crate::plan::Key;
use crate::time::{Span, Time};

/// A load is stored within this, while nothing is faulty.
const STORED_WITHIN: Duration = Duration::from_secs(1);

/// What a vanished writer used to write is cleared within this of the outage's end.
const CLEARED_WITHIN: Duration = Duration::from_secs(10);
/// A writer that last reported this long before an outage may have vanished in it.
const REPORTS_WITHIN: Duration = Duration::from_secs(3);

/// From a failed load to the canary that it calls for.
const CANARY_WITHIN: Duration = Duration::from_millis(10);

/// With a short log, a server's watermarks are at most this old.
const WATERMARKED_WITHIN: Duration = Duration::from_secs(2);

struct Bystander {
    servers: u32,
    /// Others write to its keyspace, or to the tags.
    is_beside_writes: bool,
    /// Each time that Redis was seen to hold it, and who then had it in L1.
    seen: Vec<(Span, Instance)>,
}

/// A fault that takes keys from a server.
struct Loss<'h> {
    fault: &'h Fault,
    /// It can void what is stored in this time.
    voids: Span,
    /// It has taken a clear that the log has forgotten, and so brought back entries on every server.
    is_everywhere: bool,
}

pub(super) fn unexplained<'h>(
    history: &'h History,
    timeline: &Timeline<'h>,
) -> Vec<(Key, &'h Load)> {
    let bystanders = bystanders(history, timeline);
    let clears = clears_for_vanished_writers(history, timeline);
    let losses =
        Vec::from_iter(history.faults.iter().filter_map(|it| loss(it, &clears, history, timeline)));
    let failures = Vec::from_iter(history.loads.iter().filter(|load| load.failed));
    // A flight that found the key missing can time out before it loads.
    let lead_up = history.plan.command_timeout * 2;
    let is_explained = |key: &Bystander, load: &Load| {
        let before = || key.seen.iter().filter(|(seen, _)| seen.end + lead_up < load.span.start);
        let lost = |seen: Span| {
            let mut past = losses.iter().filter(|loss| loss.fault.span.start < load.span.start);
            past.any(|loss| {
                (loss.is_everywhere || is_on(loss.fault, key.servers)) && loss.voids.overlaps(seen)
            }) || key.is_beside_writes
                && clears.iter().any(|it| it.start < load.span.start && seen.start < it.end)
        };
        // A `Strict` instance does without the cache unless the log vouches for it.
        before().all(|(seen, _)| lost(*seen))
            || may_be_canary(load, &failures)
            || history.plan.is_strict()
                && (timeline.lacked_log(load.instance, waited_for(load, history))
                    || timeline.was_cut_off(load, key.servers))
            || before().all(|(_, instance)| *instance != load.instance)
                && timeline.was_cut_off(load, key.servers)
    };
    let loads = history.loads.iter().flat_map(|load| load.keys.iter().map(move |key| (*key, load)));
    loads
        .filter(|(key, load)| bystanders.get(key).is_some_and(|it| !is_explained(it, load)))
        .collect()
}

/// The time in which a read can have been waiting for the load.
fn waited_for(load: &Load, history: &History) -> Span {
    Span { start: load.span.start - history.plan.of(load.keys[0].0).max_wait, ..load.span }
}

fn bystanders(history: &History, timeline: &Timeline<'_>) -> HashMap<Key, Bystander> {
    let unseen = |key: Key, servers| {
        let space = history.plan.of(key.0);
        Bystander { servers, is_beside_writes: space.keys > 0 || space.tags, seen: Vec::new() }
    };
    let mut all = HashMap::from_iter(
        history.bystanders.iter().map(|it| (it.key, unseen(it.key, it.servers))),
    );
    let mut see = |key, span, instance| {
        if let Some(bystander) = all.get_mut(key) {
            bystander.seen.push((span, instance));
        }
    };
    // A `peek` fills no L1.
    for read in history.reads.iter().filter(|read| read.call == ReadCall::Lookup) {
        if read.marks.is_some_and(|marks| marks.source == Source::L2) {
            see(&read.key, read.span, read.instance);
        }
    }
    for load in history.loads.iter().filter(|load| !load.failed) {
        let span = Span { start: load.span.start, end: load.span.end + STORED_WITHIN };
        // Without the log's word, as while that is new, a `Strict` instance stores nothing.
        let is_stored = !history.plan.is_strict()
            || !timeline.lacked_log(load.instance, waited_for(load, history));
        if timeline.was_calm(span) && is_stored {
            load.keys.iter().for_each(|key| see(key, span, load.instance));
        }
    }
    all
}

/// The times in which the log may take a writer for vanished: it crashed during an outage of a server,
/// or just before, or it was still cut off well after.
fn clears_for_vanished_writers(history: &History, timeline: &Timeline<'_>) -> Vec<Span> {
    let outages = history
        .faults
        .iter()
        .filter(|it| matches!(it.kind, Freeze | Kill | RestartFromDisk | Failover));
    let writers = || history.lives.iter().filter(|life| life.role.is_resident());
    let with_vanished_writer = outages.filter(|outage| {
        let start = outage.snapshot.unwrap_or(outage.span.start) - REPORTS_WITHIN;
        let around = Span { start, end: outage.span.end + timeline.aftermath() };
        let outlasts = |fault: &Fault| {
            fault.kind == Crash || fault.span.end > outage.span.end + REPORTS_WITHIN
        };
        let own =
            |fault: &&Fault| matches!(fault.target, Target::Links(_)) && fault.kind.obstructs();
        writers().any(|life| timeline.faults_of(life.instance, around).filter(own).any(outlasts))
    });
    with_vanished_writer
        .map(|it| Span {
            start: it.span.end,
            end: it.span.end + CLEARED_WITHIN + timeline.aftermath(),
        })
        .collect()
}

/// `clears` are those for vanished writers, which the history does not list.
fn loss<'h>(
    fault: &'h Fault,
    clears: &[Span],
    history: &History,
    timeline: &Timeline<'_>,
) -> Option<Loss<'h>> {
    if !matches!(fault.kind, Kill | Flush | Eviction | RestartFromDisk | Failover) {
        return None;
    }
    // If the keyspace's record is lost, instances that know the old generation and those that know
    // the new one overwrite each other's entries, until each has had the time to read the record.
    let has_read_the_record = |instance| {
        let mut span = Span { start: fault.span.end, end: fault.span.end + timeline.aftermath() };
        while let Some(next) = timeline.faults_of(instance, span).map(|it| it.span.end).max()
            && next > span.start
        {
            span = Span { start: next, end: next + timeline.aftermath() };
        }
        span.end
    };
    let living = history.lives.iter().filter(|life| life.span.overlaps(fault.span));
    let end = living.map(|life| has_read_the_record(life.instance)).max()?;
    // A server that has lost more than the log can make up for loses all its entries.
    let is_shallow = |it: &Time| {
        history.plan.sweep_after.is_none_or(|kept| fault.span.start.since(*it) < kept / 3)
    };
    let may_be_lost = |clear: Span| {
        let is_after =
            |snapshot: Time| !is_shallow(&snapshot) && snapshot - WATERMARKED_WITHIN < clear.end;
        clear.start < end && fault.snapshot.is_some_and(is_after)
    };
    let called = history.writes.iter().filter(|write| matches!(write.call, WriteCall::Clear(_)));
    Some(Loss {
        is_everywhere: called.map(|it| it.span).chain(clears.iter().copied()).any(may_be_lost),
        fault,
        voids: Span { start: fault.snapshot.filter(is_shallow).unwrap_or(Time::START), end },
    })
}

/// After failed loads, the breaker loads a single good key of their keyspace, to see whether the origin is sick.
fn may_be_canary(load: &Load, failures: &[&Load]) -> bool {
    let [key] = load.keys[..] else { return false };
    failures.iter().any(|failed| {
        (failed.instance, failed.keys[0].0) == (load.instance, key.0)
            && failed.span.end <= load.span.start
            && load.span.start <= failed.span.end + CANARY_WITHIN
    })
}
