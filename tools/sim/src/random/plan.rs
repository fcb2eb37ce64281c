//! The keyspaces and the pace of a run.
//!
//! No one workload finds everything. Frequent writes to few keys make races, but each write also
//! removes the old value that an earlier one left behind, before anybody has read it. So each run
//! draws its own.

use std::time::Duration;

use fastrand::Rng;
use seawall_checker::plan::{Budget, Flood, HotKey, Key, Loads, Pace, Plan, Space, SpacePlan};

use super::workload::{CALM, Workload};

const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn draw(workload: Workload, rng: &mut Rng) -> Plan {
    let mut plan = Plan::standard();
    plan.spaces.push(SpacePlan { pins: 4, tags: true, ..SpacePlan::named("pinned") });
    plan.spaces.push(SpacePlan {
        replica_lag: ms(rng.u64(100..1000)),
        tags: rng.bool(),
        ..SpacePlan::named("lagging")
    });
    plan.spaces.push(SpacePlan { verify_one_in: 50, tags: true, ..SpacePlan::named("verified") });
    plan.spaces.push(SpacePlan { scoped: true, ..SpacePlan::named("scoped") });
    plan.add_rows_and_pages();
    let keys = one_of([4, 8, 16], rng);
    let loads = Loads::Erratic { usual: ms(30), longest: ms(300) };
    plan.spaces.iter_mut().for_each(|space| (space.keys, space.loads) = (keys, loads));
    // With few keys, a filter would often be built while every row exists.
    plan.spaces.iter_mut().filter(|space| space.bloom).for_each(|space| space.keys = 32);
    // Two turns of waiting and loading outlast the bound of a read.
    plan.spaces.push(SpacePlan {
        keys: 3,
        max_wait: ms(400),
        load_timeout: ms(600),
        loads: Loads::Erratic { usual: ms(500), longest: ms(800) },
        tags: true,
        ..SpacePlan::named("slow")
    });
    plan.command_timeout = ms(one_of([250, 500, 1000], rng));
    plan.pace = Pace {
        lanes: 4,
        pause: ms(40),
        writer_pause: ms(one_of([200, 1000], rng)),
        write_one_in: one_of([10, 25, 60], rng),
        further_gets: 64,
        cancel_one_in: 20,
        batch: 4,
        focus: ms(one_of([100, 400], rng)),
    };

    let contended =
        SpacePlan { keys: 4, tags: true, first_tag: plan.tags, ..steady("contended", 30) };
    let key = Key(add(&mut plan, contended), 0);
    plan.hot_key = Some(HotKey { key, write_pause: ms(100), until: CALM });
    // A bystander that falls off the log's list of tags is loaded again, so with a short one none has a tag.
    (plan.tag_log_length, plan.sweep_after) = (workload.tag_log_length(), workload.sweep_after());
    plan.has_eventual_writer = rng.u8(..4) == 0;
    let tagged = plan.tag_log_length.is_none().then(|| one_of(["quiet", "flooded"], rng));
    add(&mut plan, SpacePlan { tags: tagged == Some("quiet"), ..lasting("quiet", 0, 8) });
    let tags = tagged == Some("flooded");
    let replica_lag = ms(one_of([0, 500], rng));
    let flooded = add(&mut plan, SpacePlan { tags, replica_lag, ..lasting("flooded", 8, 8) });

    plan.neglected = Some(add(&mut plan, lasting("unread", 24, 0)));

    let budgeted = SpacePlan { keys: 0, batch_loader: false, ..steady("budgeted", 400) };
    plan.budget = Some(Budget { space: add(&mut plan, budgeted), loads: 10, demand: 8 });

    if let Workload::Surges { size } = workload {
        plan.hot_key = Some(HotKey { key, write_pause: ms(100 / size), until: workload.length() });
        plan.flood =
            Some(Flood { space: flooded, keys_a_second: 500 * size, first_batch: 4000 * size });
        plan.burst = Some(add(
            &mut plan,
            SpacePlan { batch_loader: rng.bool(), ..lasting("bulk", 0, 1000 * size) },
        ));
    }
    plan
}

/// With the default guard.
fn steady(name: &str, load_ms: u64) -> SpacePlan {
    let loads = Loads::Steady(ms(load_ms));
    SpacePlan { loads, max_concurrent_loads: 64, ..SpacePlan::named(name) }
}

/// Nothing in it expires.
fn lasting(name: &str, keys: u64, bystanders: u64) -> SpacePlan {
    SpacePlan { keys, bystanders, ttl: HOUR, l1_ttl: HOUR, ..steady(name, 5) }
}

fn add(plan: &mut Plan, space: SpacePlan) -> Space {
    plan.spaces.push(space);
    Space(plan.spaces.len() - 1)
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn one_of<T: Copy, const N: usize>(choices: [T; N], rng: &mut Rng) -> T {
    choices[rng.usize(..N)]
}
