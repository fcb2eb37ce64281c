//! What seawall needs of a primary, tried on it with a key that nothing uses.

use std::time::Duration;

use seawall_l2_redis::transport::Fault;
use tokio::time::timeout;

use super::{Primary, Status, Verdict};

pub(super) async fn check(
    primary: &Primary<'_>,
    namespace: &str,
    limit: Duration,
) -> [(&'static str, Verdict); 4] {
    [
        ("scripts", scripts(primary).await),
        ("info", info(primary).await),
        ("deletes", deletes(primary).await),
        ("pub_sub", pub_sub(primary, namespace, limit).await),
    ]
}

async fn scripts(primary: &Primary<'_>) -> Verdict {
    match primary.eval("#!lua flags=no-writes\nreturn 1", &[]).await {
        Ok(_) => Status::Ok.because("a script with flags ran"),
        Err(fault) => Status::Fail.because(fault),
    }
}

async fn info(primary: &Primary<'_>) -> Verdict {
    let lack = match primary.ask("INFO", &["replication"]).await {
        Ok(info) if info.text().is_some_and(|text| text.contains("master_replid:")) => {
            return Status::Ok.because("INFO names the server's history");
        }
        Ok(_) => "has no master_replid",
        Err(Fault::Refused(_)) => "is refused",
        Err(fault) => return Status::Unknown.because(fault),
    };
    Status::Warn.because(format!("INFO {lack}: every reconnection costs a replay of recent writes"))
}

/// A server that takes no writes refuses a delete whether or not the key exists.
async fn deletes(primary: &Primary<'_>) -> Verdict {
    match primary.ask("DEL", &[&primary.key]).await {
        Ok(_) => Status::Ok.because("a delete was accepted"),
        Err(fault) => Status::Fail.because(format!("nothing can be invalidated: {fault}")),
    }
}

/// Sends a heartbeat as an instance does, on a channel that nobody else hears.
async fn pub_sub(primary: &Primary<'_>, namespace: &str, limit: Duration) -> Verdict {
    const MESSAGE: &str = "doctor";
    let beats = format!("{namespace}:#beat:{:x}", fastrand::u64(1..));
    let echo = async {
        let channels = vec![format!("{namespace}:#bus"), beats.clone()];
        let subscribed = primary.redis.subscribe(primary.key.as_bytes(), channels).await;
        let mut subscription = subscribed.map_err(|fault| format!("SUBSCRIBE failed: {fault}"))?;
        let publish = "return redis.call('PUBLISH', ARGV[1], ARGV[2])";
        primary.eval(publish, &[&beats, MESSAGE]).await.map_err(|fault| fault.to_string())?;
        while let Some(message) = subscription.next().await {
            if message == MESSAGE {
                return Ok(());
            }
        }
        Err("the subscription was closed".to_owned())
    };
    match timeout(limit, echo).await.unwrap_or(Err("no message came back in time".into())) {
        Ok(()) => Status::Ok.because("a message came back"),
        Err(why) => Status::Fail.because(format!("instances cannot hear of invalidations: {why}")),
    }
}
