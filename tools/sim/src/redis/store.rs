//! The keys of one server, and their expiry.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::reply::Outcome;
use super::sorted_sets::SortedSet;

#[derive(Clone)]
pub(super) enum Value {
    String(Bytes),
    /// In the order of insertion, as Redis keeps a small hash.
    Hash(Vec<(Bytes, Bytes)>),
    SortedSet(SortedSet),
}

#[derive(Clone)]
pub(super) struct Item {
    pub(super) value: Value,
    /// The last Unix millisecond of its life.
    pub(super) expires: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Store {
    items: BTreeMap<Bytes, Item>,
    now_ms: u64,
}

impl Store {
    pub(super) fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Option<&mut Item> {
        let now_ms = self.now_ms;
        self.items.get_mut(key).filter(|item| item.lives_at(now_ms))
    }

    /// The key's value, which is `empty` if the key was missing.
    pub(super) fn get_or(&mut self, key: &Bytes, empty: Value) -> &mut Value {
        if self.get(key).is_none() {
            self.insert(key, Item { value: empty, expires: None });
        }
        &mut self.items.get_mut(key).expect("it was there, or has just been inserted").value
    }

    pub(super) fn insert(&mut self, key: &Bytes, item: Item) {
        self.items.insert(key.clone(), item);
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> bool {
        self.items.remove(key).is_some_and(|item| item.lives_at(self.now_ms))
    }

    /// Redis keeps no empty hash or sorted set.
    pub(super) fn remove_if_empty(&mut self, key: &[u8]) {
        let empty = self.get(key).is_some_and(|item| match &item.value {
            Value::String(_) => false,
            Value::Hash(fields) => fields.is_empty(),
            Value::SortedSet(set) => set.is_empty(),
        });
        if empty {
            self.remove(key);
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.items.iter().filter(|(_, item)| item.lives_at(self.now_ms)).map(|(key, _)| key)
    }

    pub(super) fn clear(&mut self) {
        self.items.clear();
    }
}

impl Item {
    fn lives_at(&self, now_ms: u64) -> bool {
        self.expires.is_none_or(|last| now_ms <= last)
    }
}

pub(super) fn wrong_type<T>() -> Outcome<T> {
    Err("WRONGTYPE Operation against a key holding the wrong kind of value".to_owned())
}
