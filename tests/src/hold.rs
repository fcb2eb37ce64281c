//! A gate that stops one operation at a known point, to force an interleaving.

use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::wait::PATIENCE;

/// Stops one load, request or reply until the test lets it go.
///
/// [`Origin`](crate::Origin) and [`Link`](crate::Link) hand these out. Dropping one releases what
/// it holds, or disarms it if it has caught nothing yet.
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    held: CancellationToken,
    released: CancellationToken,
    finished: CancellationToken,
}

impl Hold {
    pub(crate) fn new() -> (Self, Gate) {
        let [held, released, finished] = std::array::from_fn(|_| CancellationToken::new());
        let gate = Gate {
            held: held.clone(),
            released: released.clone(),
            _finished: finished.clone().drop_guard(),
        };
        (Self { held, released, finished }, gate)
    }

    /// Waits until the operation has arrived and is stopped. Panics after 30 s.
    pub async fn held(&self) {
        timeout(PATIENCE, self.held.cancelled()).await.expect("nothing arrived at the hold");
    }

    /// Whether the operation has arrived.
    pub fn is_held(&self) -> bool {
        self.held.is_cancelled()
    }

    /// Lets the operation go on.
    pub fn release(&self) {
        self.released.cancel();
    }

    /// Lets the operation go on, and waits until it is over: the server has answered the request,
    /// the reply has been passed on, or the load has ended. Panics after 30 s.
    pub async fn finish(&self) {
        self.held().await;
        self.release();
        timeout(PATIENCE, self.finished.cancelled()).await.expect("the operation did not finish");
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

/// The operation's side of a [`Hold`]. Dropping it reports the operation as finished.
pub(crate) struct Gate {
    held: CancellationToken,
    released: CancellationToken,
    _finished: DropGuard,
}

impl Gate {
    pub(crate) fn is_armed(&self) -> bool {
        !self.released.is_cancelled()
    }

    pub(crate) async fn pass(&self) {
        self.held.cancel();
        self.released.cancelled().await;
    }
}
