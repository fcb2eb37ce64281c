//! The scheduler that verifies sampled hits, with what the origin guard has to spare.

use std::sync::Arc;
use std::time::Duration;

use seawall_resilience::{BreakerState, Guard};
use tokio::time::sleep;

use crate::read::{EighthOfGuard, Refresher, Verifier};
use crate::{Key, ThreadSafe};

const TICK: Duration = Duration::from_millis(10);

pub(crate) async fn keep_verifying<K: Key + Clone, V: ThreadSafe>(
    refresher: Arc<Refresher<K, V>>,
    verifier: Arc<Verifier<K, V>>,
    guard: Guard,
) {
    let eighth = EighthOfGuard::new(guard.clone());
    // A load that has begun keeps its permit, so half of them are left for reads that may come.
    let find_room = || {
        let now = guard.snapshot();
        let is_idle = now.waiting == 0 && now.running + eighth.taken() < now.limit / 2;
        (is_idle && now.breaker == BreakerState::Closed).then(|| eighth.take())?
    };
    loop {
        verifier.wait_for_any().await;
        while let Some((key, id, room)) = verifier.next(find_room) {
            let (verifier, outcome) = (Arc::clone(&verifier), refresher.verify(key, &id));
            refresher.context().env.spawn(async move {
                verifier.done(&id, &outcome.await);
                drop(room);
            });
        }
        sleep(TICK).await;
    }
}
