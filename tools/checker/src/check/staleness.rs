//! "The three levels" of `docs/consistency.md`, and the exceptions below them.

use std::time::Duration;

use super::Rule;
use super::rows::Rows;
use super::timeline::Timeline;
use crate::history::{Answer, Outcome, Read, Source, Write, WriteCall};
use crate::plan::Plan;
use crate::time::Span;

/// An instance without the log finds a clear by reading the keyspace's record, once a second.
const RECORD_POLLED_WITHIN: Duration = Duration::from_secs(3);
/// A key that has a value is not loaded again for up to this long after a failure.
const FAILURE_STANDS: Duration = Duration::from_secs(2);

/// A repeat for `replica_lag` is queued at the writer's next look at the journal, which is every
/// 50 ms. It may be put off by as much again, to go with others.
const REPEAT_BEGINS_WITHIN: Duration = Duration::from_millis(110);

/// Why a read may get a value that a write has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    Unawaited,
    NoFreshAnswer,
    StaleWindow,
    AwaitingReplay,
    LostWrite,
    MissedClear,
    ReplicaLag,

    PageFromUncheckedRow,
}

/// Judges a read that began after `write` had returned, and got a value from before it.
pub(super) fn allowance(
    read: &Read,
    write: &Write,
    plan: &Plan,
    rows: &Rows<'_>,
    timeline: &Timeline<'_>,
) -> Result<Allowance, Rule> {
    let mut lag = plan.of(read.key.0).replica_lag;
    if lag.is_zero() {
        return after_write(read, write, plan, rows, timeline)
            .or_else(|rule| page_of_old_row(read, write, plan, rows, timeline).ok_or(rule));
    }
    // A tag belongs to no keyspace, and is repeated once, after the longest lag of any.
    if matches!(write.call, WriteCall::InvalidateTag(_)) {
        lag = plan.spaces.iter().map(|space| space.replica_lag).fold(lag, Duration::max);
    }

    // A load from the replica can bring the old value back, so only the repeat binds. It goes
    // through the journal, like a queued write.
    let due = write.span.end + lag;
    let span = Span { start: due - Duration::ZERO, end: due + REPEAT_BEGINS_WITHIN };
    if read.span.start > span.end && !timeline.may_not_know_the_lag(write) {
        let repeat = Write { span, outcome: Outcome::Queued, ..write.clone() };
        after_write(read, &repeat, plan, rows, timeline)?;
    }
    Ok(Allowance::ReplicaLag)
}

/// A page that is loaded after a write gets the old row where a read of that row would.
fn page_of_old_row(
    read: &Read,
    write: &Write,
    plan: &Plan,
    rows: &Rows<'_>,
    timeline: &Timeline<'_>,
) -> Option<Allowance> {
    rows.page_loads_behind(read, write).find_map(|(load, maker)| {
        // Such a page is kept in its maker's L1 only.
        let l1_ttl = plan.by_slowest_clock(plan.of(read.key.0).l1_ttl);
        let is_kept = maker == read.instance && read.span.start <= load.end + l1_ttl;
        // The row's own bound applies: its reader was cut off, or could not load it.
        let lately = Span { start: load.start - FAILURE_STANDS, ..load };
        let had_no_fresh_row = timeline.had_trouble(maker, load)
            || timeline.lacked_log(maker, load)
            || plan
                .inputs_of(read.key)
                .any(|key| rows.had_failed_load(&Read { key, ..read.clone() }, lately))
            || timeline.refused_a_load(maker, lately);
        (is_kept && had_no_fresh_row).then_some(Allowance::PageFromUncheckedRow)
    })
}

