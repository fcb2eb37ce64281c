//! A connection that is known to lead to a primary.
//!
//! Its ping is also its breaker. A command that times out decides nothing, because this
//! process may be the one that stalled: it only calls for a ping at once. The link is closed
//! when a ping meets silence for one and a half command timeouts, so at most three commands
//! in a row wait on a frozen server.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::command::Request;
use super::destination::Address;
use super::fault::Failure;
use super::network::Connection;
use super::node::Context;
use super::{ConnectError, Reply, Value};

const PING_INTERVAL: Duration = Duration::from_millis(500);

/// Also the most that a frozen server can find waiting when it thaws.
const MAX_IN_FLIGHT: usize = 2048;

/// A server process and its line of writes.
#[derive(Clone, PartialEq)]
pub(super) struct History {
    run_id: String,
    replication_id: String,
}

pub(super) struct Link {
    pub(super) connection: Box<dyn Connection>,
    command_timeout: Duration,
    /// `None` if the server refuses `INFO`.
    history: Mutex<Option<History>>,
    /// False in a Cluster, and once the server has refused an `MGET`.
    takes_mget: AtomicBool,
    room: Semaphore,
    /// Room taken by commands that nobody waits for any more. They are still queued, so it is
    /// given back only when a ping sent after them has returned.
    abandoned: AtomicUsize,
    ping_due: Notify,
    /// The times below are in microseconds from here.
    opened: Instant,
    last_good_reply: AtomicU64,
    /// Above `last_good_reply` if a command has timed out and nothing has been heard since.
    /// No caller's command is sent meanwhile, so the later steps of a read do not wait again.
    unanswered: AtomicU64,
    round_trip: AtomicU64,
    /// The server's clock at `opened`.
    clock_offset: AtomicI64,
}

impl Link {
    pub(super) async fn open(context: &Context, address: &Address) -> Result<Self, ConnectError> {
        let failed = |failure: Failure| failure.at(address);
        let connection = context.network.open(address).await.map_err(failed)?;
        let ask = |name, args| connection.ask(name, args, context.command_timeout);
        let (hello, server, replication) = tokio::try_join!(
            if_allowed(ask("HELLO", &["2"])),
            if_allowed(ask("INFO", &["server"])),
            if_allowed(ask("INFO", &["replication"])),
        )
        .map_err(failed)?;

        check_mode(&hello, context.cluster)
            .map_err(|why| ConnectError::Refused(format!("{address} {why}")))?;
        check_role(&hello).and(check_role(&replication)).map_err(failed)?;
        if context.cluster {
            // fred drops its connection at each CLUSTERDOWN, so such a link would only flap.
            let state = if_allowed(ask("CLUSTER", &["INFO"])).await;
            if info(&state.map_err(failed)?, "cluster_state") == Some("fail") {
                return Err(failed(Failure::Lost("the cluster is down".into())));
            }
        }
        if context.database != 0 {
            let database = context.database.to_string();
            connection
                .ask("SELECT", &[&database], context.command_timeout)
                .await
                .map_err(failed)?;
        }
        let history = info(&server, "run_id").zip(info(&replication, "master_replid"));
        let history = history.map(|(run_id, replication_id)| History {
            run_id: run_id.to_owned(),
            replication_id: replication_id.to_owned(),
        });

        let opened = Instant::now();
        let time = ask("TIME", &[]).await;
        let server_time = time.and_then(|time| unix_micros(&time)).map_err(failed)?;
        let round_trip = opened.elapsed().as_micros() as u64;
        Ok(Self {
            connection,
            command_timeout: context.command_timeout,
            history: Mutex::new(history),
            takes_mget: AtomicBool::new(!context.cluster),
            room: Semaphore::new(MAX_IN_FLIGHT),
            abandoned: AtomicUsize::new(0),
            ping_due: Notify::new(),
            opened,
            last_good_reply: AtomicU64::new(round_trip),
            unanswered: AtomicU64::new(0),
            round_trip: AtomicU64::new(round_trip),
            clock_offset: AtomicI64::new(server_time - round_trip as i64 / 2),
        })
    }

    pub(super) async fn call(&self, request: Request, deadline: Instant) -> Result<Reply, Failure> {
        let reply = self.exchange(1, deadline, async || self.connection.send(request).await).await;
        self.stamp(reply, Instant::now())
    }

