//! The bytes of an entry, which `docs/formats.md` describes.
//!
//! The scripts write the first 22 bytes: the lease, and the time of the load by Redis's clock. The
//! rest, the *body*, is written here. A lease's token begins with the entry's *mark*, a number of the
//! change log from before its load, and that part stays when the lease ends.
//!
//! An entry without a mark has the loader's duration in its body. One with a mark has the value's shape
//! there, where no lease can overwrite it, and the duration in the two bytes that are free between leases.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use seawall_invalidation::Dependency;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: u8 = 0xF5;
const VERSION: u8 = 1;
const MARK_END: usize = 8;
const LEASE_END: usize = 16;
const FINGERPRINT_END: usize = 48;
/// Where the mark of a body with dependencies ends.
const BODY_MARK_END: usize = 42;
const ABSENT: u8 = 1;
const TAGGED: u8 = 2;
/// A release that does not know this flag takes the entry for unreadable, which is a miss.
const COMPRESSED: u8 = 4;
/// It has dependencies that are not just its keyspace's tags. The same goes for this flag.
const DERIVED: u8 = 8;

/// How long a lease lasts unless it is extended. `scripts/lease.lua` has the same figure.
pub const LEASE: Duration = Duration::from_secs(2);

/// What an entry must match to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The payload's codec.
    pub codec: u8,
    /// The user's schema version.
    pub schema: u32,
    /// The keyspace's generation before the load began.
    pub generation: u64,
    /// A hash of the fields and variants of the value's type. An entry without a mark has none.
    pub shape: Option<NonZeroU16>,
}

impl Stamp {
    /// Whether the two have one codec and one schema version.
    pub fn has_version_of(self, other: Self) -> bool {
        (self.codec, self.schema) == (other.codec, other.schema)
    }
}

/// A position in the change log, for a test against its lists of changes. Both numbers fit in six bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListMark {
    /// The birth of the list of tags.
    pub birth: u64,
    /// A number of the log.
    pub number: u64,
}

/// An entry's dependencies, and the position up to which none of them is known to have changed.
#[derive(Clone, PartialEq, Eq)]
pub struct Depends {
    /// That position.
    pub mark: ListMark,
    /// At most 65,535, each of at most as many bytes.
    pub names: Arc<[Dependency]>,
    /// Its keyspace had a function for tags, whose results are among the names.
    pub has_tags: bool,
}

/// What one load found, as Redis stores it.
#[derive(Clone, PartialEq, Eq)]
pub struct Body {
    /// What it must match.
    pub stamp: Stamp,
    /// How long after the load it is fresh.
    pub life: Duration,
    /// How long the loader took. Zero if a lease has overwritten that.
    pub load_time: Duration,
    /// `None` if it has no dependencies, and its keyspace no tags.
    pub depends: Option<Depends>,
    /// The encoded value, or `None` if the origin has no such row.
    pub payload: Option<Bytes>,
    /// The payload is a Zstandard frame.
    pub compressed: bool,
}

impl Body {
    /// The bytes to store for the entry whose primary is the Redis key `name`.
    pub(crate) fn encode(&self, name: &[u8]) -> Bytes {
        let payload = self.payload.as_deref();
        let flag = |flag: u8, set: bool| if set { flag } else { 0 };
        let mut bytes = Vec::with_capacity(32 + payload.map_or(0, <[u8]>::len));
        bytes.put_u64(0);
        bytes.put_uint(self.life.as_millis() as u64, 6);
        bytes.put_u16(self.stamp.shape.map_or(self.load_ms(), NonZeroU16::get));
        let flags = flag(ABSENT, payload.is_none()) | flag(COMPRESSED, self.compressed);
        bytes.put_u8(self.depends.as_ref().map_or(flags, |depends| flags | depends.flags()));
        bytes.put_u8(self.stamp.codec);
        bytes.put_u32(self.stamp.schema);
        bytes.put_u64(self.stamp.generation);
        if let Some(Depends { mark, names, .. }) = &self.depends {
            bytes.put_uint(mark.birth, 6);
            bytes.put_uint(mark.number, 6);
            bytes.put_u16(names.len() as u16);
            for name in names.iter().map(Dependency::text) {
                bytes.put_u16(name.len() as u16);
                bytes.put_slice(name.as_bytes());
            }
        }
        bytes.put_slice(payload.unwrap_or_default());
        let check = checksum(name, &bytes[8..]);
        bytes[..8].copy_from_slice(&check.to_be_bytes());
        bytes.into()
    }

