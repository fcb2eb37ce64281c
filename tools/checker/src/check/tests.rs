//! Each bound is tried from both sides.

mod durations;
mod reloads;
mod story;

use self::story::{
    BUDGETED, END, FILTERED, FORGIVING, HOT, LAGGING, PAGES, PLAIN, READER, REVALIDATING, ROWS,
    Story, WRITER, at,
};
use super::Allowance::{
    AwaitingReplay, LostWrite, MissedClear, NoFreshAnswer, ReplicaLag, StaleWindow, Unawaited,
};
use super::{Rule, check};
use crate::history::Outcome::{Abandoned, Confirmed, Queued};
use crate::history::WriteCall::{Clear, Invalidate, InvalidateMany, InvalidateTag, Set};
use crate::history::{Answer, FaultKind, Outcome, Row, Source, Target};
use crate::plan::Key;
use crate::report::Report;

const KEY: Key = Key(PLAIN, 0);

#[test]
fn a_read_that_overlaps_the_write_may_get_the_old_value() {
    assert_eq!(Story::invalidated(PLAIN).long_read(WRITER, 1009..5000), Ok(None));
}

#[test]
fn a_write_says_nothing_of_a_commit_after_its_start() {
    let story = Story::new(PLAIN).write(WRITER, 1000..1010, Invalidate(KEY), Confirmed);
    assert_eq!(story.commit(2, true, 1005).read(WRITER, 2000), Ok(None));
}

#[test]
fn the_writer_never_gets_the_old_value_after_any_kind_of_write() {
    let key = Key(HOT, 0);
    for call in [Invalidate(key), InvalidateMany(vec![key]), Set(key), InvalidateTag(0), Clear(HOT)]
    {
        for outcome in [Confirmed, Queued] {
            let story = Story::new(HOT).replaced(call.clone(), outcome);
            assert_eq!(story.read(WRITER, 1011), Err(Rule::OwnWrite));
        }
    }
}

#[test]
fn writes_to_other_keys_bind_nobody() {
    for call in [Invalidate(Key(HOT, 1)), InvalidateTag(1), Clear(PLAIN)] {
        assert_eq!(Story::new(HOT).replaced(call, Confirmed).read(WRITER, 2000), Ok(None));
    }
}

#[test]
fn no_other_instance_gets_it_once_the_write_has_returned() {
    let story = Story::invalidated(PLAIN);
    assert_eq!(story.read(READER, 1011), Err(Rule::NotFresh));
    assert_eq!(story.clone().instance(7, 1005).read(7, 1011), Err(Rule::NotFresh));
    assert_eq!(story.clone().stalls(READER, 1000..5000).read(READER, 1011), Err(Rule::NotFresh));
    let deaf = story.deaf().fault(FaultKind::SilentSubscription, Target::Links(READER), 500..END);
    assert_eq!(deaf.read(READER, 1011), Err(Rule::NotFresh));
}

#[test]
fn an_eventual_write_binds_the_others_after_a_term() {
    let story = Story::invalidated(PLAIN).with_eventual_writer();
    assert_eq!(story.read(READER, 1560), Ok(Some(Unawaited)));
    assert_eq!(story.read(READER, 1561), Err(Rule::NotFresh));
}

#[test]
fn an_instance_that_is_cut_off_gets_it_as_unchecked_from_l1_until_l1_ttl() {
    let story = Story::invalidated(PLAIN).cut_off();
    assert_eq!(story.read(READER, 6010), Ok(Some(NoFreshAnswer)));
    assert_eq!(story.read(READER, 6011), Err(Rule::AfterL1Ttl));
    assert_eq!(story.clone().marked(Source::L1, false).read(READER, 2000), Err(Rule::NotFresh));
    assert_eq!(
        story.clone().unchecked(Source::L1, false).read(READER, 2000),
        Ok(Some(NoFreshAnswer))
    );
    assert_eq!(story.unchecked(Source::L2, false).read(READER, 2000), Err(Rule::OldWithoutCause));
}

#[test]
fn an_answer_is_unchecked_only_for_a_cause() {
    let story = Story::new(PLAIN).unchecked(Source::L1, false);
    assert_eq!(story.read(READER, 2000), Err(Rule::UncheckedWithoutCause));
    assert_eq!(
        story.reports(READER, 1900..2100, |it| it.has_log = false).read(READER, 2000),
        Ok(None)
    );
}

