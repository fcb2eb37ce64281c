//! What a loader is called with, and running it under its deadline.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use seawall_l1::AnyValue;
use tokio::time::{Instant, timeout_at};

use crate::answer::InputTrust;
use crate::read::flight::{BLOCKED_AFTER, Found};
use crate::read::functions::{Functions, Wanted};
use crate::read::leader::{L2State, Leader};
use crate::read::tracker::Tracker;
use crate::{Error, ErrorKind, Source};

pub(super) fn wanted_by<'a>(
    group: &'a mut [Leader],
    functions: &Functions,
    tracker: &Tracker,
) -> Wanted<'a> {
    let [leader] = group else {
        return Wanted::Many(group.iter().map(|it| (&it.request.key, it.id())).collect());
    };
    let reloads = functions.reloader.is_some() && leader.request.loader.is_none();
    let old = reloads.then(|| value_to_reload(leader, functions, tracker)).flatten();
    let (own_loader, is_for_a_caller) = (leader.request.loader.take(), leader.request.is_awaited());
    Wanted::One { key: &leader.request.key, own_loader, old, is_for_a_caller }
}

/// The old value, if a `reloader` may have it. The new one then depends on all that it was made from.
fn value_to_reload(leader: &Leader, functions: &Functions, tracker: &Tracker) -> Option<AnyValue> {
    let (Found { entry, source, is_unverified }, _) =
        leader.state().read(|status| status.old.clone())?;
    // If the result is for Redis, the value that is found unchanged must be Redis's too. L1's may have
    // been invalidated.
    let is_for_redis = matches!(leader.l2(), L2State::Leased { .. });
    let is_good = (!is_for_redis || source == Source::L2)
        && entry.inputs == InputTrust::Checked
        && (!is_unverified || entry.dependencies.is_empty())
        && leader.dependencies_stand(&entry.dependencies);
    let value = entry.value.filter(|_| is_good)?;
    let tags = BTreeSet::from_iter(functions.tags_of(&leader.request.key, Some(&value)));
    tracker.add_own(entry.dependencies.written().iter().filter(|it| !tags.contains(it)).cloned());
    Some(value)
}

/// A loader that blocks its thread cannot be cancelled. It keeps its permit until it returns, but its
/// waiters give up at the deadline, and its late result is dropped.
pub(super) async fn run_loader<T>(
    loading: impl Future<Output = T>,
    deadline: Instant,
) -> Result<T, Error> {
    match timeout_at(deadline, AssertUnwindSafe(loading).catch_unwind()).await {
        Ok(Ok(output)) if Instant::now() <= deadline + BLOCKED_AFTER => Ok(output),
        Ok(Err(_)) => Err(loader_panicked()),
        Ok(Ok(_)) | Err(_) => Err(Error::load_timed_out()),
    }
}

/// It leaves out the panic's message, which can quote a value.
pub(super) fn loader_panicked() -> Error {
    Error::new(ErrorKind::Panicked, "the loader panicked")
}
