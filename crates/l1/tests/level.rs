//! The level's rules, one interleaving at a time.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::Dependency;
use seawall_l1::{
    Dependencies, Entry, Flight, Front, InputTrust, Joiner, Joining, KeyHasher, L1, L1Settings,
    Phase, ScopeId, Terms, Trust,
};
use seawall_policy::{Joined, Life, Moment};

const NOW: Moment = Moment::START;
const MINUTE: Duration = Duration::from_secs(60);

const JOINER: Joiner = Joiner { began: u64::MAX, may_queue: true };

struct Level {
    level: L1<()>,
    front: Arc<Front<u32>>,
}

impl Deref for Level {
    type Target = L1<()>;

    fn deref(&self) -> &L1<()> {
        &self.level
    }
}

fn level(entries: u64, bytes: u64) -> (Level, Arc<Trust>) {
    let trust = Arc::new(Trust::new(Moment::NEVER, KeyHasher::random()));
    let limits =
        L1Settings { entries, bytes, terms: Terms { trust_for: MINUTE, ..Terms::UNLIMITED } };
    let front = Arc::new(Front::default());
    let level = L1::new(limits, front.erased(), Arc::clone(&trust), KeyHasher::random());
    (Level { level, front }, trust)
}

fn entry(value: Option<u32>) -> Entry {
    let life = Life { loaded_at: NOW, refresh_at: Moment::NEVER, fresh_until: Moment::NEVER };
    Entry {
        value: value.map(|it| Arc::new(it) as _),
        life,
        dependencies: Dependencies::default(),
        bytes: 100,
        inputs: InputTrust::Checked,
    }
}

fn lead(level: &Level, key: &[u8]) -> Arc<Flight<()>> {
    match level.join_or_lead(
        key,
        level.probe(key, NOW, true),
        NOW,
        JOINER,
        |()| Phase::Loading,
        || (),
    ) {
        Joining::Lead(flight) => flight,
        _ => panic!("expected to lead"),
    }
}

fn put(level: &Level, key: &[u8], entry: Entry) {
    let flight = lead(level, key);
    level.fill(&flight, Some(entry), NOW);
    level.finish(&flight);
}

/// Reads often enough to be served by the front table too.
fn hit(level: &Level, key: &[u8], now: Moment) -> Option<u32> {
    let read = || level.hit(&level.front, key, now, |_, _| ()).ok()?.value.map(|value| *value);
    let first = read();
    assert!((0..8).all(|_| read() == first));
    first
}

#[test]
fn an_invalidated_or_cleared_flight_fills_nothing_and_is_not_joined() {
    for invalidate in [|level: &Level| level.invalidate(b"k"), |level: &Level| level.clear()] {
        let (level, _) = level(10, 10_000);
        let old = lead(&level, b"k");
        invalidate(&level);
        level.fill(&old, Some(entry(Some(1))), NOW);
        assert_eq!(hit(&level, b"k", NOW), None);
        let new = lead(&level, b"k");
        level.finish(&old);
        level.fill(&new, Some(entry(Some(2))), NOW);
        assert_eq!(hit(&level, b"k", NOW), Some(2));
    }
}

#[test]
fn the_front_table_obeys_every_rule_at_once() {
    let events: [fn(&Level, &Trust); 4] = [
        |level, _| level.invalidate(b"k"),
        |level, _| level.clear(),
        |level, _| level.unverify(),
        |_, trust| trust.mirror().change(ScopeId::TAGS, Some(&["tag".into()]), 1),
    ];
    for event in events {
        let (level, trust) = level(10, 10_000);
        put(
            &level,
            b"k",
            Entry {
                dependencies: trust
                    .mirror()
                    .dependencies([Dependency::on_tag("tag".into())].into()),
                ..entry(Some(1))
            },
        );
        assert_eq!(hit(&level, b"k", NOW), Some(1));
        assert_eq!(hit(&level, b"k", NOW + MINUTE), None);
        event(&level, &trust);
        assert_eq!(hit(&level, b"k", NOW), None);
    }
}

#[test]
fn a_lapsed_subscription_keeps_the_entry_but_not_as_a_hit() {
    let (level, trust) = level(10, 10_000);
    trust.set_trusted_until(NOW + MINUTE / 2);
    put(&level, b"k", entry(Some(1)));
    assert_eq!(hit(&level, b"k", NOW), Some(1));
    assert_eq!(hit(&level, b"k", NOW + MINUTE / 2), None);
    assert!(level.probe(b"k", NOW + MINUTE / 2, false).held.is_some_and(|held| !held.verified));
}