/// Whether anything can have kept the log from vouching for the read's answer.
pub(super) fn may_be_unchecked(
    read: &Read,
    plan: &Plan,
    rows: &Rows<'_>,
    timeline: &Timeline<'_>,
) -> bool {
    let (flight, space) = (rows.flight_of(read), plan.of(read.key.0));
    // A page that was made from an unchecked row is unchecked for as long as L1 keeps it.
    let made = space
        .pages_of
        .map_or(flight, |_| Span { start: flight.start - space.load_timeout, ..flight });
    // A keyspace's record that was lost may have hidden a clear.
    let life = Span { start: timeline.started(read.instance), end: read.span.end };
    timeline.lacked_log(read.instance, made)
        || (timeline.has_had_gap(read.instance, read.span.end) || timeline.was_emptied(life))
            && (space.pages_of.is_some()
                || was_cut_off(read, rows, timeline)
                || got_no_load(read, plan, rows, timeline))
}

fn was_cut_off(read: &Read, rows: &Rows<'_>, timeline: &Timeline<'_>) -> bool {
    let flight = rows.flight_of(read);
    timeline.had_trouble(read.instance, flight) || rows.had_slow_read(read, flight)
}

fn got_no_load(read: &Read, plan: &Plan, rows: &Rows<'_>, timeline: &Timeline<'_>) -> bool {
    let lately = Span { start: read.span.start - FAILURE_STANDS, end: read.span.end };
    matches!(read.answer, Answer::Row(_))
        && read.marks.is_none_or(|marks| marks.stale)
        && (rows.had_failed_load(read, lately)
            || timeline.refused_a_load(read.instance, lately)
            || plan.of(read.key.0).soft_timeout.is_some_and(|soft| read.span.length() >= soft))
}

fn after_write(
    read: &Read,
    write: &Write,
    plan: &Plan,
    rows: &Rows<'_>,
    timeline: &Timeline<'_>,
) -> Result<Allowance, Rule> {
    if write.instance == read.instance {
        return Err(Rule::OwnWrite);
    }
    let (now, binding) = (read.span.start, timeline.binding(write));
    if now <= binding {
        let is_queued = write.outcome == Outcome::Queued;
        return Ok(if is_queued { Allowance::AwaitingReplay } else { Allowance::Unawaited });
    }
    // Only `lookup` and `peek` say whether their answer is unchecked.
    let is_unchecked =
        read.marks.map_or_else(|| may_be_unchecked(read, plan, rows, timeline), |it| it.unchecked);
    if now <= timeline.restored(write, read.instance, read.span.end, is_unchecked) {
        return Ok(Allowance::LostWrite);
    }
    // The promise itself, which has no allowance of time.
    if !is_unchecked {
        return Err(Rule::NotFresh);
    }

    if timeline.started(read.instance) > binding {
        return Err(Rule::LaterInstance);
    }
    let (since, space) = (Span { start: binding, end: now }, plan.of(read.key.0));
    let is_clear = matches!(write.call, WriteCall::Clear(_));
    if is_clear
        && (since.length() <= RECORD_POLLED_WITHIN || timeline.lacked_a_shard(read.instance, since))
    {
        return Ok(Allowance::MissedClear);
    }

    // What is left are answers from the process, for want of better.
    let in_process = read.marks.is_none_or(|it| matches!(it.source, Source::L1 | Source::Origin));
    let (cut_off, unloaded) =
        (was_cut_off(read, rows, timeline), got_no_load(read, plan, rows, timeline));
    // After any other write no check finds the old value. A clear leaves it in Redis, where an
    // instance that has yet to learn of the clear takes it for valid.
    let unaware = Span { start: binding, end: binding + RECORD_POLLED_WITHIN };
    let last_check =
        if is_clear { timeline.last_in_touch(read.instance, unaware) } else { binding };
    if !(in_process && (cut_off || unloaded)) {
        Err(Rule::OldWithoutCause)
    } else if now <= last_check + plan.by_slowest_clock(space.l1_ttl)
        || rows.joined_load_from_before(read, binding)
    {
        Ok(Allowance::NoFreshAnswer)
    } else if cut_off && unloaded && !space.stale_window().is_zero() {
        Ok(Allowance::StaleWindow)
    } else {
        Err(Rule::AfterL1Ttl)
    }
}
