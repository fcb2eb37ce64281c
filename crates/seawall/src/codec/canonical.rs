//! A form of a value that equal values share and different ones do not, for types without `PartialEq`.
//!
//! A codec's bytes will not do, because a `HashMap` or a `HashSet` is in another order after each load.

use std::any::type_name;

use serde::de::value::Error;
use serde::ser::{self, Serialize, Serializer};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Canonical {
    Unit,
    Signed(i128),
    /// An unsigned number, a character, a truth value, or the bits of a float.
    Unsigned(u128),
    Bytes(Vec<u8>),
    /// The parts of a value, after the name of its variant if it has one.
    Parts(&'static str, Vec<Canonical>),
}

/// `None` if the value refuses to be serialized.
pub(super) fn canonical<V: Serialize>(value: &V) -> Option<Canonical> {
    value.serialize(ToCanonical).ok()
}

struct ToCanonical;

struct Parts {
    variant: &'static str,
    parts: Vec<Canonical>,
    /// A map's key, until its value comes.
    key: Option<Canonical>,
}

impl Parts {
    fn of(variant: &'static str) -> Self {
        Self { variant, parts: Vec::new(), key: None }
    }

    fn push<T: Serialize + ?Sized>(&mut self, name: &'static str, part: &T) -> Result<(), Error> {
        let part = part.serialize(ToCanonical)?;
        self.parts.push(if name.is_empty() { part } else { Canonical::Parts(name, vec![part]) });
        Ok(())
    }

    fn in_order(self) -> Result<Canonical, Error> {
        Ok(Canonical::Parts(self.variant, self.parts))
    }

    fn sorted(mut self) -> Result<Canonical, Error> {
        self.parts.sort_unstable();
        self.in_order()
    }
}

macro_rules! leaves {
    ($($method:ident($($name:tt: $type:ty),*) => $canonical:expr;)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<Canonical, Error> {
            Ok($canonical)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($name:tt: $type:ty),*) => $variant:expr;)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<Parts, Error> {
            Ok(Parts::of($variant))
        }
    )*};
}

type Name = &'static str;

impl Serializer for ToCanonical {
    type Ok = Canonical;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    leaves! {
        serialize_i8(it: i8) => Canonical::Signed(it.into());
        serialize_i16(it: i16) => Canonical::Signed(it.into());
        serialize_i32(it: i32) => Canonical::Signed(it.into());
        serialize_i64(it: i64) => Canonical::Signed(it.into());
        serialize_i128(it: i128) => Canonical::Signed(it);
        serialize_u8(it: u8) => Canonical::Unsigned(it.into());
        serialize_u16(it: u16) => Canonical::Unsigned(it.into());
        serialize_u32(it: u32) => Canonical::Unsigned(it.into());
        serialize_u64(it: u64) => Canonical::Unsigned(it.into());
        serialize_u128(it: u128) => Canonical::Unsigned(it);
        serialize_bool(it: bool) => Canonical::Parts("bool", vec![Canonical::Unsigned(it.into())]);
        serialize_f32(it: f32) => Canonical::Unsigned(1 << 64 | u128::from(it.to_bits()));
        serialize_f64(it: f64) => Canonical::Unsigned(2 << 64 | u128::from(it.to_bits()));
        serialize_char(it: char) => Canonical::Bytes(it.to_string().into());
        serialize_str(it: &str) => Canonical::Bytes(it.into());
        serialize_bytes(it: &[u8]) => Canonical::Bytes(it.into());
        serialize_none() => Canonical::Unit;
        serialize_unit() => Canonical::Unit;
        serialize_unit_struct(_: Name) => Canonical::Unit;
        serialize_unit_variant(_: Name, _: u32, variant: Name) => Canonical::Parts(variant, Vec::new());
    }

    containers! {
        serialize_seq(_: Option<usize>) => "";
        serialize_tuple(_: usize) => "";
        serialize_tuple_struct(_: Name, _: usize) => "";
        serialize_tuple_variant(_: Name, _: u32, variant: Name, _: usize) => variant;
        serialize_map(_: Option<usize>) => "map";
        serialize_struct(_: Name, _: usize) => "struct";
        serialize_struct_variant(_: Name, _: u32, variant: Name, _: usize) => variant;
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Canonical, Error> {
        self.serialize_newtype_variant("Option", 1, "Some", value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: Name,
        value: &T,
    ) -> Result<Canonical, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Result<Canonical, Error> {
        Ok(Canonical::Parts(variant, vec![value.serialize(self)?]))
    }

    /// serde writes a set as it does a list, so only the collection's type tells that its order means
    /// nothing. One that is not recognised counts as a list, which can only make two values differ.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<Canonical, Error> {
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        let is_unordered = ["::HashSet", "::BinaryHeap"].iter().any(|it| collection.ends_with(it));
        let mut parts = Parts::of("");
        items.into_iter().try_for_each(|item| parts.push("", &item))?;
        if is_unordered { parts.sorted() } else { parts.in_order() }
    }
}

macro_rules! parts_in_order {
    ($($Trait:ident $method:ident($($name:ident)?);)*) => {$(
        impl ser::$Trait for Parts {
            type Ok = Canonical;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? part: &T) -> Result<(), Error> {
                self.push([$($name,)? ""][0], part)
            }

            fn end(self) -> Result<Canonical, Error> {
                self.in_order()
            }
        }
    )*};
}

parts_in_order! {
    SerializeSeq serialize_element();
    SerializeTuple serialize_element();
    SerializeTupleStruct serialize_field();
    SerializeTupleVariant serialize_field();
    SerializeStruct serialize_field(name);
    SerializeStructVariant serialize_field(name);
}

impl ser::SerializeMap for Parts {
    type Ok = Canonical;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = Some(key.serialize(ToCanonical)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let pair = self.key.take().into_iter().chain([value.serialize(ToCanonical)?]);
        self.parts.push(Canonical::Parts("", pair.collect()));
        Ok(())
    }

    fn end(self) -> Result<Canonical, Error> {
        self.sorted()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    fn are_equal<V: Serialize>(a: V, b: V) -> bool {
        canonical(&a).unwrap() == canonical(&b).unwrap()
    }

    #[test]
    fn the_order_of_a_hash_table_does_not_count_and_every_other_order_does() {
        let set = || HashSet::<u32>::from_iter(0..100);
        let tables = || HashMap::<_, _>::from_iter((0..100).map(|it| ((it, it), vec![set()])));
        assert!(are_equal(tables(), tables()));
        assert!(!are_equal("12", "21"));
        assert!(!are_equal(vec![1, 2], vec![2, 1]));
        assert!(!are_equal(vec![set(), HashSet::new()], vec![HashSet::new(), set()]));
        assert!(!are_equal(HashMap::from([(1, 3), (2, 4)]), HashMap::from([(1, 4), (2, 3)])));
        assert!(!are_equal(Some(None::<u8>), None));
        assert!(!are_equal(serde_json::json!(true), serde_json::json!(1)));
    }
}
