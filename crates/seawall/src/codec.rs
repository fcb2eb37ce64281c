use serde::Deserialize;

/// What a keyspace can hold: any type that serde can write and read, and that threads can share.
pub trait Value: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static {}

impl<V: serde::Serialize + serde::de::DeserializeOwned + Send + Sync + 'static> Value for V {}

/// How values are encoded in Redis. An entry in another codec is a miss, and is replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with field names. Fields may be reordered, or added with a default, while old
    /// and new releases of a service share the cache.
    #[default]
    MessagePack,
    /// JSON, for entries that other languages read.
    Json,
    /// bincode, with the `bincode` feature. It is compact, but cannot read untagged or internally
    /// tagged enums, and it misreads reordered fields without noticing: raise `schema_version`
    /// with every change to the type.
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
    /// The number that stands for it in an entry.
    pub(crate) fn id(self) -> u8 {
        match self {
            Self::MessagePack => 1,
            Self::Json => 2,
            #[cfg(feature = "bincode")]
            Self::Bincode => 3,
        }
    }

    pub(crate) fn encode<V: Value>(self, value: &V) -> Option<Vec<u8>> {
        match self {
            Self::MessagePack => rmp_serde::to_vec_named(value).ok(),
            Self::Json => serde_json::to_vec(value).ok(),
            #[cfg(feature = "bincode")]
            Self::Bincode => bincode::serde::encode_to_vec(value, BINCODE).ok(),
        }
    }

    pub(crate) fn decode<V: Value>(self, bytes: &[u8]) -> Option<V> {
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

    #[cfg(feature = "bincode")]
    #[test]
    fn bincode_refuses_a_huge_length_and_spare_bytes() {
        assert_eq!(Codec::Bincode.decode::<String>(b"\xfd\0\0\0\0\0\0\0\x7f"), None);
        assert_eq!(Codec::Bincode.decode::<Row>(b"\x07\x07"), None);
    }
}
