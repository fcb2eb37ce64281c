//! What all nodes of a deployment share, and whom they report to.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, Network, Slots};

/// Hears what the transport learns. Its methods must not block.
pub trait Observer: Send + Sync + 'static {
    /// Commands are about to go to a server that may lack writes which its predecessor confirmed.
    /// None is sent to it until this returns. One change may be reported more than once.
    fn server_changed(&self, slots: &Slots);

    /// A command, or several at once (`"MGET"` or `"PIPELINE"`), that was sent for callers has ended.
    fn call_ended(
        &self,
        operation: &'static str,
        address: &str,
        elapsed: Duration,
        failure: Option<&Failure>,
    );
}

pub(super) struct Context {
    pub(super) network: Arc<dyn Network>,
    pub(super) command_timeout: Duration,
    pub(super) database: u32,
    pub(super) cluster: bool,
    /// See [`ConnectSettings::probe_prefix`](super::ConnectSettings::probe_prefix).
    pub(super) probe_prefix: String,
    pub(super) observer: Arc<dyn Observer>,
    /// Every task runs here, and not on the runtime of whoever happens to start it, which may end.
    pub(super) runtime: Handle,
    /// See [`ConnectSettings::epoch`](super::ConnectSettings::epoch).
    pub(super) epoch: Instant,
    /// Signalled when a link comes or goes, and when the routes change.
    pub(super) changes: Notify,
    /// Signalled when the routes may be out of date.
    pub(super) refresh_due: Notify,
    pub(super) closed: CancellationToken,
}

impl Context {
    /// Runs a task until the deployment is closed.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}
