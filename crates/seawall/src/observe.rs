//! How a client is watched: counters, spans, metrics, health and the diagnosis.
//!
//! The rest of the crate counts and reports here. Nothing here reaches back into it: the metrics
//! and the diagnosis read plain snapshots.

mod counters;
pub(crate) mod diagnosis;
mod followers;
pub(crate) mod health;
#[cfg(feature = "opentelemetry-0-33")]
mod metrics;
mod spans;
pub(crate) mod stats;

use std::sync::Arc;
use std::time::Duration;

use seawall_policy::Purpose;

pub(crate) use self::counters::{Count, Counters, Ending, ShadowResult, Verdict};
pub(crate) use self::followers::KnownFollowers;
#[cfg(feature = "opentelemetry-0-33")]
pub(crate) use self::metrics::exporter_0_33;
pub(crate) use self::spans::Spans;
use crate::backend::CallFailure;
use crate::{Health, KeyspaceDiagnosis, KeyspaceHealth, Stats};

pub(crate) struct ClientSnapshot {
    #[cfg_attr(not(feature = "opentelemetry-0-33"), expect(dead_code, reason = "for metrics"))]
    pub(crate) health: Health,
    pub(crate) keyspaces: Vec<KeyspaceSnapshot>,
}

#[cfg_attr(not(feature = "opentelemetry-0-33"), expect(dead_code, reason = "most is for metrics"))]
pub(crate) struct KeyspaceSnapshot {
    pub(crate) health: KeyspaceHealth,
    pub(crate) stats: Stats,
    pub(crate) counters: Arc<Counters>,
    pub(crate) diagnosis: KeyspaceDiagnosis,
}

/// Gives `None` once the client is gone. A meter never lets go of it, so it holds the client weakly.
pub(crate) type TakeSnapshot = Arc<dyn Fn() -> Option<ClientSnapshot> + Send + Sync>;

/// Makes the recorder of a client with this namespace.
pub(crate) type Exporter = Box<dyn FnOnce(&str) -> Arc<dyn Recorder> + Send + Sync>;

/// Reports a client's counters, and takes the durations, which do not fit in a counter.
pub(crate) trait Recorder: Send + Sync {
    /// Called once, when the client has started.
    fn observe(&self, snapshot: TakeSnapshot);

    fn load(&self, keyspace: &str, purpose: Purpose, ending: Ending, took: Duration);

    /// A write has waited this long for the other instances.
    fn write_wait(&self, took: Duration);

    fn redis_call(
        &self,
        name: &'static str,
        address: &str,
        took: Duration,
        failure: Option<&CallFailure>,
    );
}
