//! The Bloom filter in the read path.
//!
//! Telling a real user that they do not exist is worse than any number of useless queries, so only
//! a filter that is known to be complete rejects. With Redis that is the shared one, asked anew for
//! each rejection. The instance's own copy can only let a key through, or ration it while Redis is
//! away. Without Redis the copy sees every write, and is the filter.

mod build;
mod share;

use std::num::NonZeroU32;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) use build::keep_built;
use parking_lot::{Mutex, RwLock};
use seawall_invalidation::Extent;
use seawall_l2_redis::transport::Fault;
use seawall_l2_redis::{Flaw, L2, LiveFilter};
use seawall_policy::{Bitmap, Moment};
use seawall_resilience::{Guard, Rate, Throttle};
use tokio::time::sleep;

use self::share::Share;
use crate::flight::Job;
use crate::key::text_of;
use crate::keyspace::Core;
use crate::stats::Trigger;
use crate::{Error, ErrorKind, FilterState, Key, Value};

const WATCH_EVERY: Duration = Duration::from_secs(1);

/// This instance's copy of the filter.
struct Copy {
    /// The build that it is from.
    id: u64,
    bitmap: Bitmap,
    keys: u64,
    built_at: Moment,
}

#[derive(Default)]
struct Bitmaps {
    live: Option<Copy>,
    /// The keys written since this instance began a build.
    next: Option<Bitmap>,
}

impl Bitmaps {
    fn build_id(&self) -> Option<u64> {
        self.live.as_ref().map(|copy| copy.id)
    }
}

pub(crate) struct Bloom {
    capacity: u64,
    error_rate: f64,
    max_age: Duration,
    bitmaps: RwLock<Bitmaps>,
    state: Mutex<FilterState>,
    audit: Throttle,
    unchecked: Share,
    building: tokio::sync::Mutex<()>,
}

