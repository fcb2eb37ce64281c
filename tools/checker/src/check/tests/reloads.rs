use super::story::{READER, STEADY, Story, WRITER, at};
use crate::check::Rule;
use crate::history::FaultKind::{Cut, Eviction, Failover, Flush, Freeze, Kill, RestartFromDisk};
use crate::history::{Bystander, Event, Fault, Instance, Source, Target};
use crate::plan::Key;
use crate::time::Span;

const OWN: Target = Target::Server(0);
const OTHER: Target = Target::Server(2);

/// The reader has loaded a bystander of servers 0 and 1, until 900.
fn stored() -> Story {
    let key = Key(STEADY, 8);
    let story = Story::of(key).with(Event::Bystander(Bystander { key, servers: 0b11 }));
    story.load(READER, 870..900, false)
}

fn may_load(story: &Story, instance: Instance, time: u64) -> bool {
    let rules = story.clone().load(instance, time..time + 30, false).broken_rules();
    assert!(rules.iter().all(|rule| *rule == Rule::Reloaded), "{rules:?}");
    rules.is_empty()
}

#[test]
fn a_bystander_is_loaded_again_only_if_its_own_server_has_lost_keys() {
    assert!(!may_load(&stored(), WRITER, 20_000));
    for kind in [Flush, Eviction, Kill] {
        assert!(may_load(&stored().fault(kind, OWN, 9000..9100), READER, 20_000));
        assert!(!may_load(&stored().fault(kind, OTHER, 9000..9100), READER, 20_000));
        assert!(!may_load(&stored().fault(kind, OWN, 21_000..21_100), READER, 20_000));
    }
}

#[test]
fn a_rollback_explains_only_what_was_stored_after_its_snapshot() {
    for kind in [RestartFromDisk, Failover] {
        let span = Span { start: at(9000), end: at(9100) };
        let rollback = |to| Event::Fault(Fault { kind, span, target: OWN, snapshot: Some(at(to)) });
        assert!(may_load(&stored().with(rollback(890)), READER, 9200));
        assert!(!may_load(&stored().with(rollback(3000)), READER, 9200));
    }
}

#[test]
fn only_an_instance_that_lacks_the_key_may_load_it_while_it_is_cut_off() {
    for (kind, target) in [(Freeze, OWN), (Cut, Target::Links(WRITER))] {
        let story = stored().fault(kind, target, 9000..10_000);
        assert!(may_load(&story, WRITER, 14_000));
        assert!(!may_load(&story, WRITER, 14_001));
        assert!(!may_load(&story, READER, 9500));
        let story = story.marked(Source::L2, false).with_read(WRITER, 2000..2001);
        assert!(!may_load(&story, WRITER, 9500));
    }
    assert!(!may_load(&stored().fault(Freeze, OTHER, 9000..10_000), WRITER, 9500));
}

#[test]
fn a_hit_in_redis_counts_once_every_instance_can_have_learnt_of_a_loss() {
    let flushed = stored().fault(Flush, OWN, 9000..9000).marked(Source::L2, false);
    let hit = |story: &Story, time| story.with_read(READER, time..time + 1);
    assert!(may_load(&hit(&flushed, 13_000), WRITER, 30_000));
    assert!(!may_load(&hit(&flushed, 13_001), WRITER, 30_000));

    let late = flushed.fault(Cut, Target::Links(WRITER), 8000..15_000);
    assert!(may_load(&hit(&late, 19_000), WRITER, 30_000));
    assert!(!may_load(&hit(&late, 19_001), WRITER, 30_000));
}
