//! Two connections to one primary: one for reads, and one for everything that may write.
//!
//! A write pause holds a script and everything behind it on its connection, and a burst of reads
//! would hold up the commits. Apart, neither delays the other, and each shows how quick the server
//! is while the other is busy.
//!
//! A command waits for room, which is no fault, and then for its reply. It times out when its
//! connection has owed a reply and given none for one command timeout, so the replies to the
//! commands ahead of it keep it waiting. Only if the pings on both connections show that the server
//! itself is slower than that does a command time out one command timeout after it was issued.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::command::Route;
use super::context::Context;
use super::in_flight::{Permit, SLICE_UNITS, fit};
use super::lane::Lane;
use super::server::Server;
use super::stopwatch::Stopwatch;
use super::{Address, ConnectError, Failure, Reply, Request, Value};

const LONGEST_WRITE_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Link {
    reads: Lane,
    writes: Lane,
    server: Server,
    command_timeout: Duration,
    /// False in a Cluster, and once the server has refused an `MGET`.
    takes_mget: AtomicBool,
    /// By their digests, the scripts whose next run must carry the source, or need not.
    lacks_script: Mutex<BTreeMap<&'static str, bool>>,
}

/// Room on a link for the first `count` of some commands.
pub(super) struct Reservation<'a> {
    pub(super) count: usize,
    lane: &'a Lane,
    permit: Permit<'a>,
    /// When they began to wait for it.
    issued: Instant,
}

impl Link {
    pub(super) async fn open(context: &Context, address: &Address) -> Result<Self, ConnectError> {
        let connect = || Server::connect(context, address);
        let ((server, reads), (other, writes)) = try_join(connect(), connect()).await?;
        // If a name moved between the two, deletes would go to one server and reads to another.
        if !server.may_be(&other) {
            return Err(
                Failure::Lost("two connections led to different servers".into()).at(address)
            );
        }
        Ok(Self {
            reads,
            writes,
            server,
            command_timeout: context.command_timeout,
            takes_mget: AtomicBool::new(!context.cluster),
            lacks_script: Mutex::default(),
        })
    }

