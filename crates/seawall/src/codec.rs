mod canonical;
mod compression;
mod encoding;
mod shape;

use serde::Deserialize;

pub use self::compression::Compression;
pub use self::encoding::ValueCodec;
pub(crate) use self::encoding::{Decoded, Encoding, typed};
use self::shape::Format;

/// What [`Client::keyspace`](crate::Client::keyspace) can hold: any type that serde can write and
/// read, and that threads can share.
pub trait Value: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static {}

impl<V: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static> Value for V {}

/// How values are encoded in Redis. An entry in another codec is a miss.
///
/// A value that its codec writes but cannot read is kept in L1 only, and counts as uncacheable. That
/// happens to an `IpAddr` or a `Uuid` inside `flatten` or a tagged enum in MessagePack, and to an
/// infinite or NaN float in JSON.
///
/// Other values come back changed. With Redis, every instance serves them so, the one that loaded them
/// too. Test your types with `Codec::assert_round_trip`, in the feature `test-util`.
///
/// | Value | Comes back as | In |
/// |---|---|---|
/// | A field with `#[serde(skip)]` | Its default | All |
/// | `Some(None)`, `Some(())` | `None` | MessagePack, JSON |
/// | `Some` of an infinite or NaN float | `None` | JSON |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with field names.
    #[default]
    MessagePack,
    /// JSON, for entries that other languages read. Every finite float comes back exactly.
    Json,
    /// bincode, with the `bincode` feature. It is compact, but that crate is no longer maintained, and it
    /// cannot read untagged or internally tagged enums.
    #[cfg(feature = "bincode")]
    Bincode,
}

/// Without a limit, bincode aborts the process on a corrupt length.
#[cfg(feature = "bincode")]
const BINCODE: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<{ 512 << 20 }>,
> = bincode::config::standard().with_limit();

// A codec's own errors can quote the value, so they are dropped here.
impl Codec {
    /// Checks that a value comes back from Redis as it was loaded, for your own tests.
    ///
    /// ```
    /// seawall::Codec::Json.assert_round_trip(&vec![Some(0.1 + 0.2), None]);
    /// ```
    ///
    /// # Panics
    /// If the codec cannot write the value, cannot read it, or reads another.
    #[cfg(feature = "test-util")]
    #[track_caller]
    pub fn assert_round_trip<V: Value + PartialEq + std::fmt::Debug>(self, value: &V) {
        let Some(bytes) = self.encode(value) else { panic!("{self:?} cannot write {value:?}") };
        let Some(read) = self.decode::<V>(&bytes) else { panic!("{self:?} cannot read {value:?}") };
        assert!(read == *value, "{self:?} reads {value:?} back as {read:?}");
    }

    /// The number that stands for it in an entry.
    fn id(self) -> u8 {
        match self {
            Self::MessagePack => 1,
            Self::Json => 2,
            #[cfg(feature = "bincode")]
            Self::Bincode => 3,
        }
    }

    fn format(self) -> Format {
        let is_positional = !matches!(self, Self::MessagePack | Self::Json);
        Format { is_human_readable: self == Self::Json, is_positional }
    }

    fn encode<V: Value>(self, value: &V) -> Option<Vec<u8>> {
        match self {
            Self::MessagePack => {
                // From nothing, the buffer would move four times for a row of ordinary size.
                let mut bytes = Vec::with_capacity(512);
                rmp_serde::encode::write_named(&mut bytes, value).ok().map(|()| bytes)
            }
            Self::Json => serde_json::to_vec(value).ok(),
            #[cfg(feature = "bincode")]
            Self::Bincode => bincode::serde::encode_to_vec(value, BINCODE).ok(),
        }
    }

    fn decode<V: Value>(self, bytes: &[u8]) -> Option<V> {
        match self {
            Self::MessagePack => rmp_serde::from_slice(bytes).ok(),
            Self::Json => serde_json::from_slice(bytes).ok(),
            #[cfg(feature = "bincode")]
            Self::Bincode => {
                let (value, used) = bincode::serde::decode_from_slice(bytes, BINCODE).ok()?;
                (used == bytes.len()).then_some(value)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Row {
        id: u32,
    }

    #[test]
    fn the_ids_and_payloads_are_pinned() {
        for (codec, id, bytes) in [
            (Codec::MessagePack, 1, &b"\x81\xa2id\x07"[..]),
            (Codec::Json, 2, br#"{"id":7}"#),
            #[cfg(feature = "bincode")]
            (Codec::Bincode, 3, b"\x07"),
        ] {
            assert_eq!((codec.id(), codec.encode(&Row { id: 7 }).as_deref()), (id, Some(bytes)));
            assert_eq!(codec.decode(bytes), Some(Row { id: 7 }));
        }
    }

    #[test]
    fn json_keeps_every_finite_float() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let floats = (f64::from_bits(rng.u64(..)), f32::from_bits(rng.u32(..)));
            if floats.0.is_finite() && floats.1.is_finite() {
                let bytes = Codec::Json.encode(&floats).unwrap();
                assert_eq!(Codec::Json.decode(&bytes), Some(floats));
            }
        }
    }

    #[cfg(feature = "test-util")]
    #[test]
    #[should_panic = "MessagePack reads Some(None) back as None"]
    fn the_round_trip_assertion_shows_a_value_that_changes() {
        Codec::MessagePack.assert_round_trip(&Some(None::<u8>));
    }

    #[cfg(feature = "bincode")]
    #[test]
    fn bincode_refuses_a_huge_length_and_spare_bytes() {
        assert_eq!(Codec::Bincode.decode::<String>(b"\xfd\0\0\0\0\0\0\0\x7f"), None);
        assert_eq!(Codec::Bincode.decode::<Row>(b"\x07\x07"), None);
    }
}
