//! What `seawall-tower` needs of a keyspace beyond the public interface. None of it is stable.

use std::sync::Arc;

use seawall_l1::AnyValue;

use super::Keyspace;
use crate::api::typed::{lookup_of, lookup_of_hit};
use crate::error::BoxError;
use crate::key::{AnyKey, id_of};
use crate::read::ScopedLoad;
use crate::{Error, Key, Lookup};

/// A read that L1 cannot answer.
pub struct Miss(seawall_l1::Miss);

/// How such a read goes on.
pub enum Way<K> {
    /// Through the cache.
    Shared(Miss),
    /// Its loader runs under the guard, with this key that no other read has. Its value is not stored.
    Apart(K),
}

/// The first half of [`Keyspace::get_scoped`].
#[inline]
pub fn hit<K: Key + Clone, V: Send + Sync>(
    keyspace: &Keyspace<K, V>,
    key: &K,
) -> Result<Lookup<V>, Miss> {
    keyspace.hit(key).map(lookup_of_hit).map_err(Miss)
}

/// The second half, for a caller that holds nothing which another's load could need.
pub async fn read<K: Key + Clone, V: Send + Sync>(
    keyspace: &Keyspace<K, V>,
    key: K,
    way: Way<K>,
    loading: impl Future<Output = Result<Option<Arc<V>>, BoxError>>,
) -> Result<Lookup<V>, Error> {
    let (load, stand_in) = ScopedLoad::new();
    let read = match way {
        Way::Shared(Miss(miss)) => keyspace.read(key, miss, Some(stand_in.patient())),
        Way::Apart(unique) => {
            let stand_in = stand_in.about(keyspace.local.probe(&id_of(&key)).hash);
            keyspace.engine.reads().read_apart(AnyKey::new(unique), stand_in)
        }
    };
    load.serve(read, async { Ok(loading.await?.map(|it| it as AnyValue)) }).await.map(lookup_of)
}

/// Counts a value that was not stored because of a mistake which the service should mend.
pub fn count_uncacheable<K: Key + Clone, V: Send + Sync>(keyspace: &Keyspace<K, V>) {
    keyspace.engine.context().counters.uncacheable_loads.add();
}