    /// Waits for room for one slice of the commands with these weights.
    pub(super) async fn reserve(
        &self,
        route: Route,
        weights: impl Iterator<Item = usize> + Clone,
    ) -> Result<Reservation<'_>, Failure> {
        if route.vouches && self.keeps_refusing_writes() {
            return Err(Failure::NotSent);
        }
        let lane = if route.read_only { &self.reads } else { &self.writes };
        let issued = Instant::now();
        let deadline = route.deadline.map(|it| it.max(issued + self.command_timeout));
        let (_, wanted) = fit(weights.clone(), SLICE_UNITS);
        let mut permit =
            lane.reserve(route.queue, wanted, deadline).await.ok_or(Failure::NotSent)?;
        // After a timeout nothing is sent until the server is heard again, so that the later steps
        // of a read do not wait too.
        if !self.is_open() || lane.is_silent() || self.reads.is_silent() {
            return Err(Failure::NotSent);
        }
        // The weights of reads are guesses, which the replies meanwhile may have changed.
        let (count, units) = fit(weights, wanted.min(SLICE_UNITS));
        permit.shrink_to(units);
        Ok(Reservation { count, lane, permit, issued })
    }

    pub(super) async fn call(
        &self,
        reservation: Reservation<'_>,
        request: Request,
    ) -> Result<Reply, Failure> {
        let reply = reservation.lane.send(request);
        self.stamp(self.exchange(reservation, reply).await?, Instant::now())
    }

    /// Sends the requests at once, as pipelines of `part` each. fred shows a pipeline's replies only
    /// when it has them all, so large ones need short parts to count as progress.
    pub(super) async fn call_all(
        &self,
        reservation: Reservation<'_>,
        requests: Vec<Request>,
        part: usize,
    ) -> Vec<Result<Reply, Failure>> {
        let (count, lane, mut requests) = (requests.len(), reservation.lane, requests.into_iter());
        let mut parts = FuturesOrdered::new();
        while requests.len() > 0 {
            parts.push_back(lane.send_all(requests.by_ref().take(part).collect()));
        }
        let mut replies = Vec::with_capacity(count);
        let receive = async {
            while let Some(part) = parts.next().await {
                let now = Instant::now();
                replies.extend(part.into_iter().map(|reply| self.stamp(reply, now)));
            }
        };
        if let Err(failure) = self.exchange(reservation, receive).await {
            replies.resize(count, Err(failure));
        }
        replies
    }

    /// Reads keys with as few `MGET`s as will do, because fred's work for each command is most of
    /// what a hit costs. `None` if that is refused, as an ACL or a proxy that shards may do.
    pub(super) async fn mget(
        &self,
        reservation: Reservation<'_>,
        keys: Vec<Bytes>,
        per_reply: usize,
    ) -> Option<Vec<Result<Reply, Failure>>> {
        // fred takes a reply of three or four items for pub/sub if the first is a word such as
        // `message`, which another program could have left under an entry's name.
        let padded = |count| if let 3 | 4 = count { 5 } else { count };
        let request = |keys: &[Bytes]| {
            let args = (0..padded(keys.len())).map(|at| keys[at % keys.len()].clone()).collect();
            Request { name: "MGET", args }
        };
        let requests = keys.chunks(per_reply).map(request).collect();
        let replies = self.call_all(reservation, requests, 1).await;
        let mut all = Vec::with_capacity(keys.len());
        for (count, reply) in keys.chunks(per_reply).map(<[_]>::len).zip(replies) {
            match reply {
                Ok(Reply { value: Value::Array(values), now_ms })
                    if values.len() == padded(count) =>
                {
                    all.extend(
                        values.into_iter().take(count).map(|value| Ok(Reply { value, now_ms })),
                    );
                }
                Err(failure) if !failure.is_refusal() => all.extend(vec![Err(failure); count]),
                _ => {
                    self.takes_mget.store(false, Relaxed);
                    return None;
                }
            }
        }
        Some(all)
    }

    pub(super) fn takes_mget(&self) -> bool {
        self.takes_mget.load(Relaxed)
    }

    async fn exchange<T>(
        &self,
        reservation: Reservation<'_>,
        reply: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let is_read = std::ptr::eq(reservation.lane, &self.reads);
        tokio::select! {
            biased;
            reply = reservation.permit.occupy(reply) => Ok(reply),
            () = self.time_out(reservation.lane, reservation.issued) => Err(Failure::Timeout),
            // Otherwise a read whose own command has timed out could wait for another's as well.
            () = self.reads.fall_silent(), if is_read => Err(Failure::Timeout),
        }
    }

    /// Returns when a command that has just been sent has timed out.
    async fn time_out(&self, lane: &Lane, issued: Instant) {
        let (limit, sent) = (self.command_timeout, Instant::now());
        let mut stopwatch = Stopwatch::start(lane, limit);
        let mut left = limit.saturating_sub(sent - issued);
        while stopwatch.silence() < limit {
            let until_silent = limit - stopwatch.silence();
            stopwatch
                .step(if left.is_zero() { until_silent } else { until_silent.min(left) })
                .await;
            left = limit.saturating_sub(issued.elapsed());
            if left.is_zero() && self.reads.is_slow() && self.writes.is_slow() {
                break;
            }
            if stopwatch.waited() > 2 * self.round_trip() {
                self.reads.ask_for_ping(sent);
                self.writes.ask_for_ping(sent);
            }
        }
        lane.mark_silent();
        // That ping has not returned either, so it is not only writes that the server leaves waiting.
        if self.reads.last_heard() <= sent {
            self.reads.mark_silent();
        }
    }

    fn stamp(&self, reply: Result<Value, Failure>, now: Instant) -> Result<Reply, Failure> {
        let value = reply.inspect_err(|failure| {
            if failure.is_out_of_service() {
                self.close(failure.clone());
            } else if failure.refuses_writes() {
                self.server.set_refusal(Some(failure));
            }
        })?;

        Ok(Reply { value, now_ms: self.server.clock_ms(now) })
    }

    /// Says whether the script's source is due, which the caller then sends. Without this, every
    /// command of a burst would get `NOSCRIPT` before the first of them had its second turn.
    pub(super) fn source_is_due(&self, digest: &'static str, at_first: bool) -> bool {
        self.lacks_script.lock().insert(digest, false).unwrap_or(at_first)
    }

    pub(super) fn note_missing_script(&self, digest: &'static str) {
        self.lacks_script.lock().insert(digest, true);
    }

    pub(super) fn takes_writes(&self) -> bool {
        !self.server.refuses_writes() && !self.writes.is_silent()
    }

    /// A pause of writes counts only once it is longer than a planned failover takes.
    pub(super) fn keeps_refusing_writes(&self) -> bool {
        self.server.refuses_writes()
            || self.writes.is_silent() && self.writes.last_heard().elapsed() > LONGEST_WRITE_PAUSE
    }

    /// The quicker of the two connections' last pings, since one may have queued.
    pub(super) fn round_trip(&self) -> Duration {
        self.reads.round_trip().min(self.writes.round_trip())
    }

    pub(super) fn is_open(&self) -> bool {
        self.reads.connection().is_open() && self.writes.connection().is_open()
    }

    pub(super) async fn ended(&self) {
        self.reads.connection().ended().await;
    }

    pub(super) fn close(&self, cause: Failure) {
        self.reads.close(cause.clone());
        self.writes.close(cause);
    }

    pub(super) fn reads(&self) -> &Lane {
        &self.reads
    }

    pub(super) fn writes(&self) -> &Lane {
        &self.writes
    }

    pub(super) fn server(&self) -> &Server {
        &self.server
    }
}
