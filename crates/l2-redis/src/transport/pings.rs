//! The pings, which are a link's breaker.
//!
//! A command that times out decides nothing about its link: it only calls for a ping at once. The
//! link is closed when the read connection's ping meets silence for one and a half command timeouts,
//! so at most three commands in a row wait on a frozen server. Silence on the write connection
//! alone may be a write pause, which a new connection would not escape.

use std::convert::Infallible;
use std::time::Duration;

use seawall_policy::until_next_tick;
use tokio::time::{Instant, sleep, timeout};

use super::context::Context;
use super::lane::Lane;
use super::link::Link;
use super::stopwatch::Stopwatch;
use super::{Address, Failure};

const PING_INTERVAL: Duration = Duration::from_millis(500);
/// For a lane that has carried nothing between its last two pings.
const IDLE_PING_INTERVAL: Duration = Duration::from_secs(1);
/// A client's periodic commands leave with the pings. A reply this soon after one is no sign of use.
const WITH_THE_PING: Duration = Duration::from_millis(50);

/// Runs the pings until the link is of no more use, closes it, and says why.
pub(super) async fn watch(
    link: &Link,
    context: &Context,
    address: &Address,
    probe_key: impl Fn() -> String + Sync,
) -> Failure {
    let (reads, writes, server) = (link.reads(), link.writes(), link.server());
    let limit = context.command_timeout;
    let ping_reads =
        || async { tokio::try_join!(server.read_clock(reads), server.read_role(reads)).map(drop) };
    let ping_writes = || server.try_writing(writes, probe_key());
    let writes_are_lost = || async {
        wait_until_writes_run(context, address, &probe_key()).await;
        // A pause that has just ended is no fault of the connection's.
        sleep(limit / 2).await;
        Failure::Lost("the connection for writes has stopped answering".into())
    };
    let cause = tokio::select! {
        biased;
        cause = reads.connection().ended() => cause,
        cause = writes.connection().ended() => cause,
        Err(cause) = keep_pinging(reads, context, ping_reads, || async { Failure::Timeout }) => cause,
        Err(cause) = keep_pinging(writes, context, ping_writes, writes_are_lost) => cause,
    };
    link.close(cause.clone());
    cause
}

/// `verdict` runs while a ping meets silence, and ends the lane if it returns before a reply comes.
async fn keep_pinging<P, V>(
    lane: &Lane,
    context: &Context,
    ping: impl Fn() -> P,
    verdict: impl Fn() -> V,
) -> Result<Infallible, Failure>
where
    P: Future<Output = Result<(), Failure>>,
    V: Future<Output = Failure>,
{
    let (limit, mut interval) = (context.command_timeout, PING_INTERVAL);
    loop {
        let (pause, pinged) = (until_next_tick(context.epoch.elapsed(), interval), Instant::now());
        let is_asked_for = timeout(pause, lane.ping_due()).await.is_ok();
        let is_in_use = is_asked_for || lane.last_heard() > pinged + WITH_THE_PING;
        interval = if is_in_use { PING_INTERVAL } else { IDLE_PING_INTERVAL };
        let mut stopwatch = Stopwatch::start(lane, limit);
        tokio::select! {
            biased;
            answered = lane.ping(ping()) => answered?,
            cause = judge(lane, &mut stopwatch, limit, &verdict) => return Err(cause),
        }
        lane.set_slow(stopwatch.waited() >= limit);
    }
}

/// Follows a ping that has yet to return.
async fn judge<V: Future<Output = Failure>>(
    lane: &Lane,
    stopwatch: &mut Stopwatch<'_>,
    limit: Duration,
    verdict: impl Fn() -> V,
) -> Failure {
    let longest = limit + limit / 2;
    loop {
        stopwatch.step(longest.saturating_sub(stopwatch.silence())).await;
        if stopwatch.waited() >= limit {
            lane.set_slow(true);
        }
        if stopwatch.silence() >= limit {
            lane.mark_silent();
        }
        if stopwatch.silence() >= longest {
            let reply = async {
                while stopwatch.silence() >= longest {
                    stopwatch.step(limit).await;
                }
            };
            tokio::select! {
                biased;
                () = reply => {}
                cause = verdict() => return cause,
            }
        }
    }
}

/// Returns once the server answers, on a new connection, a script that a write pause would hold.
async fn wait_until_writes_run(context: &Context, address: &Address, key: &str) {
    let probe = || async {
        let connection = context.network.open(address).await?;
        connection.ask("EVAL", &["return 1", "1", key], context.command_timeout).await
    };
    loop {
        match probe().await {
            Ok(_) => return,
            Err(failure) if failure.is_refusal() => return,
            Err(_) => sleep(PING_INTERVAL).await,
        }
    }
}