#[test]
fn a_read_that_missed_just_before_a_fill_does_not_lead() {
    let (level, _) = level(10, 10_000);
    let miss = level.probe(b"k", NOW, true);
    put(&level, b"k", entry(Some(1)));
    assert!(matches!(
        level.join_or_lead(b"k", miss, NOW, JOINER, |()| Phase::Loading, || ()),
        Joining::Changed
    ));
}

#[test]
fn rewriting_a_value_at_the_limit_on_bytes_evicts_no_other() {
    let (level, _) = level(1000, 10_000);
    (0..100u32).for_each(|id| put(&level, &id.to_be_bytes(), entry(Some(0))));
    let rewrite = || put(&level, b"large", Entry { bytes: 1000, ..entry(Some(1)) });
    // A full level takes a new key when it comes for the second time.
    rewrite();
    rewrite();
    let entries = level.usage().entries;
    (0..20).for_each(|_| rewrite());
    assert_eq!((entries, level.usage().entries), (91, 91));
}

#[test]
fn both_limits_hold_and_absences_push_out_no_value() {
    for (entries, bytes) in [(50, 1_000_000), (1_000, 5_000)] {
        let (level, _) = level(entries, bytes);
        (0..50u32).for_each(|n| put(&level, &n.to_be_bytes(), entry(Some(n))));
        (50..500u32).for_each(|n| put(&level, &n.to_be_bytes(), entry(None)));
        assert_eq!(level.usage().entries, 55);
        assert!((0..50u32).all(|n| hit(&level, &n.to_be_bytes(), NOW) == Some(n)));
        (500..900u32).for_each(|n| put(&level, &n.to_be_bytes(), entry(Some(n))));
        assert_eq!((level.usage().entries, level.usage().bytes), (55, 5_500));
    }
}

#[test]
fn much_read_entries_cannot_keep_a_new_working_set_out() {
    let (level, _) = level(1_000, 1 << 20);
    let misses_in_a_pass = |keys: std::ops::Range<u32>| {
        let missed = keys
            .map(u32::to_be_bytes)
            .filter(|key| level.hit(&level.front, key, NOW, |_, _| ()).is_err());
        missed.inspect(|key| put(&level, key, entry(Some(1)))).count()
    };
    assert_eq!((0..100).map(|_| misses_in_a_pass(0..1_000)).sum::<usize>(), 1_000);
    assert!((0..10).any(|_| misses_in_a_pass(1_000..1_500) == 0));
}

#[test]
fn an_expired_value_is_let_go() {
    let (level, _) = level(10, 10_000);
    let mut entry = entry(Some(1));
    entry.life.fresh_until = NOW + MINUTE;
    let value = Arc::downgrade(entry.value.as_ref().unwrap());
    put(&level, b"k", entry);
    assert_eq!(hit(&level, b"k", NOW), Some(1));
    level.sweep(NOW + MINUTE);
    // moka frees through epochs, which advance only as it is used.
    assert!((0..10_000).any(|_| {
        level.tidy();
        level.invalidate(b"other");
        value.upgrade().is_none()
    }));
}

#[test]
fn keys_that_share_a_slot_of_the_front_table_keep_their_own_values() {
    let (level, _) = level(10_000, 10_000_000);
    // Key 0 is empty, as a vacant slot's is, and some are too long to be held inline.
    let key = |n: u32| if n == 0 { vec![] } else { n.to_be_bytes().repeat(1 + n as usize % 8) };
    put(&level, b"first", entry(Some(0)));
    assert_eq!((hit(&level, b"first", NOW), hit(&level, &key(0), NOW)), (Some(0), None));
    (0..5_000).for_each(|n| put(&level, &key(n), entry(Some(n))));
    for _ in 0..2 {
        assert!((0..5_000).all(|n| hit(&level, &key(n), NOW) == Some(n)));
        level.tidy();
    }
}

#[test]
fn both_limits_hold_and_no_key_has_two_entries_once_values_outgrow_the_bytes() {
    let (level, _) = level(100, 20_000);
    let key = |id: u32| id.to_be_bytes();
    (0..100).for_each(|id| put(&level, &key(id), entry(Some(0))));
    for id in 50..150 {
        put(&level, &key(id), Entry { bytes: 1000, ..entry(Some(1)) });
        let usage = level.usage();
        assert!(usage.entries <= 100 && (10_000..=20_000).contains(&usage.bytes), "{usage:?}");
        assert!(level.probe(&key(id), NOW, true).held.is_none_or(|held| held.entry.bytes == 1000));
    }
    (0..150).for_each(|id| level.invalidate(&key(id)));
    assert_eq!((level.usage().entries, level.usage().bytes), (0, 0));
}

