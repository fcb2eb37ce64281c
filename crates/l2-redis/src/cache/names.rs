//! Where things live in Redis.
//!
//! Every name that a user chooses is percent-escaped, so `:` only ever separates, `#` only marks
//! what is internal, and no user's braces choose a slot.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use smallvec::SmallVec;

use super::entry::Stamp;
use crate::transport::slot_of;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b':').add(b'#').add(b'{').add(b'}');

/// Whether a name is its own escaped form. Every hit on a text key asks, so it has no branch per
/// byte and compiles to vector instructions.
#[inline(always)]
pub fn is_plain(name: &[u8]) -> bool {
    // In bytes, because the compiler makes far longer code of the same in `bool`s.
    let mask = |is: bool| u8::from(is).wrapping_neg();
    let escaped = |byte: u8| {
        let not_graphic = mask(byte.wrapping_sub(b'!') > b'~' - b'!');
        [b'%', b':', b'#', b'{', b'}'].iter().fold(not_graphic, |any, it| any | mask(*it == byte))
    };
    let in_chunk = |chunk: &[u8; 16]| u128::from_ne_bytes(chunk.map(escaped));
    match name.last_chunk() {
        Some(last) => {
            name.as_chunks().0.iter().fold(in_chunk(last), |any, it| any | in_chunk(it)) == 0
        }
        None => name.iter().fold(0, |any, byte| any | escaped(*byte)) == 0,
    }
}

/// The pieces of a name's escaped form, which is printable ASCII without spaces.
#[inline]
pub fn escape(name: &[u8]) -> impl Iterator<Item = &str> {
    percent_encode(name, ESCAPED)
}

/// The hash tag that puts a key in `slot`: the smallest number that does.
pub fn slot_tag(slot: u16) -> u32 {
    (0..u32::MAX).find(|tag| slot_of(tag.to_string().as_bytes()) == slot).unwrap_or_default()
}

/// The Redis keys of a namespace's change log, which are all in one slot, and its channel.
#[derive(Clone)]
pub(crate) struct LogNames {
    pub(crate) state: Bytes,
    pub(crate) lines: Bytes,
    pub(crate) members: Bytes,
    pub(crate) writers: Bytes,
    pub(crate) tags: Bytes,
    pub(crate) clears: Bytes,
    pub(crate) channel: String,
    key_lists: Bytes,
}

impl LogNames {
    pub(crate) fn new(namespace: &str) -> Self {
        let beside_tags = |kind| Bytes::from(format!("{namespace}:#{kind}:{{{namespace}:#tags}}"));
        Self {
            state: beside_tags("log-state"),
            lines: beside_tags("log"),
            members: beside_tags("log-members"),
            writers: beside_tags("log-writers"),
            tags: format!("{namespace}:#tags").into(),
            clears: beside_tags("tags-clears"),
            channel: format!("{namespace}:#bus"),
            key_lists: beside_tags("changes"),
        }
    }

    /// A keyspace's list of changes. Another program's notice may give a name with braces, so it comes
    /// after those that choose the slot.
    pub(crate) fn key_list(&self, keyspace: &str) -> Bytes {
        [&self.key_lists[..], b":", keyspace.as_bytes()].concat().into()
    }
}

/// The Redis keys of one keyspace.
#[derive(Clone, Debug)]
pub struct KeyNames {
    prefix: String,
    record: Bytes,
    /// The live bitmap, the adds during a build, and the builder's bitmap. All are in the record's
    /// slot.
    filter: [Bytes; 3],
}

impl KeyNames {
    /// Both names are escaped already.
    pub fn new(namespace: &str, keyspace: &str) -> Self {
        let internal =
            |kind| Bytes::from(format!("{namespace}:#{kind}:{{{namespace}:{keyspace}}}"));
        Self {
            prefix: format!("{namespace}:{keyspace}:"),
            record: internal("record"),
            filter: ["filter", "filter-next", "filter-upload"].map(internal),
        }
    }

    /// The Redis key of the entry for an escaped key.
    pub fn entry(&self, key: &[u8]) -> Bytes {
        Bytes::copy_from_slice(&self.entry_on_stack(key))
    }

    /// As [`entry`](Self::entry), for a name that is only looked at.
    pub fn entry_on_stack(&self, key: &[u8]) -> SmallVec<[u8; 128]> {
        let mut name = SmallVec::from_slice(self.prefix.as_bytes());
        name.extend_from_slice(key);
        name
    }

