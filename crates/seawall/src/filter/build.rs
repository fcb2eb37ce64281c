//! Building the filter beside the live one.
//!
//! The keys are listed only after every write has begun to reach the new filter too. A row is
//! therefore either committed before the listing starts, and in it, or written afterwards, and added.

use std::panic::AssertUnwindSafe;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use parking_lot::Mutex;
use seawall_policy::{Bitmap, Shape};
use seawall_resilience::deadline_after;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::listing::{KeyIds, Listing};
use super::local::{Built, LocalFilter};
use super::shared;
use crate::backend::{Begun, Build, Flaw, LiveFilter, redis_error};
use crate::env::{Env, NextRun, Timer};
use crate::registry::RecordCache;
use crate::write::Writer;
use crate::{Error, ErrorKind, FilterState};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Longer than both the notice that writers get and the lease of a builder that has died.
const WAIT_TO_BEGIN: Duration = Duration::from_secs(10);
const EXTEND_EVERY: Duration = Duration::from_secs(1);
/// A listing that brings no key for this long has failed.
const STALLED_AFTER: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The user's `all_keys`.
pub(crate) type AllKeys = Arc<dyn Fn() -> KeyIds<'static> + Send + Sync>;

pub(crate) struct FilterBuilder {
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalFilter>,
    /// The configured capacity and error rate.
    size: (u64, f64),
    all_keys: Option<AllKeys>,
    building: tokio::sync::Mutex<()>,
    /// After builds have failed: when the next may begin, and the pause that led there.
    retry: Mutex<Option<(Instant, Duration)>>,
    follow_timer: Timer,
    build_timer: Timer,
}

impl FilterBuilder {
    pub(crate) fn new(
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalFilter>,
        size: (u64, f64),
        all_keys: Option<AllKeys>,
    ) -> Self {
        Self {
            follow_timer: writer.env().timers().timer(),
            build_timer: writer.env().timers().timer(),
            writer,
            record,
            local,
            size,
            all_keys,
            building: tokio::sync::Mutex::default(),
            retry: Mutex::default(),
        }
    }

    /// Keeps the filter current until `stop`.
    pub(crate) fn start(self: &Arc<Self>, stop: &CancellationToken) {
        self.follow_timer.start(self, stop, Self::follow);
        self.build_timer.start(self, stop, Self::keep_built);
    }

    pub(crate) fn local(&self) -> &LocalFilter {
        &self.local
    }

    /// To be called once a second while the client is in use, which with Redis is always.
    pub(crate) fn tick(&self) {
        self.follow_timer.wake();
        self.build_timer.wake();
    }

