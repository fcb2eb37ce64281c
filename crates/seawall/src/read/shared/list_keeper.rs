//! Asks the log to list the changes of the keyspaces that this keyspace's values depend on.
//!
//! A keyspace that no value depends on has no list, and its writes cost Redis no lasting memory. A list
//! gets a change only when its line is swept, so it is soon enough to ask when a value is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::Dependency;
use tokio::time::Instant;

use crate::backend::L2;
use crate::env::Env;

/// How soon a list that Redis has lost is made again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// About 48 days. A value that lives longer may have to be loaded again.
const LONGEST_LIFE_SECS: u64 = 1 << 22;

/// When each keyspace's list was asked for, and for values of what life. It has only the recent ones.
type Requests = BTreeMap<Arc<str>, (Instant, Duration)>;

pub(super) struct ListKeeper {
    env: Arc<Env>,
    requests: Arc<Mutex<Requests>>,
}

impl ListKeeper {
    pub(super) fn new(env: Arc<Env>) -> Self {
        Self { env, requests: Arc::default() }
    }

    /// Those of one keyspace are next to each other among the `dependencies`.
    pub(super) fn keep(&self, l2: &L2, dependencies: &[Dependency], life: Duration) {
        // Rounded up, so that values with different lives share a request.
        let life = Duration::from_secs(life.as_secs().min(LONGEST_LIFE_SECS).next_power_of_two());
        let scopes = dependencies.chunk_by(|a, b| a.keyspace() == b.keyspace());
        for keyspace in scopes.filter_map(|scope| scope[0].keyspace()) {
            let (mut requests, now) = (self.requests.lock(), Instant::now());
            let is_recent = |at: &Instant| now < *at + ASK_AGAIN_AFTER;
            if requests.get(keyspace).is_some_and(|(at, kept)| is_recent(at) && life <= *kept) {
                continue;
            }
            let keyspace = Arc::<str>::from(keyspace);
            requests.retain(|_, (at, _)| is_recent(at));
            requests.insert(Arc::clone(&keyspace), (now, life));
            drop(requests);
            let (l2, requests) = (l2.clone(), Arc::clone(&self.requests));
            self.env.spawn(self.env.pending_tasks().track_future(async move {
                if l2.change_lists().keep(&keyspace, life).await.is_err() {
                    // The next value that is stored asks again.
                    requests.lock().remove(&keyspace);
                }
            }));
        }
    }
}