    pub(crate) fn load_ms(&self) -> u16 {
        u16::try_from(self.load_time.as_millis()).unwrap_or(u16::MAX)
    }

    /// A whole entry with no lease, as the scripts would store it.
    pub(crate) fn encode_whole(&self, name: &[u8], mark: u64, loaded_ms: u64) -> Bytes {
        let mut bytes = vec![MAGIC, VERSION];
        bytes.put_uint(mark, 6);
        bytes.put_u16(self.load_ms());
        bytes.put_uint(0, 6);
        bytes.put_uint(loaded_ms, 6);
        bytes.put(self.encode(name));
        bytes.into()
    }

    /// The checksum as it is stored, and what replaces it and the bytes behind it to move its
    /// dependencies' mark. Only the fields of a fixed size change, so the rest of the entry stays in place.
    pub(crate) fn with_mark(&self, name: &[u8], mark: ListMark) -> [Bytes; 2] {
        let depends = self.depends.clone().map(|depends| Depends { mark, ..depends });
        let moved = Self { depends, ..self.clone() }.encode(name);
        [&self.encode(name)[..8], &moved[..BODY_MARK_END]].map(Bytes::copy_from_slice)
    }

    /// `head_load_ms` is the loader's duration, if the entry has that in its head and a shape in its body.
    fn decode(name: &[u8], mut bytes: Bytes, head_load_ms: Option<u16>) -> Option<Self> {
        if bytes.try_get_u64().ok()? != checksum(name, &bytes) {
            return None;
        }
        let life = Duration::from_millis(bytes.try_get_uint(6).ok()?);
        let shape_or_load_ms = bytes.try_get_u16().ok()?;
        let load_time = Duration::from_millis(head_load_ms.unwrap_or(shape_or_load_ms).into());
        let flags = bytes
            .try_get_u8()
            .ok()
            .filter(|flags| flags & !(ABSENT | TAGGED | COMPRESSED | DERIVED) == 0)?;
        let stamp = Stamp {
            codec: bytes.try_get_u8().ok()?,
            schema: bytes.try_get_u32().ok()?,
            generation: bytes.try_get_u64().ok()?,
            shape: head_load_ms.and(NonZeroU16::new(shape_or_load_ms)),
        };
        let depends = match flags & (TAGGED | DERIVED) {
            0 => None,
            _ => Some(Depends::decode(&mut bytes, flags)?),
        };
        Some(Self {
            stamp,
            life,
            load_time,
            depends,
            payload: (flags & ABSENT == 0).then_some(bytes),
            compressed: flags & COMPRESSED != 0,
        })
    }
}

impl Depends {
    /// Whether that is a later mark in the same lists.
    pub fn is_before(&self, mark: ListMark) -> bool {
        self.mark.birth == mark.birth && self.mark.number < mark.number
    }

    fn flags(&self) -> u8 {
        match self.has_tags {
            true if self.names.iter().all(Dependency::is_tag) => TAGGED,
            true => TAGGED | DERIVED,
            false => DERIVED,
        }
    }

    fn decode(bytes: &mut Bytes, flags: u8) -> Option<Self> {
        let mark =
            ListMark { birth: bytes.try_get_uint(6).ok()?, number: bytes.try_get_uint(6).ok()? };
        let names = (0..bytes.try_get_u16().ok()?).map(|_| {
            let len = bytes.try_get_u16().ok()?.into();
            let name = Dependency::from_text(str::from_utf8(bytes.get(..len)?).ok()?);
            bytes.advance(len);
            Some(name)
        });
        Some(Self { mark, names: names.collect::<Option<_>>()?, has_tags: flags & TAGGED != 0 })
    }
}

