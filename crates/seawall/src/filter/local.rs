//! This instance's own bitmap of a Bloom filter, and the filter's state.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use seawall_policy::{Bitmap, Moment, Shape};

use crate::FilterState;
use crate::backend::LiveFilter;

/// A filter that this instance has built or downloaded.
pub(super) struct Built {
    /// The build that it is from.
    pub(super) id: u64,
    pub(super) bitmap: Bitmap,
    pub(super) keys: u64,
    pub(super) built_at: Moment,
}

#[derive(Default)]
struct Bitmaps {
    live: Option<Built>,
    /// The keys written since this instance began a build.
    next: Option<Bitmap>,
}

pub(crate) struct LocalFilter {
    keyspace: String,
    max_age: Duration,
    bitmaps: RwLock<Bitmaps>,
    state: Mutex<FilterState>,
}

/// Stops collecting this instance's writes when the build ends, however it does.
pub(super) struct Collecting<'a>(&'a LocalFilter);

impl Drop for Collecting<'_> {
    fn drop(&mut self) {
        self.0.bitmaps.write().next = None;
    }
}

impl LocalFilter {
    pub(crate) fn new(keyspace: String, max_age: Duration) -> Self {
        Self {
            keyspace,
            max_age,
            bitmaps: RwLock::default(),
            state: Mutex::new(FilterState::NotBuilt),
        }
    }

    pub(super) fn keyspace(&self) -> &str {
        &self.keyspace
    }

    /// An older filter rejects nothing.
    pub(super) fn max_age(&self) -> Duration {
        self.max_age
    }

    pub(crate) fn state(&self) -> FilterState {
        *self.state.lock()
    }

    /// Adds keys that were written, or that the shared filter has.
    pub(crate) fn add(&self, keys: &[Arc<str>]) {
        let Bitmaps { live, next } = &mut *self.bitmaps.write();
        for key in keys.iter().map(|key| key.as_bytes()) {
            live.iter_mut().for_each(|live| live.keys += u64::from(live.bitmap.insert(key)));
            next.iter_mut().for_each(|next| _ = next.insert(key));
        }
    }

    /// `None` if there is no bitmap.
    pub(super) fn contains(&self, key: &[u8]) -> Option<bool> {
        self.bitmaps.read().live.as_ref().map(|live| live.bitmap.contains(key))
    }

    /// The id of the bitmap's build, and about how many keys it holds.
    pub(super) fn id_and_keys(&self) -> Option<(u64, u64)> {
        self.bitmaps.read().live.as_ref().map(|live| (live.id, live.keys))
    }

    /// The bitmap as the filter of a client without Redis, or why it may not reject.
    pub(super) fn as_only_filter(&self, now: Moment) -> Result<LiveFilter, FilterState> {
        let bitmaps = self.bitmaps.read();
        let Built { id, bitmap, keys, built_at } =
            bitmaps.live.as_ref().ok_or(FilterState::NotBuilt)?;
        let live = LiveFilter {
            mark: None,
            id: *id,
            shape: bitmap.shape(),
            keys: *keys,
            age: now.since(*built_at),
        };
        if live.age > self.max_age { Err(FilterState::TooOld) } else { Ok(live) }
    }

    pub(super) fn collect_writes(&self, shape: Shape) -> Collecting<'_> {
        self.bitmaps.write().next = Some(Bitmap::new(shape));
        Collecting(self)
    }

    /// Takes this instance's own build, with the writes that were collected during it.
    pub(super) fn finish_build(&self, mut built: Built) {
        let mut bitmaps = self.bitmaps.write();
        bitmaps.next.iter().for_each(|written| built.bitmap.merge(written));
        bitmaps.live = Some(built);
        self.set_state(FilterState::Ready);
    }

    /// Takes what Redis said while the bitmap had the id `before`. A build that this instance has
    /// finished since then is newer, and stays.
    pub(super) fn follow(
        &self,
        before: Option<u64>,
        downloaded: Option<Built>,
        state: FilterState,
    ) {
        let mut bitmaps = self.bitmaps.write();
        if bitmaps.live.as_ref().map(|live| live.id) == before {
            bitmaps.live = downloaded.or(bitmaps.live.take());
            self.set_state(state);
        }
    }

    fn set_state(&self, state: FilterState) {
        let (keyspace, old) = (&self.keyspace, std::mem::replace(&mut *self.state.lock(), state));
        match state {
            _ if state == old => {}
            FilterState::Ready => tracing::info!(keyspace, "the Bloom filter is ready"),
            _ => tracing::warn!(keyspace, ?state, "the Bloom filter rejects nothing"),
        }
    }
}
