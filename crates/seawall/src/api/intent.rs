use std::fmt;

use futures_util::FutureExt;

use crate::write::OpenIntent;
use crate::{Delivery, Error};

/// The announcement of a commit, from [`Changes::begin`](crate::Changes::begin). However the commit and
/// the process end, its keys and tags are invalidated.
///
/// While it is open, reads of them go to the origin and store nothing. A loader that the intent's own task
/// brings to a read is shared with nobody, so it may read inside the transaction. The client keeps the
/// intent open for as long as it is held. If the process dies, another instance closes it within 15 s.
///
/// An intent that is dropped invalidates at once, and again within a second and after 10 s, because its
/// commit may still be on its way. Under [`Strict`](crate::Consistency::Strict) it stays open for those
/// 10 s. After a rollback, `finish` it to spare that.
#[must_use = "call `finish` after the commit"]
pub struct Intent(OpenIntent);

impl Intent {
    pub(super) fn new(open: OpenIntent) -> Self {
        Self(open)
    }

    /// Invalidates the keys and tags, as [`Changes::apply`](crate::Changes::apply) does, and lets them be
    /// cached again. Call it once the commit has returned. Once polled, it finishes even if the future is
    /// dropped. A shutdown waits for it, so it fails only if the client's runtime has stopped.
    pub async fn finish(self) -> Result<Delivery, Error> {
        self.0.finish().boxed().await
    }
}

impl fmt::Debug for Intent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Intent").field("names", &self.0.size()).finish_non_exhaustive()
    }
}
