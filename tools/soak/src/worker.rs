//! One instance: a process with a client, which works until its standard input is closed and
//! writes its part of the history to its standard output.
//!
//! Any input kills it. A signal would also lose the end of its history, so its runtime is dropped
//! instead. No task runs again, and the client's connections, which pass through tasks, are cut.

mod wire;

use std::io::{self, BufWriter, Read as _, Stdout, Write as _};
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
use tokio::runtime::Runtime;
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

pub(crate) fn work(orders: Orders, runtime: Runtime) -> Result<()> {
    let Orders { assignment, clock, .. } = orders;
    let origin = Origin::open(&orders.origin, clock, &assignment.plan)?;

    let wire = runtime.block_on(Wire::start(&orders.links))?;
    let client = Client::builder(NAMESPACE).redis(wire.url(&orders.url));
    let log = Mutex::new(BufWriter::new(io::stdout()));
    let process = Arc::new(Process { clock, origin, wire, log });

    let (stop, kill) = (CancellationToken::new(), CancellationToken::new());
    let (on_end, on_input) = (stop.clone(), kill.clone());
    // Not tokio's stdin, whose blocked read would keep a failed instance from exiting.
    std::thread::spawn(move || match io::stdin().read_exact(&mut [0]) {
        Ok(()) => on_input.cancel(),
        Err(_) => on_end.cancel(),
    });

    let working = workload::work(assignment, process.clone(), client, stop);
    runtime.block_on(kill.run_until_cancelled(working)).transpose()?;
    drop(runtime);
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
