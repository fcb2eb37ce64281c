//! Bounded load: how many loaders run at once, on each instance and in the fleet.

use std::collections::HashMap;

use super::Rule;
use super::timeline::Timeline;
use crate::history::{History, Load};
use crate::plan::Space;

/// Each load that began when a limit had been reached.
pub(super) fn broken<'h>(history: &'h History, timeline: &Timeline<'h>) -> Vec<(Rule, &'h Load)> {
    let (mut running, mut broken) = (HashMap::<Space, Vec<&Load>>::new(), Vec::new());
    for load in &history.loads {
        let Some(space) = load.keys.first().map(|key| key.0) else { continue };
        let running = running.entry(space).or_default();
        running.retain(|other| other.span.end > load.span.start);
        running.push(load);
        if beside(load, running) > history.plan.of(space).max_concurrent_loads {
            broken.push((Rule::TooManyLoads, load));
        }
        if let Some(budget) = history.plan.budget.filter(|it| it.space == space) {
            // An instance always has one permit, whatever its share.
            let counts = |it: &&&Load| beside(it, running) > 1 && has_agreed_share(it, timeline);
            if running.iter().filter(counts).count() > most_for(budget.loads, load, timeline) {
                broken.push((Rule::OverBudget, load));
            }
        }
    }
    broken
}

/// The fleet may pass its budget by a fifth; other tests check for how long. Without Redis's list of shares
/// each instance goes by its last one, and those are from different moments. The history does not say which
/// server has the list, so a fault of any counts.
fn most_for(budget: usize, load: &Load, timeline: &Timeline<'_>) -> usize {
    let has_list = !timeline.had_server_fault(timeline.lately(load));
    budget + budget / if has_list { 5 } else { 2 }
}

/// How many of the loads are of the same instance as this one.
fn beside(load: &Load, running: &[&Load]) -> usize {
    running.iter().filter(|other| other.instance == load.instance).count()
}

/// An instance takes a share of its own choosing while it alone is cut off, or if it started in an outage.
/// On a slow link it keeps its old share for a while after Redis has given that to another.
fn has_agreed_share(load: &Load, timeline: &Timeline<'_>) -> bool {
    !timeline.was_cut_off(load, 0)
}
