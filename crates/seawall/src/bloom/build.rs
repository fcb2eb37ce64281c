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
use seawall_l2_redis::{Begun, Build, L2, LiveFilter};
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

/// Stops collecting this instance's writes when the build ends, however it does.
struct Collecting<'a>(&'a Bloom);

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        self.0.bitmaps.write().next = None;
    }
}

impl Bloom {
    /// The shape for the next build: as configured, or with room to grow if that is too small.
    fn shape_for(&self, keys: u64) -> Option<Shape> {
        let shape = |capacity| Shape::for_capacity(capacity, self.error_rate).ok();
        let roomy =
            (keys > self.capacity).then(|| shape(keys.saturating_mul(2)).or_else(|| shape(keys)));
        roomy.flatten().or_else(|| shape(self.capacity))
    }

    fn is_due(&self, live: LiveFilter) -> bool {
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
        let live = self.inspect_filter(bloom).await;
        self.build(bloom, live, keys, WAIT_TO_BEGIN).await
    }

    async fn build<S, E>(
        &self,
        bloom: &Bloom,
        live: Option<LiveFilter>,
        keys: impl FnOnce() -> S + Send,
        patience: Duration,
    ) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        let known =
            live.map(|live| live.keys).or(bloom.bitmaps.read().live.as_ref().map(|it| it.keys));
        let shape = bloom.shape_for(known.unwrap_or_default());
        let shape = shape.ok_or_else(|| Error::setting("bloom", "is too large"))?;
        let shared = match &self.hub.l2 {
            Some(l2) => Some(self.begin_build(l2, shape, patience).await?),
            None => None,
        };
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

    async fn begin_build<'a>(
        &'a self,
        l2: &'a L2,
        shape: Shape,
        patience: Duration,
    ) -> Result<Build<'a>, Error> {
        let deadline = Instant::now() + patience;
        loop {
            match l2.filter_begin(&self.space.shelf, shape).await.map_err(Error::redis)? {
                Begun::Yes(build) => return Ok(build),
                _ if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                Begun::Taken | Begun::TooEarly => {
                    return Err(Error::new(
                        ErrorKind::Busy,
                        "another instance is building the filter",
                    ));
                }
            }
        }
    }

    /// Builds from `all_keys` if the filter needs it and nobody else is building.
    async fn build_if_due(&self) -> Result<(), Error> {
        let (Some(bloom), Some(all_keys)) = (&self.bloom, &self.functions.all_keys) else {
            return Ok(());
        };
        let Ok(_alone) = bloom.building.try_lock() else { return Ok(()) };
        let live = self.inspect_filter(bloom).await;
        if bloom.state() == FilterState::Unreachable || live.is_some_and(|live| !bloom.is_due(live))
        {
            return Ok(());
        }
        match AssertUnwindSafe(self.build(bloom, live, all_keys, Duration::ZERO))
            .catch_unwind()
            .await
        {
            Ok(Err(error)) if error.kind() != ErrorKind::Busy => Err(error),
            Ok(_) => Ok(()),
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
            && let Ok(false) = shared.renew().await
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
            Err(error) => {
                tracing::warn!(keyspace = core.name, %error, "the Bloom filter could not be built");
                LONGEST_PAUSE.min(pause * 2)
            }
        };
        drop(core);
        sleep(pause).await;
    }
}
