//! What each instance knew and could reach, and when, by its own pulses.
//!
//! An instance has one thread, so a pulse is a true state of it between two of its steps. One that
//! is starved of the processor sends fewer pulses, and whatever waits for a pulse waits longer.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall::Consistency;

use super::spans::Spans;
use crate::history::{
    Fault, FaultKind, History, Instance, Life, Load, Outcome, Pulse, Role, Row, Target, Write,
};
use crate::time::{Span, Time};

/// A write that does not wait for the members has reached them all after this long.
const LONGEST_WAIT: Duration = Duration::from_millis(550);
/// A server that is replaced can have lost the writes of this long before.
const AT_RISK: Duration = Duration::from_secs(30);
/// An instance's report on the log is at most this old.
const BEATS_WITHIN: Duration = Duration::from_millis(1300);
/// It is read once a second, and the command may take as long again.
const RECORD_READ_WITHIN: Duration = Duration::from_secs(2);
/// After a fault is mended, a client is attached again within this, and the timeouts under way.
const ATTACHED_WITHIN: Duration = Duration::from_secs(2);
/// A reader declares its `replica_lag` within 2.5 s, and a writer's record is at most as old again.
const LAG_KNOWN_WITHIN: Duration = Duration::from_secs(5);
/// Pulses and heartbeats that take longer than this show a machine too busy to be timed.
const SLUGGISH: Duration = Duration::from_millis(150);

pub(super) struct Timeline<'h> {
    history: &'h History,
    pulses: BTreeMap<Instance, Vec<&'h Pulse>>,
    /// Those of the pulses in which nothing is queued.
    idle_pulses: BTreeMap<Instance, Vec<&'h Pulse>>,
    lives: BTreeMap<Instance, &'h Life>,
    faults: Spans<&'h Fault>,
    refusals: Spans<Instance>,
    /// The times in which confirmed writes can have been lost.
    losses: Spans<()>,
}

impl<'h> Timeline<'h> {
    pub(super) fn new(history: &'h History) -> Self {
        let mut pulses: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut idle_pulses = pulses.clone();
        for pulse in &history.pulses {
            pulses.entry(pulse.instance).or_default().push(pulse);
            if pulse.queued == 0 {
                idle_pulses.entry(pulse.instance).or_default().push(pulse);
            }
        }
        let mut timeline = Self {
            history,
            pulses,
            idle_pulses,
            lives: history.lives.iter().map(|life| (life.instance, life)).collect(),
            faults: history.faults.iter().map(|fault| (fault.span, fault)).collect(),
            refusals: history.refusals.iter().map(|it| (it.span, it.instance)).collect(),
            losses: Spans::default(),
        };
        let restarts = history.faults.iter().filter(|it| it.kind == FaultKind::RestartFromDisk);
        let mut losses = timeline.failovers();
        losses.extend(restarts.map(|fault| fault.span));
        losses.sort_by_key(|loss| loss.start);
        timeline.losses = losses.into_iter().map(|loss| (loss, ())).collect();
        timeline
    }

    /// A failover lasts for as long as the instances disagree on the primaries. They are the
    /// witnesses, and not the faults, because a busy machine sets off failovers of its own.
    fn failovers(&self) -> Vec<Span> {
        let mut views: BTreeMap<Instance, u32> = BTreeMap::new();
        let (mut failovers, mut began) = (Vec::new(), None::<Time>);
        for pulse in self.history.pulses.iter().filter(|pulse| pulse.primaries != 0) {
            views.retain(|other, _| self.lives.get(other).is_none_or(|it| pulse.at <= it.span.end));
            if began.is_none() && views.values().any(|view| *view != pulse.primaries) {
                // Any instance may have changed its mind since its latest pulse.
                let latest = self.lives.iter().filter_map(|(other, Life { span: life, .. })| {
                    let living = life.start <= pulse.at && pulse.at <= life.end;
                    living.then(|| self.before(*other, pulse.at).map_or(life.start, |it| it.at))
                });
                began = Some(latest.fold(pulse.at, Time::min));
            }
            views.insert(pulse.instance, pulse.primaries);
            if views.values().all(|view| *view == pulse.primaries) {
                failovers.extend(began.take().map(|start| Span { start, end: pulse.at }));
            }
        }
        failovers.extend(
            began.zip(self.history.pulses.last()).map(|(start, it)| Span { start, end: it.at }),
        );
        failovers
    }

