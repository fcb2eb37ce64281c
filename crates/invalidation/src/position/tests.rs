use super::*;
use crate::Event;

const BIRTH: u64 = 77;

fn lines(numbers: &[u64]) -> Vec<Line> {
    numbers.iter().map(|number| Line::new(*number, 1, &Event::Tick)).collect()
}

fn again(number: u64, earlier: u64) -> Line {
    Line::new(number, 0, &Event::Again(lines(&[earlier]).remove(0)))
}

fn numbers(lines: &[Line]) -> Vec<u64> {
    lines.iter().map(Line::number).collect()
}

fn page(swept: u64, previous: u64, after: &[u64]) -> Page {
    Page { birth: BIRTH, epoch: 1, swept, restored: None, previous, lines: lines(after) }
}

/// A page of a log that has changed its server, and has had lines put back since.
fn page_after_loss(restored: RangeInclusive<u64>, previous: u64, after: &[u64]) -> Page {
    Page { epoch: 2, restored: Some(restored), ..page(0, previous, after) }
}

/// One that has followed the log through the lines 10, 20 and 30.
fn at_30() -> Position {
    let mut position = Position::default();
    assert!(position.pulled(0, page(0, 0, &[10, 20, 30])).has_gap);
    assert_eq!(position.applied(), 30);
    position
}

fn lost(position: &Position) -> Option<(Vec<u64>, bool)> {
    position.to_restore().map(|it| (numbers(&it.lines), it.has_lost_more))
}

#[test]
fn a_line_beyond_a_missing_one_is_applied_at_once_and_the_position_waits() {
    let mut position = at_30();
    assert_eq!(numbers(&position.take(40, lines(&[50]))), [50]);
    assert_eq!(position.applied(), 30);
    let pulled = position.pulled(30, page(0, 30, &[40, 50]));
    assert_eq!((numbers(&pulled.news), pulled.has_gap), (vec![40], false));
    assert_eq!((position.applied(), lost(&position)), (50, None));
}

#[test]
fn a_log_that_no_longer_reaches_back_is_a_gap() {
    let mut position = at_30();
    assert!(!position.pulled(30, page(30, 0, &[])).has_gap);
    assert!(position.pulled(30, page(40, 0, &[50])).has_gap);
    assert_eq!((position.applied(), lost(&position)), (50, None));
}

#[test]
fn the_lines_that_a_failover_lost_are_put_back() {
    let mut position = at_30();
    assert_eq!(numbers(&position.take(10, lines(&[90]))), [90]);
    assert_eq!(position.applied(), 30);
    assert!(!position.pulled(30, page(0, 10, &[90])).has_gap);
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![20, 30], false))));
    position.restored(&position.to_restore().unwrap(), 92);
    assert_eq!(lost(&position), None);
}

#[test]
fn an_own_line_that_nobody_heard_is_put_back_too() {
    let mut position = at_30();
    position.take(40, lines(&[50]));
    position.take(30, lines(&[90]));
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![50], false))));
}

#[test]
fn a_log_that_went_back_further_than_the_kept_lines_is_told_so() {
    let mut position = at_30();
    position.forget_up_to(20);
    assert!(!position.pulled(30, page(0, 10, &[90])).has_gap);
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![30], true))));
}

#[test]
fn another_log_is_a_gap_and_is_read_from_its_start() {
    let mut position = at_30();
    assert!(position.pulled(30, Page { birth: 78, ..page(0, 25, &[90]) }).has_gap);
    assert_eq!((position.applied(), lost(&position)), (0, Some((vec![10, 20, 30], false))));
    let pulled = position.pulled(0, Page { birth: 78, ..page(0, 0, &[25, 90]) });
    assert_eq!((numbers(&pulled.news), pulled.has_gap, position.applied()), (vec![25], false, 90));
}

#[test]
fn a_line_that_is_put_back_is_news_only_to_those_who_lack_it() {
    let mut position = at_30();
    assert_eq!(numbers(&position.take(30, vec![again(40, 20), again(50, 25)])), [40, 25, 50]);
}

#[test]
fn a_lost_line_is_found_although_another_instance_has_put_back_the_next() {
    let mut position = at_30();
    assert!(!position.pulled(30, page_after_loss(30..=30, 30, &[90])).has_gap);
    assert_eq!(position.applied(), 20);
    assert!(!position.pulled(20, page_after_loss(30..=30, 10, &[30, 90])).has_gap);
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![20], false))));
}

#[test]
fn a_new_primarys_line_is_found_among_those_put_back_from_the_old_one() {
    let mut position = at_30();
    position.pulled(30, page_after_loss(20..=30, 30, &[90]));
    assert_eq!(position.applied(), 10);
    let pulled = position.pulled(10, page_after_loss(20..=30, 10, &[20, 25, 30, 90]));
    assert_eq!((numbers(&pulled.news), position.applied(), lost(&position)), (vec![25], 90, None));
}

#[test]
fn it_goes_back_further_if_an_earlier_line_is_put_back_between_two_pages() {
    let mut position = Position::default();
    position.pulled(0, page(0, 0, &[10, 15, 20, 30]));
    position.pulled(30, page_after_loss(30..=30, 30, &[90]));
    assert_eq!(position.applied(), 20);
    position.pulled(20, page_after_loss(20..=30, 20, &[30, 90]));
    assert_eq!(position.applied(), 15);
    position.pulled(15, page_after_loss(20..=30, 10, &[20, 30, 90]));
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![15], false))));
}

#[test]
fn a_later_epoch_does_not_send_back_those_who_have_compared() {
    let mut position = at_30();
    position.pulled(30, page_after_loss(20..=20, 30, &[90]));
    assert_eq!((position.applied(), lost(&position)), (90, None));
}

#[test]
fn lines_are_put_back_once_more_if_the_server_changes_before_that_is_heard() {
    for is_heard in [false, true] {
        let mut position = at_30();
        position.pulled(30, Page { epoch: 2, ..page(0, 20, &[90]) });
        position.restored(&position.to_restore().unwrap(), 91);
        if is_heard {
            position.take(90, vec![again(91, 30)]);
        }
        position.pulled(position.applied(), Page { epoch: 3, ..page(0, 90, &[150]) });
        assert_eq!(lost(&position), Some((vec![if is_heard { 91 } else { 30 }], false)));
    }
}

#[test]
fn a_line_that_was_heard_as_put_back_is_not_applied_twice() {
    let mut position = at_30();
    assert_eq!(numbers(&position.take(30, vec![again(40, 25), again(50, 25)])), [25, 40, 50]);
    let pulled = position.pulled(20, page(0, 20, &[25, 30]));
    assert_eq!((numbers(&pulled.news), lost(&position)), (vec![], None));
}

#[test]
fn a_late_line_from_a_replaced_server_is_put_back() {
    let mut position = at_30();
    position.pulled(30, Page { epoch: 2, ..page(0, 30, &[90]) });
    assert_eq!(numbers(&position.take(30, lines(&[40]))), [40]);
    assert_eq!((position.applied(), lost(&position)), (90, Some((vec![40], false))));
}