#[test]
fn a_third_load_of_a_key_waits_and_any_flight_that_began_later_may_answer_it() {
    let (level, trust) = level(10, 10_000);
    let invalidated = || {
        let flight = lead(&level, b"k");
        level.invalidate(b"k");
        flight
    };
    let (first, _second) = (invalidated(), invalidated());
    let joiner = Joiner { began: trust.latest_flight(), ..JOINER };
    let join = || {
        level.join_or_lead(
            b"k",
            level.probe(b"k", NOW, true),
            NOW,
            joiner,
            |()| Phase::Loading,
            || (),
        )
    };
    assert!(matches!(join(), Joining::Queue(flights) if flights.len() == 2));

    level.finish(&first);
    let third = invalidated();
    assert!(
        matches!(join(), Joining::Join(flight, Joined::Earlier) if Arc::ptr_eq(&flight, &third))
    );
}

#[test]
fn an_unlisted_flight_fills_nothing() {
    let (level, _) = level(10, 10_000);
    let flight = level.unlisted_flight(b"k", NOW, true, ());
    level.fill(&flight, Some(entry(Some(1))), NOW);
    level.fill_unless_invalidated(&flight, Some(entry(Some(1))), NOW);
    assert!(level.probe(b"k", NOW, true).held.is_none());
}

#[test]
fn a_lookup_fills_the_level_only_if_nothing_has_touched_its_key() {
    let meanwhile: [(fn(&Level), _); 6] = [
        (|_| (), Some(1)),
        (|level| level.invalidate(b"other"), Some(1)),
        (|level| level.invalidate(b"k"), None),
        (|level| level.clear(), None),
        (|level| level.remove_value(b"k", None), None),
        (|level| put(level, b"k", entry(Some(2))), Some(2)),
    ];
    for (event, expected) in meanwhile {
        let (level, _) = level(10, 10_000);
        let lookup = level.begin_lookup(b"k", &level.probe(b"k", NOW, true)).unwrap();
        event(&level);
        level.fill_after(lookup, b"k", &entry(Some(1)), NOW);
        assert_eq!(hit(&level, b"k", NOW), expected);
    }
}

#[test]
fn a_key_has_one_lookup_at_a_time_and_none_beside_a_flight() {
    let (level, _) = level(10, 10_000);
    let begin = || level.begin_lookup(b"k", &level.probe(b"k", NOW, true));
    let first = begin().unwrap();
    assert!(begin().is_none());
    drop(first);
    assert!(begin().is_some());
    let _flight = lead(&level, b"k");
    assert!(begin().is_none());
}

#[test]
fn a_flight_continues_a_lookup_only_if_nothing_came_between_them() {
    let between: [(fn(&Level), _); 6] = [
        (|_| (), true),
        (|level| level.invalidate(b"k"), false),
        (|level| level.clear(), false),
        (|level| level.unverify(), false),
        (|level| level.finish(&lead(level, b"k")), false),
        (|level| level.trust().mirror().change(ScopeId::TAGS, Some(&["tag".into()]), 0), false),
    ];
    for (event, expected) in between {
        let (level, trust) = level(10, 10_000);
        let dependencies = trust.mirror().dependencies([Dependency::on_tag("tag".into())].into());
        let lookup = level.begin_lookup(b"k", &level.probe(b"k", NOW, true)).unwrap();
        event(&level);
        assert_eq!(level.is_continued_by(lookup, &lead(&level, b"k"), &dependencies), expected);
    }
}

/// The share of the reads that are hits, in a level of 1,000 entries.
fn hit_ratio(keys: impl Iterator<Item = u32>) -> f64 {
    let ((level, _), mut reads, mut hits) = (level(1000, u64::MAX), 0, 0);
    for key in keys.map(u32::to_be_bytes) {
        reads += 1;
        match level.hit(&level.front, &key, NOW, |_, _| ()) {
            Ok(_) => hits += 1,
            Err(_) => put(&level, &key, entry(Some(0))),
        }
    }
    f64::from(hits) / f64::from(reads)
}

#[test]
fn a_scan_pushes_out_no_key_that_is_in_use() {
    let in_use_between_new = (0..20_000).flat_map(|turn| [turn % 800, 1000 + turn]);
    assert!(hit_ratio((0..800).cycle().take(1600).chain(in_use_between_new)) > 0.49);
}

#[test]
fn a_loop_over_more_keys_than_fit_keeps_most_of_the_room() {
    assert!(hit_ratio((0..1500).cycle().take(30_000)) > 0.55);
}
