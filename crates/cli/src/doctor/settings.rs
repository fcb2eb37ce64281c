//! A server's settings. Managed services forbid `CONFIG`, so what `INFO` has is read there.

use std::str::FromStr;

use seawall_l2_redis::transport::{Fault, Value};

use super::{Primary, Status, Verdict};

/// A verdict, or why there is none.
type Outcome = Result<Verdict, String>;

struct Settings {
    info: Result<Value, Fault>,
    config: Result<Value, Fault>,
}

pub(super) async fn check(primary: &Primary<'_>) -> Vec<(&'static str, Verdict)> {
    let question = [
        "GET",
        "appendfsync",
        "save",
        "maxmemory-policy",
        "min-replicas-to-write",
        "min-replicas-max-lag",
        "cluster-require-full-coverage",
    ];
    let (info, config) = tokio::join!(primary.ask("INFO", &[]), primary.ask("CONFIG", &question));
    let settings = Settings { info, config };
    let outcomes = [
        ("eviction", settings.eviction()),
        ("memory", settings.memory()),
        ("persistence", settings.persistence()),
        ("replication", settings.replication()),
    ];
    let coverage = primary.redis.is_cluster().then(|| ("coverage", settings.coverage()));
    let verdict = |outcome: Outcome| outcome.unwrap_or_else(|why| Status::Unknown.because(why));
    outcomes.into_iter().chain(coverage).map(|(check, it)| (check, verdict(it))).collect()
}

impl Settings {
    fn eviction(&self) -> Outcome {
        let policy = self.info("maxmemory_policy");
        let policy: String = policy.or_else(|why| self.config("maxmemory-policy").or(Err(why)))?;
        let risk = match policy.as_str() {
            "noeviction" => "a full server stores nothing more",
            "allkeys-random" => "evicting a keyspace's record empties the keyspace",
            "allkeys-lrm" => {
                "reads do not protect a keyspace's record, and evicting it empties the keyspace"
            }
            "volatile-random" | "volatile-lrm" => "hot entries are evicted as readily as cold ones",
            "volatile-ttl" => "leases are evicted first",
            "allkeys-lru" | "allkeys-lfu" | "volatile-lru" | "volatile-lfu" => {
                return Ok(Status::Ok.because(policy));
            }
            _ => "it is not known to keep a keyspace's record, whose loss empties the keyspace",
        };
        Ok(Status::Warn.because(format!("{policy}: {risk}; use allkeys-lru or allkeys-lfu")))
    }

    fn memory(&self) -> Outcome {
        let (used, limit): (u64, u64) = (self.info("used_memory")?, self.info("maxmemory")?);
        let mebibytes = |bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        if limit == 0 {
            return Ok(Status::Warn.because(format!("{} and no maxmemory", mebibytes(used))));
        }
        // A server that evicts is meant to be full.
        let evicts = self.info::<String>("maxmemory_policy")? != "noeviction";
        let usage = format!("{} of {}", mebibytes(used), mebibytes(limit));
        Ok(if evicts || used < limit / 10 * 9 {
            Status::Ok.because(usage)
        } else {
            let status = if used < limit { Status::Warn } else { Status::Fail };
            status.because(format!("{usage}, and nothing is evicted"))
        })
    }

    fn persistence(&self) -> Outcome {
        if self.info::<u8>("aof_enabled")? == 0 {
            return Ok(Status::Warn.because(match self.config::<String>("save").as_deref() {
                Ok("") => "none: a restart empties the cache",
                Ok(_) => "snapshots only: a restart brings back invalidated values",
                Err(_) => "no append-only file: a restart loses the cache or its latest deletes",
            }));
        }
        let fsync = self.config::<String>("appendfsync");
        Ok(match fsync.map_err(|why| format!("appendonly yes; {why}"))?.as_str() {
            "everysec" => Status::Ok.because("appendonly yes, appendfsync everysec"),
            "always" => Status::Warn.because("appendfsync always: every fill waits for the disk"),
            _ => Status::Warn.because("appendfsync no: a crash of the machine loses many deletes"),
        })
    }

    fn replication(&self) -> Outcome {
        let replicas: u32 = self.info("connected_slaves")?;
        let required = self.config::<u32>("min-replicas-to-write");
        let required = required.and_then(|count| Ok((count, self.config("min-replicas-max-lag")?)));
        // Only a server that requires replicas reports how many are recent enough.
        let good = self.info::<u32>("min_slaves_good_slaves");
        Ok(match (required, good) {
            (Ok((required, _)), Ok(good)) if good < required => Status::Fail.because(format!(
                "writes are refused: min-replicas-to-write is {required}, and {good} are in touch"
            )),
            _ if replicas == 0 => {
                Status::Warn.because("no replica: losing this server loses its cache")
            }
            (_, Err(_)) => Status::Warn.because(format!(
                "replicas: {replicas}; without min-replicas-to-write a failover can undo deletes"
            )),
            (Ok((required, lag @ ..=10u32)), _) => Status::Ok
                .because(format!("replicas: {replicas}; writes need {required} within {lag} s")),
            (Ok((_, lag)), _) => Status::Warn.because(format!(
                "min-replicas-max-lag is {lag}, and the change log makes up for only 10 s"
            )),
            (Err(why), _) => Status::Unknown.because(format!("replicas: {replicas}; {why}")),
        })
    }

    fn coverage(&self) -> Outcome {
        Ok(match self.config::<String>("cluster-require-full-coverage")?.as_str() {
            "no" => Status::Ok.because("cluster-require-full-coverage no"),
            _ => {
                Status::Warn.because("cluster-require-full-coverage yes: one lost shard stops all")
            }
        })
    }

    fn info<T: FromStr>(&self, name: &str) -> Result<T, String> {
        let mut lines = self.info.as_ref().map_err(Fault::to_string)?.text().unwrap_or("").lines();
        parse(name, lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':')))
    }

    fn config<T: FromStr>(&self, name: &str) -> Result<T, String> {
        let config = self.config.as_ref().map_err(Fault::to_string)?;
        parse(name, config.field(name).and_then(Value::text))
    }
}

fn parse<T: FromStr>(name: &str, text: Option<&str>) -> Result<T, String> {
    let value = text.and_then(|text| text.parse().ok());
    value.ok_or_else(|| format!("the server does not report {name}"))
}
