//! What an instance's operations and loaders share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::history::{Commit, Event, Instance, Role};
use crate::plan::{Key, Plan};
use crate::time::{Span, Time};

/// The clock, the origin and the history, which are files in the soak and memory in the simulator.
pub trait Environment: Send + Sync {
    /// The time on the one clock of all instances.
    fn now(&self) -> Time;

    /// Adds to the history.
    fn record(&self, event: Event);

    /// Makes a row's next version in the origin. With `exists`, it also creates or deletes the row.
    fn commit(&self, key: Key, exists: Option<bool>) -> io::Result<Commit>;

    /// The versions of those rows that exist, as they were at most `lag` ago. It fails while the
    /// origin is down.
    fn select(&self, keys: &[Key], lag: Duration) -> io::Result<Vec<(Key, u64)>>;

    /// The number of the Redis server that the client knows by this address.
    fn server_at(&self, address: &str) -> Option<usize>;
}

/// Which instance of which run to be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// The run's plan.
    pub plan: Plan,
    /// The run's seed.
    pub seed: u64,
    /// The instance's number.
    pub instance: Instance,
    /// What it does.
    pub role: Role,
    /// See [`Life::links`](crate::history::Life::links).
    pub links: u32,
}

pub(super) struct Context {
    assignment: Assignment,
    environment: Arc<dyn Environment>,
}

impl Context {
    pub(super) fn new(assignment: Assignment, environment: Arc<dyn Environment>) -> Self {
        Self { assignment, environment }
    }

    pub(super) fn environment(&self) -> &dyn Environment {
        &*self.environment
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.assignment.plan
    }

    pub(super) fn instance(&self) -> Instance {
        self.assignment.instance
    }

    pub(super) fn role(&self) -> Role {
        self.assignment.role
    }

    pub(super) fn links(&self) -> u32 {
        self.assignment.links
    }

    pub(super) fn now(&self) -> Time {
        self.environment.now()
    }

    pub(super) fn span_from(&self, start: Time) -> Span {
        Span { start, end: self.now() }
    }

    pub(super) fn record(&self, event: Event) {
        self.environment.record(event);
    }

    /// A generator of its own for each instance and purpose.
    pub(super) fn rng(&self, purpose: u64) -> Rng {
        self.shared_rng((u64::from(self.instance()) + 1) << 40 ^ purpose << 28)
    }

    /// A generator that is the same on every instance.
    pub(super) fn shared_rng(&self, purpose: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.assignment.seed).u64(..) ^ purpose).fork()
    }
}

/// A whole number of milliseconds below `longest`, or zero.
pub(super) fn up_to(longest: Duration, rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(..(longest.as_millis() as u64).max(1)))
}
