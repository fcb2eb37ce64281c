//! Made-up histories. Times are in milliseconds.

use std::ops::Range;
use std::time::Duration;

use crate::check::{Allowance, Rule, check};
use crate::history::{
    Answer, Commit, Event, Fault, FaultKind, Heading, History, Instance, Life, Load, Marks,
    Outcome, Pulse, Read, ReadCall, Refusal, Role, Row, Source, Target, Write, WriteCall,
};
use crate::plan::{Budget, HotKey, Key, Loads, Plan, Space, SpacePlan};
use crate::time::{Span, Time};

pub(super) const PLAIN: Space = Space(0);
pub(super) const FILTERED: Space = Space(1);
pub(super) const HOT: Space = Space(2);
pub(super) const REVALIDATING: Space = Space(3);
pub(super) const FORGIVING: Space = Space(4);
/// With a `replica_lag` of 1 s.
pub(super) const LAGGING: Space = Space(5);
/// Its loads take 30 ms. Key 0 is the hot key, and key 8 a bystander.
pub(super) const STEADY: Space = Space(6);

/// Its loader reads the keyspace before it through the cache. Its `l1_ttl` is 100 ms.
pub(super) const ROWS: Space = Space(7);
pub(super) const PAGES: Space = Space(8);

/// The fleet may run five of its loads at once.
pub(super) const BUDGETED: Space = Space(12);

pub(super) const WRITER: Instance = 1;
pub(super) const READER: Instance = 2;
pub(super) const END: u64 = 60_000;

pub(super) fn at(milliseconds: u64) -> Time {
    Time::at(Duration::from_millis(milliseconds))
}

fn span(range: Range<u64>) -> Span {
    Span { start: at(range.start), end: at(range.end) }
}

/// One key, and two healthy instances that pulse every 100 ms .
#[derive(Clone)]
pub(super) struct Story {
    pub(super) key: Key,
    /// What [`read`](Self::read) gets.
    pub(super) answer: Answer,
    pub(super) marks: Option<Marks>,
    has_eventual_writer: bool,
    events: Vec<Event>,
}

impl Story {
    /// Version 1 is committed at 100, and loaded by the reader at 900.
    pub(super) fn new(space: Space) -> Self {
        Self::of(Key(space, 0))
    }

    pub(super) fn of(key: Key) -> Self {
        let answer = Answer::Row(Row { key, version: 1, maker: READER, made: at(900) });
        let story =
            Self { key, answer, marks: None, has_eventual_writer: false, events: Vec::new() };
        story.instance(WRITER, 0).instance(READER, 0).commit(1, true, 100)
    }

    /// Version 2 is committed at 990, and the writer makes this call from 1000 to 1010.
    pub(super) fn replaced(self, call: WriteCall, outcome: Outcome) -> Self {
        self.commit(2, true, 990).write(WRITER, 1000..1010, call, outcome)
    }

    pub(super) fn invalidated(space: Space) -> Self {
        Self::new(space).replaced(WriteCall::Invalidate(Key(space, 0)), Outcome::Confirmed)
    }

    pub(super) fn instance(mut self, instance: Instance, from: u64) -> Self {
        let pulse = |now: u64| Pulse {
            instance,
            at: at(now),
            primaries: 1,
            reaches_all: true,
            round_trip: Duration::ZERO,
            subscribed: true,
            gaps: 0,
            has_log: true,
            queued: 0,
        };
        self.events.extend((from..END).step_by(100).map(pulse).map(Event::Pulse));
        let (role, span) = (Role::ReadsAndWrites, span(from..END));
        self.with(Event::Life(Life {
            instance,
            role,
            links: instance,
            span,
            never_recovered: false,
        }))
    }

    pub(super) fn without_keyspaces(mut self, instance: Instance) -> Self {
        for event in &mut self.events {
            if let Event::Life(life) = event
                && life.instance == instance
            {
                life.role = Role::Writes;
            }
        }
        self
    }

    /// Changes what an instance reports for a time.
    pub(super) fn reports(
        mut self,
        instance: Instance,
        during: Range<u64>,
        change: impl Fn(&mut Pulse),
    ) -> Self {
        for event in &mut self.events {
            if let Event::Pulse(pulse) = event
                && pulse.instance == instance
                && (at(during.start)..at(during.end)).contains(&pulse.at)
            {
                change(pulse);
            }
        }
        self
    }

