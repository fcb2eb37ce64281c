//! What is known of the server behind a link: that it is a primary, its history and its clock.

use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use parking_lot::Mutex;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::context::Context;
use super::lane::Lane;
use super::{Address, ConnectError, Failure, Request, Value};

/// Redis takes a script with this first line for a write, and refuses it whenever it would refuse a
/// delete.
const WRITE_PROBE: &str = "#!lua flags=allow-oom\nreturn 1";

const INFO_TIME: &str = "server_time_usec";

/// A server process and its line of writes.
#[derive(Clone, PartialEq)]
pub(super) struct History {
    run_id: String,
    replication_id: String,
}

/// What a connection knows of its server, for scripts that may not ask.
#[derive(Clone, Copy, Debug)]
pub struct ServerView {
    /// Names the process, in six bytes. Zero if the server refuses `INFO`.
    pub id: u64,
    /// An estimate of its clock, in Unix milliseconds.
    pub now_ms: u64,
}

pub(super) struct Server {
    id: u64,
    /// `None` if the server refuses `INFO`.
    history: Mutex<Option<History>>,
    /// Why it refuses writes, as of the last ping or write.
    refusal: Mutex<Option<String>>,
    /// Whether there is a `refusal`, which every read asks.
    refuses_writes: AtomicBool,
    /// It refuses `TIME`, so its clock is read from `INFO`.
    lacks_time: bool,
    epoch: Instant,
    /// The server's clock at `epoch`, in microseconds.
    clock_offset: AtomicI64,
}

impl Server {
    /// Opens a connection, and checks that it leads to a primary of the kind that the URL promises.
    pub(super) async fn connect(
        context: &Context,
        address: &Address,
    ) -> Result<(Self, Lane), ConnectError> {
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
            .and(check_kind(&hello, &server))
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
        let id = history.map_or(0, |(run_id, _)| (xxh3_64(run_id.as_bytes()) >> 18).max(1));
        let history = history.map(|(run_id, replication_id)| History {
            run_id: run_id.to_owned(),
            replication_id: replication_id.to_owned(),
        });

        let mut epoch = Instant::now();
        let mut time = ask("TIME", &[]).await;
        let lacks_time =
            time.as_ref().is_err_and(Failure::is_refusal) && info(&server, INFO_TIME).is_some();
        if lacks_time {
            epoch = Instant::now();
            time = ask("INFO", &["server"]).await;
        }
        let server_time = time.and_then(|time| unix_micros(&time)).map_err(failed)?;
        let round_trip = epoch.elapsed();
        let clock_offset = AtomicI64::new(server_time - round_trip.as_micros() as i64 / 2);
        let server = Self {
            id,
            history: Mutex::new(history),
            refusal: Mutex::default(),
            refuses_writes: false.into(),
            lacks_time,
            epoch,
            clock_offset,
        };
        Ok((server, Lane::new(connection, round_trip)))
    }

    /// Asks for the time, and corrects the estimate of the server's clock.
    pub(super) async fn read_clock(&self, lane: &Lane) -> Result<(), Failure> {
        let sent = self.micros(Instant::now());
        let request = match self.lacks_time {
            true => Request::new("INFO", &["server"]),
            false => Request::new("TIME", &[]),
        };
        let server_time = unix_micros(&lane.send(request).await?)?;
        let received = self.micros(Instant::now());
        // The server read its clock between the two instants. Moving the estimate no further than
        // that demands lets a short round trip correct it, and keeps a long one from spoiling it.
        let offset = self.clock_offset.load(Relaxed);
        self.clock_offset.store(offset.clamp(server_time - received, server_time - sent), Relaxed);
        Ok(())
    }

