//! Building the filter beside the live one.
//!
//! The keys are listed only after every write has begun to reach the new filter too. A row is so
//! either committed before the listing starts, and in it, or written afterwards, and added.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Weak;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use seawall_l2_redis::{Begun, Build, LiveFilter};
use seawall_policy::{Bitmap, Shape};
use tokio::time::{Instant, sleep};

use super::{Bloom, Copy, WATCH_EVERY};
use crate::error::BoxError;
use crate::key::id_of;
use crate::keyspace::Core;
use crate::{Error, ErrorKind, FilterState, Key, Value};

/// Longer than both the notice that writers get and the lease of a builder that has died.
const WAIT_TO_BEGIN: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A listing that brings no key for this long has failed.
const STALLED_AFTER: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most that [`Shape::new`] allows.
const LARGEST_BITS: u64 = 1 << 30;

/// Stops collecting this instance's writes when the build ends, however it does.
struct Collecting<'a>(&'a Bloom);

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        self.0.bitmaps.write().next = None;
    }
}

impl Bloom {
    /// The shape for `keys`: as configured, or if that is too small, with room for twice as many,
    /// up to the largest that there is.
    fn shape_for(&self, keys: u64) -> Option<Shape> {
        let room = if keys > self.capacity { keys.saturating_mul(2) } else { self.capacity };
        let shape = |capacity| Shape::for_capacity(capacity, self.error_rate).ok();
        shape(room).or_else(|| Shape::new(LARGEST_BITS, shape(1)?.hashes()))
    }

    /// The shape for the next build. When the filter is lost, the copy still knows its size.
    fn next_shape(&self, live: Result<LiveFilter, FilterState>) -> Result<Shape, Error> {
        let copied = self.bitmaps.read().live.as_ref().map_or(0, |copy| copy.keys);
        let shape = self.shape_for(live.map_or(copied, |live| live.keys));
        shape.ok_or_else(|| Error::setting("bloom", "is too large"))
    }

    fn is_due(&self, live: Result<LiveFilter, FilterState>) -> bool {
        let Ok(live) = live else { return live != Err(FilterState::Unreachable) };
        let needed = Shape::for_capacity(live.keys, self.error_rate);
        live.age > self.max_age / 2 || needed.is_ok_and(|needed| needed.bits() > live.shape.bits())
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(crate) async fn rebuild_bloom<S, E>(
        &self,
        keys: impl FnOnce() -> S + Send,
    ) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        self.hub.check_open()?;
        let bloom = self.bloom.as_ref().ok_or_else(|| Error::setting("bloom", "is not set"))?;
        let _alone = bloom.building.lock().await;
        let shape = bloom.next_shape(self.live_filter(bloom).await)?;
        let shared = self.begin_build(shape, WAIT_TO_BEGIN).await?;
        self.build(bloom, shape, shared, keys).await
    }

    async fn build<S, E>(
        &self,
        bloom: &Bloom,
        shape: Shape,
        shared: Option<Build<'_>>,
        keys: impl FnOnce() -> S + Send,
    ) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        let _collecting = Collecting(bloom);
        bloom.bitmaps.write().next = Some(Bitmap::new(shape));

        let listed = AtomicU64::new(0);
        let made = async {
            let bitmap = tokio::select! {
                bitmap = list(keys(), shape, &listed) => bitmap?,
                error = oversee(shared.as_ref(), &listed) => return Err(error),
            };
            let Some(shared) = &shared else { return Ok(bitmap) };
            let swapped = shared.swap(&bitmap, listed.load(Relaxed), bloom.max_age * 2).await;
            if swapped.map_err(Error::redis)? { Ok(bitmap) } else { Err(lost()) }
        };
        let made = made.await;
        if let (Err(_), Some(shared)) = (&made, &shared) {
            shared.abandon().await;
        }

