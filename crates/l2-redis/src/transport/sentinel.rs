//! Follows the primary that the sentinels name.
//!
//! Each sentinel is polled by a task of its own, so a frozen one delays nothing. Every failover
//! raises the service's configuration epoch, which tells a newer report from a lagging one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::routes::Router;
use super::{Address, Connection, Failure, Network, Value};

const POLL: Duration = Duration::from_millis(250);

/// How long start-up waits for a newer report once it has one.
const WAIT_FOR_NEWER: Duration = Duration::from_millis(100);

/// Sentinels that are set up afresh count epochs from zero. Their report is taken once the current
/// primary is unreachable and no sentinel has named it for this long.
const EPOCH_RESET: Duration = Duration::from_secs(1);

/// What one sentinel says.
struct Report {
    primary: Address,
    epoch: u64,
}

/// Asks every sentinel once, and leaves tasks to go on asking.
pub(super) async fn start(router: &Arc<Router>, service: String, network: Arc<dyn Network>) {
    let (sender, mut reports) = mpsc::channel(router.seeds.len());
    let (first_sender, mut first_reports) = mpsc::channel(router.seeds.len());
    for address in &router.seeds {
        let sentinel = Sentinel {
            address: address.clone(),
            network: network.clone(),
            service: service.clone(),
            connection: None,
        };
        router.context.spawn(sentinel.poll(router.clone(), first_sender.clone(), sender.clone()));
    }
    drop(first_sender);

    let mut first = first_reports.recv().await;
    while let Ok(Some(report)) = timeout(WAIT_FOR_NEWER, first_reports.recv()).await {
        first = first.into_iter().chain([report]).max_by_key(|report| report.epoch);
    }
    let mut current = CurrentPrimary { report: None, named: Instant::now() };
    let task_router = router.clone();
    let mut apply = move |report| {
        let reachable = task_router.primaries().iter().any(|node| node.link().is_some());
        if let Some(primary) = current.apply(report, reachable, Instant::now()) {
            task_router.move_to(primary);
        }
    };
    first.map(&mut apply);
    router.context.spawn(async move {
        while let Some(report) = reports.recv().await {
            apply(report);
        }
    });
}

/// The report that the routes follow.
struct CurrentPrimary {
    report: Option<Report>,
    /// When a sentinel last named this primary.
    named: Instant,
}

impl CurrentPrimary {
    /// Returns the primary to move to, if this report is reason to.
    fn apply(&mut self, report: Report, reachable: bool, now: Instant) -> Option<&Address> {
        if let Some(current) = &mut self.report {
            if report.primary == current.primary {
                current.epoch = current.epoch.max(report.epoch);
                self.named = now;
                return None;
            }
            if report.epoch <= current.epoch && (reachable || now - self.named < EPOCH_RESET) {
                return None;
            }
        }
        self.named = now;
        Some(&self.report.insert(report).primary)
    }
}

struct Sentinel {
    address: Address,
    network: Arc<dyn Network>,
    service: String,
    connection: Option<Box<dyn Connection>>,
}

impl Sentinel {
    async fn poll(
        mut self,
        router: Arc<Router>,
        first: mpsc::Sender<Report>,
        later: mpsc::Sender<Report>,
    ) {
        let mut listener = first;
        loop {
            let report = self.ask(router.context.command_timeout).await;
            let who = format!("sentinel {} (service `{}`)", self.address, self.service);
            router.note_seed(&self.address, report.as_ref().err().map(|why| why.clone().at(&who)));
            if let Ok(report) = report {
                let _ = listener.send(report).await;
            }
            listener = later.clone();
            sleep(POLL).await;
        }
    }

    async fn ask(&mut self, limit: Duration) -> Result<Report, Failure> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.network.open(&self.address).await?,
        };
        // During a failover MASTER gives the new epoch with the old address. Asking for the
        // address second means that it is never older than the epoch.
        let state = connection.ask("SENTINEL", &["MASTER", &self.service], limit).await?;
        let question = ["GET-MASTER-ADDR-BY-NAME", &self.service];
        let primary = connection.ask("SENTINEL", &question, limit).await?;
        self.connection = Some(connection);
        self.report(&state, &primary).ok_or_else(|| Failure::Lost("it names no primary".into()))
    }

    fn report(&self, state: &Value, primary: &Value) -> Option<Report> {
        let [host, port] = primary.items() else { return None };
        Some(Report {
            primary: self.address.announced(host.text()?, port.number()?)?,
            epoch: state.field("config-epoch")?.number()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(port: u16, epoch: u64) -> Report {
        Report { primary: Address::Tcp { host: "a".into(), port }, epoch }
    }

    #[test]
    fn a_lagging_sentinel_does_not_move_the_client_back() {
        let now = Instant::now();
        let mut current = CurrentPrimary { report: Some(report(1, 0)), named: now };
        assert!(current.apply(report(2, 1), true, now).is_some());
        assert!(current.apply(report(1, 0), false, now).is_none());
        assert!(current.apply(report(1, 0), true, now + EPOCH_RESET).is_none());
        assert!(current.apply(report(2, 1), false, now + EPOCH_RESET).is_none());
        assert!(current.apply(report(1, 0), false, now + EPOCH_RESET).is_none());
    }

    #[test]
    fn sentinels_set_up_afresh_are_followed_once_the_primary_is_gone() {
        let now = Instant::now();
        let mut current = CurrentPrimary { report: Some(report(1, 7)), named: now };
        assert!(current.apply(report(2, 0), false, now + EPOCH_RESET).is_some());
        assert!(current.apply(report(3, 1), true, now + EPOCH_RESET).is_some());
    }
}
