//! The keyspaces and the pace of a run.
//!
//! No one workload finds everything. Frequent writes to few keys make races, but each write also
//! removes the old value that an earlier one left behind, before anybody has read it. So each run
//! draws its own.

use std::time::Duration;

use fastrand::Rng;
use seawall_checker::plan::{Pace, Plan, SpacePlan};

pub(super) fn draw(rng: &mut Rng) -> Plan {
    let mut plan = Plan::standard();
    plan.spaces.push(SpacePlan { pins: 4, tags: true, ..SpacePlan::named("pinned") });
    plan.spaces.push(SpacePlan {
        replica_lag: Duration::from_millis(rng.u64(100..1000)),
        tags: rng.bool(),
        ..SpacePlan::named("lagging")
    });
    let keys = one_of([8, 16, 32], rng);
    plan.spaces.iter_mut().for_each(|space| space.keys = keys);
    plan.command_timeout = Duration::from_millis(one_of([250, 500, 1000], rng));
    plan.pace = Pace {
        lanes: 8,
        pause: Duration::from_millis(10),
        writer_pause: Duration::from_millis(one_of([200, 1000], rng)),
        write_one_in: one_of([40, 100, 250], rng),
        cancel_one_in: 20,
        batch: 4,
        focus: Duration::from_millis(one_of([100, 400], rng)),
    };
    plan
}

fn one_of<T: Copy, const N: usize>(choices: [T; N], rng: &mut Rng) -> T {
    choices[rng.usize(..N)]
}
