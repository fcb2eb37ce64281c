//! Finds out what one part of a type asks its deserializer for.
//!
//! A probe offers the type just the fields and variants that lead to that part, and then stops it with an
//! error. So no whole value is ever made, and a field that checks its input hides nothing behind it.

use std::any::type_name;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::value::{Error, MapDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, Error as _, IntoDeserializer, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};

use super::sample::Samples;

type Names = &'static [&'static str];

/// Tells one type from the others within a process: its visitor, its kind and its parts.
pub(super) type TypeKey = (&'static str, &'static str, Children);

pub(super) struct Part {
    pub(super) kind: &'static str,
    /// `None` if it cannot contain itself.
    pub(super) key: Option<TypeKey>,
    pub(super) children: Children,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Children {
    Unnamed(usize),
    Named(Names),
}

/// The part of `V` that `path` leads to, by the place of a child at each step. `None` if there is no way
/// to it.
pub(super) fn probe<V: DeserializeOwned>(path: &[usize], is_human_readable: bool) -> Option<Part> {
    let (mut samples, found) = (Samples::new(is_human_readable), Cell::new(None));
    loop {
        let probe = Probe { path, samples: &samples, found: &found, is_variant: false };
        catch_unwind(AssertUnwindSafe(|| drop(V::deserialize(probe)))).ok()?;
        if let Some(part) = found.take() {
            return Some(part);
        }
        samples.try_another()?;
    }
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [usize],
    samples: &'a Samples,
    found: &'a Cell<Option<Part>>,
    /// The visitors of an enum's variants all have one name, which therefore tells nothing.
    is_variant: bool,
}

impl Probe<'_> {
    fn stop<T>(self, part: Part) -> Result<T, Error> {
        self.found.set(Some(part));
        Err(Error::custom("the part was found"))
    }

    fn leaf<T>(self, kind: &'static str) -> Result<T, Error> {
        self.stop(Part { kind, key: None, children: Children::Unnamed(0) })
    }

    /// The place of the child to go to and the probe for it, unless the path ends here.
    fn enter<V>(self, kind: &'static str, children: Children) -> Result<(usize, Self), Error> {
        let key = (!self.is_variant).then_some((type_name::<V>(), kind, children));
        match self.path.split_first() {
            Some((place, path)) => Ok((*place, Self { path, is_variant: false, ..self })),
            None => self.stop(Part { kind, key, children }),
        }
    }
}

macro_rules! leaves {
    ($($method:ident $kind:literal)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            self.leaf($kind)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    leaves! {
        deserialize_any "any" deserialize_bool "bool" deserialize_char "char" deserialize_unit "unit"
        deserialize_i8 "i8" deserialize_i16 "i16" deserialize_i32 "i32" deserialize_i64 "i64"
        deserialize_u8 "u8" deserialize_u16 "u16" deserialize_u32 "u32" deserialize_u64 "u64"
        deserialize_i128 "i128" deserialize_u128 "u128" deserialize_f32 "f32" deserialize_f64 "f64"
        deserialize_str "text" deserialize_string "text"
        deserialize_bytes "bytes" deserialize_byte_buf "bytes"
    }

    forward_to_deserialize_any!(unit_struct identifier ignored_any);

    fn is_human_readable(&self) -> bool {
        self.samples.is_human_readable()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self.enter::<V>("option", Children::Unnamed(1))?.1)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items::new(self.enter::<V>("list", Children::Unnamed(1))?))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Items::new(self.enter::<V>("tuple", Children::Unnamed(len))?))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Items::new(self.enter::<V>("map", Children::Unnamed(2))?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (place, probe) = self.enter::<V>("struct", Children::Named(fields))?;
        visitor
            .visit_map(MapDeserializer::new(fields.get(place).map(|it| (*it, probe)).into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (place, probe) = self.enter::<V>("enum", Children::Named(variants))?;
        visitor.visit_enum(Variant { name: variants.get(place).unwrap_or(&""), probe })
    }
}

impl IntoDeserializer<'_> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A list's items, or a map's key and value: samples, and then the probe.
struct Items<'a> {
    samples_left: usize,
    probe: Probe<'a>,
    is_over: bool,
}

impl<'a> Items<'a> {
    fn new((place, probe): (usize, Probe<'a>)) -> Self {
        Self { samples_left: place, probe, is_over: false }
    }

    fn next<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        if self.samples_left > 0 {
            self.samples_left -= 1;
            return seed.deserialize(self.probe.samples.deserializer());
        }
        self.is_over = true;
        seed.deserialize(self.probe)
    }
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        // A type that skips the items which it cannot read would otherwise ask for ever.
        (!self.is_over).then(|| self.next(seed)).transpose()
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.next(seed)
    }
}

struct Variant<'a> {
    name: &'static str,
    probe: Probe<'a>,
}

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Probe<'a>), Error> {
        Ok((seed.deserialize(self.name.into_deserializer())?, self.probe))
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        self.leaf("unit")
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        Self { is_variant: true, ..self }.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        Self { is_variant: true, ..self }.deserialize_struct("", fields, visitor)
    }
}
