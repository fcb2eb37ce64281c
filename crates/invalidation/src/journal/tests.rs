use super::*;

fn user() -> Scope {
    Scope::Keyspace("user".into())
}

fn keys(ids: impl IntoIterator<Item = usize>) -> Change {
    let names = ids.into_iter().map(|id| id.to_string().into()).collect();
    Change { scope: user(), extent: Extent::Named(names) }
}

fn write(journal: &Journal, change: &Change, progress: Progress) -> bool {
    journal.record(change, progress, journal.checkpoint())
}

#[test]
fn only_an_unapplied_write_blocks_reads() {
    let journal = Journal::default();
    assert!(!write(&journal, &keys([1]), Progress::Unapplied));
    assert!(!write(&journal, &keys([2]), Progress::Applied));
    assert_eq!((journal.blocks(&user(), "1"), journal.blocks(&user(), "2")), (true, false));
    assert!(write(&journal, &keys([1, 2]), Progress::Confirmed));
    assert_eq!(journal.depth(), 0);
}

#[test]
fn a_replay_does_not_make_up_for_a_write_that_failed_after_it_began() {
    let journal = Journal::default();
    write(&journal, &keys([1]), Progress::Unapplied);
    let replay = journal.checkpoint();
    write(&journal, &keys([1]), Progress::Unapplied);
    journal.record(&keys([1]), Progress::Confirmed, replay);
    assert!(journal.blocks(&user(), "1"));
}

#[test]
fn overflow_becomes_a_clear_that_knows_keys_were_lost() {
    let journal = Journal::default();
    write(&journal, &keys(0..=CAPACITY), Progress::Unapplied);
    assert!(journal.blocks(&user(), "any"));
    let pending = journal.pending(10);
    assert!(matches!(pending[..], [Change { extent: Extent::All(clear), .. }] if clear.keys_lost));
    assert!(write(&journal, &pending[0], Progress::Confirmed));
    assert_eq!(journal.depth(), 0);
}

#[test]
fn an_overflow_of_applied_writes_blocks_no_other_key() {
    let journal = Journal::default();
    write(&journal, &keys([0]), Progress::Unapplied);
    write(&journal, &keys(1..=CAPACITY), Progress::Applied);
    assert_eq!((journal.blocks(&user(), "0"), journal.blocks(&user(), "any")), (true, false));
    let pending = journal.pending(10);
    assert!(matches!(pending[0].extent, Extent::All(clear) if !clear.keys_lost));
    assert_eq!(pending[1..], [keys([0])]);
}

#[test]
fn a_new_server_makes_recent_and_running_writes_pending() {
    let journal = Journal::default();
    write(&journal, &keys([1]), Progress::Confirmed);
    write(&journal, &keys([3]), Progress::Applied);
    let running = journal.checkpoint();
    journal.server_changed(Instant::now());
    assert!(!journal.record(&keys([2]), Progress::Confirmed, running));
    assert!(["1", "2", "3"].iter().all(|name| journal.blocks(&user(), name)));
}

#[test]
fn recent_writes_that_overflowed_clear_only_if_a_server_may_have_lost_them() {
    for (last_good_reply, clears) in [(Instant::now(), true), (Instant::now() + 2 * AT_RISK, false)]
    {
        let journal = Journal::default();
        write(&journal, &keys([0]), Progress::Confirmed);
        write(&journal, &keys(1..=CAPACITY), Progress::Confirmed);
        assert_eq!(journal.depth(), 0);
        journal.server_changed(last_good_reply);
        assert_eq!(journal.blocks(&user(), "0"), clears);
    }
}

#[test]
fn a_write_long_before_the_last_good_reply_is_safe() {
    let journal = Journal::default();
    write(&journal, &keys([1]), Progress::Confirmed);
    journal.server_changed(Instant::now() + 2 * AT_RISK);
    assert_eq!(journal.depth(), 0);
}

#[test]
fn a_delayed_write_is_pending_when_due_and_overflow_clears_then() {
    let journal = Journal::default();
    let (now, due) = (Instant::now(), Instant::now() + AT_RISK);
    journal.repeat_at(&keys([1]), due);
    journal.repeat_at(&keys(0..CAPACITY), due);
    assert_eq!(journal.fall_due(now), []);
    journal.fall_due(due);
    let pending = journal.pending(10);
    assert!(matches!(pending[0].extent, Extent::All(_)));
    assert_eq!((&pending[1..], journal.delayed()), (&[keys([1])][..], 0));
}
