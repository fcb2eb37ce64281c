//! `seawall doctor`: a deployment, checked against `docs/deployment.md`. It changes no key and no
//! setting.

mod kind;
mod permissions;
mod report;
mod sample;
mod settings;
mod tables;
mod trials;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use futures_util::future::join_all;
use seawall_l2_redis::transport::{Fault, NodeHealth, Redis, Value};

use self::report::{Finding, Report, Status, Verdict};
use self::tables::Tables;
use crate::database::run_for;
use crate::target::Target;

/// A tenth of the library's default `command_timeout`.
const SLOW: Duration = Duration::from_millis(50);

#[derive(Args)]
pub(crate) struct Doctor {
    /// The most entries to look at on each primary
    #[arg(long, default_value_t = 1000, value_name = "ENTRIES")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    sample: u32,
    /// A followed database's URL. With --rules, its tables are checked too
    #[arg(long, env = "SEAWALL_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    /// The follower's rules
    #[arg(long, env = "SEAWALL_RULES", value_name = "FILE")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

/// One server that takes writes.
struct Primary<'a> {
    redis: &'a Redis,
    address: &'a str,
    /// A key of the namespace that belongs to this server, and is never written.
    key: String,
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<Report> {
        let l2 = self.target.open().await?;
        let (redis, namespace) = (l2.redis(), self.target.namespace());
        let (nodes, limit) = (redis.health(), self.target.timeout);
        let checks = nodes.iter().map(|node| check_node(redis, node, &namespace, limit));
        let mut findings = join_all(checks).await.concat();

        let primaries = nodes.iter().map(|node| Primary::new(redis, &node.address, &namespace));
        let [big_keys, absent] = sample::check(&l2, primaries, &namespace, self.sample).await;
        for (check, verdict) in [("big_keys", big_keys), ("absent", absent)] {
            findings.push(Finding { check, node: None, verdict });
        }
        let verdicts = match (&self.database, &self.rules) {
            (Some(url), Some(rules)) => {
                run_for(Some(url), Tables { namespace: self.target.given_namespace(), url, rules })
                    .await?
            }
            (None, None) => Vec::new(),
            _ => vec![Status::Unknown.because("give both --database and --rules to check them")],
        };
        findings.extend(verdicts.into_iter().map(|verdict| Finding {
            check: "tables",
            node: None,
            verdict,
        }));
        Ok(Report { findings })
    }
}

async fn check_node(
    redis: &Redis,
    node: &NodeHealth,
    namespace: &str,
    limit: Duration,
) -> Vec<Finding> {
    let primary = Primary::new(redis, &node.address, namespace);
    let mut verdicts = Vec::new();
    if let (false, Some(problem)) = (node.reachable, &node.problem) {
        verdicts.push(("round_trip", Status::Fail.because(problem)));
    } else {
        verdicts.push(("round_trip", round_trip(&primary).await));
        verdicts.push(("server", kind::check(&primary).await));
        verdicts.extend(trials::check(&primary, namespace, limit).await);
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

impl<'a> Primary<'a> {
    fn new(redis: &'a Redis, address: &'a str, namespace: &str) -> Self {
        // Enough tries to meet a node's only slot.
        let mut keys = (0..1 << 18).map(|number| format!("{namespace}:#doctor:{number}"));
        let key = keys.find(|key| redis.is_on(key.as_bytes(), address));
        Self { redis, address, key: key.unwrap_or_else(|| format!("{namespace}:#doctor")) }
    }

    /// ElastiCache Serverless runs no script that has no key.
    async fn eval(&self, script: &str, arguments: &[&str]) -> Result<Value, Fault> {
        self.ask("EVAL", &[&[script, "1", &self.key], arguments].concat()).await
    }

    async fn ask(&self, command: &'static str, arguments: &[&str]) -> Result<Value, Fault> {
        let arguments = arguments.iter().map(|word| Bytes::copy_from_slice(word.as_bytes()));
        Ok(self.redis.run_on(self.address, command, arguments.collect()).await?.value)
    }
}
