use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use seawall_policy::Moment;
use tokio::time::Instant;

/// How long the processor's counter is believed before the system's clock is asked again.
const BELIEVED_FOR_NANOS: u64 = 10_000_000;

/// The monotonic clock that ages entries.
///
/// `Instant::now` would be half the cost of a hit, so it reads the processor's counter. That can
/// jump or start again from zero, as after some suspends, so it only fills the short time from one
/// look at the system's clock to the next.
#[derive(Clone, Debug)]
pub(crate) struct Clock {
    counter: quanta::Clock,
    readings: Arc<Readings>,
    /// In the simulator, the start on tokio's clock, which then replaces the processor's, and the speed beside it.
    simulated: Option<(Instant, f64)>,
    /// A test can advance it.
    can_jump: bool,
}

/// In nanoseconds.
#[derive(Debug)]
struct Readings {
    began: std::time::Instant,
    /// The time since `began` at the last look.
    looked_at: AtomicU64,
    /// That, less the counter at the same moment.
    offset: AtomicU64,
    /// What `began` is as a moment. Only a test clock changes it.
    start: AtomicU64,
}

impl Clock {
    pub(crate) fn system() -> Self {
        let counter = quanta::Clock::new();
        let (began, start) = (std::time::Instant::now(), Moment::START.0.into());
        let offset = counter.delta_as_nanos(0, counter.raw()).wrapping_neg().into();
        let readings = Arc::new(Readings { began, looked_at: 0.into(), offset, start });
        Self { counter, readings, simulated: None, can_jump: false }
    }

    #[cfg(feature = "__simulation")]
    pub(crate) fn simulated(speed: f64) -> Self {
        Self { simulated: Some((Instant::now(), speed)), ..Self::system() }
    }

    pub(super) fn can_jump(&self) -> bool {
        self.can_jump
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulated.is_some()
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        if let Some((start, speed)) = self.simulated.filter(|_| cfg!(feature = "__simulation")) {
            return Moment::START + start.elapsed().mul_f64(speed);
        }
        self.at(self.counter.delta_as_nanos(0, self.counter.raw()))
    }

    /// The present moment, given what the counter has just said.
    #[inline]
    fn at(&self, counted: u64) -> Moment {
        let Readings { looked_at, offset, start, .. } = &*self.readings;
        let mut elapsed = counted.wrapping_add(offset.load(Relaxed));
        // A time before the last look wraps round to a large one. This also covers two threads that
        // look at once: whichever of their numbers is read, a time that passes is nearly right.
        if elapsed.wrapping_sub(looked_at.load(Relaxed)) >= BELIEVED_FOR_NANOS {
            elapsed = self.look(counted);
        }
        Moment(start.load(Relaxed).saturating_add(elapsed))
    }

    #[cold]
    fn look(&self, counted: u64) -> u64 {
        let elapsed = self.readings.began.elapsed().as_nanos() as u64;
        self.readings.offset.store(elapsed.wrapping_sub(counted), Relaxed);
        self.readings.looked_at.store(elapsed, Relaxed);
        elapsed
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
        Self(Clock { can_jump: true, ..Clock::system() })
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: std::time::Duration) {
        let later = |start| Some((Moment(start) + by).0.min(u64::MAX / 4 * 3));
        // The closure never declines.
        let _ = self.0.readings.start.fetch_update(Relaxed, Relaxed, later);
    }
}

#[cfg(feature = "test-util")]
impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_goes_on_whatever_the_counter_does() {
        let (day, pause) = (86_400_000_000_000, Duration::from_millis(20));
        let (began, clock) = (std::time::Instant::now(), Clock::system());
        let mut before = clock.at(2 * day);
        for counted in [day, 0, pause.as_nanos() as u64, 9 * day] {
            std::thread::sleep(pause);
            let now = clock.at(counted);
            assert!((pause..=began.elapsed()).contains(&now.since(before)));
            before = now;
        }
    }
}
