use std::any::Any;
use std::fmt;
use std::sync::Arc;

use seawall_l1::KeyId;
use smallvec::SmallVec;

use crate::backend::{escape, is_plain};

/// The longest tag, as written in Redis.
pub(crate) const MAX_TAG_BYTES: usize = 1024;

/// What a keyspace can be indexed by: integers, strings, bytes, `Uuid` with the `uuid` feature, and
/// tuples, options, vectors and slices of keys.
///
/// A key is written as readable text, `42` or `acme:42`, and that text is its identity on every
/// instance. For a type of your own, use `#[derive(seawall::Key)]` with the `derive` feature, or
/// write its fields in order:
///
/// ```
/// use seawall::{Key, KeyWriter};
///
/// #[derive(Clone)]
/// struct TenantId(u32);
///
/// impl Key for TenantId {
///     fn write_key(&self, out: &mut KeyWriter) { self.0.write_key(out) }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a key, or a part of one",
    note = "use integers, strings, bytes, `bool`, `Uuid`, tuples, `Option`, `Vec`, or a type that derives `seawall::Key`"
)]
pub trait Key: Send + Sync + 'static {
    /// Writes every part of the key. Keys that differ must write different parts.
    fn write_key(&self, out: &mut KeyWriter);

    /// The written form, if it can be had without a [`KeyWriter`]. That spares a hit the copy.
    #[doc(hidden)]
    #[inline]
    fn bare<'a>(&'a self, _: &'a mut bare::Digits) -> Option<&'a [u8]> {
        None
    }

    /// A list of bytes is one part of a key, unlike any other list.
    #[doc(hidden)]
    #[inline]
    fn list_as_bytes(_: &[Self], _: bare::Private) -> Option<&[u8]>
    where
        Self: Sized,
    {
        None
    }
}

/// Private, so that no other crate can name the type and implement [`Key::bare`].
pub(crate) mod bare {
    /// Room for an integer's digits.
    #[derive(Default)]
    pub struct Digits(pub(super) itoa::Buffer);

    /// Does the same for [`Key::list_as_bytes`](super::Key::list_as_bytes).
    pub struct Private;
}

/// Collects the parts of a [`Key`], and keeps them apart whatever they contain.
pub struct KeyWriter {
    text: SmallVec<[u8; 256]>,
    started: bool,
}

impl KeyWriter {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { text: SmallVec::new(), started: false }
    }

    /// The key as it is written in Redis, which is ASCII.
    #[inline]
    pub(crate) fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline]
    fn separate(&mut self) {
        if std::mem::replace(&mut self.started, true) {
            self.text.push(b':');
        }
    }

    /// A part that needs no escaping.
    #[inline]
    fn plain(&mut self, part: &str) {
        self.separate();
        self.text.extend_from_slice(part.as_bytes());
    }

    #[inline]
    fn bytes(&mut self, part: &[u8]) {
        self.separate();
        match is_plain(part) {
            true => self.text.extend_from_slice(part),
            false => self.escaped(part),
        }
    }

    #[inline(never)]
    fn escaped(&mut self, part: &[u8]) {
        escape(part).for_each(|piece| self.text.extend_from_slice(piece.as_bytes()));
    }
}

impl fmt::Debug for KeyWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyWriter").finish_non_exhaustive()
    }
}

/// A key of its keyspace's own type, which only the user's functions need to know.
#[derive(Clone)]
pub(crate) struct AnyKey(Arc<dyn TypedKey>);

trait TypedKey: Key + Any {}

impl<K: Key> TypedKey for K {}

impl AnyKey {
    pub(crate) fn new(key: impl Key) -> Self {
        Self(Arc::new(key))
    }

    pub(crate) fn id(&self) -> KeyId {
        id_of(&*self.0)
    }

    /// `K` is the keyspace's type of key.
    pub(crate) fn typed<K: Key>(&self) -> &K {
        match (&*self.0 as &dyn Any).downcast_ref() {
            Some(key) => key,
            None => unreachable!("a keyspace has keys of one type"),
        }
    }
}

/// The written form of a key, as L1 takes it.
pub(crate) fn id_of(key: &(impl Key + ?Sized)) -> KeyId {
    let mut out = KeyWriter::new();
    key.write_key(&mut out);
    KeyId::from_slice(out.text())
}

/// The written form of a key or a name, as notices and the journal take it.
pub(crate) fn name_of(key: &(impl Key + ?Sized)) -> Arc<str> {
    text_of(&id_of(key))
}

/// The length of a written key before it was escaped, which made three bytes of some.
pub(crate) fn unescaped_len(id: &[u8]) -> usize {
    id.len() - 2 * id.iter().filter(|byte| **byte == b'%').count()
}

pub(crate) fn text_of(id: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(id).into()
}

