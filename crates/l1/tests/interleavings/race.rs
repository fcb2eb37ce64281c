//! One run of the race between a reader and an invalidation.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use seawall_invalidation::Dependency;
use seawall_policy::{Life, Moment};
use shuttle::sync::mpsc;
use shuttle::thread;

use crate::KeyHasher;
use crate::entry::{Entry, InputTrust};
use crate::front::Front;
use crate::joining::{Joiner, Joining, Phase};
use crate::level::{L1, L1Settings};
use crate::names::ScopeId;
use crate::terms::Terms;
use crate::trust::Trust;

const KEY: &[u8] = b"key";
const TAG: &str = "tag";
const NOW: Moment = Moment::START;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Invalidation {
    Key,
    Clear,
    Tag,
}

/// Where the old value is when the race begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Start {
    /// In the reply to a lookup, which a third thread stores during the race.
    LookingUp,
    /// In a flight, which a third thread finishes during the race.
    Loading,
    /// In the store, from where the reader's first hit copies it to the front table.
    Stored,
    /// In the store and in the reader's front table.
    InFrontTable,
}

/// Once the invalidating call has returned, no hit that begins later finds the old value.
pub(crate) fn no_old_value_after(invalidation: Invalidation, start: Start) {
    let trust = Arc::new(Trust::new(Moment::NEVER, KeyHasher::fixed()));
    let settings = L1Settings { entries: 1, bytes: 1, terms: Terms::UNLIMITED };
    let front = Arc::new(Front::<&str>::default());
    let level =
        Arc::new(L1::<()>::new(settings, front.erased(), Arc::clone(&trust), KeyHasher::fixed()));
    let is_hit = || level.hit(&front, KEY, NOW, |_, _| ()).is_ok();

    let tags = if invalidation == Invalidation::Tag { vec![TAG.into()] } else { Vec::new() };
    let life = Life { loaded_at: NOW, refresh_at: Moment::NEVER, fresh_until: Moment::NEVER };
    let old = Entry {
        value: Some(Arc::new("old")),
        life,
        dependencies: trust
            .mirror()
            .dependencies(tags.iter().cloned().map(Dependency::on_tag).collect()),
        bytes: 1,
        inputs: InputTrust::Checked,
    };
    let (begun, has_begun) = mpsc::channel();
    let loader = thread::spawn({
        let level = Arc::clone(&level);
        move || {
            let miss = level.probe(KEY, NOW, true);
            if start == Start::LookingUp {
                let lookup = level.begin_lookup(KEY, &miss).unwrap();
                begun.send(()).unwrap();
                return level.fill_after(lookup, KEY, &old, NOW);
            }
            let joiner = Joiner { began: 0, may_queue: false };
            let Joining::Lead(flight) =
                level.join_or_lead(KEY, miss, NOW, joiner, |()| Phase::Loading, || ())
            else {
                panic!("the first read of a key leads its flight");
            };
            begun.send(()).unwrap();
            level.fill(&flight, Some(old), NOW);
        }
    });
    has_begun.recv().unwrap();
    let mut others = Vec::new();
    if let Start::LookingUp | Start::Loading = start {
        others.push(loader);
    } else {
        loader.join().unwrap();
        assert!(level.probe(KEY, NOW, true).held.is_some());
    }
    if start == Start::InFrontTable {
        assert!(is_hit());
    }

    // The standard library's atomic, so that looking at it is no step of the schedule.
    let returned = Arc::new(AtomicBool::new(false));
    others.push(thread::spawn({
        let (level, returned) = (Arc::clone(&level), Arc::clone(&returned));
        move || {
            match invalidation {
                Invalidation::Key => level.invalidate(KEY),
                Invalidation::Clear => level.clear(),
                Invalidation::Tag => trust.mirror().change(ScopeId::TAGS, Some(&tags), 1),
            }
            returned.store(true, SeqCst);
        }
    }));

    for _ in 0..2 {
        let began_later = returned.load(SeqCst);
        assert!(!(is_hit() && began_later), "a hit found the old value after the invalidation");
    }
    others.into_iter().for_each(|other| other.join().unwrap());
    assert!(!is_hit(), "the old value has outlasted the invalidation");
}
