//! `seawall doctor`: a deployment, checked against `docs/deployment.md`. It changes no key and no
//! setting.

mod permissions;
mod report;
mod sample;
mod settings;

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use futures_util::future::join_all;
use seawall_invalidation::{Bus, BusError};
use seawall_l2_redis::L2;
use seawall_l2_redis::transport::{Fault, NodeHealth, Redis, Value};
use tokio::time::timeout;

use self::report::{Finding, Report, Status, Verdict};
use crate::target::Target;

/// A tenth of the library's default `command_timeout`.
const SLOW: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(crate) struct Doctor {
    /// The most entries to look at on each primary
    #[arg(long, default_value_t = 1000, value_name = "ENTRIES")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sample: u32,
    #[command(flatten)]
    target: Target,
}

/// One server that takes writes.
struct Primary<'a> {
    redis: &'a Redis,
    address: &'a str,
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<Report> {
        let l2 = self.target.open().await?;
        let (redis, namespace) = (l2.redis(), self.target.namespace());
        let nodes = redis.health();
        let checks = nodes.iter().map(|node| check_node(redis, node, &namespace));
        let mut findings = join_all(checks).await.concat();

        let primaries = nodes.iter().map(|node| Primary { redis, address: &node.address });
        let [big_keys, absent] = sample::check(&l2, primaries, &namespace, self.sample).await;
        let pub_sub = pub_sub(&l2, self.target.timeout).await;
        for (check, verdict) in [("pub_sub", pub_sub), ("big_keys", big_keys), ("absent", absent)] {
            findings.push(Finding { check, node: None, verdict });
        }
        Ok(Report { findings })
    }
}

async fn check_node(redis: &Redis, node: &NodeHealth, namespace: &str) -> Vec<Finding> {
    let primary = Primary { redis, address: &node.address };
    let mut verdicts = Vec::new();
    if let Some(problem) = &node.problem {
        verdicts.push(("round_trip", Status::Fail.because(problem)));
    } else {
        verdicts.push(("round_trip", round_trip(&primary).await));
        verdicts.extend(permissions::check(&primary, namespace).await);
        verdicts.extend(settings::check(&primary).await);
    }
    let finding = |(check, verdict)| Finding { check, node: Some(node.address.clone()), verdict };
    verdicts.into_iter().map(finding).collect()
}

async fn round_trip(primary: &Primary<'_>) -> Verdict {
    let mut times = [Duration::ZERO; 5];
    for time in &mut times {
        let sent = Instant::now();
        if let Err(fault) = primary.ask("PING", &[]).await {
            return Status::Fail.because(fault);
        }
        *time = sent.elapsed();
    }
    times.sort();
    match times[times.len() / 2] {
        median if median < SLOW => Status::Ok.because(format!("{median:.1?}")),
        median => {
            Status::Warn.because(format!("{median:.1?}: see that `command_timeout` allows it"))
        }
    }
}

/// Sends a heartbeat as an instance does, on a channel that nobody else hears.
async fn pub_sub(l2: &L2, limit: Duration) -> Verdict {
    const MESSAGE: Bytes = Bytes::from_static(b"doctor");
    let echo = async {
        let mut feed = l2.bus().subscribe().await?;
        l2.bus().beat(MESSAGE).await?;
        while let Some(message) = feed.next().await {
            if message == MESSAGE {
                return Ok(());
            }
        }
        Err(BusError::Outage("the subscription was closed".into()))
    };
    match timeout(limit, echo).await {
        Ok(Ok(())) => Status::Ok.because("a message came back"),
        Ok(Err(BusError::Outage(why) | BusError::Refused(why))) => Status::Fail.because(why),
        Err(_) => Status::Fail.because("no message came back in time"),
    }
}

impl Primary<'_> {
    async fn ask(&self, command: &'static str, arguments: &[&str]) -> Result<Value, Fault> {
        let arguments = arguments.iter().map(|word| Bytes::copy_from_slice(word.as_bytes()));
        Ok(self.redis.run_on(self.address, command, arguments.collect()).await?.value)
    }
}
