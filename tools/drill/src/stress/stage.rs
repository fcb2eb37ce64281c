//! A stress case's server, origin and instances, and the steps that the cases share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use seawall_tests::Server;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::cache::{Cache, Kind, Origin};

/// A client notices a new server, and begins its replay, within this.
const NOTICED_WITHIN: Duration = Duration::from_secs(2);
const SETTLED_WITHIN: Duration = Duration::from_secs(300);
/// A batch so small strains nothing.
const BATCH_BYTES: usize = 50_000;

pub(super) struct Stage {
    kind: Kind,
    size: f64,
    redis: Server,
    origin: Arc<Origin>,
    instances: Vec<Cache>,
}

impl Stage {
    pub(super) async fn start(kind: Kind, size: f64) -> Self {
        let redis = Server::start().await;
        Self { kind, size, redis, origin: Arc::default(), instances: Vec::new() }
    }

    /// A number of the case at its normal size, scaled.
    pub(super) fn sized(&self, number: u64) -> u64 {
        (number as f64 * self.size).ceil() as u64
    }

    pub(super) fn redis(&self) -> &Server {
        &self.redis
    }

    /// Before any instance is started.
    pub(super) fn set_origin(&mut self, origin: Origin) {
        self.origin = Arc::new(origin);
    }

    /// Before any instance is started.
    pub(super) async fn keep_an_append_only_file(&mut self) {
        self.redis = Server::builder().config("appendonly yes").start().await;
    }

    pub(super) async fn instance(&mut self) -> Result<Cache> {
        self.instance_at(&self.redis.url()).await
    }

    pub(super) async fn instance_at(&mut self, url: &str) -> Result<Cache> {
        let instance = Cache::start(self.kind, url, self.origin.clone()).await?;
        Ok(self.instances.push_mut(instance).clone())
    }

    /// The keys that have been loaded since the last call.
    pub(super) fn take_loads(&self) -> usize {
        self.origin.loads.swap(0, Relaxed)
    }

    /// Has every instance read the ids below `keys`, a few at a time, and then takes the loads.
    pub(super) async fn read_all(&self, keys: u64) -> Result<usize> {
        let batch = BATCH_BYTES.div_ceil(self.origin.value_bytes);
        for instance in &self.instances {
            for first in (0..keys).step_by(batch) {
                let failed = instance.clone().read(first..keys.min(first + batch as u64)).await;
                ensure!(failed == 0, "{failed} reads failed while nothing was wrong");
            }
        }
        // seawall answers before it stores.
        sleep(Duration::from_millis(200)).await;
        Ok(self.take_loads())
    }

    /// Has Redis write its files and exit, and starts it from them after `downtime`.
    pub(super) async fn restart(&self, downtime: Duration) {
        // The only reply is the end of the connection.
        let _ = self.redis.try_command(["SHUTDOWN"]).await;
        sleep(downtime).await;
        self.redis.restart_from_snapshot().await;
    }

    /// Waits until every replay is over.
    pub(super) async fn settle(&self) -> Result<()> {
        let deadline = Instant::now() + SETTLED_WITHIN;
        sleep(NOTICED_WITHIN).await;
        while !self.instances.iter().all(Cache::is_settled) {
            ensure!(Instant::now() < deadline, "an instance did not recover in {SETTLED_WITHIN:?}");
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Stops the instances. The server keeps what they have stored.
    pub(super) async fn close(&mut self) -> Result<()> {
        try_join_all(self.instances.drain(..).map(Cache::close)).await.map(drop)
    }
}

/// Starts `call(0)`, `call(1)` and so on at an even rate, however long each takes.
pub(super) async fn steadily<F: Future<Output: Send> + Send + 'static>(
    per_second: u64,
    seconds: u64,
    mut call: impl FnMut(u64) -> F,
) -> Vec<F::Output> {
    let (start, mut running, mut outputs) = (Instant::now(), JoinSet::new(), Vec::new());
    for number in 0..per_second * seconds {
        let due = start + Duration::from_secs_f64(number as f64 / per_second as f64);
        if due > Instant::now() {
            sleep_until(due).await;
        }
        running.spawn(call(number));
        while let Some(output) = running.try_join_next() {
            outputs.push(output.expect("a call does not panic"));
        }
    }
    outputs.extend(running.join_all().await);
    outputs
}