    pub(super) async fn call_all(
        &self,
        requests: Vec<Request>,
        deadline: Instant,
    ) -> Vec<Result<Reply, Failure>> {
        let count = requests.len();
        let replies =
            self.exchange(count, deadline, async || self.connection.send_all(requests).await).await;
        let replies = replies.unwrap_or_else(|failure| vec![Err(failure); count]);
        let now = Instant::now();
        replies.into_iter().map(|reply| self.stamp(reply, now)).collect()
    }

    /// Reads keys with one `MGET` if it can, because fred's work for each command is most of what a
    /// hit costs. An ACL may forbid that, and so may a proxy that shards.
    pub(super) async fn get_all(
        &self,
        keys: Vec<Bytes>,
        deadline: Instant,
    ) -> Vec<Result<Reply, Failure>> {
        let get = |key| Request { name: "GET", args: vec![key] };
        if let [key] = &keys[..] {
            return vec![self.call(get(key.clone()), deadline).await];
        }
        if self.takes_mget.load(Relaxed) {
            let mget = Request { name: "MGET", args: keys.clone() };
            let send = async || self.connection.send(mget).await;
            match self.stamp(self.exchange(keys.len(), deadline, send).await, Instant::now()) {
                Ok(Reply { value: Value::Array(values), now_ms }) if values.len() == keys.len() => {
                    return values.into_iter().map(|value| Ok(Reply { value, now_ms })).collect();
                }
                Err(failure) if !failure.is_refusal() => return vec![Err(failure); keys.len()],
                _ => self.takes_mget.store(false, Relaxed),
            }
        }
        self.call_all(keys.into_iter().map(get).collect(), deadline).await
    }

    async fn exchange<T>(
        &self,
        count: usize,
        deadline: Instant,
        send: impl AsyncFnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let permit = match self.room.try_acquire_many(count as u32) {
            Ok(permit) => permit,
            Err(_) => match timeout_at(deadline, self.room.acquire_many(count as u32)).await {
                Ok(Ok(permit)) if Instant::now() < deadline => permit,
                _ => return Err(Failure::NotSent),
            },
        };
        let heard = || self.last_good_reply.load(Relaxed);
        if !self.connection.is_open() || heard() < self.unanswered.load(Relaxed) {
            return Err(Failure::NotSent);
        }
        permit.forget();
        let mut flight = InFlight { link: self, count, answered: false };
        let Ok(reply) = timeout_at(deadline, send()).await else {
            self.unanswered.fetch_max(heard() + 1, Relaxed);
            return Err(Failure::Timeout);
        };
        flight.answered = true;
        reply
    }

    fn stamp(&self, reply: Result<Value, Failure>, now: Instant) -> Result<Reply, Failure> {
        let value = reply.inspect_err(|failure| {
            if failure.is_out_of_service() {
                self.close(failure.clone());
            }
        })?;
        let now = self.micros(now);
        self.last_good_reply.fetch_max(now, Relaxed);
        let now_ms = now.saturating_add_signed(self.clock_offset.load(Relaxed)) / 1000;
        Ok(Reply { value, now_ms })
    }

    /// Runs the ping until the link is of no more use, closes it, and says why.
    pub(super) async fn watch(&self) -> Failure {
        let cause = tokio::select! {
            biased;
            cause = self.connection.ended() => cause,
            Err(cause) = self.keep_pinging() => cause,
        };
        self.close(cause.clone());
        cause
    }

    async fn keep_pinging(&self) -> Result<Infallible, Failure> {
        loop {
            let _ = timeout(PING_INTERVAL, self.ping_due.notified()).await;
            let abandoned = self.abandoned.swap(0, Relaxed);
            let sent = Instant::now();
            tokio::select! {
                biased;
                checked = async { tokio::try_join!(self.read_clock(), self.read_role()) } => checked?,
                () = self.silence(sent) => return Err(Failure::Timeout),
            };
            self.last_good_reply.fetch_max(self.micros(sent), Relaxed);
            self.room.add_permits(abandoned);
        }
    }

    /// Returns once nothing has been heard for one and a half command timeouts.
    async fn silence(&self, since: Instant) {
        loop {
            let heard = self.last_good_reply();
            tokio::time::sleep_until(heard.max(since) + self.command_timeout).await;
            if self.last_good_reply() == heard {
                // A timer of its own, so that a process which was stalled gets to read its socket.
                tokio::time::sleep(self.command_timeout / 2).await;
            }
            if self.last_good_reply() == heard {
                return;
            }
        }
    }

