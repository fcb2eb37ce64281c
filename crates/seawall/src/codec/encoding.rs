//! How one keyspace turns its values into bytes, whichever way it was built.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use seawall_l1::AnyValue;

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
    },
    Custom {
        encode: Encoder,
        decode: Decoder,
    },
    /// The values stay in the process, and encode to nothing.
    Local,
}

impl Encoding {
    pub(crate) fn serde<V: Value>() -> Self {
        Self::Serde {
            encode: |codec, value| codec.encode::<V>(typed(value)),
            decode: |codec, bytes| Some(Arc::new(codec.decode::<V>(bytes)?)),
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

    /// A decoder that panics must not fail the other keys of a batch, so that is `None` too.
    pub(crate) fn decode(&self, codec: Codec, bytes: &[u8]) -> Option<AnyValue> {
        catch_unwind(AssertUnwindSafe(|| self.decode_or_panic(codec, bytes))).ok().flatten()
    }

    /// Whether it refuses what it has encoded. A panic is no refusal, and is reported by itself.
    pub(crate) fn refuses(&self, codec: Codec, bytes: &[u8]) -> bool {
        let refuses = || self.decode_or_panic(codec, bytes).is_none();
        catch_unwind(AssertUnwindSafe(refuses)).unwrap_or(false)
    }

    fn decode_or_panic(&self, codec: Codec, bytes: &[u8]) -> Option<AnyValue> {
        match self {
            Self::Serde { decode, .. } => decode(codec, bytes),
            Self::Custom { decode, .. } => decode(bytes),
            Self::Local => None,
        }
    }
}

/// `V` is the type of the keyspace that the value belongs to.
pub(crate) fn typed<V: 'static>(value: &AnyValue) -> &V {
    match value.downcast_ref() {
        Some(value) => value,
        None => unreachable!("a keyspace has values of one type"),
    }
}