    pub(super) fn losses(&self) -> Vec<Span> {
        let ever = Span { start: Time::START, end: Time::NEVER };
        self.losses.overlapping(ever).map(|(loss, ())| loss).collect()
    }

    pub(super) fn started(&self, instance: Instance) -> Time {
        self.lives.get(&instance).map_or(Time::START, |life| life.span.start)
    }

    /// By when the library had the row from its loader. Another task takes it over, and that has
    /// run by the second pulse.
    pub(super) fn taken_over(&self, row: &Row) -> Time {
        self.after(row.maker, row.made).get(1).map_or(Time::NEVER, |pulse| pulse.at)
    }

    /// From when on no other instance may serve the old value as checked: the write's return if it waited
    /// for the members, and otherwise a term after it was logged.
    pub(super) fn binding(&self, write: &Write) -> Time {
        let level =
            self.lives.get(&write.instance).map(|life| self.history.plan.consistency_of(life.role));
        match write.outcome {
            Outcome::Confirmed if level != Some(Consistency::Eventual) => write.span.end,
            Outcome::Confirmed => write.span.end + LONGEST_WAIT,
            _ => match self.first_idle(write.instance, write.span.end) {
                Time::NEVER => Time::NEVER,
                replayed => replayed + LONGEST_WAIT,
            },
        }
    }

    /// When the write bound this reader again, after the losses that had begun `by` then.
    ///
    /// A reader that has heard the write is bound throughout. Any other is bound once an instance that
    /// has heard it has put it back. If its answer is unchecked, it must also have the log itself.
    pub(super) fn restored(
        &self,
        write: &Write,
        reader: Instance,
        by: Time,
        is_unchecked: bool,
    ) -> Time {
        let (binding, since) = (self.binding(write), Span { start: write.span.start, end: by });
        let heard = Span { start: write.span.start, end: binding.min(by) };
        let has_heard = |instance: Instance| {
            let lives = self
                .lives
                .get(&instance)
                .is_some_and(|it| it.span.start < heard.start && heard.end < it.span.end);
            instance == write.instance
                || lives
                    && self.faults_of(instance, heard).all(|fault| fault.kind == FaultKind::Latency)
                    && self.around(instance, heard).iter().all(|it| it.subscribed && it.has_log)
                    && !self.were_apart(instance, write.instance, heard)
        };
        if binding == Time::NEVER || has_heard(reader) {
            return binding;
        }
        let losses =
            self.losses.overlapping(since).filter(|(loss, ())| loss.start <= binding + AT_RISK);
        let restored = |(loss, ()): (Span, &())| {
            let rejoined = |instance: Instance| {
                let later = self.after(instance, loss.end + BEATS_WITHIN);
                later.iter().find(|it| it.has_log && it.reaches_all).map_or(Time::NEVER, |it| it.at)
            };
            let witnesses = self.lives.keys().copied().filter(|it| has_heard(*it));
            let put_back = witnesses.map(rejoined).min().unwrap_or(Time::NEVER);
            if is_unchecked { put_back.max(rejoined(reader)) } else { put_back }
        };
        losses.map(restored).fold(binding, Time::max)
    }

    /// Whether two instances named different primaries all that time. A replaced one may go on running.
    fn were_apart(&self, one: Instance, other: Instance, span: Span) -> bool {
        let differ = |a: &Pulse, b: &Pulse| b.primaries != 0 && a.primaries != b.primaries;
        let (ones, others) = (self.around(one, span), self.around(other, span));
        !ones.is_empty()
            && !others.is_empty()
            && ones.iter().all(|a| others.iter().all(|b| differ(a, b)))
    }

