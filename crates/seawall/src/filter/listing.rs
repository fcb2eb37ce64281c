//! Turning the list of all keys into a bitmap.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use seawall_l1::KeyId;
use seawall_policy::{Bitmap, Shape};

use crate::error::BoxError;
use crate::{Error, ErrorKind};

/// The written form of every key that the origin has.
pub(crate) type KeyIds<'a> = BoxStream<'a, Result<KeyId, BoxError>>;

/// What a build wants listed. It touches neither Redis nor a timer, so any task can do it.
pub(super) struct Listing {
    pub(super) shape: Shape,
    /// How many keys it has had so far.
    pub(super) listed: Arc<AtomicU64>,
}

impl Listing {
    pub(super) async fn of(self, mut keys: KeyIds<'_>) -> Result<Bitmap, Error> {
        let failed = |error| Error::caused(ErrorKind::Origin, "listing the keys failed", error);
        let mut bitmap = Bitmap::new(self.shape);
        while let Some(id) = keys.next().await {
            bitmap.insert(&id.map_err(failed)?);
            // A stream that is always ready would otherwise keep the thread, and the extensions of
            // the build, to itself.
            if self.listed.fetch_add(1, Relaxed) % 1024 == 1023 {
                tokio::task::yield_now().await;
            }
        }
        Ok(bitmap)
    }
}
