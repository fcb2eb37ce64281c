//! `seawall override`: settings for the whole fleet, which lapse by themselves.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use humantime::format_duration;
use seawall::command_access::{check_override, parse_duration};
use seawall_l2_redis::{self as l2, StoredOverrides};
use serde::Serialize;

use crate::target::{Target, escaped};

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Args)]
pub(crate) struct Override {
    /// The keyspace
    keyspace: String,
    /// Such as ttl=30s, mode=bypass or breaker.open_for=10s. With --lift, only their names
    #[arg(value_name = "NAME=VALUE", required_unless_present = "lift")]
    settings: Vec<String>,
    /// How long they last, such as 2h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    #[arg(required_unless_present = "lift")]
    duration: Option<Duration>,
    /// End the named overrides now, or else all of the keyspace's
    #[arg(long, conflicts_with = "duration")]
    lift: bool,
    #[command(flatten)]
    target: Target,
}

/// The overrides that were stored or lifted.
#[derive(Serialize)]
pub(crate) struct Overridden {
    keyspace: String,
    settings: Vec<String>,
    /// `None` if they were lifted.
    for_ms: Option<u64>,
}

impl Override {
    pub(crate) async fn run(self) -> Result<Overridden> {
        let pairs = if self.lift { Vec::new() } else { self.checked_pairs()? };
        let l2 = self.target.open().await?;
        let stored = l2.overrides().read().await.context("cannot read the overrides")?;
        // Later than all others, even if Redis's clock has gone back.
        let after_others = stored.all.iter().map(|it| it.issued_ms.saturating_add(1));
        let issued_ms = after_others.fold(stored.now_ms, u64::max);
        let for_ms = self.duration.map(|duration| duration.as_millis() as u64);
        let overrides = match for_ms {
            None => self.lifted(&stored, issued_ms)?,
            Some(for_ms) => {
                let record = l2.records().peek(&self.target.key_names(&self.keyspace)).await;
                let record = record.context("cannot read the keyspace's record")?;
                record.ok_or_else(|| self.target.unknown(&self.keyspace))?;
                Vec::from_iter(pairs.iter().map(|&(setting, value)| l2::Override {
                    keyspace: escaped(&self.keyspace),
                    setting: setting.into(),
                    value: Some(value.into()),
                    issued_ms,
                    until_ms: stored.now_ms + for_ms,
                }))
            }
        };
        let written = l2.overrides().write(&overrides, stored.now_ms).await;
        written.context("Redis did not confirm it; `seawall status` shows what is in force")?;
        let settings = overrides.into_iter().map(|it| it.setting).collect();
        Ok(Overridden { keyspace: self.keyspace.clone(), settings, for_ms })
    }

    fn checked_pairs(&self) -> Result<Vec<(&str, &str)>> {
        let pairs = self.settings.iter().map(|text| match text.split_once('=') {
            Some((name, value)) => Ok((name.trim(), value.trim())),
            None => Err(anyhow!("`{text}` is not NAME=VALUE")),
        });
        let pairs = pairs.collect::<Result<Vec<_>>>()?;
        check_override(&pairs)?;
        Ok(pairs)
    }

    fn lifted(&self, stored: &StoredOverrides, issued_ms: u64) -> Result<Vec<l2::Override>> {
        let keyspace = &self.keyspace;
        let own = Vec::from_iter(stored.in_force().filter(|it| it.keyspace == escaped(keyspace)));
        ensure!(!own.is_empty(), "the keyspace `{keyspace}` has no override");
        // A name also lifts the fields inside it, and a value after it is ignored.
        let names = Vec::from_iter(self.settings.iter().filter_map(|it| it.split('=').next()));
        let covers = |name: &str, it: &l2::Override| {
            it.setting == name || it.setting.split('.').next() == Some(name)
        };
        for name in &names {
            let is_in_force = own.iter().any(|it| covers(name, it));
            ensure!(is_in_force, "the keyspace `{keyspace}` has no override of `{name}`");
        }
        let is_named = |it: &_| names.is_empty() || names.iter().any(|name| covers(name, it));
        let named = own.into_iter().filter(|it| is_named(it));
        Ok(named.map(|it| l2::Override { value: None, issued_ms, ..it.clone() }).collect())
    }
}

fn duration(text: &str) -> Result<Duration> {
    let usable = Duration::from_secs(1)..=LONGEST;
    let duration =
        Some(parse_duration(text).map_err(anyhow::Error::msg)?).filter(|it| usable.contains(it));
    duration.ok_or_else(|| anyhow!("it must be between a second and 30 days"))
}

impl fmt::Display for Overridden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (keyspace, settings) = (&self.keyspace, self.settings.join(", "));
        let Some(ms) = self.for_ms else { return writeln!(f, "lifted {settings} of {keyspace}") };
        let time = format_duration(Duration::from_millis(ms));
        writeln!(f, "overrode {settings} of {keyspace} for {time}")?;
        writeln!(f, "`seawall status` shows which instances follow it")
    }
}
