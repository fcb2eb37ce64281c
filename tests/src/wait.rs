//! Waiting for a condition, with a deadline.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// The deadline of every wait whose length is not what a test is about. A busy machine does not reach
/// it, and it is well short of the default `l1_ttl`.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL: Duration = Duration::from_millis(10);

/// Asks `condition` every 10 ms until it holds, and returns how long that took.
///
/// ```
/// # use std::time::Duration;
/// # use seawall_tests::{Origin, eventually};
/// # #[tokio::main] async fn main() {
/// let origin = Origin::new();
/// tokio::spawn(origin.loader()(7));
/// eventually("the row is loaded", Duration::from_secs(5), async || origin.loads() == 1).await;
/// # }
/// ```
///
/// # Panics
///
/// With `description`, when `deadline` passes first, even if `condition` itself hangs.
pub async fn eventually(
    description: &str,
    deadline: Duration,
    mut condition: impl AsyncFnMut() -> bool,
) -> Duration {
    let start = Instant::now();
    let polling = async {
        while !condition().await {
            sleep(POLL).await;
        }
    };
    let outcome = timeout_at(start + deadline, polling).await;
    assert!(outcome.is_ok(), "not within {deadline:?}: {description}");
    start.elapsed()
}

/// The pause in one of the harness's own polling loops. Unlike an async closure, it leaves the
/// enclosing future `Send`.
pub(crate) struct Wait {
    description: &'static str,
    deadline: Instant,
}

impl Wait {
    pub(crate) fn until(description: &'static str) -> Self {
        Self { description, deadline: Instant::now() + PATIENCE }
    }

    pub(crate) async fn pause(&self) {
        assert!(Instant::now() < self.deadline, "not within {PATIENCE:?}: {}", self.description);
        sleep(POLL).await;
    }
}
