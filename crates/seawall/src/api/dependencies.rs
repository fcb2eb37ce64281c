//! What a loader can say about the dependencies of its value.

use std::collections::BTreeSet;
use std::panic::Location;
use std::pin::pin;

use parking_lot::Mutex;
use seawall_invalidation::Dependency;

use crate::key::{id_of, name_of};
use crate::read::{Nesting, Tracker};
use crate::{Key, KeyTarget};

/// Inside a loader, makes its value depend on a key that it did not read through the cache. Invalidating
/// that key then invalidates the value too, whether or not the key is cached.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), seawall::Error> {
/// # let client = seawall::Client::builder("shop").build().await?;
/// # async fn query_posts(_author: u64) -> std::io::Result<Vec<(u64, String)>> { Ok(vec![(7, "Hello".into())]) }
/// let (posts, lists) = (client.invalidator("post"), client.keyspace::<u64, _>("post-list").build()?);
/// let load = async || {
///     let list = query_posts(1).await?;
///     list.iter().for_each(|(id, _)| seawall::depends_on(&posts, id));
///     // A new post is not among them, so its writer invalidates this tag.
///     seawall::depends_on_tag("posts-by-1");
///     std::io::Result::Ok(Some(list))
/// };
/// lists.get_scoped(&1, load).await?;
/// posts.invalidate(&7).await?;
/// assert!(lists.peek(&1).await?.is_none());
/// # Ok(()) }
/// ```
///
/// It may come before or after the query. Outside a loader, or in a task that the loader has spawned
/// without [`tracked`], it has no effect, and logs an error that names the line of the call.
#[track_caller]
pub fn depends_on<Q: Key + ?Sized>(keyspace: &impl KeyTarget<Q>, key: &Q) {
    with_tracker(Location::caller(), &|tracker| {
        keyspace.as_invalidator().track(tracker, &id_of(key))
    });
}

/// As [`depends_on`], for a tag that [`Client::invalidate_tag`](crate::Client::invalidate_tag) takes.
#[track_caller]
pub fn depends_on_tag(tag: &str) {
    with_tracker(Location::caller(), &|tracker| {
        tracker.add_own([Dependency::on_tag(name_of(tag))])
    });
}

/// Inside a loader, runs reads that its value is not to depend on, such as that of a view counter or an
/// access token. The value outlives their invalidation, and is stored as fresh even if they were stale.
pub async fn untracked<F: Future>(reads: F) -> F::Output {
    within(Nesting::current().map(Nesting::untracked), reads).await
}

/// Inside a loader, makes the reads of a task that it spawns count as its own.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = seawall::Client::builder("shop").build().await?;
/// # let prices = client.keyspace::<u64, u32>("price").loader(async |_| std::io::Result::Ok(Some(5))).build()?;
/// # let labels = client.keyspace::<u64, String>("label").build()?;
/// let load = async || {
///     let prices = prices.clone();
///     let price = tokio::spawn(seawall::tracked(async move { prices.get(&7).await })).await??;
///     Ok::<_, Box<dyn std::error::Error + Send + Sync>>(price.map(|it| format!("{it} cents")))
/// };
/// labels.get_scoped(&7, load).await?;
/// prices.invalidate(&7).await?;
/// assert!(labels.peek(&7).await?.is_none());
/// # Ok(()) }
/// ```
///
/// Call it in the loader, and not in the new task. What that task reads after the loader has returned
/// does not count. Outside a loader it changes nothing.
pub fn tracked<F: Future>(task: F) -> impl Future<Output = F::Output> {
    within(Nesting::current(), task)
}

async fn within<F: Future>(nesting: Option<Nesting>, reads: F) -> F::Output {
    let reads = pin!(reads);
    match nesting {
        Some(nesting) => nesting.scope(reads).await,
        None => reads.await,
    }
}

fn with_tracker(call: &'static Location<'static>, add: &dyn Fn(&Tracker)) {
    /// The program's own text bounds it.
    static REPORTED: Mutex<BTreeSet<&Location<'_>>> = Mutex::new(BTreeSet::new());
    if let Some(nesting) = Nesting::current() {
        nesting.tracker().into_iter().for_each(add);
    } else if REPORTED.lock().insert(call) {
        tracing::error!(
            %call,
            "a dependency was declared outside a loader, and has no effect: declare it in the loader, \
             and wrap a task that the loader spawns in `seawall::tracked`"
        );
    }
}