impl Bloom {
    pub(crate) fn new(
        (capacity, error_rate): (u64, f64),
        max_age: Duration,
        guard: &Guard,
    ) -> Self {
        Self {
            capacity,
            error_rate,
            max_age,
            bitmaps: RwLock::default(),
            state: Mutex::new(FilterState::NotBuilt),
            audit: Throttle::new(Rate { calls: NonZeroU32::MIN, per: Duration::from_secs(1) }),
            unchecked: Share::of(guard),
            building: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn state(&self) -> FilterState {
        *self.state.lock()
    }

    /// Adds keys that were written, or that the shared filter has.
    pub(crate) fn learn(&self, keys: &[Arc<str>]) {
        let Bitmaps { live, next } = &mut *self.bitmaps.write();
        for key in keys.iter().map(|key| key.as_bytes()) {
            live.iter_mut().for_each(|live| live.keys += u64::from(live.bitmap.insert(key)));
            next.iter_mut().for_each(|next| _ = next.insert(key));
        }
    }

    /// `None` if there is no copy.
    fn knows(&self, key: &[u8]) -> Option<bool> {
        self.bitmaps.read().live.as_ref().map(|copy| copy.bitmap.contains(key))
    }

    fn set_state(&self, keyspace: &str, state: FilterState) {
        let old = std::mem::replace(&mut *self.state.lock(), state);
        match state {
            _ if state == old => {}
            FilterState::Ready => tracing::info!(keyspace, "the Bloom filter is ready"),
            _ => tracing::warn!(keyspace, ?state, "the Bloom filter rejects nothing"),
        }
    }

    /// The copy as the only filter.
    fn own_filter(&self, now: Moment) -> Result<LiveFilter, FilterState> {
        let bitmaps = self.bitmaps.read();
        let Copy { id, bitmap, keys, built_at } =
            bitmaps.live.as_ref().ok_or(FilterState::NotBuilt)?;
        let age = now.since(*built_at);
        let live = LiveFilter { id: *id, shape: bitmap.shape(), keys: *keys, age };
        if age > self.max_age { Err(FilterState::TooOld) } else { Ok(live) }
    }
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// Answers the jobs whose key does not exist, and returns the rest.
    pub(crate) async fn screen(&self, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
        let Some(bloom) = &self.bloom else { return jobs };
        // Before the copy is asked, so that a filter that is swapped in between rejects nothing.
        let complete = bloom.own_filter(self.hub.clock.now()).is_ok();
        let passes = |job: &Job<K, V>| {
            !job.caches || job.old_value().is_some() || bloom.knows(job.id()) == Some(true)
        };
        let (mut passed, unknown): (Vec<_>, Vec<_>) = jobs.into_iter().partition(passes);
        match &self.hub.l2 {
            None if complete => {
                passed.extend(unknown.into_iter().filter_map(|job| self.reject(bloom, job)))
            }
            None => passed.extend(unknown),
            Some(l2) => passed.extend(self.confirm(bloom, l2, unknown).await),
        }
        passed
    }

    async fn confirm(&self, bloom: &Bloom, l2: &L2, jobs: Vec<Job<K, V>>) -> Vec<Job<K, V>> {
        let (asking, mut unchecked): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.spot.is_some());
        let keys: Vec<_> = asking.iter().map(|job| text_of(job.id())).collect();
        let mut passed = Vec::new();
        if !keys.is_empty() {
            match l2.filters().check(&self.space.shelf, bloom.max_age, &keys).await {
                Ok(Ok((_, present))) => {
                    for ((job, key), present) in asking.into_iter().zip(keys).zip(present) {
                        if present {
                            bloom.learn(&[key]);
                        }
                        passed.extend(if present { Some(job) } else { self.reject(bloom, job) });
                    }
                }
                Ok(Err(_)) => passed = asking,
                Err(fault) => {
                    let waited = matches!(fault, Fault::Timeout | Fault::Disconnected);
                    for mut job in asking {
                        if waited {
                            job.cut_off();
                        }
                        unchecked.push(job);
                    }
                }
            }
        }
        passed.extend(unchecked.into_iter().filter_map(|job| self.ration(bloom, job)));
        passed
    }

    /// Rejects the key, or once a second loads it all the same, to catch writes that went around us.
    fn reject(&self, bloom: &Bloom, mut job: Job<K, V>) -> Option<Job<K, V>> {
        if job.trigger == Trigger::Read && bloom.audit.admit() {
            (job.trigger, job.spot, job.caches, job.hurried) = (Trigger::Audit, None, false, true);
            return Some(job);
        }
        job.reject();
        None
    }

    /// The copy does not know the key and Redis cannot say. It may be new, so it is never answered
    /// "absent", but it must not crowd out the keys that are known to exist.
    fn ration(&self, bloom: &Bloom, mut job: Job<K, V>) -> Option<Job<K, V>> {
        if bloom.knows(job.id()) != Some(false) {
            return Some(job);
        }
        job.unchecked = bloom.unchecked.take();
        job.hurried = true;
        if job.unchecked.is_some() {
            return Some(job);
        }
        let message =
            "Redis is away, and keys that the Bloom filter does not know have had their share";
        self.refuse(job, Error::new(ErrorKind::Overloaded, message));
        None
    }

    /// The audit has found a row that the filter lacks.
    pub(crate) async fn mend_filter(&self, id: &[u8]) {
        // The reader has its answer already, so only this makes a shutdown wait for the add.
        let _errand = self.hub.errands.token();
        self.counters.filter_misses.add();
        let keyspace = &self.name;
        tracing::warn!(
            keyspace,
            "the Bloom filter hid a row: something creates rows without `invalidate`"
        );
        self.hub.apply(&self.space.change(Extent::Named(vec![text_of(id)]))).await;
    }

    /// The filter if it is complete, or else why not.
    async fn live_filter(&self, bloom: &Bloom) -> Result<LiveFilter, FilterState> {
        let Some(l2) = &self.hub.l2 else { return bloom.own_filter(self.hub.clock.now()) };
        match l2.filters().check(&self.space.shelf, bloom.max_age, &[] as &[&str]).await {
            Ok(Ok((live, _))) => Ok(live),
            Ok(Err(Flaw::NotBuilt)) => Err(FilterState::NotBuilt),
            Ok(Err(Flaw::Lost)) => Err(FilterState::Lost),
            Ok(Err(Flaw::ServerChanged)) => Err(FilterState::ServerChanged),
            Ok(Err(Flaw::TooOld)) => Err(FilterState::TooOld),
            Err(_) => Err(FilterState::Unreachable),
        }
    }

    /// Updates the filter's state, and copies a filter that another instance has built.
    async fn follow_filter(&self, bloom: &Bloom) {
        let copied = bloom.bitmaps.read().build_id();
        let live = self.live_filter(bloom).await;
        let mut copy = None;
        if let (Some(l2), Ok(live)) = (&self.hub.l2, live)
            && Some(live.id) != copied
            && let Ok(Some(bitmap)) = l2.filters().download(&self.space.shelf, live.shape).await
        {
            let built_at = self.hub.clock.now() - live.age;
            copy = Some(Copy { id: live.id, bitmap, keys: live.keys, built_at });
        }
        // A build that this instance has finished meanwhile is newer than what Redis said.
        let mut bitmaps = bloom.bitmaps.write();
        if bitmaps.build_id() == copied {
            bitmaps.live = copy.or(bitmaps.live.take());
            bloom.set_state(&self.name, live.err().unwrap_or(FilterState::Ready));
        }
    }
}

/// Keeps the filter's state and the copy current.
pub(crate) async fn watch<K: Key + Clone, V: Value>(weak: Weak<Core<K, V>>) {
    while let Some(core) = weak.upgrade() {
        let Some(bloom) = &core.bloom else { return };
        core.follow_filter(bloom).await;
        drop(core);
        sleep(WATCH_EVERY).await;
    }
}