    /// Whether the log may have failed to answer the instance, or was recovering.
    pub(super) fn lacked_log(&self, instance: Instance, span: Span) -> bool {
        // The instance learns that a fault is over only from its next heartbeat.
        let lately = Span { start: span.start - self.history.plan.command_timeout, ..span };
        self.around(instance, span).iter().any(|pulse| !pulse.has_log)
                        || self.had_trouble(instance, lately)
            // It ended before it could report that a lost log was recovering.
            || self.after(instance, span.end).is_empty() && self.was_emptied(lately)
    }

    /// Whether the instance has, by then, said that it missed changes for good, or started without the log.
    pub(super) fn has_had_gap(&self, instance: Instance, by: Time) -> bool {
        let next = self.after(instance, by).first().or(self.of(instance).last());
        next.is_some_and(|it| it.gaps > 0)
            || self.of(instance).first().is_some_and(|it| !it.has_log)
    }

    /// Whether the instance said that Redis was failing it, or a fault stood between the two. Queued
    /// writes are no such sign: a healthy instance has them while it replays or repeats.
    pub(super) fn had_trouble(&self, instance: Instance, span: Span) -> bool {
        self.around(instance, span).iter().any(|pulse| !pulse.reaches_all)
            || self.faults_of(instance, span).any(|fault| fault.kind.obstructs())
    }

    /// The latest moment of the span at which the instance may have reached Redis, or its start.
    pub(super) fn last_in_touch(&self, instance: Instance, span: Span) -> Time {
        let pulses = self.around(instance, span);
        let Some(last) = pulses.iter().rposition(|pulse| pulse.reaches_all) else {
            return span.start;
        };
        pulses.get(last + 1).map_or(span.end, |next| next.at.clamp(span.start, span.end))
    }

    /// Whether the instance reached a part of a cluster, and never all of it for long enough to
    /// have read a keyspace's record.
    pub(super) fn lacked_a_shard(&self, instance: Instance, span: Span) -> bool {
        let lacking = || self.around(instance, span).iter().filter(|pulse| !pulse.reaches_all);
        let times = || lacking().map(|pulse| pulse.at);
        let mut whole = [span.start].into_iter().chain(times()).zip(times().chain([span.end]));
        lacking().any(|pulse| pulse.primaries.count_ones() > 1)
            && whole.all(|(start, end)| end.since(start) <= RECORD_READ_WITHIN)
    }

    /// Whether a server lost keys, and so perhaps a keyspace's record.
    pub(super) fn was_emptied(&self, span: Span) -> bool {
        let emptying = [FaultKind::Flush, FaultKind::Kill, FaultKind::Eviction];
        self.faults.overlapping(span).any(|(_, fault)| emptying.contains(&fault.kind))
    }

    pub(super) fn had_server_fault(&self, span: Span) -> bool {
        self.faults.overlapping(span).any(|(_, fault)| matches!(fault.target, Target::Server(_)))
    }

    /// Whether the writer has no keyspace, and Redis may not have had the readers' `replica_lag`.
    pub(super) fn may_not_know_the_lag(&self, write: &Write) -> bool {
        let lately = Span { start: write.span.start - LAG_KNOWN_WITHIN, end: write.span.end };
        self.lives.get(&write.instance).is_some_and(|life| life.role == Role::Writes)
            && (lately.start == Time::START || self.was_emptied(lately))
    }

    pub(super) fn refused_a_load(&self, instance: Instance, span: Span) -> bool {
        self.refusals.overlapping(span).any(|(_, refuser)| *refuser == instance)
    }

    /// The moments at which an instance's queue of writes had not shrunk for `patience`, with no
    /// fault upon it and with Redis answering it promptly all that time. It need not be empty, since
    /// the repeats for `replica_lag` pass through it.
    pub(super) fn queues_left_standing(&self, patience: Duration) -> Vec<(Instance, Time)> {
        let mut late = Vec::new();
        for (instance, pulses) in &self.pulses {
            let mut since = Time::START;
            for (earlier, pulse) in pulses.iter().zip(&pulses[1..]) {
                let step = Span { start: earlier.at, end: pulse.at };
                let waiting = earlier.queued > 0
                    && pulse.queued >= earlier.queued
                    && pulse.reaches_all
                    && step.length().max(pulse.round_trip) < SLUGGISH
                    && self.faults_of(*instance, step).next().is_none()
                    && !self.losses.any_overlaps(step);
                if !waiting || since == Time::START {
                    since = pulse.at;
                } else if pulse.at.since(since) > patience {
                    late.push((*instance, pulse.at));
                    since = pulse.at;
                }
            }
        }
        late
    }

