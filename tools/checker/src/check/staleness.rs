//! The table "After a write" of `docs/staleness.md`, and the exceptions below it.

use std::time::Duration;

use super::Rule;
use super::rows::Rows;
use super::timeline::Timeline;
use crate::history::{Answer, Outcome, Read, Source, Write, WriteCall};
use crate::plan::Plan;
use crate::time::Span;

const FAILED_SUBSCRIPTION: Duration = Duration::from_secs(3);
const COPY_AFTER_LOST_RECORD: Duration = Duration::from_millis(2500);
/// A key that has a value is not loaded again for up to this long after a failure.
const FAILURE_STANDS: Duration = Duration::from_secs(2);

/// A repeat for `replica_lag` is queued at the writer's next look at the journal, which is every
/// 50 ms. It may be put off by as much again, to go with others.
const REPEAT_BEGINS_WITHIN: Duration = Duration::from_millis(110);

/// Why a read may get a value that a write has replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Allowance {
    NoticeUnheard,
    NoFreshAnswer,
    StaleWindow,
    AwaitingReplay,
    LostWrite,
    LostRecord,
    MissedClear,
    RacedSet,
    ReplicaLag,
    PageBeforeRow,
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
    if rows.set_behind(read).is_some_and(|set| write.span.start <= set.span.end) {
        return Ok(Allowance::RacedSet);
    }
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

/// The two limits of `docs/nested-reads.md`, by which a page that is loaded after a write can still
/// get the old row.
fn page_of_old_row(
    read: &Read,
    write: &Write,
    plan: &Plan,
    rows: &Rows<'_>,
    timeline: &Timeline<'_>,
) -> Option<Allowance> {
    let has_two_steps = !matches!(write.call, WriteCall::InvalidateTag(_));
    rows.page_loads_behind(read, write).find_map(|(load, maker)| {
        let row_invalidated = timeline.restored(write, timeline.delivered(write), load.end);
        if has_two_steps && row_invalidated > write.span.end && load.start <= row_invalidated {
            return Some(Allowance::PageBeforeRow);
        }
        // Such a page is kept in its maker's L1 only.
        let is_kept =
            maker == read.instance && read.span.start <= load.end + plan.of(read.key.0).l1_ttl;
        // The row's own bound applies: its reader was cut off, or could not load it.
        let row = Read { key: plan.row_of(read.key), ..read.clone() };
        let lately = Span { start: load.start - FAILURE_STANDS, ..load };
        let had_no_fresh_row = timeline.had_trouble(maker, load)
            || rows.had_failed_load(&row, lately)
            || timeline.refused_a_load(maker, lately);
        (is_kept && had_no_fresh_row).then_some(Allowance::PageFromUncheckedRow)
    })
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

    // A write that was queued or lost counts as confirmed from the end of its replay.
    let (now, delivered) = (read.span.start, timeline.delivered(write));
    let confirmed = timeline.restored(write, delivered, read.span.end);
    let replay = match write.outcome {
        _ if confirmed > delivered && now > delivered => Some(Allowance::LostWrite),
        Outcome::Confirmed => None,
        _ => Some(Allowance::AwaitingReplay),
    };
    if now <= confirmed {
        return Ok(replay.unwrap_or(Allowance::NoticeUnheard));
    }
    if timeline.started(read.instance) > confirmed {
        return Err(Rule::LaterInstance);
    }

    let heard = timeline.has_heard(read.instance, now, confirmed);
    if !heard && now <= confirmed + FAILED_SUBSCRIPTION {
        return Ok(replay.unwrap_or(Allowance::NoticeUnheard));
    }
    let copy_lives = Span { start: write.span.start - COPY_AFTER_LOST_RECORD, end: confirmed };
    let space = plan.of(read.key.0);
    if space.hot_copies > 0
        && now <= confirmed + COPY_AFTER_LOST_RECORD
        && timeline.was_emptied(copy_lives)
    {
        return Ok(Allowance::LostRecord);
    }
    if replay.is_none() && timeline.cannot_have_missed(read.instance, now, write.span) {
        return Err(Rule::AfterNotice);
    }

    if matches!(write.call, WriteCall::Clear(_))
        && timeline.lacked_a_shard(read.instance, Span { start: confirmed, end: now })
    {
        return Ok(Allowance::MissedClear);
    }

    // The notice was lost in a gap. What is left are answers from the process, for want of better.
    let flight = rows.flight_of(read);
    let in_process = read.marks.is_none_or(|it| matches!(it.source, Source::L1 | Source::Origin));
    let cut_off = timeline.had_trouble(read.instance, flight) || rows.had_slow_read(read, flight);
    let lately = Span { start: now - FAILURE_STANDS, end: read.span.end };
    let unloaded = matches!(read.answer, Answer::Row(_))
        && read.marks.is_none_or(|marks| marks.stale)
        && (rows.had_failed_load(read, lately)
            || timeline.refused_a_load(read.instance, lately)
            || space.soft_timeout.is_some_and(|soft| read.span.length() >= soft));
    // After any other write no check finds the old value. A clear leaves it in Redis, where an
    // instance that has yet to learn of the clear takes it for valid.
    let unaware = Span { start: confirmed, end: confirmed + FAILED_SUBSCRIPTION };
    let last_check = match write.call {
        WriteCall::Clear(_) => timeline.last_in_touch(read.instance, unaware),
        _ => confirmed,
    };
    if !(in_process && (cut_off || unloaded)) {
        Err(if heard { Rule::AfterNotice } else { Rule::AfterSubscriptionBound })
    } else if now <= last_check + space.l1_ttl {
        Ok(Allowance::NoFreshAnswer)
    } else if cut_off && unloaded && !space.stale_window().is_zero() {
        Ok(Allowance::StaleWindow)
    } else {
        Err(Rule::AfterL1Ttl)
    }
}