    /// The instance gets no processor.
    pub(super) fn stalls(mut self, instance: Instance, during: Range<u64>) -> Self {
        let missed = |it: &Pulse| {
            it.instance == instance && (at(during.start)..at(during.end)).contains(&it.at)
        };
        self.events.retain(|event| !matches!(event, Event::Pulse(pulse) if missed(pulse)));
        self
    }

    /// The reader's subscription is dead from 500 on, and it has a gap at 3000.
    pub(super) fn deaf(self) -> Self {
        self.reports(READER, 500..END, |pulse| pulse.subscribed = false).reports(
            READER,
            3000..END,
            |pulse| pulse.gaps = 1,
        )
    }

    pub(super) fn cut_off(self) -> Self {
        self.deaf().reports(READER, 600..END, |it| (it.reaches_all, it.has_log) = (false, false))
    }

    pub(super) fn with_eventual_writer(self) -> Self {
        Self { has_eventual_writer: true, ..self.without_keyspaces(WRITER) }
    }

    pub(super) fn commit(self, version: u64, exists: bool, time: u64) -> Self {
        let key = if self.key.0 == PAGES { Key(Space(PAGES.0 - 1), self.key.1) } else { self.key };
        self.with(Event::Commit(Commit { key, version, exists, at: at(time) }))
    }

    pub(super) fn write(
        self,
        instance: Instance,
        during: Range<u64>,
        call: WriteCall,
        outcome: Outcome,
    ) -> Self {
        self.with(Event::Write(Write { instance, span: span(during), call, outcome }))
    }

    pub(super) fn load(self, instance: Instance, during: Range<u64>, failed: bool) -> Self {
        let keys = vec![self.key];
        self.with(Event::Load(Load { instance, span: span(during), keys, failed }))
    }

    pub(super) fn refusal(self, instance: Instance, during: Range<u64>) -> Self {
        self.with(Event::Refusal(Refusal { instance, span: span(during) }))
    }

    pub(super) fn fault(self, kind: FaultKind, target: Target, during: Range<u64>) -> Self {
        self.with(Event::Fault(Fault { kind, target, span: span(during), snapshot: None }))
    }

    pub(super) fn answering(self, answer: Answer) -> Self {
        Self { answer, ..self }
    }

    pub(super) fn marked(self, source: Source, stale: bool) -> Self {
        Self { marks: Some(Marks { source, stale, unchecked: false }), ..self }
    }

    pub(super) fn unchecked(self, source: Source, stale: bool) -> Self {
        Self { marks: Some(Marks { source, stale, unchecked: true }), ..self }
    }

    pub(super) fn with(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    pub(super) fn history(&self) -> History {
        let (mut plan, replica_lag) = (Plan::standard(), Duration::from_secs(1));
        plan.spaces.push(SpacePlan { replica_lag, ..SpacePlan::named("lagging") });
        let loads = Loads::Steady(Duration::from_millis(30));
        let ttl = Duration::from_millis(END);
        plan.spaces.push(SpacePlan { loads, ttl, bystanders: 1, ..SpacePlan::named("steady") });
        plan.add_rows_and_pages();
        plan.spaces.push(SpacePlan { max_concurrent_loads: 64, ..SpacePlan::named("budgeted") });
        plan.budget = Some(Budget { space: BUDGETED, loads: 5, demand: 0 });
        plan.has_eventual_writer = self.has_eventual_writer;
        plan.hot_key =
            Some(HotKey { key: Key(STEADY, 0), write_pause: Duration::ZERO, until: ttl });
        History::new(Heading { title: String::new(), plan }, self.events.iter().cloned())
    }

    pub(super) fn with_read(&self, instance: Instance, during: Range<u64>) -> Self {
        let Self { key, answer, marks, .. } = self.clone();
        let call = if marks.is_some() { ReadCall::Lookup } else { ReadCall::Get };
        let read = Read { instance, span: span(during), call, key, answer, marks };
        self.clone().with(Event::Read(read))
    }

    pub(super) fn broken_rules(&self) -> Vec<Rule> {
        check(&self.history()).violations.iter().map(|violation| violation.rule).collect()
    }

    /// The verdict on one read that begins then and is over at once.
    pub(super) fn read(&self, instance: Instance, time: u64) -> Result<Option<Allowance>, Rule> {
        self.long_read(instance, time..time + 1)
    }

    pub(super) fn long_read(
        &self,
        instance: Instance,
        during: Range<u64>,
    ) -> Result<Option<Allowance>, Rule> {
        let history = self.with_read(instance, during).history();
        let findings = check(&history);
        match findings.violations.first() {
            Some(violation) => Err(violation.rule),
            None => Ok(findings.allowed.into_keys().next()),
        }
    }
}