    /// For how long a fault can be felt after it is mended.
    pub(super) fn aftermath(&self) -> Duration {
        ATTACHED_WITHIN + self.history.plan.command_timeout * 2
    }

    /// The time in which a fault can have ended, and still be felt at the load's start.
    pub(super) fn lately(&self, load: &Load) -> Span {
        Span { start: load.span.start - self.aftermath(), end: load.span.start }
    }

    /// Whether the load's instance has lately had a fault of its own links, or of one of these servers,
    /// which are given as bits. A new client may also have asked a faulty server for the way to the others.
    pub(super) fn was_cut_off(&self, load: &Load, servers: u32) -> bool {
        let started = self.started(load.instance);
        self.faults_of(load.instance, self.lately(load)).any(|fault| match fault.target {
            Target::Server(_) => {
                is_on(fault, servers) || (fault.span.start..=fault.span.end).contains(&started)
            }
            _ => fault.kind != FaultKind::SilentSubscription,
        })
    }

    /// Whether no fault at all could be felt in the span.
    pub(super) fn was_calm(&self, span: Span) -> bool {
        !self.faults.any_overlaps(Span { start: span.start - self.aftermath(), end: span.end })
    }

    /// The faults that can come between the instance and Redis.
    pub(super) fn faults_of(
        &self,
        instance: Instance,
        span: Span,
    ) -> impl Iterator<Item = &'h Fault> {
        let life = self.lives.get(&instance).copied();
        let faults = self.faults.overlapping(span).map(|(_, fault)| *fault);
        faults.filter(move |fault| match fault.target {
            Target::Server(_) => !matches!(fault.kind, FaultKind::Flush | FaultKind::Eviction),
            // A crash is nothing to the instance that takes over the links.
            Target::Links(links) => life.is_some_and(|it| {
                it.links == links
                    && (fault.kind != FaultKind::Crash || it.span.start <= fault.span.start)
            }),
            Target::Origin => false,
        })
    }

    fn of(&self, instance: Instance) -> &[&'h Pulse] {
        self.pulses.get(&instance).map_or(&[], Vec::as_slice)
    }

    fn before(&self, instance: Instance, time: Time) -> Option<&'h Pulse> {
        let pulses = self.of(instance);
        pulses[..pulses.partition_point(|pulse| pulse.at < time)].last().copied()
    }

    fn after(&self, instance: Instance, time: Time) -> &[&'h Pulse] {
        let pulses = self.of(instance);
        &pulses[pulses.partition_point(|pulse| pulse.at <= time)..]
    }

    fn first_idle(&self, instance: Instance, after: Time) -> Time {
        let idle = self.idle_pulses.get(&instance).map_or(&[][..], Vec::as_slice);
        let later = &idle[idle.partition_point(|pulse| pulse.at <= after)..];
        later.first().map_or(Time::NEVER, |pulse| pulse.at)
    }

    /// The pulses within the span, and one on either side.
    fn around(&self, instance: Instance, span: Span) -> &[&'h Pulse] {
        let pulses = self.of(instance);
        let first = pulses.partition_point(|pulse| pulse.at < span.start).saturating_sub(1);
        let last = pulses.partition_point(|pulse| pulse.at <= span.end) + 1;
        &pulses[first..last.min(pulses.len())]
    }
}

/// Whether it is a fault of one of these servers, which are given as bits.
pub(super) fn is_on(fault: &Fault, servers: u32) -> bool {
    matches!(fault.target, Target::Server(number) if servers & 1 << number != 0)
}
