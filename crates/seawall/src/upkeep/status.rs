//! What an instance says of itself for `seawall status`. A keyspace with nothing to report is left
//! out, so that the size does not grow with their number.

#![cfg_attr(not(feature = "__command"), allow(unreachable_pub, reason = "for the command"))]

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::settings::LiveSettings;
use crate::{BreakerState, Health, Mode};

/// Stored as JSON. A later release may add fields, and a reader takes missing ones for empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InstanceStatus {
    /// Its release of seawall.
    pub version: String,
    /// The variable `HOSTNAME`, which containers set.
    pub host: Option<String>,
    /// Its process.
    pub pid: Option<u32>,
    /// As [`Health::is_healthy`].
    pub healthy: bool,
    /// Why it is not.
    pub problems: Vec<String>,
    /// Writes that wait to be replayed.
    pub queued_writes: usize,
    /// The instance for which its writes have lately waited longest, and for how many ms.
    pub held_up_by: Option<(String, u64)>,
    /// Its named guards.
    pub guards: Vec<GuardStatus>,
    /// The keyspaces that are not in the normal mode.
    pub modes: BTreeMap<String, String>,
    /// The overrides of its keyspaces.
    pub overrides: Vec<OverrideStatus>,
}

/// A named guard.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardStatus {
    /// Its name.
    pub name: String,
    /// The loaders that are running.
    pub running: usize,
    /// How many may.
    pub limit: usize,
    /// Its part of the fleet's budget, if there is one.
    pub share: Option<usize>,
}

/// An override, as one instance has taken it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OverrideStatus {
    /// The keyspace.
    pub keyspace: String,
    /// The setting.
    pub setting: String,
    /// The value.
    pub value: String,
    /// Why the instance does not follow it.
    pub problem: Option<String>,
}

impl InstanceStatus {
    pub(super) fn of(health: &Health, settings: &LiveSettings, is_simulated: bool) -> Self {
        let guards = settings.named_guards().into_iter().map(|(name, it)| GuardStatus {
            name,
            running: it.running,
            limit: it.limit,
            share: it.share.map(|share| share.calls.get()),
        });
        let unusual = health.keyspaces.iter().filter(|it| it.mode != Mode::Normal);
        let overrides = health.keyspaces.iter().flat_map(|keyspace| {
            keyspace.overrides.iter().map(|it| OverrideStatus {
                keyspace: keyspace.name.clone(),
                setting: it.setting.clone(),
                value: it.value.clone(),
                problem: it.problem.clone(),
            })
        });
        // A simulation must not depend on the process that runs it.
        let is_real = !is_simulated;
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            host: std::env::var("HOSTNAME").ok().filter(|_| is_real),
            pid: is_real.then(std::process::id),
            healthy: health.is_healthy(),
            problems: problems(health),
            queued_writes: health.queued_writes,
            held_up_by: health
                .held_up
                .as_ref()
                .map(|it| (it.instance.clone(), it.waited.as_millis() as u64)),
            guards: guards.collect(),
            modes: unusual.map(|it| (it.name.clone(), it.mode.name().into())).collect(),
            overrides: overrides.collect(),
        }
    }
}

fn problems(health: &Health) -> Vec<String> {
    let nodes = health.nodes.iter().filter(|it| !it.reachable || it.problem.is_some());
    let nodes = nodes.map(|it| {
        format!("Redis at {}: {}", it.address, it.problem.as_deref().unwrap_or("no answer"))
    });
    let subscription = health.subscription_problem.iter().map(|it| format!("subscription: {it}"));
    let breakers = health.keyspaces.iter().filter(|it| it.breaker != BreakerState::Closed);
    let breakers = breakers.map(|it| format!("the breaker of `{}` is not closed", it.name));
    let followers = health.followers.iter().filter(|it| it.problem.is_some());
    let followers = followers.map(|it| format!("the follower `{}` has a problem", it.slot));
    let log = health.log_problem.iter().map(|it| format!("change log: {it}"));
    let unknown = health.unknown_keyspaces.iter();
    let unknown =
        unknown.map(|it| format!("it invalidates `{it}`, a keyspace that nobody has built"));
    nodes.chain(log).chain(subscription).chain(breakers).chain(followers).chain(unknown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_json_of_a_status_does_no_harm() {
        let sample = r#"{"version":"0.1.1","host":null,"pid":7,"healthy":false,"problems":["late"],
            "guards":[{"name":"db","running":1,"limit":64,"share":8}],"modes":{"user":"bypass"},
            "overrides":[{"keyspace":"user","setting":"ttl","value":"1h"}],"later":[[1.5]]}"#;
        seawall_fuzz::run(&[sample], |json| serde_json::from_slice::<InstanceStatus>(json).is_ok());
    }
}
