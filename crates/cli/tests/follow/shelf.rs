//! A keyspace that shows which of its keys have been invalidated.

use std::fmt::Debug;

use seawall::{Client, Key, Keyspace, KeyspaceBuilder};
use seawall_tests::eventually;

use crate::PATIENCE;

/// A keyspace on both instances, in which a key is `true` from `fill` until it is invalidated.
pub(crate) struct Shelf<K: Key>([Keyspace<K, bool>; 2]);

impl<K: Key + Clone + Debug> Shelf<K> {
    pub(crate) fn new(
        clients: &[Client; 2],
        name: &str,
        more: fn(KeyspaceBuilder<K, bool>) -> KeyspaceBuilder<K, bool>,
    ) -> Self {
        let reload = async |_| Ok::<_, std::io::Error>(Some(false));
        Self(clients.each_ref().map(|it| more(it.keyspace(name).loader(reload)).build().unwrap()))
    }

    pub(crate) async fn fill(&self, keys: &[K]) {
        for key in keys {
            let filled = async || {
                let load = async || Ok::<_, std::io::Error>(Some(true));
                if !*self.0[0].get_with(key, load).await.unwrap().unwrap() {
                    self.0[0].invalidate(key).await.unwrap();
                    self.0[0].get_with(key, load).await.unwrap();
                }
                self.states(key).await == [true, true]
            };
            eventually("the key is cached", PATIENCE, filled).await;
        }
    }

    /// Those of the keys that were invalidated. The instances must agree.
    pub(crate) async fn gone(&self, keys: impl IntoIterator<Item = K>) -> Vec<K> {
        let mut gone = Vec::new();
        for key in keys {
            let [first, second] = self.states(&key).await;
            assert_eq!(first, second, "the instances differ on {key:?}");
            gone.extend((!first).then_some(key));
        }
        gone
    }

    pub(crate) async fn goes(&self, key: &K) {
        let gone = async || self.states(key).await == [false, false];
        eventually(&format!("{key:?} is invalidated"), PATIENCE, gone).await;
    }

    /// Whether a value that is loaded now is served by the next read.
    pub(crate) async fn caches(&self, key: &K) -> bool {
        self.0[0].invalidate(key).await.unwrap();
        self.0[0].get_with(key, async || Ok::<_, std::io::Error>(Some(true))).await.unwrap();
        self.states(key).await.contains(&true)
    }

    async fn states(&self, key: &K) -> [bool; 2] {
        let state = async |at: usize| *self.0[at].get(key).await.unwrap().unwrap();
        [state(0).await, state(1).await]
    }
}