#[test]
fn an_instance_that_starts_later_never_gets_it_even_without_the_log() {
    let story =
        Story::invalidated(PLAIN).instance(7, 1020).reports(7, 0..END, |it| it.has_log = false);
    assert_eq!(story.read(7, 1030), Err(Rule::LaterInstance));
}

#[test]
fn after_a_missed_clear_l1_ttl_counts_from_the_loss_of_redis() {
    let read = |call, at| {
        let story = Story::new(PLAIN).replaced(call, Confirmed);
        let story = story.reports(READER, 500..END, |pulse| pulse.has_log = false);
        story.reports(READER, 2000..END, |pulse| pulse.reaches_all = false).read(READER, at)
    };
    assert_eq!(read(Clear(PLAIN), 7000), Ok(Some(NoFreshAnswer)));
    assert_eq!(read(Clear(PLAIN), 7001), Err(Rule::AfterL1Ttl));
    assert_eq!(read(Invalidate(KEY), 6011), Err(Rule::AfterL1Ttl));
}

#[test]
fn after_a_gap_a_timeout_a_failed_load_or_a_refusal_also_leaves_no_fresh_answer() {
    let (deaf, allowed) = (Story::invalidated(PLAIN).deaf(), Ok(Some(NoFreshAnswer)));
    assert_eq!(deaf.long_read(READER, 5000..6000), allowed);
    assert_eq!(deaf.clone().load(READER, 4990..5000, true).read(READER, 5000), allowed);
    let refused = deaf.clone().refusal(READER, 4500..5500);
    assert_eq!(refused.read(READER, 5000), allowed);
    assert_eq!(refused.marked(Source::L1, true).read(READER, 5000), Err(Rule::NotFresh));
    let without_gap = Story::invalidated(PLAIN).refusal(READER, 4500..5500);
    assert_eq!(without_gap.read(READER, 5000), Err(Rule::NotFresh));
    let elsewhere = deaf.load(WRITER, 4990..5000, true);
    let elsewhere = elsewhere.fault(FaultKind::Cut, Target::Links(WRITER), 2000..END);
    assert_eq!(elsewhere.read(READER, 5000), Err(Rule::NotFresh));
}

#[test]
fn a_stale_window_outlasts_l1_ttl_only_without_redis_and_without_a_load() {
    let failing = |story: Story| story.load(READER, 7990..8000, true).read(READER, 8000);
    assert_eq!(failing(Story::invalidated(REVALIDATING).cut_off()), Ok(Some(StaleWindow)));
    assert_eq!(failing(Story::invalidated(REVALIDATING).deaf()), Err(Rule::AfterL1Ttl));
    assert_eq!(failing(Story::invalidated(PLAIN).cut_off()), Err(Rule::AfterL1Ttl));
    let story = Story::invalidated(FORGIVING).cut_off();
    assert_eq!(story.long_read(READER, 8000..8149), Err(Rule::AfterL1Ttl));
    assert_eq!(story.long_read(READER, 8000..8150), Ok(Some(StaleWindow)));
}

#[test]
fn a_queued_write_binds_the_others_a_term_after_its_replay() {
    let story = Story::new(PLAIN).replaced(Invalidate(KEY), Queued);
    let story = story.reports(WRITER, 1000..7000, |it| (it.queued, it.reaches_all) = (1, false));
    assert_eq!(story.read(READER, 7550), Ok(Some(AwaitingReplay)));
    assert_eq!(story.read(READER, 7551), Err(Rule::NotFresh));
}

#[test]
fn a_queue_must_empty_once_redis_answers_promptly() {
    let queued = |until| Story::new(PLAIN).reports(WRITER, 1000..until, |pulse| pulse.queued = 1);
    assert_eq!(queued(4000).broken_rules(), []);
    assert_eq!(queued(4500).broken_rules(), [Rule::LateReplay]);
    assert_eq!(queued(4500).stalls(WRITER, 2000..2500).broken_rules(), []);
    let frozen = queued(4500).fault(FaultKind::Freeze, Target::Server(0), 900..2000);
    assert_eq!(frozen.broken_rules(), []);
}

