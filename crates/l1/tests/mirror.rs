//! What the mirror remembers, and what it says once it has forgotten.

use std::sync::Arc;

use seawall_invalidation::Dependency;
use seawall_l1::{Dependencies, KeyHasher, Mirror, ScopeId, Trust, Verdict};
use seawall_policy::Moment;

/// Enough to fill both generations of a scope twice.
const MANY: u64 = 140_000;

fn trust() -> Trust {
    Trust::new(Moment::NEVER, KeyHasher::random())
}

fn names(name: &str) -> [Arc<str>; 1] {
    [name.into()]
}

fn on(mirror: &Mirror, dependency: &str) -> Dependencies {
    mirror.dependencies([Dependency::from_text(dependency)].into())
}

/// Changes so many other names, with the numbers after `after`.
fn flood(mirror: &Mirror, scope: ScopeId, after: u64) {
    (1..=MANY).for_each(|n| mirror.change(scope, Some(&names(&n.to_string())), after + n));
}

#[test]
fn an_entry_stands_unless_its_key_or_its_keyspace_changed_after_its_mark() {
    let trust = trust();
    let (mirror, users) = (trust.mirror(), trust.mirror().scope("user"));
    let (key, other) = (mirror.name(users, b"7"), mirror.name(users, b"8"));
    mirror.change(users, Some(&names("7")), 20);
    // A line that is restored after a failover arrives late, and lowers nothing.
    mirror.change(users, Some(&names("7")), 10);
    assert!(!mirror.key_stands(key, 19) && mirror.key_stands(key, 20));
    assert!(mirror.key_stands(other, 1));
    mirror.change(users, None, 30);
    assert!(!mirror.key_stands(other, 29) && mirror.key_stands(other, 30));
    assert!(mirror.key_stands(mirror.name(mirror.scope("order"), b"7"), 1));
}

#[test]
fn a_key_is_remembered_until_it_is_swept_however_many_follow_it() {
    let trust = trust();
    let (mirror, users) = (trust.mirror(), trust.mirror().scope("user"));
    let (key, other) = (mirror.name(users, b"first"), mirror.name(users, b"other"));
    mirror.change(users, Some(&names("first")), 10);
    flood(mirror, users, 10);
    assert!(!mirror.key_stands(key, 9) && mirror.key_stands(other, 9));
    mirror.set_swept(10 + MANY);
    assert!(mirror.key_stands(other, 9));
    assert_eq!(mirror.unswept_change(key), None);
}

#[test]
fn a_flood_of_tags_makes_old_marks_too_old_and_a_flood_of_keys_does_not() {
    let trust = trust();
    let mirror = trust.mirror();
    let tags = on(mirror, "sale");
    flood(mirror, mirror.scope("user"), 10);
    assert_eq!(mirror.test(&tags, 5), Verdict::Stands);
    flood(mirror, ScopeId::TAGS, 10 + MANY);
    assert_eq!(mirror.test(&tags, 5), Verdict::TooOld { keys_up_to: 0 });
    assert_eq!(mirror.test(&tags, 10 + 2 * MANY), Verdict::Stands);
    mirror.change(ScopeId::TAGS, Some(&names("sale")), 3 * MANY);
    assert_eq!(mirror.test(&tags, 5), Verdict::Void);
}

#[test]
fn a_name_is_open_until_the_last_of_its_intents_is_closed() {
    let trust = trust();
    let (mirror, users) = (trust.mirror(), trust.mirror().scope("user"));
    let key = mirror.name(users, b"7");
    (0..2).for_each(|_| mirror.open(users, Some(&names("7"))));
    mirror.close(users, Some(&names("7")));
    assert!(!mirror.key_stands(key, u64::MAX));
    mirror.close(users, Some(&names("7")));
    assert!(mirror.key_stands(key, 1));
}

#[test]
fn a_write_is_quiet_only_if_no_other_came_lately_before_or_after_it() {
    let trust = trust();
    let (mirror, users) = (trust.mirror(), trust.mirror().scope("user"));
    let key = [mirror.name(users, b"7")];
    mirror.change(users, Some(&names("7")), 100);
    mirror.change(users, Some(&names("7")), 100);
    assert!(mirror.are_quiet(&key, 50, 100));
    mirror.change(users, Some(&names("7")), 60);
    assert!(!mirror.are_quiet(&key, 50, 100) && mirror.are_quiet(&key, 60, 100));
    mirror.change(users, Some(&names("7")), 110);
    assert!(!mirror.are_quiet(&key, 60, 100));
}

#[test]
fn a_line_that_is_put_back_voids_later_dependents_and_spares_the_keys_own_entry() {
    let trust = trust();
    let (mirror, users) = (trust.mirror(), trust.mirror().scope("user"));
    mirror.change(users, Some(&names("7")), 10);
    mirror.change_again(users, Some(&names("7")), 30);
    assert!(mirror.key_stands(mirror.name(users, b"7"), 20));
    for dependency in ["user:7", "user:#"].map(|it| on(mirror, it)) {
        assert_eq!(mirror.test(&dependency, 20), Verdict::Void);
        assert_eq!(mirror.test(&dependency, 30), Verdict::Stands);
    }
    assert_eq!(mirror.test(&on(mirror, "user:8"), 1), Verdict::Stands);
}
