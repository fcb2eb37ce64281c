//! The operations behind a violation, in order of time.

use std::fmt::{self, Formatter};
use std::ptr;
use std::time::Duration;

use super::{fault_name, read_name, write_name};
use crate::check::{Rule, Violation};
use crate::history::{Answer, History, Instance, Pulse, Read};
use crate::plan::{Key, Plan};
use crate::time::{Span, Time};

const LEAD_UP: Duration = Duration::from_millis(500);
/// Of a longer list, the start and the end are shown.
const MOST_LINES: usize = 80;

/// Lists what happened to the key since the value was made, the faults of that time, and the
/// changes of state of the instances concerned. `>` marks the write and the read that conflict.
pub(super) fn list(
    f: &mut Formatter<'_>,
    history: &History,
    violation: &Violation<'_>,
) -> fmt::Result {
    let Violation { instance, at, key, read, write, .. } = *violation;
    let made = read.and_then(|read| match &read.answer {
        Answer::Row(row) => Some(row.made),
        _ => None,
    });
    let causes = made.into_iter().chain(write.map(|write| write.span.start));
    let start = match violation.rule {
        Rule::Reloaded => Time::START,
        _ => causes.chain(read.map(|_| at)).min().unwrap_or(at - LEAD_UP * 6) - LEAD_UP,
    };
    let window = Span { start, end: read.map_or(at, |read| read.span.end) };

    let mut lines = Lines { window, lines: Vec::new() };
    if let Some(key) = key {
        lines.add_operations(history, key, violation);
    } else if let Some(write) = write {
        let text = format!("{}: {:?}", write_name(&write.call), write.outcome);
        lines.add(write.span, Some(write.instance), true, || text);
    }
    for fault in &history.faults {
        let text = || format!("fault: {}, {:?}", fault_name(fault.kind), fault.target);
        lines.add(fault.span, None, false, text);
    }
    lines.add_states(history, instance);
    if let Some(write) = write.filter(|write| write.instance != instance) {
        lines.add_states(history, write.instance);
    }

    let mut lines = lines.lines;
    lines.sort_by_key(|(start, ..)| *start);
    let middle = MOST_LINES / 2..lines.len().saturating_sub(MOST_LINES / 2);
    for (place, (_, marked, line)) in lines.iter().enumerate() {
        if *marked || !middle.contains(&place) {
            writeln!(f, "{} {line}", if *marked { '>' } else { ' ' })?;
        } else if place == middle.start {
            writeln!(f, "  ...")?;
        }
    }
    Ok(())
}

struct Lines {
    window: Span,
    lines: Vec<(Time, bool, String)>,
}

impl Lines {
    fn add(
        &mut self,
        span: Span,
        who: Option<Instance>,
        marked: bool,
        text: impl FnOnce() -> String,
    ) {
        if span.overlaps(self.window) {
            let end = if span.end > span.start { span.end.to_string() } else { String::new() };
            let who = who.map(|instance| format!("#{instance}")).unwrap_or_default();
            let line = format!("{:>9} {end:>9} {who:>4}  {}", span.start, text());
            self.lines.push((span.start, marked, line));
        }
    }

    fn add_operations(&mut self, history: &History, key: Key, violation: &Violation<'_>) {
        let row = history.plan.row_of(key);
        for commit in history.commits.iter().filter(|commit| commit.key == row) {
            let state = if commit.exists { "" } else { ", absent" };
            let text = || format!("commit {} v{}{state}", history.plan.name(row), commit.version);
            self.add(Span { start: commit.at, end: commit.at }, None, false, text);
        }
        let window = self.window;
        for write in history.writes.iter().filter(|write| write.span.overlaps(window)) {
            if [key, row].iter().any(|key| write.call.covers(*key, &history.plan)) {
                let marked = violation.write.is_some_and(|other| ptr::eq(other, write));
                let text = || format!("{}: {:?}", write_name(&write.call), write.outcome);
                self.add(write.span, Some(write.instance), marked, text);
            }
        }
        for load in history.loads.iter().filter(|load| load.keys.contains(&key)) {
            let text = || if load.failed { "load: failed" } else { "load" }.to_owned();
            self.add(load.span, Some(load.instance), load.span.start == violation.at, text);
        }
        for read in history.reads.iter().filter(|read| read.key == key || read.key == row) {
            let marked = violation.read.is_some_and(|other| ptr::eq(other, read));
            self.add(read.span, Some(read.instance), marked, || describe(read, &history.plan));
        }
    }

    fn add_states(&mut self, history: &History, instance: Instance) {
        let (mut last, window) = (String::new(), self.window);
        let within = |pulse: &&Pulse| window.overlaps(Span { start: pulse.at, end: pulse.at });
        for pulse in history.pulses.iter().filter(within).filter(|it| it.instance == instance) {
            let state = format!(
                "state: primaries {:b}, {}, {}, {}, {} gaps, {}",
                pulse.primaries,
                if pulse.reaches_all { "reached" } else { "not all reached" },
                if pulse.has_log { "log vouches" } else { "no log" },
                if pulse.subscribed { "subscribed" } else { "not subscribed" },
                pulse.gaps,
                if pulse.queued > 0 { "writes queued" } else { "nothing queued" },
            );
            if state != last {
                let span = Span { start: pulse.at, end: pulse.at };
                self.add(span, Some(instance), false, || state.clone());
                last = state;
            }
        }
    }
}

fn describe(read: &Read, plan: &Plan) -> String {
    let answer = match &read.answer {
        Answer::Row(row) => {
            format!(
                "{} v{}, made by #{} at {}",
                plan.name(row.key),
                row.version,
                row.maker,
                row.made
            )
        }
        Answer::Absent => format!("{} absent", plan.name(read.key)),
        Answer::NotCached => "not cached".to_owned(),
        Answer::NoLoad => "the load failed or was refused".to_owned(),
        Answer::Failed(error) => error.clone(),
    };
    let marks = read.marks.map(|marks| {
        let note = |is: bool, text| if is { text } else { "" };
        format!(
            ", from {:?}{}{}",
            marks.source,
            note(marks.stale, ", stale"),
            note(marks.unchecked, ", unchecked")
        )
    });
    format!("{}: {answer}{}", read_name(read.call), marks.unwrap_or_default())
}
