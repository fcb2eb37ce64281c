//! One instance: a process with a client, which works until its standard input is closed and
//! writes its part of the history to its standard output.

mod keyspaces;
mod operations;
mod tap;
mod wire;

use std::io::{self, BufWriter, Stdout, Write as _};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use seawall::Client;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::keyspaces::Keyspaces;
use self::operations::Operator;
use self::wire::Wire;
use crate::clock::Clock;
use crate::history::{Event, Instance, Life, Pulse, RESIDENTS, Refusal};
use crate::origin::Origin;
use crate::plan::{COMMAND_TIMEOUT, NAMESPACE};

const PULSE_EVERY: Duration = Duration::from_millis(100);
/// A keyspace's statistics cost far more than the client's health.
const PULSES_PER_STATS: u64 = 10;
const RECOVERY: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) instance: Instance,
    pub(crate) seed: u64,
    pub(crate) clock: Clock,
    pub(crate) origin: PathBuf,
    pub(crate) url: String,
    /// Each server, sentinels last, and this instance's link to it.
    pub(crate) links: Vec<(SocketAddr, SocketAddr)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    ReadsAndWrites,
    /// It has no keyspaces, and must learn of the filter and the hot copies from Redis.
    Writes,
    Reads,
}

/// What an instance's operations and loaders share.
struct Context {
    instance: Instance,
    seed: u64,
    clock: Clock,
    origin: Origin,
    log: Mutex<BufWriter<Stdout>>,
}

impl Context {
    fn record(&self, event: Event) {
        let line = serde_json::to_string(&event).expect("an event is plain data");
        writeln!(self.log.lock(), "{line}").expect("the history can be written");
    }

    /// A generator of its own for each instance and purpose.
    fn rng(&self, purpose: u64) -> Rng {
        Rng::with_seed(self.seed ^ (u64::from(self.instance) + 1) << 40 ^ purpose << 32).fork()
    }
}

pub(crate) async fn work(orders: Orders) -> Result<()> {
    let Orders { instance, seed, clock, .. } = orders;
    let started = clock.now();
    let role = match instance {
        0 => Role::Writes,
        1..RESIDENTS => Role::ReadsAndWrites,
        _ => Role::Reads,
    };
    let origin = Origin::open(&orders.origin, clock)?;
    let log = Mutex::new(BufWriter::new(io::stdout()));
    let context = Arc::new(Context { instance, seed, clock, origin, log });
    let wire = Wire::start(&orders.links, clock).await?;
    let client = Client::builder(NAMESPACE)
        .redis(wire.url(&orders.url))
        .connect_timeout(COMMAND_TIMEOUT)
        .command_timeout(COMMAND_TIMEOUT)
        .build()
        .await?;
    wire.tap().attach(client.clone());
    let keyspaces = (role != Role::Writes).then(|| Keyspaces::build(&client, &context));
    let operator = Arc::new(Operator { context, client, keyspaces: keyspaces.transpose()?, role });

    let stop = CancellationToken::new();
    let closing = stop.clone().drop_guard();
    // Not tokio's stdin, whose blocked read would keep a failed instance from exiting.
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), drop(closing)));

    pulse(&operator, &wire);
    let done = CancellationToken::new();
    let pulses = tokio::spawn(keep_pulsing(operator.clone(), wire.clone(), done.clone()));
    try_join_all((0..role.lanes()).map(|lane| operator.run(lane, &stop))).await?;

    let mut never_recovered = false;
    if role != Role::Reads {
        never_recovered = timeout(RECOVERY, recover(&operator, &wire)).await.is_err();
        operator.read_everything().await;
    }
    done.cancel();
    pulses.await?;
    operator.client.shutdown().await;
    let context = &operator.context;
    context.record(Event::Life(Life { instance, span: clock.span_from(started), never_recovered }));
    Ok(context.log.lock().flush()?)
}

/// Waits until the instance is healthy, and has heard all that was published up to then.
async fn recover(operator: &Operator, wire: &Wire) {
    while !operator.client.health().is_healthy() {
        // A breaker closes only when a load succeeds.
        operator.read_everything().await;
        sleep(PULSE_EVERY * 2).await;
    }
    let healthy = operator.context.clock.now();
    while pulse(operator, wire).heard < healthy {
        sleep(PULSE_EVERY).await;
    }
}

async fn keep_pulsing(operator: Arc<Operator>, wire: Arc<Wire>, done: CancellationToken) {
    let Context { instance, clock, .. } = *operator.context;
    let (mut refused, mut counted_at) = (0, clock.now());
    while !done.is_cancelled() {
        for _ in 0..PULSES_PER_STATS {
            if done.run_until_cancelled(sleep(PULSE_EVERY)).await.is_none() {
                break;
            }
            pulse(&operator, &wire);
        }
        let count = operator.keyspaces.as_ref().map_or(0, Keyspaces::refused_loads);
        let span = clock.span_from(counted_at);
        if count > refused {
            operator.context.record(Event::Refusal(Refusal { instance, span }));
        }
        (refused, counted_at) = (count, span.end);
    }
}

fn pulse(operator: &Operator, wire: &Wire) -> Pulse {
    let (context, health) = (&operator.context, operator.client.health());
    let nodes = &health.nodes;
    // While it knows no primary, the client lists the addresses of its URL.
    let known = nodes.iter().filter(|_| nodes.iter().any(|node| node.reachable));
    let pulse = Pulse {
        instance: context.instance,
        at: context.clock.now(),
        primaries: known.filter_map(|node| wire.server_at(&node.address)).map(|n| 1 << n).sum(),
        reaches_all: nodes.iter().all(|node| node.reachable),
        round_trip: nodes.iter().filter_map(|node| node.round_trip).max().unwrap_or_default(),
        subscribed: health.subscription_problem.is_none(),
        gaps: health.gaps,
        heard: wire.tap().heard(health.notices),
        queued: health.queued_writes,
    };
    context.record(Event::Pulse(pulse.clone()));
    pulse
}
