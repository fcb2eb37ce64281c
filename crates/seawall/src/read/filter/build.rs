//! Building the filter beside the live one.
//!
//! The keys are listed only after every write has begun to reach the new filter too. A row is
//! therefore either committed before the listing starts, and in it, or written afterwards, and added.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use seawall_l2_redis::{Begun, Build, Flaw, LiveFilter};
use seawall_policy::{Bitmap, Shape};
use tokio::time::{Instant, sleep};

use super::LocalFilter;
use super::local::Built;
use crate::error::BoxError;
use crate::key::id_of;
use crate::read::Context;
use crate::read::functions::AllKeys;
use crate::write::{RecordCache, Writer};
use crate::{Error, ErrorKind, FilterState, Key, ThreadSafe};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Longer than both the notice that writers get and the lease of a builder that has died.
const WAIT_TO_BEGIN: Duration = Duration::from_secs(10);
const EXTEND_EVERY: Duration = Duration::from_secs(1);
/// A listing that brings no key for this long has failed.
const STALLED_AFTER: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct FilterBuilder<K, V> {
    context: Arc<Context<K, V>>,
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalFilter>,
    /// The configured capacity and error rate.
    size: (u64, f64),
    building: tokio::sync::Mutex<()>,
}

impl<K: Key, V: ThreadSafe> FilterBuilder<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalFilter>,
        size: (u64, f64),
    ) -> Self {
        Self { context, writer, record, local, size, building: Default::default() }
    }

    pub(crate) fn local(&self) -> &LocalFilter {
        &self.local
    }

    pub(crate) async fn rebuild<S, E>(&self, keys: impl FnOnce() -> S + Send) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        let _alone = self.building.lock().await;
        let shape = self.next_shape(self.live().await)?;
        self.build(shape, self.begin(shape, WAIT_TO_BEGIN).await?, keys).await
    }

    /// Builds from `all_keys`, if there is that function, whenever the filter needs it.
    pub(crate) async fn keep_built(self: Arc<Self>) {
        let mut pause = WATCH_EVERY;
        while let Some(all_keys) = &self.context.functions.all_keys {
            pause = match self.build_if_due(all_keys).await {
                Ok(()) => WATCH_EVERY,
                // The other builder may be failing too, and the two must not take turns without pause.
                Err(error) if error.kind() == ErrorKind::Busy => pause,
                Err(error) => {
                    let keyspace = &self.context.name;
                    tracing::warn!(keyspace, %error, "the Bloom filter could not be built");
                    LONGEST_PAUSE.min(pause * 2)
                }
            };
            sleep(pause).await;
        }
    }

    /// Keeps the filter's state current, and downloads a filter that another instance has built.
    pub(crate) async fn keep_following(self: Arc<Self>) {
        loop {
            let before = self.local.id_and_keys().map(|(id, _)| id);
            let (live, mut downloaded) = (self.live().await, None);
            if let (Some(l2), Ok(LiveFilter { id, shape, keys, age })) = (self.writer.l2(), live)
                && Some(id) != before
                && let Ok(Some(bitmap)) = l2.filters().download(self.record.names(), shape).await
            {
                downloaded =
                    Some(Built { id, bitmap, keys, built_at: self.context.env.now() - age });
            }
            self.local.follow(before, downloaded, live.err().unwrap_or(FilterState::Ready));
            sleep(WATCH_EVERY).await;
        }
    }

    async fn build_if_due(&self, all_keys: &AllKeys<K>) -> Result<(), Error> {
        let Ok(_alone) = self.building.try_lock() else { return Ok(()) };
        let live = self.live().await;
        if !self.is_due(live) {
            return Ok(());
        }
        let shape = self.next_shape(live)?;
        let shared = self.begin(shape, Duration::ZERO).await?;
        // Another instance's build may have ended between the look and the begin.
        if let Some(shared) = &shared
            && !self.is_due(self.live().await)
        {
            shared.abandon().await;
            return Ok(());
        }
        match AssertUnwindSafe(self.build(shape, shared, all_keys)).catch_unwind().await {
            Ok(built) => built.map(drop),
            Err(_) => Err(Error::new(ErrorKind::Panicked, "`all_keys` panicked")),
        }
    }

    /// Takes the fleet's one place for a build. Without Redis there is none to take.
    async fn begin(&self, shape: Shape, patience: Duration) -> Result<Option<Build<'_>>, Error> {
        let Some(l2) = self.writer.l2() else { return Ok(None) };
        let deadline = Instant::now() + patience;
        let obstacle = loop {
            // If the keyspace is idle, a record that Redis has lost would not ask for a filter in time.
            self.record.for_read(l2).await;
            match l2
                .filters()
                .begin_build(self.record.names(), shape)
                .await
                .map_err(Error::redis)?
            {
                Begun::Yes(build) => return Ok(Some(build)),
                _ if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                Begun::Taken => break "another instance is building the filter",
                Begun::TooEarly => break "the writers may not know of the filter yet",
            }
        };
        Err(Error::new(ErrorKind::Busy, obstacle))
    }

    async fn build<S, E>(
        &self,
        shape: Shape,
        shared: Option<Build<'_>>,
        keys: impl FnOnce() -> S + Send,
    ) -> Result<u64, Error>
    where
        S: Stream<Item = Result<K, E>> + Send,
        E: Into<BoxError>,
    {
        let (_collecting, listed) = (self.local.collect_writes(shape), AtomicU64::new(0));
        let made = async {
            let bitmap = tokio::select! {
                biased;
                error = extend_until_failure(shared.as_ref(), &listed) => return Err(error),
                bitmap = list(keys(), shape, &listed) => bitmap?,
            };
            let Some(shared) = &shared else { return Ok(bitmap) };
            let keep = self.context.settings().bloom_max_age * 2;
            let swapped = shared.swap(&bitmap, listed.load(Relaxed), keep).await;
            if swapped.map_err(Error::redis)? { Ok(bitmap) } else { Err(lost()) }
        };
        let made = made.await;
        if let (Err(_), Some(shared)) = (&made, &shared) {
            shared.abandon().await;
        }
        let (id, keys) = (shared.as_ref().map_or(0, Build::id), listed.into_inner());
        self.local.finish_build(Built {
            id,
            bitmap: made?,
            keys,
            built_at: self.context.env.now(),
        });
        Ok(keys)
    }

    /// The filter if it is complete, or else why not.
    async fn live(&self) -> Result<LiveFilter, FilterState> {
        let Some(l2) = self.writer.l2() else {
            return self.local.as_only_filter(self.context.env.now());
        };
        let max_age = self.context.settings().bloom_max_age;
        match l2.filters().check(self.record.names(), max_age, &[] as &[&str], None).await {
            Ok(Ok((live, _))) => Ok(live),
            Ok(Err(Flaw::NotBuilt)) => Err(FilterState::NotBuilt),
            Ok(Err(Flaw::Lost)) => Err(FilterState::Lost),
            Ok(Err(Flaw::ServerChanged)) => Err(FilterState::ServerChanged),
            Ok(Err(Flaw::TooOld)) => Err(FilterState::TooOld),
            Err(_) => Err(FilterState::Unreachable),
        }
    }

    /// When the shared filter is lost, the own bitmap still knows how many keys there are.
    fn next_shape(&self, live: Result<LiveFilter, FilterState>) -> Result<Shape, Error> {
        let own = self.local.id_and_keys().map_or(0, |(_, keys)| keys);
        let shape = Shape::for_keys(live.map_or(own, |live| live.keys), self.size.0, self.size.1);
        shape.ok_or_else(|| Error::setting("bloom", "is too large"))
    }

    fn is_due(&self, live: Result<LiveFilter, FilterState>) -> bool {
        let Ok(live) = live else { return live != Err(FilterState::Unreachable) };
        live.age > self.context.settings().bloom_max_age / 2
            || live.shape.is_outgrown(live.keys, self.size.1)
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
        // A stream that is always ready would otherwise keep the thread, and the extensions, to itself.
        if listed.fetch_add(1, Relaxed) % 1024 == 1023 {
            tokio::task::yield_now().await;
        }
    }
    Ok(bitmap)
}

/// Extends the build while the listing makes progress, and returns when it has failed.
async fn extend_until_failure(shared: Option<&Build<'_>>, listed: &AtomicU64) -> Error {
    let mut progress = (0, Instant::now());
    loop {
        sleep(EXTEND_EVERY).await;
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