/// Ties the body to its key, so that neither another key's bytes nor damaged ones pass.
fn checksum(name: &[u8], rest: &[u8]) -> u64 {
    xxh3_64(name) ^ xxh3_64(rest)
}

/// What a Redis key turned out to hold.
pub enum Content {
    /// Nothing, or only a lease.
    Empty,
    /// Another format, another key's entry, or damaged bytes.
    Unreadable,
    /// An entry.
    Entry {
        /// What was stored.
        body: Body,
        /// The time since its load.
        age: Duration,
    },
}

/// What a lease's request says of the entry that it is to replace.
#[derive(Clone, Default)]
pub struct Seen {
    /// See [`Raw::fingerprint`]. It is empty if there was no body.
    pub fingerprint: Bytes,
    /// See [`Raw::mark`].
    pub mark: u64,
}

/// A Redis key's bytes as they were read, and the server's time then.
pub struct Raw {
    pub(crate) bytes: Option<Bytes>,
    pub(crate) now_ms: u64,
}

impl Raw {
    /// How much longer the lease lasts, if there is one.
    pub fn lease_left(&self) -> Option<Duration> {
        let deadline = self.ours()?.get(10..LEASE_END)?.get_uint(6);
        let left = Duration::from_millis(deadline.checked_sub(self.now_ms)?);
        // Our idea of the server's time is a little off; a later deadline is from another clock.
        (left <= LEASE + LEASE / 20).then_some(left)
    }

    /// The mark of the entry, or of the load that holds its lease. Zero if it has none.
    pub fn mark(&self) -> u64 {
        self.ours().map_or(0, |bytes| (&bytes[2..MARK_END]).get_uint(6))
    }

    /// What to say of it when asking for its lease.
    pub fn seen(&self) -> Seen {
        Seen { fingerprint: self.fingerprint(), mark: self.mark() }
    }

    /// Tells this body from any other, in every format.
    pub fn fingerprint(&self) -> Bytes {
        let body = |bytes: &Bytes| bytes.slice(LEASE_END..bytes.len().min(FINGERPRINT_END));
        self.ours().map(body).unwrap_or_default()
    }

    /// Parses the entry, or a hot copy of the entry, whose primary is the Redis key `name`.
    pub fn open(&self, name: &[u8]) -> Content {
        let parse = |bytes: &Bytes| {
            let mut rest = (bytes[1] == VERSION).then(|| bytes.slice(LEASE_END..))?;
            let age = Duration::from_millis(self.now_ms.saturating_sub(rest.try_get_uint(6).ok()?));
            let is_leased = bytes[10..LEASE_END] != [0; 6];
            let load_ms = if is_leased { 0 } else { (&bytes[MARK_END..]).get_u16() };
            let body = Body::decode(name, rest, (self.mark() > 0).then_some(load_ms))?;
            Some(Content::Entry { body, age })
        };
        match self.ours() {
            None if self.bytes.is_none() => Content::Empty,
            Some(bytes) if bytes.len() == LEASE_END => Content::Empty,
            ours => ours.and_then(parse).unwrap_or(Content::Unreadable),
        }
    }