#[test]
fn a_restart_from_disk_undoes_a_write_only_for_those_who_missed_it_until_it_is_put_back() {
    let restart = |kind| Story::invalidated(PLAIN).fault(kind, Target::Server(0), 3000..4000);
    let story = restart(FaultKind::RestartFromDisk).marked(Source::L2, false);
    assert_eq!(story.read(READER, 4100), Err(Rule::NotFresh));
    assert_eq!(story.read(WRITER, 4100), Err(Rule::OwnWrite));
    let story = story.instance(7, 2000);
    assert_eq!(story.read(7, 2900), Err(Rule::NotFresh));
    assert_eq!(story.read(7, 5400), Ok(Some(LostWrite)));
    assert_eq!(story.read(7, 5401), Err(Rule::NotFresh));
    let emptied = restart(FaultKind::Kill).marked(Source::L2, false).instance(7, 2000);
    assert_eq!(emptied.read(7, 4050), Err(Rule::NotFresh));
}

#[test]
fn an_instance_that_is_still_on_a_replaced_primary_misses_writes_until_it_has_moved() {
    let story = Story::invalidated(PLAIN).marked(Source::L2, false);
    let moved =
        |story: Story, instance, at| story.reports(instance, at..END, |it| it.primaries = 0b10);
    let late = moved(moved(story.clone(), WRITER, 500), READER, 2000);
    assert_eq!(late.read(READER, 1900), Ok(Some(LostWrite)));
    assert_eq!(late.read(READER, 3500), Err(Rule::NotFresh));
    let in_time = moved(moved(story, WRITER, 500), READER, 900);
    assert_eq!(in_time.read(READER, 1900), Err(Rule::NotFresh));
}

#[test]
fn a_loss_does_not_excuse_a_write_from_long_before() {
    let row = Row { key: KEY, version: 1, maker: READER, made: at(30_000) };
    let story = Story::invalidated(PLAIN).answering(Answer::Row(row)).instance(7, 2000);
    let story = story.fault(FaultKind::RestartFromDisk, Target::Server(0), 32_000..33_000);
    assert_eq!(story.marked(Source::L2, false).read(7, 33_050), Err(Rule::NotFresh));
}

#[test]
fn without_the_log_a_clear_is_not_found_while_a_shard_is_out_of_reach() {
    let read = |call, outage| {
        let story = Story::new(PLAIN).replaced(call, Confirmed);
        let story = story.reports(WRITER, 0..END, |pulse| pulse.primaries = 0b111);
        let story = story.reports(READER, 0..END, |it| (it.primaries, it.has_log) = (0b111, false));
        let story = story.reports(READER, outage, |pulse| pulse.reaches_all = false);
        story.unchecked(Source::L2, false).read(READER, 8000)
    };
    assert_eq!(read(Clear(PLAIN), 1500..END), Ok(Some(MissedClear)));
    assert_eq!(read(Clear(PLAIN), 1500..5000), Err(Rule::OldWithoutCause));
    assert_eq!(read(Clear(PLAIN), 5000..END), Err(Rule::OldWithoutCause));
    assert_eq!(read(Invalidate(KEY), 1500..END), Err(Rule::OldWithoutCause));
}

#[test]
fn no_set_outlives_a_write_that_it_raced() {
    for (start, end) in [(900, 1005), (1500, 1510)] {
        let row = Row { key: KEY, version: 1, maker: READER, made: at(start) };
        let story = Story::invalidated(PLAIN).answering(Answer::Row(row));
        assert!(story.write(READER, start..end, Set(KEY), Confirmed).read(READER, 3000).is_err());
    }
}

#[test]
fn behind_a_replica_only_the_repeat_of_a_write_binds() {
    // The repeat is due at 2010, has begun by 2120, and is seen to be done at 2200.
    let story = Story::invalidated(LAGGING);
    assert_eq!(story.read(WRITER, 2120), Ok(Some(ReplicaLag)));
    assert_eq!(story.read(WRITER, 2121), Err(Rule::OwnWrite));
    assert_eq!(story.read(READER, 2750), Ok(Some(ReplicaLag)));
    assert_eq!(story.read(READER, 2751), Err(Rule::NotFresh));
}