macro_rules! keys {
    ($($type:ty),+ => |$key:ident, $out:ident| $write:expr, |$digits:pat_param| $bare:expr) => {$(
        impl Key for $type {
            #[inline]
            fn write_key(&self, $out: &mut KeyWriter) {
                let $key = self;
                $write
            }

            #[inline]
            fn bare<'a>(&'a self, $digits: &'a mut bare::Digits) -> Option<&'a [u8]> {
                let $key = self;
                $bare
            }
        }
    )+};
}

keys!(u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize
    => |key, out| out.plain(itoa::Buffer::new().format(*key)),
    |digits| Some(digits.0.format(*key).as_bytes()));
keys!(str, String => |key, out| out.bytes(AsRef::<[u8]>::as_ref(key)),
    |_| Some(AsRef::<[u8]>::as_ref(key)).filter(|bytes| is_plain(bytes)));

impl Key for u8 {
    #[inline]
    fn write_key(&self, out: &mut KeyWriter) {
        u16::from(*self).write_key(out);
    }

    #[inline]
    fn bare<'a>(&'a self, digits: &'a mut bare::Digits) -> Option<&'a [u8]> {
        Some(digits.0.format(*self).as_bytes())
    }

    #[inline]
    fn list_as_bytes(list: &[u8], _: bare::Private) -> Option<&[u8]> {
        Some(list)
    }
}

/// The length comes first, so that a list cannot run into what follows it.
macro_rules! lists {
    ($($type:ty),+) => {$(
        impl<K: Key> Key for $type {
            #[inline]
            fn write_key(&self, out: &mut KeyWriter) {
                if let Some(bytes) = K::list_as_bytes(self, bare::Private) {
                    return out.bytes(bytes);
                }
                self.len().write_key(out);
                self.iter().for_each(|item| item.write_key(out));
            }

            #[inline]
            fn bare<'a>(&'a self, _: &'a mut bare::Digits) -> Option<&'a [u8]> {
                K::list_as_bytes(self, bare::Private).filter(|bytes| is_plain(bytes))
            }
        }
    )+};
}

lists!([K], Vec<K>);

impl<K: Key> Key for Option<K> {
    fn write_key(&self, out: &mut KeyWriter) {
        out.plain(if self.is_some() { "Some" } else { "None" });
        self.iter().for_each(|key| key.write_key(out));
    }
}

impl Key for bool {
    fn write_key(&self, out: &mut KeyWriter) {
        out.plain(if *self { "true" } else { "false" });
    }
}

impl Key for () {
    fn write_key(&self, out: &mut KeyWriter) {
        out.plain("");
    }
}

#[cfg(feature = "uuid")]
impl Key for uuid::Uuid {
    fn write_key(&self, out: &mut KeyWriter) {
        out.plain(self.hyphenated().encode_lower(&mut [0; 36]));
    }
}

impl<const N: usize> Key for [u8; N] {
    fn write_key(&self, out: &mut KeyWriter) {
        out.bytes(self);
    }
}

macro_rules! pointers {
    ($($type:ty),+) => {$(
        impl<K: Key + ?Sized> Key for $type {
            fn write_key(&self, out: &mut KeyWriter) {
                (**self).write_key(out);
            }
        }
    )+};
}

pointers!(&'static K, Box<K>, Arc<K>);

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Key),+> Key for ($($part,)+) {
            fn write_key(&self, out: &mut KeyWriter) {
                $(self.$index.write_key(out);)+
            }
        }
    )+};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_form_is_the_written_one() {
        let digits = &mut bare::Digits::default();
        assert_eq!(i128::MIN.bare(digits), Some(&id_of(&i128::MIN)[..]));
        assert_eq!("a-b".bare(digits), Some(&id_of("a-b")[..]));
        assert_eq!("a:b".bare(digits), None);
    }

    #[test]
    fn the_written_forms_are_pinned() {
        assert_eq!(&*name_of(&-42i32), "-42");
        assert_eq!(&*name_of(&("a:b", "c")), "a%3Ab:c");
        assert_eq!(&*name_of(&("a", "b:c")), "a:b%3Ac");
        assert_eq!(&*name_of(&("", "", true)), "::true");
        assert_eq!(&*name_of(&[0u8, b'{', 0xff]), "%00%7B%FF");
        assert_eq!(&*name_of(&()), "");
        assert_eq!(&*name_of(&(7u8, b"a:".to_vec(), &b"b"[..])), "7:a%3A:b");
        assert_eq!(&*name_of(&(Some("None"), None::<u8>)), "Some:None:None");
        assert_eq!(&*name_of(&(vec![7u16, 8], Vec::<String>::new())), "2:7:8:0");
        #[cfg(feature = "uuid")]
        assert_eq!(&*name_of(&uuid::Uuid::max()), "ffffffff-ffff-ffff-ffff-ffffffffffff");
    }
}