    /// The [`entry`](Self::entry) of each key. They share one allocation.
    pub fn entries<'a>(&'a self, keys: &'a [&[u8]]) -> impl Iterator<Item = Bytes> {
        let length = |key: &&[u8]| self.prefix.len() + key.len();
        let mut all = Vec::with_capacity(keys.iter().map(length).sum());
        keys.iter().flat_map(|key| [self.prefix.as_bytes(), key]).for_each(|it| all.extend(it));
        let mut all = Bytes::from(all);
        keys.iter().map(move |key| all.split_to(length(key)))
    }

    /// The escaped key whose [`entry`](Self::entry) this is.
    pub fn key_of<'a>(&self, entry: &'a [u8]) -> Cow<'a, str> {
        String::from_utf8_lossy(entry.get(self.prefix.len()..).unwrap_or_default())
    }

    /// The Redis key of an entry's hot copy.
    pub fn copy(&self, key: &[u8], tag: u32) -> Bytes {
        [self.prefix.as_bytes(), key, format!("#c{{{tag}}}").as_bytes()].concat().into()
    }

    /// The Redis key of a hot copy that the keyspace's record lists, and that writers must delete.
    pub fn listed_copy(&self, key: &[u8], tag: u32) -> Bytes {
        [self.prefix.as_bytes(), key, format!("#{{{tag}}}").as_bytes()].concat().into()
    }

    /// The Redis key of the side entry for `stamp`, beside an entry that has the stamp `other`. It names the
    /// shape only if nothing else tells the two apart.
    pub fn side_entry(entry: &[u8], stamp: Stamp, other: Stamp) -> Bytes {
        let shape = stamp.shape.filter(|_| stamp.has_version_of(other));
        let shape = shape.map(|shape| format!(".{shape:x}")).unwrap_or_default();
        [entry, format!("#v{}.{}{shape}", stamp.codec, stamp.schema).as_bytes()].concat().into()
    }

    /// The Redis key of the keyspace's record.
    pub fn record(&self) -> &Bytes {
        &self.record
    }

    pub(crate) fn bitmap(&self) -> Bytes {
        self.filter[0].clone()
    }

    /// The record and the first `bitmaps` of the filter's keys.
    pub(crate) fn filter_keys(&self, bitmaps: usize) -> Vec<Bytes> {
        [&self.record].into_iter().chain(&self.filter[..bitmaps]).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_pinned() {
        let names = KeyNames::new("shop", "user");
        assert_eq!(names.entry(b"42"), "shop:user:42");
        assert!(names.entries(&[b"", b"42"]).eq(["shop:user:", "shop:user:42"]));
        assert_eq!(names.entry_on_stack(b"42")[..], names.entry(b"42"));
        assert_eq!(names.copy(b"42", 7), "shop:user:42#c{7}");
        assert_eq!(names.listed_copy(b"42", 7), "shop:user:42#{7}");
        assert_eq!(LogNames::new("shop").lines, "shop:#log:{shop:#tags}");
        assert_eq!(LogNames::new("shop").key_list("user"), "shop:#changes:{shop:#tags}:user");
        let stamp = Stamp { codec: 1, schema: 7, generation: 0, shape: 0xab.try_into().ok() };
        let beside = |other| KeyNames::side_entry(&names.entry(b"42"), stamp, other);
        assert_eq!(beside(Stamp { schema: 6, ..stamp }), "shop:user:42#v1.7");
        assert_eq!(beside(Stamp { shape: None, ..stamp }), "shop:user:42#v1.7.ab");
        assert_eq!(names.record(), "shop:#record:{shop:user}");
        assert_eq!(names.bitmap(), "shop:#filter:{shop:user}");
        let escaped: String = escape("a:b {c}#%\n字-_/@".as_bytes()).collect();
        assert_eq!(escaped, "a%3Ab%20%7Bc%7D%23%25%0A%E5%AD%97-_/@");
    }

    #[test]
    fn a_copy_lands_in_the_slot_that_was_asked_for() {
        for slot in [0, 1365, 16_383] {
            assert_eq!(slot_of(&KeyNames::new("a", "b").copy(b"k", slot_tag(slot))), slot);
        }
    }

    #[test]
    fn a_name_is_plain_exactly_if_escaping_leaves_it_alone() {
        for (length, place) in [(1, 0), (15, 14), (16, 0), (17, 0), (17, 16), (40, 20), (40, 39)] {
            for byte in 0..=u8::MAX {
                let mut name = vec![b'a'; length];
                name[place] = byte;
                let unchanged = escape(&name).collect::<String>().as_bytes() == name;
                assert_eq!(is_plain(&name), unchanged, "{name:?}");
            }
        }
    }
}
