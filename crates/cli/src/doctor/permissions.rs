//! What this user may run, and who may flush. No command is run to find out.

use seawall_l2_redis::transport::{Fault, Value};

use super::{Primary, Status, Verdict};

/// What every keyspace sends or its scripts call, apart from what connecting has shown. `K` stands
/// for a key and `C` for a channel. Some servers crash on a check with too few arguments.
const ESSENTIAL: &str = "evalsha 0 0, subscribe C, publish C 0, get K, getrange K 0 0, set K 0, \
    setrange K 0 0, del K, pttl K, pexpire K 0, hget K 0, hgetall K, hset K 0 0, hdel K 0, \
    zadd K 0 0, zscore K 0, zrem K 0, zcard K, zrange K 0 0, zremrangebyrank K 0 0";
const CLUSTER: &str = "cluster info, asking";
const FILTER: &str = "hincrby K 0 0, strlen K, append K 0, getbit K 0, setbit K 0 0, bitop or K K";
const FLUSHES: [&str; 2] = ["flushall", "flushdb"];

#[derive(Clone, Copy, PartialEq)]
enum Permission {
    Granted,
    Denied,
    NoSuchCommand,
}

pub(super) async fn check(primary: &Primary<'_>, namespace: &str) -> [(&'static str, Verdict); 2] {
    let unknown = |fault| Status::Unknown.because(fault);
    let acl = acl(primary, namespace).await.unwrap_or_else(unknown);
    let flushall = flushes(primary).await.unwrap_or_else(unknown);
    [("acl", acl), ("flushall", flushall)]
}

async fn acl(primary: &Primary<'_>, namespace: &str) -> Result<Verdict, Fault> {
    let needs = [
        (ESSENTIAL, "every keyspace needs", Status::Fail),
        (FILTER, "Bloom filters need", Status::Warn),
    ];
    let cluster = primary.redis.is_cluster().then_some((CLUSTER, "a cluster needs", Status::Fail));
    let (key, channel) = (format!("{namespace}:#doctor"), format!("{namespace}:#bus"));
    let fill = |word| match word {
        "K" => key.as_str(),
        "C" => channel.as_str(),
        word => word,
    };

    let (mut status, mut gaps) = (Status::Ok, Vec::new());
    for (commands, who_needs, severity) in needs.into_iter().chain(cluster) {
        let commands: Vec<_> = commands.split(", ").collect();
        let lines = commands.iter().map(|line| Vec::from_iter(line.split(' ').map(fill)).join(" "));
        let answers = permissions(primary, &Vec::from_iter(lines)).await?;
        let denied = commands.iter().zip(answers).filter(|(_, it)| *it != Permission::Granted);
        let denied: Vec<_> = denied.map(|(line, _)| rule(line)).collect();
        if !denied.is_empty() {
            gaps.push(format!("{who_needs} {}", denied.join(" ")));
            status = if status == Status::Fail { status } else { severity };
        }
    }
    Ok(match status {
        Status::Ok => status.because("this user may run every feature"),
        _ => status.because(format!("on the keys and channels {namespace}:*, {}", gaps.join("; "))),
    })
}

/// The ACL rule that allows one of the lines above.
fn rule(line: &str) -> String {
    match line.split_once(' ') {
        Some(("cluster", subcommand)) => format!("+cluster|{subcommand}"),
        Some((command, _)) => format!("+{command}"),
        None => format!("+{line}"),
    }
}

async fn flushes(primary: &Primary<'_>) -> Result<Verdict, Fault> {
    let own = permissions(primary, &FLUSHES).await?;
    let existing = FLUSHES.iter().zip(&own).filter(|(_, it)| **it != Permission::NoSuchCommand);
    let existing: Vec<_> = existing.map(|(command, _)| *command).collect();
    if existing.is_empty() {
        return Ok(Status::Ok.because("FLUSHALL and FLUSHDB are renamed or disabled"));
    }
    let warn = |who: &str| Status::Warn.because(format!("{who} may flush the whole cache"));
    Ok(match users_allowed(primary, &existing).await {
        Ok(users) if users.is_empty() => Status::Ok.because("no user may flush"),
        Ok(users) => warn(&users.join(", ")),
        Err(_) if own.contains(&Permission::Granted) => warn("this user"),
        Err(fault) => Status::Unknown.because(format!("not this user; for others: {fault}")),
    })
}

/// The enabled users who may run any of the commands.
async fn users_allowed(primary: &Primary<'_>, commands: &[&str]) -> Result<Vec<String>, Fault> {
    let mut allowed = Vec::new();
    for rules in primary.ask("ACL", &["LIST"]).await?.items().iter().filter_map(Value::text) {
        let [_, user, "on", ..] = Vec::from_iter(rules.split(' '))[..] else { continue };
        for command in commands {
            if primary.ask("ACL", &["DRYRUN", user, command]).await?.text() == Some("OK") {
                allowed.push(format!("`{}`", user.escape_debug()));
                break;
            }
        }
    }
    Ok(allowed)
}

async fn permissions(
    primary: &Primary<'_>,
    lines: &[impl AsRef<str>],
) -> Result<Vec<Permission>, Fault> {
    let script = include_str!("permissions.lua");
    let lines = Vec::from_iter(lines.iter().map(AsRef::as_ref));
    let answers = match primary.eval(script, &lines).await {
        // The key may be the very thing that this user lacks.
        Err(Fault::Refused(_)) => primary.ask("EVAL", &[&[script, "0"], &lines[..]].concat()).await,
        answers => answers,
    };
    let permission = |answer: &Value| match answer {
        Value::Int(1) => Permission::Granted,
        Value::Int(0) => Permission::Denied,
        _ => Permission::NoSuchCommand,
    };
    Ok(answers?.items().iter().map(permission).collect())
}