    /// Finds out whether the server takes writes, which an instance that only reads could not tell.
    pub(super) async fn try_writing(&self, lane: &Lane, key: String) -> Result<(), Failure> {
        match lane.send(Request::new("EVAL", &[WRITE_PROBE, "1", &key])).await {
            Err(failure) if failure.refuses_writes() => self.set_refusal(Some(&failure)),
            Ok(_) | Err(Failure::Server(_)) => self.set_refusal(None),
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    pub(super) fn set_refusal(&self, refusal: Option<&Failure>) {
        let mut known = self.refusal.lock();
        match (&*known, refusal) {
            (None, Some(why)) => tracing::warn!("Redis refuses writes, and counts as down: {why}"),
            (Some(_), None) => tracing::info!("Redis takes writes again"),
            _ => {}
        }
        *known = refusal.map(Failure::to_string);
        self.refuses_writes.store(refusal.is_some(), Relaxed);
    }

    pub(super) fn refuses_writes(&self) -> bool {
        self.refuses_writes.load(Relaxed)
    }

    pub(super) fn view(&self) -> ServerView {
        ServerView { id: self.id, now_ms: self.clock_ms(Instant::now()) }
    }

    pub(super) fn refusal(&self) -> Option<String> {
        self.refusal.lock().clone()
    }

    /// Fails unless the server is a primary, and has been one since the last call.
    pub(super) async fn read_role(&self, lane: &Lane) -> Result<(), Failure> {
        let request = match *self.history.lock() {
            Some(_) => Request::new("INFO", &["replication"]),
            None => Request::new("HELLO", &["2"]),
        };
        let reply = if_allowed(lane.send(request)).await?;
        check_role(&reply)?;
        let (Some(known), Some(id)) = (self.history(), info(&reply, "master_replid")) else {
            return Ok(());
        };
        if id != known.replication_id {
            // A primary takes a new id, and loses nothing, when its first replica attaches. Only
            // a promotion leaves a second id behind.
            if info(&reply, "master_replid2").is_some_and(|id| id.bytes().any(|b| b != b'0')) {
                return Err(Failure::Lost("the server has been a replica meanwhile".into()));
            }
            let server = lane.send(Request::new("INFO", &["server"])).await?;
            if info(&server, "run_id") != Some(&known.run_id) {
                return Err(Failure::Lost("a proxy has put another server in its place".into()));
            }
            *self.history.lock() = Some(History { replication_id: id.to_owned(), ..known });
        }
        Ok(())
    }

    pub(super) fn history(&self) -> Option<History> {
        self.history.lock().clone()
    }

    /// Whether nothing shows the two to be different processes.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        self.history().zip(other.history()).is_none_or(|(own, other)| own.run_id == other.run_id)
    }

    /// The server's clock at an instant, in Unix milliseconds.
    pub(super) fn clock_ms(&self, instant: Instant) -> u64 {
        (self.micros(instant) + self.clock_offset.load(Relaxed)).max(0) as u64 / 1000
    }

    fn micros(&self, instant: Instant) -> i64 {
        instant.duration_since(self.epoch).as_micros() as i64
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

/// Refuses a server that is known to run seawall's scripts wrongly, and warns of one that may.
fn check_kind(hello: &Value, server: &Value) -> Result<(), &'static str> {
    static WARNING: Once = Once::new();
    let has = |version| hello.field(version).is_some() || info(server, version).is_some();
    if has("garnet_version") || has("kvrocks_version") {
        WARNING.call_once(|| {
            tracing::warn!("seawall is not tested on this kind of server: run `seawall doctor`")
        });
    }
    match has("dragonfly_version") {
        true => Err("is Dragonfly, which lacks the `#!lua` flags that seawall's scripts need"),
        false => Ok(()),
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

/// Reads a reply to `TIME`, or to `INFO server`.
fn unix_micros(time: &Value) -> Result<i64, Failure> {
    let part = |index: usize| time.items().get(index)?.number::<u32>().map(i64::from);
    let micros = part(0).zip(part(1)).map(|(seconds, micros)| seconds * 1_000_000 + micros);
    let micros = micros.or_else(|| info(time, INFO_TIME)?.parse().ok());
    micros.ok_or_else(|| Failure::Lost("the reply to TIME is not a time".into()))
}