#[test]
fn a_writer_without_the_keyspace_repeats_only_once_it_can_have_learnt_the_lag() {
    let read_after = |story: Story, time| {
        let story = story.without_keyspaces(WRITER).commit(2, true, time - 1);
        story
            .write(WRITER, time..time + 1, Invalidate(Key(LAGGING, 0)), Confirmed)
            .read(READER, time + 2000)
    };
    assert_eq!(read_after(Story::new(LAGGING), 5000), Ok(Some(ReplicaLag)));
    assert_eq!(read_after(Story::new(LAGGING), 5001), Err(Rule::NotFresh));
    let flushed = Story::new(LAGGING).fault(FaultKind::Flush, Target::Server(0), 2000..2000);
    assert_eq!(read_after(flushed.clone(), 7000), Ok(Some(ReplicaLag)));
    assert_eq!(read_after(flushed, 7001), Err(Rule::NotFresh));
}

#[test]
fn a_write_that_a_crash_cut_short_binds_nobody() {
    assert_eq!(Story::new(PLAIN).replaced(Invalidate(KEY), Abandoned).read(READER, 9000), Ok(None));
}

#[test]
fn a_queued_write_dies_with_its_instance() {
    let story = Story::new(PLAIN).replaced(Invalidate(KEY), Queued);
    assert_eq!(story.read(READER, 9000), Err(Rule::NotFresh));
    assert_eq!(story.stalls(WRITER, 1010..END).read(READER, 9000), Ok(Some(AwaitingReplay)));
}

#[test]
fn an_absence_is_an_old_value_like_any_other() {
    let story = Story::invalidated(PLAIN).answering(Answer::Absent);
    assert_eq!(story.read(WRITER, 2000), Err(Rule::OwnWrite));
    assert_eq!(story.clone().commit(3, false, 2005).read(WRITER, 2000), Err(Rule::OwnWrite));
    assert_eq!(story.commit(3, false, 2005).long_read(WRITER, 2000..2010), Ok(None));
}

#[test]
fn the_filter_hides_a_new_row_until_a_write_names_it() {
    let read = |call, source| {
        let story = Story::new(FILTERED).replaced(call, Confirmed).answering(Answer::Absent);
        story.marked(source, false).read(WRITER, 2000)
    };
    assert_eq!(read(Clear(FILTERED), Source::Filter), Ok(None));
    assert_eq!(read(Clear(FILTERED), Source::L1), Err(Rule::OwnWrite));
    assert_eq!(read(Invalidate(Key(FILTERED, 0)), Source::Filter), Err(Rule::OwnWrite));
}

#[test]
fn a_row_must_be_a_version_that_its_key_has_had() {
    let read = |key, version| {
        let row = Row { key, version, maker: READER, made: at(900) };
        let story = Story::new(PLAIN).commit(2, false, 200).commit(3, true, 5000);
        story.answering(Answer::Row(row)).read(READER, 1000)
    };
    assert_eq!(read(KEY, 1), Ok(None));
    for (key, version) in [(Key(PLAIN, 1), 1), (Key(HOT, 0), 1), (KEY, 2), (KEY, 3), (KEY, 4)] {
        assert_eq!(read(key, version), Err(Rule::NoSuchVersion));
    }
}

#[test]
fn a_value_ends_with_its_ttl_and_its_stale_window() {
    // The library has had it since 1100 at the latest.
    assert_eq!(Story::new(PLAIN).read(WRITER, 11_100), Ok(None));
    assert_eq!(Story::new(PLAIN).read(WRITER, 11_101), Err(Rule::TooOld));
    let story = |stale| Story::new(REVALIDATING).marked(Source::L1, stale);
    assert_eq!(story(false).read(WRITER, 3100), Ok(None));
    assert_eq!(story(false).read(WRITER, 3101), Err(Rule::NotMarkedStale));
    assert_eq!(story(true).read(WRITER, 10_100), Ok(None));
    assert_eq!(story(true).read(WRITER, 10_101), Err(Rule::TooOld));
}

#[test]
fn only_the_origin_may_fail_a_call() {
    let story = Story::new(PLAIN);
    assert_eq!(story.clone().answering(Answer::NoLoad).read(READER, 1000), Ok(None));
    let failing = story.clone().answering(Answer::Failed("no Redis".into()));
    assert_eq!(failing.read(READER, 1000), Err(Rule::Error));
    let failed = story.replaced(Invalidate(KEY), Outcome::Failed("no Redis".into()));
    assert_eq!(failed.broken_rules(), [Rule::Error]);
}

#[test]
fn each_instance_runs_no_more_loaders_than_its_guard_allows() {
    let full = (0..3).fold(Story::new(PLAIN), |story, n| story.load(READER, n..100, false));
    assert_eq!(full.clone().load(READER, 100..200, false).broken_rules(), []);
    assert_eq!(full.clone().load(WRITER, 99..200, false).broken_rules(), []);
    assert_eq!(full.load(READER, 99..200, false).broken_rules(), [Rule::TooManyLoads]);
}