    fn ours(&self) -> Option<&Bytes> {
        self.bytes.as_ref().filter(|bytes| bytes.len() >= LEASE_END && bytes[0] == MAGIC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &[u8] = b"shop:user:42";

    fn body() -> Body {
        Body {
            stamp: Stamp { codec: 1, schema: 7, generation: 0x1122_3344_5566_7788, shape: None },
            life: Duration::from_secs(60),
            load_time: Duration::from_millis(5),
            depends: None,
            payload: Some(Bytes::from_static(b"\xa2hi")),
            compressed: false,
        }
    }

    fn tagged_absence() -> Body {
        Body { payload: None, ..depending_on(&["sale"], true) }
    }

    fn depending_on(names: &[&str], has_tags: bool) -> Body {
        let names = names.iter().copied().map(Dependency::from_text).collect();
        let mark = ListMark { birth: 9, number: 3 };
        Body { depends: Some(Depends { mark, names, has_tags }), ..body() }
    }

    /// As the script stores it, loaded at 1,000 ms and read at 1,250 ms.
    fn stored(body: &Body) -> Vec<u8> {
        [&[MAGIC, VERSION][..], &[0; 14], &[0, 0, 0, 0, 3, 0xe8], &body.encode(NAME)].concat()
    }

    fn open(bytes: &[u8], name: &[u8]) -> Content {
        Raw { bytes: Some(Bytes::copy_from_slice(bytes)), now_ms: 1250 }.open(name)
    }

    #[test]
    fn the_bytes_are_pinned() {
        let hex =
            |body: &Body| stored(body).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let head = "f501 0000000000000000 000000000000 0000000003e8";
        let value = "970bc25e9534ef54 00000000ea60 0005 00 01 00000007 1122334455667788 a26869";
        let absence = "95fbec0b47ea2e5c 00000000ea60 0005 03 01 00000007 1122334455667788 \
                       000000000009 000000000003 0001 0004 73616c65";
        assert_eq!(stored(&Body { compressed: true, ..body() })[38], 4);
        for (name, has_tags, flags) in [("a:1", false, 8), ("sale", false, 8), ("#", true, 10)] {
            assert_eq!(stored(&depending_on(&[name], has_tags))[38], flags);
        }
        assert_eq!(hex(&body()), format!("{head}{value}").replace(' ', ""));
        assert_eq!(hex(&tagged_absence()), format!("{head}{absence}").replace(' ', ""));
    }

    #[test]
    fn an_entry_with_a_mark_keeps_its_shape_under_a_lease() {
        let stamp = Stamp { shape: NonZeroU16::new(0xABCD), ..body().stamp };
        let written = Body { stamp, ..body() };
        let mut bytes = written.encode_whole(NAME, 0x0102_0304_0506, 1000).to_vec();
        assert_eq!(bytes[2..16], [1, 2, 3, 4, 5, 6, 0, 5, 0, 0, 0, 0, 0, 0]);
        assert_eq!(bytes[36..38], [0xAB, 0xCD]);
        assert!(matches!(open(&bytes, NAME), Content::Entry { body, .. } if body == written));
        bytes[8..16].fill(9);
        let leased = Body { load_time: Duration::ZERO, ..written };
        assert!(matches!(open(&bytes, NAME), Content::Entry { body, .. } if body == leased));
    }

    #[test]
    fn an_entry_reads_back_with_its_age() {
        for written in [body(), tagged_absence(), depending_on(&["sale", "a:1", "b:#"], false)] {
            let Content::Entry { body, age } = open(&stored(&written), NAME) else { panic!() };
            assert!(body == written);
            assert_eq!(age, Duration::from_millis(250));
        }
    }

    #[test]
    fn no_cut_flipped_or_misplaced_body_is_an_entry() {
        let bytes = stored(&tagged_absence());
        let unreadable = |bytes: &[u8], name| matches!(open(bytes, name), Content::Unreadable);
        assert!(unreadable(&bytes, b"shop:user:43"));
        assert!((0..bytes.len()).all(|len| len == LEASE_END || unreadable(&bytes[..len], NAME)));
        for at in [0, 1].into_iter().chain(22..bytes.len()) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 2;
            assert!(unreadable(&flipped, NAME), "byte {at}");
        }
    }

    fn is_entry(bytes: &[u8]) -> bool {
        let raw = Raw { bytes: Some(Bytes::copy_from_slice(bytes)), now_ms: 1250 };
        assert!(raw.lease_left().is_none_or(|left| left < 2 * LEASE));
        assert!(raw.fingerprint().len() <= FINGERPRINT_END - LEASE_END);
        matches!(raw.open(NAME), Content::Entry { .. })
    }

    #[test]
    fn fuzzed_entries_do_no_harm() {
        seawall_fuzz::run(&[stored(&body()), stored(&tagged_absence())], is_entry);
    }

    #[test]
    fn fuzzed_bodies_and_tags_with_a_right_checksum_do_no_harm() {
        let samples = [stored(&body()), stored(&tagged_absence())];
        let head = &samples[0][..22];
        seawall_fuzz::run(&[&samples[0][30..], &samples[1][30..]], |rest| {
            is_entry(&[head, &checksum(NAME, rest).to_be_bytes()[..], rest].concat())
        });
    }
}
