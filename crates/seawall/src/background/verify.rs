//! The scheduler that verifies sampled hits, with what the origin guard has to spare.

use std::sync::{Arc, Once};
use std::time::Duration;

use seawall_resilience::BreakerState;
use tokio::time::sleep;

use crate::config::SharedGuard;
use crate::read::{Refresher, Verifier};
use crate::{Key, ThreadSafe};

const TICK: Duration = Duration::from_millis(10);

pub(crate) async fn keep_verifying<K: Key + Clone, V: ThreadSafe>(
    refresher: Arc<Refresher<K, V>>,
    verifier: Arc<Verifier<K, V>>,
    shared: SharedGuard,
) {
    let (context, eighth, warning) = (refresher.context(), shared.for_verifying(), Once::new());
    let partition = context.settings().max_loads_per_partition.unwrap_or(usize::MAX);
    // A load that has begun keeps its permit, so half of them are left for reads that may come.
    let find_room = || {
        let (now, taken) = (shared.guard().snapshot(), eighth.taken());
        if now.limit.min(partition) == 1 {
            let keyspace = &context.name;
            warning.call_once(|| {
                tracing::warn!(keyspace, "`verify` waits while the limit on loads is 1")
            });
        }
        let is_idle =
            now.waiting == 0 && now.running + taken < now.limit / 2 && taken < partition / 2;
        (is_idle && now.breaker == BreakerState::Closed).then(|| eighth.take())?
    };
    loop {
        verifier.wait_for_any().await;
        while let Some((key, id, room)) = verifier.next(find_room) {
            let (verifier, outcome) = (Arc::clone(&verifier), refresher.verify(key, &id));
            context.env.spawn(async move {
                verifier.done(&id, &outcome.await);
                drop(room);
            });
        }
        sleep(TICK).await;
    }
}
