//! Between a keyspace's own types and the engine's. All of this is compiled for each keyspace of a
//! program, so it is kept small.

use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use seawall_invalidation::Change;
use seawall_l1::{AnyValue, Front, Hit};

use crate::answer::Answer;
use crate::engine::Instance;
use crate::error::BoxError;
use crate::filter::KeyIds;
use crate::key::id_of;

use crate::write::OpenIntent;
use crate::{Delivery, Error, Key, Lookup, Source};

/// A loader's result, as the engine takes it.
pub(super) fn erase<V: Send + Sync + 'static, E: Into<BoxError>>(
    loaded: Result<Option<V>, E>,
) -> Result<Option<AnyValue>, BoxError> {
    match loaded {
        Ok(Some(value)) => Ok(Some(Arc::new(value))),
        Ok(None) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn key_ids<'a, K: Key, E: Into<BoxError>>(
    keys: impl Stream<Item = Result<K, E>> + Send + 'a,
) -> KeyIds<'a> {
    Box::pin(keys.map(|key| match key {
        Ok(key) => Ok(id_of(&key)),
        Err(error) => Err(error.into()),
    }))
}

pub(super) fn value_of<V: Send + Sync + 'static>(
    result: Result<Answer, Error>,
) -> Result<Option<Arc<V>>, Error> {
    match result {
        Ok(answer) => Ok(Front::typed(answer.value)),
        Err(error) => Err(error),
    }
}

pub(super) fn lookup_of<V: Send + Sync + 'static>(answer: Answer) -> Lookup<V> {
    let Answer { value, source, stale, is_unchecked, age, .. } = answer;
    Lookup { value: Front::typed(value), source, stale, is_unchecked, age }
}

#[inline]
pub(super) fn lookup_of_hit<V>(hit: Hit<V>) -> Lookup<V> {
    let (age, value) = (hit.age(), hit.value);
    Lookup { value, source: Source::L1, stale: false, is_unchecked: false, age }
}

/// Runs a commit inside an intent, and returns what that commit returned.
pub(super) async fn write_after<T: Send + 'static>(
    instance: &Instance,
    changes: Vec<Change>,
    commit: impl Future<Output = T> + Send + 'static,
) -> Result<(T, Delivery), Error> {
    let output = Arc::new(Mutex::new(None));
    let own_output = Arc::clone(&output);
    let commit = Box::pin(async move {
        let output = commit.await;
        *own_output.lock() = Some(output);
    });
    let delivery = OpenIntent::around(instance.writer(), changes, commit).await?;
    match output.lock().take() {
        Some(output) => Ok((output, delivery)),
        None => Err(Error::closed()),
    }
}
