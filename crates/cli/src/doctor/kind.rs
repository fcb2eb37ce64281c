//! Servers that speak Redis's protocol and may not keep seawall's promises, known by their `INFO`.

use seawall_l2_redis::transport::Value;

use super::{Primary, Status, Verdict};

const ACTIVE_ACTIVE: &str = "active-active replication: a lease holds in one region only, so a \
    late write can undo an invalidation made in another";

/// The start of a line of `INFO`, and what it warns of.
const SIGNS: [(&str, &str); 4] = [
    ("crdt_config_version:", ACTIVE_ACTIVE),
    ("role:active-replica", ACTIVE_ACTIVE),
    (
        "garnet_version:",
        "Garnet: unless it runs with --lua-transaction-mode, scripts are not atomic, and a late \
         write can undo an invalidation",
    ),
    ("kvrocks_version:", "Kvrocks: seawall's scripts are untried on it, and it evicts nothing"),
];

pub(super) async fn check(primary: &Primary<'_>) -> Verdict {
    // Redis Software's section on Active-Active may have to be asked for by name.
    let (info, crdt) = tokio::join!(primary.ask("INFO", &[]), primary.ask("INFO", &["crdt"]));
    let info = match info {
        Ok(info) => info,
        Err(fault) => return Status::Unknown.because(fault),
    };
    let replies = [info, crdt.unwrap_or(Value::Nil)];
    let lines = || replies.iter().filter_map(Value::text).flat_map(str::lines);
    let after = |start: &str| lines().find_map(|line| line.strip_prefix(start));
    if let Some((_, risk)) = SIGNS.iter().find(|(sign, _)| after(sign).is_some()) {
        return Status::Warn.because(risk);
    }
    let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
    match (after("valkey_version:"), after("redis_version:")) {
        (Some(version), _) => Status::Ok.because(format!("Valkey {version}")),
        (_, Some(version)) if major(version) >= Some(7) => {
            Status::Ok.because(format!("Redis {version}"))
        }
        (_, Some(version)) => Status::Warn.because(format!("Redis {version}: seawall needs 7.0")),
        _ => Status::Unknown.because("the server does not report its version"),
    }
}
