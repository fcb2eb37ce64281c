use std::sync::Arc;
use std::time::Duration;

use super::*;

/// How many of the tests' names the journal holds.
const CAPACITY: usize = 100;
const LAG: Duration = Duration::from_secs(30);

/// Counts how often it is told of pending writes.
#[derive(Clone, Default)]
struct Wakes(Arc<AtomicUsize>);

impl Replayer for Wakes {
    fn writes_are_pending(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn repeat_is_due(&self, _: Instant) {}
}

fn journal() -> Journal {
    Journal::new(CAPACITY * names::weight("000"), Box::<Wakes>::default())
}

fn everything(_: &Scope) -> Selection<'static> {
    Box::new(|_| true)
}

fn only(name: &'static str) -> impl Fn(&Scope) -> Selection<'static> {
    move |_| Box::new(move |other| other == Some(name))
}

fn pending(journal: &Journal) -> Vec<Change> {
    let mut round = journal.round();
    std::iter::from_fn(|| journal.next_in(&mut round, 10)).collect()
}

fn user() -> Scope {
    Scope::Keyspace("user".into())
}

fn keys(ids: impl IntoIterator<Item = usize>) -> Change {
    let names = ids.into_iter().map(|id| format!("{id:03}").into()).collect();
    Change { scope: user(), extent: Extent::Named(names) }
}

fn write(journal: &Journal, change: &Change, state: WriteState) -> bool {
    journal.record(change, state, journal.checkpoint())
}

#[test]
fn only_an_unapplied_write_blocks_reads() {
    let journal = journal();
    assert!(!write(&journal, &keys([1]), WriteState::Unapplied));
    assert!(!write(&journal, &keys([2]), WriteState::Applied));
    assert_eq!((journal.blocks(&user(), "001"), journal.blocks(&user(), "002")), (true, false));
    assert!(write(&journal, &keys([1, 2]), WriteState::Confirmed));
    assert_eq!(journal.depth(), 0);
}

#[test]
fn a_replay_does_not_make_up_for_a_write_that_failed_after_it_began() {
    let journal = journal();
    write(&journal, &keys([1]), WriteState::Unapplied);
    let replay = journal.checkpoint();
    write(&journal, &keys([1]), WriteState::Unapplied);
    journal.record(&keys([1]), WriteState::Confirmed, replay);
    assert!(journal.blocks(&user(), "001"));
}

#[test]
fn overflow_becomes_a_clear_that_knows_keys_were_lost() {
    let journal = journal();
    write(&journal, &keys(0..=CAPACITY), WriteState::Unapplied);
    assert!(journal.blocks(&user(), "any"));
    let pending = pending(&journal);
    assert!(matches!(pending[..], [Change { extent: Extent::All(clear), .. }] if clear.keys_lost));
    assert!(write(&journal, &pending[0], WriteState::Confirmed));
    assert_eq!(journal.depth(), 0);
}

#[test]
fn an_overflow_of_applied_writes_blocks_no_other_key() {
    let journal = journal();
    write(&journal, &keys([0]), WriteState::Unapplied);
    write(&journal, &keys(1..=CAPACITY), WriteState::Applied);
    assert_eq!((journal.blocks(&user(), "000"), journal.blocks(&user(), "any")), (true, false));
    let pending = pending(&journal);
    assert!(matches!(pending[0].extent, Extent::All(clear) if !clear.keys_lost));
    assert_eq!(pending[1..], [keys([0])]);
}

#[test]
fn a_new_server_makes_its_own_pending_and_running_writes_start_again() {
    let journal = journal();
    write(&journal, &keys([1, 3]), WriteState::Applied);
    let running = journal.checkpoint();
    journal.server_changed(only("001"));
    assert!(!journal.record(&keys([2]), WriteState::Confirmed, running));
    assert_eq!(
        ["001", "002", "003"].map(|name| journal.blocks(&user(), name)),
        [true, true, false]
    );
}

#[test]
fn a_delayed_write_is_pending_when_due_and_overflow_clears_then() {
    for (last, clears) in [(1, false), (CAPACITY, true)] {
        let (journal, now) = (journal(), Instant::now());
        journal.repeat_at(&keys([0]), now + LAG);
        journal.repeat_at(&keys(0..=last), now + LAG);
        assert_eq!(journal.fall_due(now + LAG - Duration::from_millis(1)), []);
        let due = journal.fall_due(now + 2 * LAG);
        assert_eq!((&due, journal.outstanding()), (&pending(&journal), journal.depth()));
        assert_eq!(due == [keys(0..=last)], !clears);
        assert_eq!(journal.overflows(|_| true), u64::from(clears));
    }
}

#[test]
fn a_key_that_is_written_again_and_again_is_held_once() {
    let (journal, due) = (journal(), Instant::now() + LAG);
    for _ in 0..10 * CAPACITY {
        write(&journal, &keys([1]), WriteState::Confirmed);
        write(&journal, &keys([2]), WriteState::Unapplied);
        journal.repeat_at(&keys([3]), due);
    }
    assert_eq!(journal.bytes(), 2 * names::weight("000"));
}

#[test]
fn only_the_scope_that_takes_the_most_room_is_cleared() {
    let journal = journal();
    let tags = |ids: [usize; 1]| Change { scope: Scope::Tags, ..keys(ids) };
    write(&journal, &tags([1]), WriteState::Unapplied);
    write(&journal, &keys(1..CAPACITY), WriteState::Unapplied);
    write(&journal, &tags([2]), WriteState::Unapplied);
    assert_eq!(
        (journal.blocks(&user(), "any"), journal.blocks(&Scope::Tags, "any")),
        (true, false)
    );
    assert_eq!((journal.overflows(|it| *it == user()), journal.overflows(|_| true)), (1, 1));
}

#[test]
fn a_round_visits_each_pending_name_once() {
    let journal = journal();
    write(&journal, &keys(0..25), WriteState::Unapplied);
    assert_eq!(pending(&journal), [keys(0..10), keys(10..20), keys(20..25)]);
}

#[test]
fn a_repeat_that_falls_due_passes_the_backlog() {
    let (journal, now) = (journal(), Instant::now());
    write(&journal, &keys(0..50), WriteState::Unapplied);
    journal.repeat_at(&keys(50..60), now);
    journal.fall_due(now + Duration::from_secs(1));
    assert_eq!(pending(&journal)[0], keys(50..60));
}

#[test]
fn many_repeats_fall_due_in_parts_and_stay_outstanding_throughout() {
    let (journal, now, count) = (
        Journal::new(usize::MAX, Box::<Wakes>::default()),
        Instant::now(),
        delayed::MOST_TAKEN + 7,
    );
    journal.repeat_at(&keys(0..count), now);
    for expected in [delayed::MOST_TAKEN, 7, 0] {
        let due = journal.fall_due(now + Duration::from_secs(1));
        assert_eq!(due.iter().map(Change::size).sum::<usize>(), expected);
        assert_eq!(journal.outstanding(), count);
    }
    assert_eq!(journal.depth(), count);
}

#[test]
fn the_replayer_is_woken_by_the_first_pending_write_only() {
    let wakes = Wakes::default();
    let journal = Journal::new(usize::MAX, Box::new(wakes.clone()));
    write(&journal, &keys([1]), WriteState::Confirmed);
    assert_eq!(wakes.0.load(SeqCst), 0);
    write(&journal, &keys([2]), WriteState::Unapplied);
    write(&journal, &keys([3]), WriteState::Applied);
    write(&journal, &keys([2, 3]), WriteState::Confirmed);
    assert_eq!(wakes.0.load(SeqCst), 1);
    write(&journal, &keys([4]), WriteState::Applied);
    assert_eq!(wakes.0.load(SeqCst), 2);
}

#[test]
fn a_receipt_waits_for_its_own_writes_through_failed_replays_and_not_for_later_ones() {
    let journal = journal();
    write(&journal, &keys([1]), WriteState::Unapplied);
    let receipt = journal.receipt();
    write(&journal, &keys([1]), WriteState::Applied);
    journal.server_changed(everything);
    assert!(!journal.is_confirmed(receipt));

    let replay = journal.checkpoint();
    write(&journal, &keys([1, 2]), WriteState::Unapplied);
    let later = journal.receipt();
    journal.record(&keys([1]), WriteState::Confirmed, replay);
    assert_eq!((journal.is_confirmed(receipt), journal.is_confirmed(later)), (true, false));
}

#[test]
fn a_receipt_waits_for_the_clear_that_took_the_place_of_its_writes() {
    let journal = journal();
    write(&journal, &keys([0]), WriteState::Unapplied);
    let receipt = journal.receipt();
    write(&journal, &keys(1..=CAPACITY), WriteState::Unapplied);
    assert!(!journal.is_confirmed(receipt));
    write(&journal, &pending(&journal)[0], WriteState::Confirmed);
    assert!(journal.is_confirmed(receipt));
}
