//! The *shape* of a type: a hash of the fields, variants and kinds of value that its `Deserialize` asks for.
//!
//! An entry that was written for another shape may decode and still be wrong, as when a new `Option` field
//! reads as `None`. The shape depends on no type's name and on no value, so every build of one type has the
//! same.

mod probe;
mod sample;

use std::num::NonZeroU16;

use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use self::probe::{Children, Part, TypeKey, probe};

/// Parts beyond these are left out, so that the walk ends whatever a hand-written `Deserialize` does.
const MAX_DEPTH: usize = 64;
const MAX_PARTS: usize = 20_000;

/// What a codec makes of a type.
#[derive(Clone, Copy)]
pub(super) struct Format {
    /// Types such as `Uuid` are text in such a format, and bytes in others.
    pub(super) is_human_readable: bool,
    /// Fields and variants are told by their place, and not by their name.
    pub(super) is_positional: bool,
}

pub(super) fn shape_of<V: DeserializeOwned>(format: Format) -> NonZeroU16 {
    let hash = xxh3_64(describe::<V>(format).as_bytes());
    NonZeroU16::MIN.saturating_add((hash % u64::from(u16::MAX)) as u16)
}

fn describe<V: DeserializeOwned>(format: Format) -> String {
    let mut walk =
        Walk { probe: probe::<V>, format, text: String::new(), seen: Vec::new(), parts: 0 };
    walk.describe(&mut Vec::new());
    walk.text
}

struct Walk {
    probe: fn(&[usize], bool) -> Option<Part>,
    format: Format,
    text: String,
    /// A type that comes up again is described by its place here, which also ends a recursive one.
    seen: Vec<TypeKey>,
    parts: usize,
}

impl Walk {
    /// Describes the part that `path` leads to, with all that is inside it.
    fn describe(&mut self, path: &mut Vec<usize>) {
        self.parts += 1;
        let may_go_on = path.len() < MAX_DEPTH && self.parts < MAX_PARTS;
        let part = may_go_on.then(|| (self.probe)(path, self.format.is_human_readable));
        let Some(Part { kind, key, children }) = part.flatten() else {
            return self.text.push('?');
        };
        if let Some(place) = self.seen.iter().position(|it| Some(it) == key.as_ref()) {
            return self.text.push_str(&format!("#{place}"));
        }
        self.seen.extend(key);
        self.text.push_str(kind);
        let mut children: Vec<_> = match children {
            Children::Unnamed(0) => return,
            Children::Unnamed(count) => (0..count).map(|place| ("", place)).collect(),
            Children::Named(names) => names.iter().copied().zip(0..).collect(),
        };
        if !self.format.is_positional {
            children.sort_unstable();
        }
        self.text.push('(');
        for (name, place) in children {
            self.text.extend([name, if name.is_empty() { "" } else { ":" }]);
            path.push(place);
            self.describe(path);
            path.pop();
            self.text.push(',');
        }
        self.text.push(')');
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "only the types' shapes are looked at")]
mod tests {
    use std::collections::HashMap;
    use std::net::IpAddr;
    use std::num::NonZeroU32;

    use serde::Deserialize;

    use super::*;

    const NAMED: Format = Format { is_human_readable: true, is_positional: false };
    const POSITIONAL: Format = Format { is_human_readable: false, is_positional: true };

    #[derive(Deserialize)]
    struct Row {
        name: String,
        id: u64,
    }

    #[derive(Deserialize)]
    struct Reordered {
        id: u64,
        name: Box<str>,
    }

    #[derive(Deserialize)]
    enum Tree {
        Leaf,
        Row(Row),
        Pair(u8, bool),
        Branch { children: Vec<Tree> },
    }

    /// Entries in Redis hold these, so a change here would start every keyspace cold.
    #[test]
    fn the_descriptions_and_their_hashes_are_pinned() {
        assert_eq!(describe::<Row>(NAMED), "struct(id:u64,name:text,)");
        assert_eq!(
            describe::<Tree>(NAMED),
            "enum(Branch:struct(children:list(#0,),),Leaf:unit,Pair:tuple(u8,bool,),\
             Row:struct(id:u64,name:text,),)"
        );
        assert_eq!(shape_of::<Row>(NAMED).get(), 30363);
    }

    #[test]
    fn order_counts_only_in_a_positional_format() {
        assert_eq!(describe::<Row>(NAMED), describe::<Reordered>(NAMED));
        assert_ne!(describe::<Row>(POSITIONAL), describe::<Reordered>(POSITIONAL));
    }

    #[test]
    fn a_part_is_found_behind_values_that_check_their_input() {
        type Nested = Option<HashMap<IpAddr, (NonZeroU32, IpAddr, Tree, Reordered)>>;
        for format in [NAMED, POSITIONAL] {
            let text = describe::<Nested>(format);
            assert!(
                text.ends_with("struct(id:u64,name:text,),),),)") && !text.contains('?'),
                "{text}"
            );
        }
    }

    #[test]
    fn a_type_that_takes_whatever_comes_hides_only_its_own_parts() {
        #[derive(Deserialize)]
        struct Outer {
            extra: serde_json::Value,
            row: Row,
        }
        assert_eq!(describe::<Outer>(NAMED), "struct(extra:any,row:struct(id:u64,name:text,),)");
    }
}
