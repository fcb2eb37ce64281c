//! One instance: a process with a client, which works until its standard input is closed and
//! writes its part of the history to its standard output.

mod wire;

use std::io::{self, BufWriter, Stdout, Write as _};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use seawall::Client;
use seawall_checker::history::{Commit, Event};
use seawall_checker::plan::{Key, NAMESPACE};
use seawall_checker::time::Time;
use seawall_checker::workload::{self, Assignment, Environment};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use self::wire::Wire;
use crate::clock::Clock;
use crate::origin::Origin;

#[derive(Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) assignment: Assignment,
    pub(crate) clock: Clock,
    pub(crate) origin: PathBuf,
    pub(crate) url: String,
    /// Each server, sentinels last, and this instance's link to it.
    pub(crate) links: Vec<(SocketAddr, SocketAddr)>,
}

pub(crate) async fn work(orders: Orders) -> Result<()> {
    let Orders { assignment, clock, .. } = orders;
    let origin = Origin::open(&orders.origin, clock, &assignment.plan)?;

    let wire = Wire::start(&orders.links).await?;
    let client = Client::builder(NAMESPACE).redis(wire.url(&orders.url));
    let log = Mutex::new(BufWriter::new(io::stdout()));
    let process = Arc::new(Process { clock, origin, wire, log });

    let stop = CancellationToken::new();
    let closing = stop.clone().drop_guard();
    // Not tokio's stdin, whose blocked read would keep a failed instance from exiting.
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), drop(closing)));

    workload::work(assignment, process.clone(), client, stop).await?;
    Ok(process.log.lock().flush()?)
}

struct Process {
    clock: Clock,
    origin: Origin,
    wire: Arc<Wire>,
    log: Mutex<BufWriter<Stdout>>,
}

impl Environment for Process {
    fn now(&self) -> Time {
        self.clock.now()
    }

    fn record(&self, event: Event) {
        let line = serde_json::to_string(&event).expect("an event is plain data");
        writeln!(self.log.lock(), "{line}").expect("the history can be written");
    }

    fn commit(&self, key: Key, exists: Option<bool>) -> io::Result<Commit> {
        self.origin.commit(key, exists)
    }

    /// The file has no replica, so no read lags.
    fn select(&self, keys: &[Key], _lag: Duration) -> io::Result<Vec<(Key, u64)>> {
        self.origin.select(keys)
    }

    fn server_at(&self, address: &str) -> Option<usize> {
        self.wire.server_at(address)
    }
}
