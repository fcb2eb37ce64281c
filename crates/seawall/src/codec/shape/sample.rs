//! Made-up values, for what a probe cannot skip: a map's key, and the earlier items of a tuple.

use std::cell::Cell;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeSeed, EnumAccess, Error as _, IntoDeserializer, VariantAccess, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};

/// What the usual types that are written as text accept: ids, numbers, times, addresses and URLs.
const TEXTS: [&str; 9] = [
    "1",
    "00000000-0000-0000-0000-000000000001",
    "2000-01-01T00:00:00Z",
    "2000-01-01T00:00:00",
    "2000-01-01",
    "00:00:00",
    "192.0.2.1",
    "https://example.com/",
    "a@example.com",
];
/// An enum whose first variant holds the enum has no sample.
const MAX_DEPTH: usize = 16;

/// Which of [`TEXTS`] each text of one run is.
pub(super) struct Samples {
    is_human_readable: bool,
    choices: Vec<usize>,
    texts_given: Cell<usize>,
}

impl Samples {
    pub(super) fn new(is_human_readable: bool) -> Self {
        Self { is_human_readable, choices: Vec::new(), texts_given: Cell::new(0) }
    }

    pub(super) fn is_human_readable(&self) -> bool {
        self.is_human_readable
    }

    pub(super) fn deserializer(&self) -> Sample<'_> {
        Sample { samples: self, depth: 0 }
    }

    /// A run has failed, so the next one gets another text in place of the last. `None` if there is none.
    pub(super) fn try_another(&mut self) -> Option<()> {
        self.choices.resize(self.texts_given.take(), 0);
        let last = self.choices.last_mut()?;
        *last += 1;
        (*last < TEXTS.len()).then_some(())
    }

    fn next_text(&self) -> &'static str {
        let place = self.texts_given.replace(self.texts_given.get() + 1);
        TEXTS[self.choices.get(place).copied().unwrap_or(0)]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    samples: &'a Samples,
    depth: usize,
}

impl Sample<'_> {
    fn inner(self) -> Result<Self, Error> {
        let inner = (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self });
        inner.ok_or_else(|| Error::custom("the type has no sample"))
    }
}

macro_rules! constants {
    ($($($method:ident)+ => $visit:ident($($value:expr)?);)*) => {
        $(constants!(@each $visit($($value)?) $($method)+);)*
    };
    (@each $visit:ident $arguments:tt $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit $arguments
        }
    )+};
}

impl<'de> Deserializer<'de> for Sample<'_> {
    type Error = Error;

    constants! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 => visit_i64(1);
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => visit_u64(1);
        deserialize_f32 deserialize_f64 => visit_f64(1.0);
        deserialize_bytes deserialize_byte_buf => visit_bytes(&[1; 16]);
        deserialize_bool => visit_bool(false);
        deserialize_unit => visit_unit();
        deserialize_option => visit_none();
        deserialize_seq => visit_seq(SeqDeserializer::new(std::iter::empty::<()>()));
        deserialize_map => visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()));
    }

    forward_to_deserialize_any!(char str string unit_struct identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        self.samples.is_human_readable
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.samples.next_text())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self.inner()?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::repeat_n(self.inner()?, len)))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.inner()?)
    }
}

impl IntoDeserializer<'_> for Sample<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> EnumAccess<'de> for Sample<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(0u32.into_deserializer())?, self))
    }
}

impl<'de> VariantAccess<'de> for Sample<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
