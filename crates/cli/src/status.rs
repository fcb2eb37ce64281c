//! `seawall status`: the fleet, as its members last described themselves. It writes nothing.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use humantime::format_duration;
use percent_encoding::percent_decode_str;
use seawall::command_access::{GuardStatus, InstanceStatus};
use seawall_l2_redis::{self as l2, Report};
use serde::Serialize;

use crate::target::Target;

/// An instance reports every 2 s.
const SILENT_AFTER: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(crate) struct Status {
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
pub(crate) struct Fleet {
    instances: Vec<Instance>,
    /// Those that have stopped reporting without a shutdown, for a minute or two.
    silent: Vec<Instance>,
    overrides: Vec<Override>,
    followers: Vec<Follower>,
}

#[derive(Serialize)]
struct Instance {
    id: String,
    /// Since its last report.
    age_ms: u64,
    #[serde(flatten)]
    status: InstanceStatus,
}

#[derive(Serialize)]
struct Override {
    keyspace: String,
    setting: String,
    value: String,
    ends_in_ms: u64,
    /// How many of the instances follow it.
    followed_by: usize,
}

#[derive(Serialize)]
struct Follower {
    slot: String,
    lag_ms: u64,
    heartbeat_age_ms: u64,
    late: bool,
    problem: Option<String>,
}

impl Status {
    pub(crate) async fn run(self) -> Result<Fleet> {
        let l2 = self.target.open().await?;
        let stored = l2.overrides().read().await.context("cannot read the overrides")?;
        let statuses =
            l2.statuses().read(stored.now_ms).await.context("cannot read the statuses")?;
        let reports = l2.followers().read().await.context("cannot read the followers' reports")?;

        let mut instances = Vec::from_iter(statuses.into_iter().filter_map(|it| {
            let status = serde_json::from_str(&it.text).ok()?;
            Some(Instance { id: it.instance, age_ms: millis(it.age), status })
        }));
        instances.sort_by_key(|it| (it.status.host.clone(), it.status.pid));
        let silent = instances.extract_if(.., |it| it.age_ms > millis(SILENT_AFTER)).collect();
        let overrides = stored.in_force().map(|it| Override::new(it, stored.now_ms, &instances));
        let mut overrides = Vec::from_iter(overrides);
        overrides.sort_by_key(|it| (it.keyspace.clone(), it.setting.clone()));
        let followers = reports.into_iter().filter_map(|(slot, it)| Some(Follower::new(slot, it?)));
        Ok(Fleet { instances, silent, overrides, followers: followers.collect() })
    }
}

impl Override {
    fn new(stored: &l2::Override, now_ms: u64, instances: &[Instance]) -> Self {
        let keyspace = percent_decode_str(&stored.keyspace).decode_utf8_lossy().into_owned();
        let (setting, value) = (stored.setting.clone(), stored.value.clone().unwrap_or_default());
        let followed = instances.iter().flat_map(|it| &it.status.overrides).filter(|it| {
            (&it.keyspace, &it.setting, &it.value, &it.problem)
                == (&keyspace, &setting, &value, &None)
        });
        let (followed_by, ends_in_ms) = (followed.count(), millis(stored.time_left(now_ms)));
        Self { keyspace, setting, value, ends_in_ms, followed_by }
    }
}

impl Follower {
    fn new(slot: String, report: Report) -> Self {
        let Report { heartbeat_age, late_after, lag, problem, .. } = report;
        let (lag_ms, heartbeat_age_ms) = (millis(lag), millis(heartbeat_age));
        Self { slot, lag_ms, heartbeat_age_ms, late: heartbeat_age > late_after, problem }
    }
}

impl Instance {
    fn process(&self) -> String {
        let InstanceStatus { host, pid, .. } = &self.status;
        format!("{}:{}", host.as_deref().unwrap_or("-"), pid.unwrap_or_default())
    }

    fn row(&self) -> [String; 6] {
        let InstanceStatus { version, healthy, queued_writes, guards, .. } = &self.status;
        let health = match healthy {
            _ if self.age_ms > millis(SILENT_AFTER) => {
                format!("silent for {}", seconds(self.age_ms))
            }
            true => "healthy".into(),
            false => "unhealthy".into(),
        };
        let guards = guards.iter().map(|GuardStatus { name, running, limit, share }| {
            let share = share.map(|share| format!(" (share {share})")).unwrap_or_default();
            format!("{name} {running}/{limit}{share}")
        });
        let (queued, guards) = (queued_writes.to_string(), Vec::from_iter(guards).join(", "));
        [self.id.clone(), self.process(), version.clone(), health, queued, guards]
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let InstanceStatus { problems, modes, overrides, .. } = &self.status;
        let modes = modes.iter().map(|(keyspace, mode)| format!("`{keyspace}` is in {mode} mode"));
        let refusals = overrides.iter().filter_map(|it| {
            let (keyspace, setting, problem) = (&it.keyspace, &it.setting, it.problem.as_ref()?);
            Some(format!("refuses the override of `{setting}` in `{keyspace}`: {problem}"))
        });
        problems.iter().cloned().chain(modes).chain(refusals)
    }
}

impl fmt::Display for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = || self.instances.iter().chain(&self.silent);
        if all().next().is_none() {
            writeln!(f, "No instance has reported in this namespace. ")?;
        }
        let heading = ["INSTANCE", "HOST:PID", "VERSION", "HEALTH", "QUEUED", "LOADS/LIMIT"];
        table(f, heading, all().map(Instance::row))?;
        for instance in all() {
            instance.notes().try_for_each(|note| writeln!(f, "{}: {note}", instance.id))?;
            if let Some((id, ms)) = &instance.status.held_up_by {
                let slow = all().find(|it| it.id == *id).map(|it| format!(" ({})", it.process()));
                writeln!(
                    f,
                    "{}: a write waited {ms} ms for {id}{}",
                    instance.id,
                    slow.unwrap_or_default()
                )?;
            }
        }

        let overrides = self.overrides.iter().map(|it| {
            let followed = format!("{} of {}", it.followed_by, self.instances.len());
            let setting = format!("{}={}", it.setting, it.value);
            [it.keyspace.clone(), setting, seconds(it.ends_in_ms), followed]
        });
        f.write_str(if self.overrides.is_empty() { "" } else { "\n" })?;
        table(f, ["KEYSPACE", "OVERRIDE", "ENDS IN", "FOLLOWED BY"], overrides)?;

        let followers = self.followers.iter().map(|it| {
            let state = it.problem.as_deref().unwrap_or(if it.late { "late" } else { "in time" });
            let (lag, age) = (format!("{} ms", it.lag_ms), seconds(it.heartbeat_age_ms));
            [it.slot.clone(), lag, age, state.into()]
        });
        f.write_str(if self.followers.is_empty() { "" } else { "\n" })?;
        table(f, ["FOLLOWER", "LAG", "HEARTBEAT AGE", "STATE"], followers)
    }
}

/// Writes nothing if there are no rows.
fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(f, "{}", String::from_iter(cells).trim_end())?;
    }
    Ok(())
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

fn seconds(ms: u64) -> String {
    format_duration(Duration::from_secs(ms / 1000)).to_string()
}