#[test]
fn the_instances_that_reach_redis_pass_their_budget_by_a_fifth_and_in_an_outage_by_half() {
    let loads = |story: Story, instance, count| {
        (0..count).fold(story, |story, n| story.load(instance, 9000 + n..9100, false))
    };
    let full = loads(loads(Story::new(BUDGETED), READER, 4), WRITER, 2);
    assert_eq!(full.broken_rules(), []);
    assert_eq!(loads(full.clone().instance(7, 0), 7, 1).broken_rules(), []);
    let over = full.load(WRITER, 9050..9200, false);
    assert_eq!(over.broken_rules(), [Rule::OverBudget]);
    let with = |kind, target| over.clone().fault(kind, target, 8000..END).broken_rules();
    assert_eq!(with(FaultKind::Cut, Target::Links(WRITER)), []);
    assert_eq!(with(FaultKind::SilentSubscription, Target::Links(WRITER)), [Rule::OverBudget]);
    let outage = over.fault(FaultKind::Kill, Target::Server(0), 8000..END);
    assert_eq!(outage.broken_rules(), []);
    assert_eq!(outage.load(WRITER, 9060..9200, false).broken_rules(), [Rule::OverBudget]);
}

#[test]
fn the_report_gives_the_longest_staleness_and_the_operations_behind_a_violation() {
    let story = Story::invalidated(PLAIN).with_eventual_writer().with_read(READER, 1020..1021);
    let history = story.with_read(READER, 1210..1211).with_read(WRITER, 2000..2001).history();
    let report = Report { history: &history, findings: &check(&history) }.to_string();
    let lines: Vec<_> = report.lines().map(|it| Vec::from_iter(it.split_whitespace())).collect();
    for expected in [
        "Violation: no old data, the writing instance served the old value",
        "0.9900 commit plain:0 v2",
        "> 1.0000 1.0100 #1 invalidate: Confirmed",
        "> 2.0000 2.0010 #1 get: plain:0 v1, made by #2 at 0.9000",
        "a write that did not wait, for 550 ms 2 0.200 s",
        "violations 1",
    ] {
        assert!(lines.iter().any(|line| line.join(" ") == expected), "{expected}\n{report}");
    }
}

#[test]
fn queued_writes_are_no_excuse_for_an_instance_that_reaches_redis() {
    let story = Story::invalidated(PLAIN).deaf();
    let cut_off = story.clone().reports(READER, 600..END, |pulse| pulse.reaches_all = false);
    assert!(cut_off.read(READER, 5000).is_ok());
    let replaying = story.reports(READER, 4500..5500, |pulse| pulse.queued = 1);
    assert!(replaying.read(READER, 5000).is_err());
}

/// The reader makes a page from the old row, in a load that ends at 8000.
fn page_of_old_row(story: Story) -> Story {
    let page = Row { key: story.key, version: 1, maker: READER, made: at(8000) };
    story.load(READER, 7990..8000, false).answering(Answer::Row(page))
}

#[test]
fn a_page_may_have_an_unchecked_row_only_in_the_l1_of_a_maker_that_had_no_fresh_one() {
    let story = page_of_old_row(Story::new(PAGES).replaced(Invalidate(Key(ROWS, 0)), Confirmed));
    assert!(story.read(READER, 8050).is_err());
    assert!(story.clone().refusal(READER, 7990..7995).read(READER, 8050).is_ok());
    let story = story.reports(READER, 7900..8000, |pulse| pulse.reaches_all = false);
    assert!(story.read(READER, 8050).is_ok());
    assert!(story.read(WRITER, 8050).is_err());
    assert!(story.read(READER, 9500).is_err());
}

#[test]
fn a_page_that_was_loaded_before_its_rows_write_was_replayed_ends_with_that_replay() {
    let story = Story::new(PAGES).replaced(Invalidate(Key(ROWS, 0)), Queued);
    let story = story.reports(WRITER, 1000..8200, |it| (it.queued, it.reaches_all) = (1, false));
    assert_eq!(page_of_old_row(story.clone()).read(READER, 8100), Ok(Some(AwaitingReplay)));
    assert!(page_of_old_row(story).read(READER, 9000).is_err());
}