        let (mut bitmap, keys) = (made?, listed.into_inner());
        let mut bitmaps = bloom.bitmaps.write();
        bitmaps.next.iter().for_each(|written| bitmap.merge(written));
        let id = shared.as_ref().map_or(0, Build::id);
        bitmaps.live = Some(Copy { id, bitmap, keys, built_at: self.hub.clock.now() });
        drop(bitmaps);
        bloom.set_state(&self.name, FilterState::Ready);
        Ok(keys)
    }

    /// Takes the fleet's one place for a build. Without Redis there is none to take.
    async fn begin_build(
        &self,
        shape: Shape,
        patience: Duration,
    ) -> Result<Option<Build<'_>>, Error> {
        let Some(l2) = &self.hub.l2 else { return Ok(None) };
        let deadline = Instant::now() + patience;
        let obstacle = loop {
            match l2.filters().begin_build(&self.space.shelf, shape).await.map_err(Error::redis)? {
                Begun::Yes(build) => return Ok(Some(build)),
                _ if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                Begun::Taken => break "another instance is building the filter",
                Begun::TooEarly => break "the writers may not know of the filter yet",
            }
        };
        Err(Error::new(ErrorKind::Busy, obstacle))
    }

    /// Builds from `all_keys` if the filter needs it and nobody else is building.
    async fn build_if_due(&self) -> Result<(), Error> {
        let (Some(bloom), Some(all_keys)) = (&self.bloom, &self.functions.all_keys) else {
            return Ok(());
        };
        let Ok(_alone) = bloom.building.try_lock() else { return Ok(()) };
        let live = self.live_filter(bloom).await;
        if !bloom.is_due(live) {
            return Ok(());
        }
        let shape = bloom.next_shape(live)?;
        let shared = self.begin_build(shape, Duration::ZERO).await?;
        // Another instance's build may have ended between the look and the begin.
        if let Some(shared) = &shared
            && !bloom.is_due(self.live_filter(bloom).await)
        {
            shared.abandon().await;
            return Ok(());
        }
        match AssertUnwindSafe(self.build(bloom, shape, shared, all_keys)).catch_unwind().await {
            Ok(built) => built.map(drop),
            Err(_) => Err(Error::new(ErrorKind::Panicked, "`all_keys` panicked")),
        }
    }
}

async fn list<K: Key, E: Into<BoxError>>(
    keys: impl Stream<Item = Result<K, E>>,
    shape: Shape,
    listed: &AtomicU64,
) -> Result<Bitmap, Error> {
    let failed =
        |error: E| Error::caused(ErrorKind::Origin, "listing the keys failed", error.into());
    let (mut keys, mut bitmap) = (pin!(keys.map(|key| key.map_err(failed))), Bitmap::new(shape));
    while let Some(key) = keys.next().await {
        bitmap.insert(&id_of(&key?));
        // A stream that is always ready would otherwise keep the thread, and the renewals, to itself.
        if listed.fetch_add(1, Relaxed) % 1024 == 1023 {
            tokio::task::yield_now().await;
        }
    }
    Ok(bitmap)
}

/// Renews the build while the listing makes progress, and returns when it has failed.
async fn oversee(shared: Option<&Build<'_>>, listed: &AtomicU64) -> Error {
    let mut progress = (0, Instant::now());
    loop {
        sleep(RENEW_EVERY).await;
        if listed.load(Relaxed) > progress.0 {
            progress = (listed.load(Relaxed), Instant::now());
        } else if progress.1.elapsed() > STALLED_AFTER {
            return Error::new(
                ErrorKind::LoadTimeout,
                "listing the keys brought none for five minutes",
            );
        }
        if let Some(shared) = shared
            && let Ok(false) = shared.extend().await
        {
            return lost();
        }
    }
}

fn lost() -> Error {
    Error::new(
        ErrorKind::RedisUnavailable,
        "Redis lost a part of the filter while it was being built",
    )
}

pub(crate) async fn keep_built<K: Key + Clone, V: Value>(weak: Weak<Core<K, V>>) {
    let mut pause = WATCH_EVERY;
    while let Some(core) = weak.upgrade().filter(|core| core.functions.all_keys.is_some()) {
        pause = match core.build_if_due().await {
            Ok(()) => WATCH_EVERY,
            // The other builder may be failing too, and the two must not take turns without pause.
            Err(error) if error.kind() == ErrorKind::Busy => pause,
            Err(error) => {
                tracing::warn!(keyspace = core.name, %error, "the Bloom filter could not be built");
                LONGEST_PAUSE.min(pause * 2)
            }
        };
        drop(core);
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::OriginGuard;

    #[test]
    fn a_filter_grows_up_to_the_limit_and_is_then_left_alone() {
        let guard = OriginGuard::builder().build().unwrap().0;
        let bloom = Bloom::new((1000, 0.001), Duration::MAX, &guard);
        let sized_for = |keys| Shape::for_capacity(keys, 0.001).ok();
        assert_eq!(bloom.shape_for(10), sized_for(1000));
        assert_eq!(bloom.shape_for(1001), sized_for(2002));
        for keys in [50_000_000, 74_000_000, u64::MAX] {
            let shape = bloom.shape_for(keys).unwrap();
            assert_eq!(shape.bytes(), 128 << 20);
            let keys = keys.saturating_add(1000);
            assert!(!bloom.is_due(Ok(LiveFilter { id: 1, shape, keys, age: Duration::ZERO })));
        }
    }
}
