//! How one keyspace turns its values into bytes, whichever way it was built.

use std::error::Error as StdError;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use seawall_l1::AnyValue;

use super::canonical::canonical;
use super::shape::shape_of;
use super::{Codec, Value};

/// Stands for every [`ValueCodec`] in an entry, as [`Codec::id`] does for the others.
const CUSTOM_ID: u8 = 4;

/// Encodes a type that has no serde implementation, for
/// [`Client::keyspace_with_codec`](crate::Client::keyspace_with_codec).
///
/// Entries do not say which of these wrote them, so raise
/// [`schema_version`](crate::KeyspaceBuilder::schema_version) when the encoding changes. Errors are
/// counted, and neither logged nor returned, because they can quote the value.
///
/// ```
/// type BoxError = Box<dyn std::error::Error + Send + Sync>;
///
/// struct Png(Vec<u8>);
/// struct AsIs;
///
/// impl seawall::ValueCodec<Png> for AsIs {
///     fn encode(&self, image: &Png) -> Result<Vec<u8>, BoxError> { Ok(image.0.clone()) }
///     fn decode(&self, bytes: &[u8]) -> Result<Png, BoxError> { Ok(Png(bytes.to_vec())) }
/// }
///
/// # fn run(client: seawall::Client) -> Result<(), seawall::Error> {
/// let avatars = client.keyspace_with_codec::<u64, Png>("avatar", AsIs).build()?;
/// # Ok(()) }
/// ```
pub trait ValueCodec<V>: Send + Sync + 'static {
    /// A value that cannot be encoded is returned to its readers, and not cached.
    fn encode(&self, value: &V) -> Result<Vec<u8>, Box<dyn StdError + Send + Sync>>;

    /// An entry that cannot be decoded is a miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, Box<dyn StdError + Send + Sync>>;
}

type Encoder = Box<dyn Fn(&AnyValue) -> Option<Vec<u8>> + Send + Sync>;
type Decoder = Box<dyn Fn(&[u8]) -> Option<AnyValue> + Send + Sync>;

/// The `codec` that its methods take is the keyspace's setting, which only serde follows.
pub(crate) enum Encoding {
    Serde {
        encode: fn(Codec, &AnyValue) -> Option<Vec<u8>>,
        decode: fn(Codec, &[u8]) -> Option<AnyValue>,
        are_equal: fn(&AnyValue, &AnyValue) -> bool,
        find_shape: fn(Codec) -> NonZeroU16,
        /// A keyspace's codec never changes.
        shape: OnceLock<NonZeroU16>,
    },
    Custom {
        encode: Encoder,
        decode: Decoder,
    },
    /// The values stay in the process, and encode to nothing.
    Local,
}

/// What became of an attempt to decode.
pub(crate) enum Decoded {
    Value(AnyValue),
    Refused,
    Panicked,
}

impl Encoding {
    pub(crate) fn serde<V: Value>() -> Self {
        Self::Serde {
            encode: |codec, value| codec.encode::<V>(typed(value)),
            decode: |codec, bytes| Some(Arc::new(codec.decode::<V>(bytes)?)),
            are_equal: |a, b| {
                canonical::<V>(typed(a)).is_some_and(|a| Some(a) == canonical::<V>(typed(b)))
            },
            find_shape: |codec| shape_of::<V>(codec.format()),
            shape: OnceLock::new(),
        }
    }

    pub(crate) fn custom<V: Send + Sync + 'static>(codec: impl ValueCodec<V>) -> Self {
        let encoder = Arc::new(codec);
        let decoder = Arc::clone(&encoder);
        Self::Custom {
            encode: Box::new(move |value| encoder.encode(typed(value)).ok()),
            decode: Box::new(move |bytes| Some(Arc::new(decoder.decode(bytes).ok()?))),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local)
    }

    /// The number that stands for it in an entry.
    pub(crate) fn id(&self, codec: Codec) -> u8 {
        if let Self::Serde { .. } = self { codec.id() } else { CUSTOM_ID }
    }

    pub(crate) fn encode(&self, codec: Codec, value: &AnyValue) -> Option<Vec<u8>> {
        match self {
            Self::Serde { encode, .. } => encode(codec, value),
            Self::Custom { encode, .. } => encode(value),
            Self::Local => Some(Vec::new()),
        }
    }

    /// The [shape](super::shape) of its values. All that have no serde implementation share one.
    pub(crate) fn shape(&self, codec: Codec) -> NonZeroU16 {
        match self {
            Self::Serde { shape, find_shape, .. } => *shape.get_or_init(|| find_shape(codec)),
            Self::Custom { .. } | Self::Local => NonZeroU16::MIN,
        }
    }

    /// A decoder that panics must not fail the other keys of a batch.
    pub(crate) fn decode(&self, codec: Codec, bytes: &[u8]) -> Decoded {
        let decode = || match self {
            Self::Serde { decode, .. } => decode(codec, bytes),
            Self::Custom { decode, .. } => decode(bytes),
            Self::Local => None,
        };
        let decoded = catch_unwind(AssertUnwindSafe(decode));
        decoded.map_or(Decoded::Panicked, |value| value.map_or(Decoded::Refused, Decoded::Value))
    }

    /// The value as it would come back from Redis, if it would.
    pub(crate) fn round_trip(&self, codec: Codec, value: &AnyValue) -> Option<AnyValue> {
        self.decode(codec, &self.encode(codec, value)?).value()
    }

    /// Whether `bytes`, whose shape is unknown, seem to have been written for the type that they were decoded
    /// as. A field that was added or removed shows when the value is encoded again. The order of the bytes
    /// is left aside, since that of a `HashMap` differs each time.
    pub(crate) fn could_have_written(&self, codec: Codec, value: &AnyValue, bytes: &[u8]) -> bool {
        let counts = |bytes: &[u8]| {
            let mut counts = [0usize; 256];
            bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
            counts
        };
        !matches!(self, Self::Serde { .. })
            || self.encode(codec, value).is_some_and(|again| counts(&again) == counts(bytes))
    }

    /// Compares two values by what they serialize to.
    pub(crate) fn are_equal(&self, a: &AnyValue, b: &AnyValue) -> bool {
        match self {
            Self::Serde { are_equal, .. } => are_equal(a, b),
            Self::Custom { encode, .. } => encode(a).is_some_and(|a| Some(a) == encode(b)),
            Self::Local => true,
        }
    }
}

impl Decoded {
    pub(crate) fn value(self) -> Option<AnyValue> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// `V` is the type of the keyspace that the value belongs to.
pub(crate) fn typed<V: 'static>(value: &AnyValue) -> &V {
    match value.downcast_ref() {
        Some(value) => value,
        None => unreachable!("a keyspace has values of one type"),
    }
}