    /// Builds the filter from keys that may borrow from the caller. They are listed in the caller's
    /// task, and all else is done in one of the client's.
    pub(crate) fn rebuild<'a>(
        self: &'a Arc<Self>,
        keys: Box<dyn FnOnce() -> KeyIds<'a> + Send + 'a>,
    ) -> BoxFuture<'a, Result<u64, Error>> {
        let ((ask, asked), (mut answer, answered)) = (oneshot::channel(), oneshot::channel());
        let (builder, caller_gone) = (Arc::clone(self), CancellationToken::new());
        let tell_when_gone = caller_gone.clone().drop_guard();
        let build = async move {
            let turn = caller_gone.run_until_cancelled(builder.building.lock()).await;
            let _alone = turn.ok_or_else(Error::closed)?;
            let shape = builder.next_shape(builder.live().await)?;
            let begun = caller_gone.run_until_cancelled(builder.begin(shape, WAIT_TO_BEGIN)).await;
            let list = async |listing| {
                let _ = ask.send(listing);
                answered.await.unwrap_or_else(|_| Err(Error::closed()))
            };
            builder.build(shape, begun.ok_or_else(Error::closed)??, list).await
        };
        let list = async move {
            let Ok(listing) = asked.await else { return };
            let listed = tokio::select! {
                biased;
                () = answer.closed() => return,
                listed = Listing::of(listing, keys()) => listed,
            };
            let _ = answer.send(listed);
        };
        let both = async move {
            let _tell_when_gone = tell_when_gone;
            join(self.env().runtime().run(build.in_current_span()), list).await.0?
        };
        both.boxed()
    }

    /// Builds from `all_keys`, if there is that function, when the filter needs it.
    async fn keep_built(self: Arc<Self>) -> NextRun {
        let (all_keys, retry) = (self.all_keys.as_ref()?, *self.retry.lock());
        if let Some((at, _)) = retry.filter(|(at, _)| Instant::now() < *at) {
            return Some(at);
        }
        let last_pause = retry.map_or(WATCH_EVERY, |(_, pause)| pause);
        let pause = match self.build_if_due(all_keys).await {
            Ok(()) => None,
            // The other builder may be failing too, and the two must not take turns without pause.
            Err(error) if error.kind() == ErrorKind::Busy => retry.map(|_| last_pause),
            Err(error) => {
                let keyspace = self.local.keyspace();
                tracing::warn!(keyspace, %error, "the Bloom filter could not be built");
                Some(LONGEST_PAUSE.min(last_pause * 2))
            }
        };
        let retry = pause.map(|pause| (deadline_after(pause), pause));
        *self.retry.lock() = retry;
        retry.map(|(at, _)| at).or_else(|| self.when_own_is_aged(self.local.max_age() / 2))
    }

    /// Keeps the filter's state current, and downloads a filter that another instance has built.
    async fn follow(self: Arc<Self>) -> NextRun {
        let before = self.local.id_and_keys().map(|(id, _)| id);
        let (live, mut downloaded) = (self.live().await, None);
        if let (Some(l2), Ok(LiveFilter { id, shape, keys, age, .. })) = (self.writer.l2(), live)
            && Some(id) != before
            && let Ok(Some(bitmap)) = l2.filters().download(self.record.names(), shape).await
        {
            downloaded = Some(Built { id, bitmap, keys, built_at: self.env().now() - age });
        }
        self.local.follow(before, downloaded, live.err().unwrap_or(FilterState::Ready));
        self.when_own_is_aged(self.local.max_age())
    }

    /// When this instance's bitmap will be older than `age`, unless it is already. An idle client gets
    /// no ticks, and nothing else can change its filter.
    fn when_own_is_aged(&self, age: Duration) -> NextRun {
        let own = self.local.as_only_filter(self.env().now()).ok()?;
        Some(deadline_after(age.checked_sub(own.age)? + WATCH_EVERY))
    }

    fn env(&self) -> &Env {
        self.writer.env()
    }

    async fn build_if_due(&self, all_keys: &AllKeys) -> Result<(), Error> {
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
        let list = async |listing: Listing| listing.of(all_keys()).await;
        match AssertUnwindSafe(self.build(shape, shared, list)).catch_unwind().await {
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
            let begin =
                l2.filters().begin_build(self.record.names(), shape, self.writer.log().mark());
            match begin.await.map_err(redis_error)? {
                Begun::Yes(build) => return Ok(Some(build)),
                _ if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                Begun::Taken => break "another instance is building the filter",
                Begun::TooEarly => break "the writers may not know of the filter yet",
            }
        };
        Err(Error::new(ErrorKind::Busy, obstacle))
    }

    async fn build<F: Future<Output = Result<Bitmap, Error>>>(
        &self,
        shape: Shape,
        shared: Option<Build<'_>>,
        list: impl FnOnce(Listing) -> F,
    ) -> Result<u64, Error> {
        let (_collecting, listed) = (self.local.collect_writes(shape), Arc::new(AtomicU64::new(0)));
        let made = async {
            let bitmap = tokio::select! {
                biased;
                error = extend_until_failure(shared.as_ref(), &listed) => return Err(error),
                bitmap = list(Listing { shape, listed: Arc::clone(&listed) }) => bitmap?,
            };
            let Some(shared) = &shared else { return Ok(bitmap) };
            let keep = self.local.max_age() * 2;
            let swapped = shared.swap(&bitmap, listed.load(Relaxed), keep).await;
            if swapped.map_err(redis_error)? { Ok(bitmap) } else { Err(lost()) }
        };
        let made = made.await;
        if let (Err(_), Some(shared)) = (&made, &shared) {
            shared.abandon().await;
        }
        let (id, keys) = (shared.as_ref().map_or(0, Build::id), listed.load(Relaxed));
        self.local.finish_build(Built { id, bitmap: made?, keys, built_at: self.env().now() });
        // It has a new age to wait for.
        self.follow_timer.wake();
        Ok(keys)
    }

    /// The filter if it is complete, or else why not.
    async fn live(&self) -> Result<LiveFilter, FilterState> {
        let Some(l2) = self.writer.l2() else {
            return self.local.as_only_filter(self.env().now());
        };
        let max_age = self.local.max_age();
        let redis = (l2, &**self.writer.log());
        match shared::check(redis, self.record.names(), max_age, &[] as &[&str], None).await {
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
        live.age > self.local.max_age() / 2 || live.shape.is_outgrown(live.keys, self.size.1)
    }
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
