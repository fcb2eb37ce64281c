use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use seawall_policy::Moment;
use tokio::time::Instant;

/// The monotonic clock that ages entries. It reads the processor's counter where that is
/// dependable, because `Instant::now` would be half the cost of a hit.
#[derive(Clone, Debug)]
pub(crate) struct Clock {
    source: quanta::Clock,
    origin: u64,
    /// What `origin` is as a moment. Only a test clock changes it.
    start: Arc<AtomicU64>,
    /// In the simulator, the start on tokio's clock, which then replaces the processor's.
    simulated: Option<Instant>,
}

impl Clock {
    pub(crate) fn system() -> Self {
        let (source, start) = (quanta::Clock::new(), Arc::new(Moment::START.0.into()));
        Self { origin: source.raw(), source, start, simulated: None }
    }

    #[cfg(feature = "__simulation")]
    pub(crate) fn simulated() -> Self {
        Self { simulated: Some(Instant::now()), ..Self::system() }
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulated.is_some()
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        if let Some(start) = self.simulated.filter(|_| cfg!(feature = "__simulation")) {
            return Moment::START + start.elapsed();
        }
        let elapsed = self.source.delta_as_nanos(self.origin, self.source.raw());
        Moment(self.start.load(Relaxed).saturating_add(elapsed))
    }

    pub(crate) fn moment_of(&self, instant: Instant) -> Moment {
        self.now() + instant.saturating_duration_since(Instant::now())
    }
}

/// A clock that a test can move forward, for [`ClientBuilder::clock`](crate::ClientBuilder::clock).
///
/// It runs like the real one, and ages cached values. Timeouts follow tokio's time.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
/// let clock = seawall::TestClock::new();
/// let client = seawall::Client::builder("shop").clock(&clock).build().await?;
/// let prices = client.keyspace::<u64, u32>("price").ttl(Duration::from_secs(60)).build()?;
/// prices.set(&1, 999).await?;
/// clock.advance(Duration::from_secs(61));
/// assert!(prices.peek(&1).await?.is_none());
/// # Ok(()) }
/// ```
#[cfg(feature = "test-util")]
#[derive(Clone, Debug)]
pub struct TestClock(pub(crate) Clock);

#[cfg(feature = "test-util")]
impl TestClock {
    /// A clock that has not been moved yet.
    pub fn new() -> Self {
        Self(Clock::system())
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: std::time::Duration) {
        let later = |start| Some((Moment(start) + by).0.min(u64::MAX / 4 * 3));
        // The closure never declines.
        let _ = self.0.start.fetch_update(Relaxed, Relaxed, later);
    }
}

#[cfg(feature = "test-util")]
impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}