    async fn read_clock(&self) -> Result<(), Failure> {
        let sent = self.micros(Instant::now());
        let server_time = unix_micros(&self.connection.send(Request::new("TIME", &[])).await?)?;
        let received = self.micros(Instant::now());
        self.round_trip.store(received - sent, Relaxed);
        // The server read its clock between the two instants. Moving the estimate no further than
        // that demands lets a short round trip correct it, and keeps a long one from spoiling it.
        let offset = self.clock_offset.load(Relaxed);
        let offset = offset.clamp(server_time - received as i64, server_time - sent as i64);
        self.clock_offset.store(offset, Relaxed);
        Ok(())
    }

    async fn read_role(&self) -> Result<(), Failure> {
        let request = match *self.history.lock() {
            Some(_) => Request::new("INFO", &["replication"]),
            None => Request::new("HELLO", &["2"]),
        };
        let reply = if_allowed(self.connection.send(request)).await?;
        check_role(&reply)?;
        if let Some(history) = &mut *self.history.lock()
            && let Some(id) = info(&reply, "master_replid")
            && id != history.replication_id
        {
            // A primary takes a new id, and loses nothing, when its first replica attaches. Only
            // a promotion leaves a second id behind.
            if info(&reply, "master_replid2").is_some_and(|id| id.bytes().any(|b| b != b'0')) {
                return Err(Failure::Lost("the server has been a replica meanwhile".into()));
            }
            id.clone_into(&mut history.replication_id);
        }
        Ok(())
    }

    pub(super) fn close(&self, cause: Failure) {
        self.connection.close(cause);
        self.room.close();
    }

    pub(super) fn history(&self) -> Option<History> {
        self.history.lock().clone()
    }

    pub(super) fn last_good_reply(&self) -> Instant {
        self.opened + Duration::from_micros(self.last_good_reply.load(Relaxed))
    }

    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.round_trip.load(Relaxed))
    }

    fn micros(&self, instant: Instant) -> u64 {
        instant.duration_since(self.opened).as_micros() as u64
    }
}

struct InFlight<'a> {
    link: &'a Link,
    count: usize,
    answered: bool,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        if self.answered {
            self.link.room.add_permits(self.count);
        } else {
            self.link.abandoned.fetch_add(self.count, Relaxed);
            self.link.ping_due.notify_one();
        }
    }
}

/// Turns a refusal into `Nil`, for the commands that seawall can do without.
async fn if_allowed(reply: impl Future<Output = Result<Value, Failure>>) -> Result<Value, Failure> {
    match reply.await {
        Err(failure) if failure.is_refusal() => Ok(Value::Nil),
        reply => reply,
    }
}

/// Checks a reply to `HELLO` against the kind of server that the URL promises.
fn check_mode(hello: &Value, cluster: bool) -> Result<(), &'static str> {
    match hello.field("mode").and_then(Value::text) {
        Some("sentinel") => Err("is a sentinel: use a redis-sentinel:// URL"),
        Some("cluster") if !cluster => Err("is a Cluster node: use a redis-cluster:// URL"),
        Some("standalone") if cluster => Err("is not a Cluster node: use a redis:// URL"),
        _ => Ok(()),
    }
}

/// Checks a reply to `HELLO` or to `INFO replication`.
fn check_role(reply: &Value) -> Result<(), Failure> {
    match reply.field("role").and_then(Value::text).or_else(|| info(reply, "role")) {
        Some("replica" | "slave") => Err(Failure::Lost("the server is a read-only replica".into())),
        // It takes no deletes, and may have been replaced on the other side of a partition.
        _ if info(reply, "min_slaves_good_slaves") == Some("0") => {
            Err(Failure::Lost("the primary lacks the replicas for `min-replicas-to-write`".into()))
        }
        _ => Ok(()),
    }
}

fn info<'a>(reply: &'a Value, name: &str) -> Option<&'a str> {
    reply.text()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

fn unix_micros(time: &Value) -> Result<i64, Failure> {
    let part = |index: usize| time.items().get(index)?.number::<u32>().map(i64::from);
    let micros = part(0).zip(part(1)).map(|(seconds, micros)| seconds * 1_000_000 + micros);
    micros.ok_or_else(|| Failure::Lost("the reply to TIME is not a time".into()))
}
