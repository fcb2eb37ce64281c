//! A configuration as its format gave it, and reading settings from that.
//!
//! Formats disagree about types: a variable is always text, Helm writes a large whole number as a float,
//! and `flatten` hides from a format what is wanted of it. So everything is taken as it comes, and converted
//! here in one way.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{Error, MapDeserializer};
use serde::de::{self, DeserializeOwned, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// Up to here a float holds every whole number.
const MAX_EXACT_FLOAT: f64 = (1u64 << 53) as f64;

/// It may hold passwords, so it is not `Debug`.
#[derive(Clone)]
pub(super) enum Document {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    Table(BTreeMap<String, Document>),
}

impl Document {
    /// Takes a table. Under `flatten` it gets only these keys, and leaves the others to its neighbours.
    pub(super) fn of_struct<'de, D: Deserializer<'de>>(
        deserializer: D,
        keys: &'static [&'static str],
    ) -> Result<Self, D::Error> {
        deserializer.deserialize_struct("Config", keys, AnyValue)
    }

    /// Not every format says which field it failed on, so the path goes into the message.
    pub(super) fn read<T: DeserializeOwned, E: de::Error>(self) -> Result<T, E> {
        serde_path_to_error::deserialize(self).map_err(|error| match error.path().iter().next() {
            Some(_) => E::custom(error),
            None => E::custom(error.into_inner()),
        })
    }

    /// Whether it is what a template leaves behind for a value that is not set.
    pub(super) fn is_blank(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => text.is_empty(),
            Self::Table(table) => !table.is_empty() && table.values().all(Self::is_blank),
            Self::Bool(_) | Self::Integer(_) | Self::Float(_) => false,
        }
    }

    /// Whether it turns a setting off. YAML 1.1 makes `false` of the word `off`.
    pub(super) fn is_off(&self) -> bool {
        matches!(self, Self::Bool(false)) || self.is_one_of(&["off", "none", "false", "nolimit"])
    }

    pub(super) fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(value) => Some(*value),
            Self::Integer(number @ (0 | 1)) => Some(*number == 1),
            _ if self.is_one_of(&["true", "on", "yes", "1"]) => Some(true),
            _ => self.is_one_of(&["false", "off", "no", "0"]).then_some(false),
        }
    }

    /// The number that it is or spells, as an integer if it is whole.
    pub(super) fn into_number(self) -> Self {
        match self {
            Self::Float(float) if float.fract() == 0.0 && float.abs() <= MAX_EXACT_FLOAT => {
                Self::Integer(float as i128)
            }
            Self::Text(text) => {
                let digits = text.trim().replace('_', "");
                let number = digits.parse().map(Self::Integer);
                let float = |_| digits.parse().map(|float| Self::Float(float).into_number());
                number.or_else(float).unwrap_or(Self::Text(text))
            }
            other => other,
        }
    }

    /// Replaces what `other` sets, table by table.
    pub(super) fn overlay(&mut self, other: Self) {
        match (self, other) {
            (_, other) if other.is_blank() => {}
            (Self::Table(own), Self::Table(other)) => {
                for (key, value) in other {
                    own.entry(key).or_insert(Self::Null).overlay(value);
                }
            }
            (own, other) => *own = other,
        }
    }

    fn is_one_of(&self, words: &[&str]) -> bool {
        let letters = |text: &str| text.replace(['_', '-', ' '], "").to_ascii_lowercase();
        matches!(self, Self::Text(text) if words.iter().any(|it| letters(it) == letters(text.trim())))
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! visits {
    ($($method:ident($($value:ident: $type:ty)?) => $document:expr;)*) => {$(
        fn $method<E: de::Error>(self, $($value: $type)?) -> Result<Document, E> {
            Ok($document)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table, text, a number or a truth value")
    }

    visits! {
        visit_unit() => Document::Null;
        visit_none() => Document::Null;
        visit_bool(value: bool) => Document::Bool(value);
        visit_i64(value: i64) => Document::Integer(value.into());
        visit_u64(value: u64) => Document::Integer(value.into());
        visit_i128(value: i128) => Document::Integer(value);
        visit_u128(value: u128) => Document::Integer(value.try_into().unwrap_or(i128::MAX));
        visit_f64(value: f64) => Document::Float(value);
        visit_str(value: &str) => Document::Text(value.into());
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Document, D::Error> {
        Document::deserialize(inner)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let mut table = BTreeMap::new();
        while let Some(key) = map.next_key::<Document>()? {
            let key: String = key.read()?;
            let value =
                map.next_value().map_err(|why| A::Error::custom(format!("{key}: {why}")))?;
            if table.insert(key.clone(), value).is_some() {
                return Err(A::Error::custom(format!("`{key}` is given twice")));
            }
        }
        Ok(Document::Table(table))
    }
}

macro_rules! numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.into_number().deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Document {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            Self::Integer(value) => match (u64::try_from(value), i64::try_from(value)) {
                (Ok(value), _) => visitor.visit_u64(value),
                (_, Ok(value)) => visitor.visit_i64(value),
                _ => visitor.visit_i128(value),
            },
            Self::Float(value) => visitor.visit_f64(value),
            Self::Text(text) => visitor.visit_string(text),
            Self::Table(table) => visitor.visit_map(MapDeserializer::new(table.into_iter())),
        }
    }

    numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_f64);

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.as_bool().map_or(self, Self::Bool).deserialize_any(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Integer(number) => visitor.visit_string(number.to_string()),
            Self::Float(number) => visitor.visit_string(number.to_string()),
            Self::Bool(word) => visitor.visit_string(word.to_string()),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_blank() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_meant = |it: &&&str| self.is_one_of(&[it]) || **it == "none" && self.is_off();
        match (variants.iter().find(is_meant), self) {
            (Some(variant), _) => visitor.visit_enum(variant.into_deserializer()),
            (None, Self::Text(text)) => Err(Error::unknown_variant(&text, variants)),
            (None, _) => Err(Error::custom(format!("expected one of `{}`", variants.join("`, `")))),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u128 f32 char str bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Document {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
