//! The tables as the stream has described them, and the keys and tags of their rows.

use std::collections::HashMap;
use std::sync::Arc;

use seawall::follower_access::name_of;
use seawall::{Key, KeyWriter};

use super::pgoutput::{Cell, Column, Relation, RowChange, Rows};
use crate::rules::{Rule, Rules, Target};

/// A row's key or tag under one rule.
pub(super) enum Name {
    Known(Arc<str>),
    /// The log lacks one of its columns.
    Unreadable,
}

/// Both maps have at most one entry for each table or type that the stream has described.
#[derive(Default)]
pub(super) struct Tables {
    forms: HashMap<u32, Form>,
    bindings: HashMap<u32, Vec<Binding>>,
}

/// Where a rule's columns are in a table's rows.
struct Binding {
    rule: usize,
    /// `None` if one of them is missing.
    columns: Option<Vec<(usize, Form)>>,
    has_old_values: bool,
}

/// How a type's text differs from what a key of the matching Rust type writes.
#[derive(Clone, Copy)]
enum Form {
    Same,
    Bool,
    Padded,
    Caseless,
    Hex,
}

/// The parts of a key, in order.
struct Parts(Vec<Vec<u8>>);

impl Key for Parts {
    fn write_key(&self, out: &mut KeyWriter) {
        self.0.iter().for_each(|part| part.write_key(out));
    }
}

impl Tables {
    pub(super) fn define_type(&mut self, id: u32, name: &str) {
        self.forms.insert(id, Form::of(name));
    }

    pub(super) fn define(&mut self, relation: &Relation, rules: &Rules) {
        let bind = |(place, rule): (usize, &Rule)| {
            let find =
                |name: &String| relation.columns.iter().position(|column| column.name == *name);
            let places: Option<Vec<_>> = rule.columns().iter().map(find).collect();
            let column = |place: &usize| &relation.columns[*place];
            Binding {
                rule: place,
                has_old_values: places.iter().flatten().all(|it| column(it).is_identity),
                columns: places
                    .map(|it| it.iter().map(|it| (*it, self.form(column(it)))).collect()),
            }
        };
        let own = rules.all().iter().enumerate().filter(|(_, rule)| rule.table == relation.name);
        let bindings = Vec::from_iter(own.map(bind));
        if bindings.is_empty() {
            self.bindings.remove(&relation.id);
        } else {
            self.bindings.insert(relation.id, bindings);
        }
    }

    pub(super) fn rules_of(&self, table: u32) -> impl Iterator<Item = usize> {
        self.bindings.get(&table).into_iter().flatten().map(|binding| binding.rule)
    }

    /// The old and the new name under each rule. A row with a `NULL` in a rule's column has none.
    pub(super) fn names(&self, change: &RowChange<'_>, rules: &Rules) -> Vec<(usize, Name)> {
        let mut names = Vec::new();
        for binding in self.bindings.get(&change.table).into_iter().flatten() {
            let name = |row, old| binding.name(&rules.all()[binding.rule], row, old);
            let (old, new) = match &change.rows {
                Rows::Insert { new } => (None, name(new, None)),
                Rows::Update { new, .. } if !binding.has_old_values => {
                    (Some(Name::Unreadable), name(new, None))
                }
                Rows::Update { old, new } => {
                    (old.as_ref().and_then(|old| name(old, None)), name(new, old.as_deref()))
                }
                Rows::Delete { .. } if !binding.has_old_values => (Some(Name::Unreadable), None),
                Rows::Delete { old } => (name(old, None), None),
            };
            names.extend(old.into_iter().chain(new).map(|name| (binding.rule, name)));
        }
        names
    }

    fn form(&self, column: &Column) -> Form {
        match column.type_id {
            16 => Form::of("bool"),
            17 => Form::of("bytea"),
            1042 => Form::of("bpchar"),
            id => self.forms.get(&id).copied().unwrap_or(Form::Same),
        }
    }
}

impl Binding {
    /// A value that is `Unchanged` in `row` is taken from `old`.
    fn name(&self, rule: &Rule, row: &[Cell<'_>], old: Option<&[Cell<'_>]>) -> Option<Name> {
        let Some(columns) = &self.columns else { return Some(Name::Unreadable) };
        let mut values = Vec::new();
        for (place, form) in columns {
            let cell = match row.get(*place) {
                Some(Cell::Unchanged) => old.and_then(|old| old.get(*place)),
                cell => cell,
            };
            let value = match cell {
                Some(Cell::Null) => return None,
                Some(Cell::Text(text)) => form.key_part(text),
                Some(Cell::Unchanged) | None => None,
            };
            let Some(value) = value else { return Some(Name::Unreadable) };
            values.push(value);
        }
        Some(Name::Known(match &rule.target {
            Target::Key { .. } => name_of(&Parts(values)),
            Target::Tag(template) => name_of(&template.fill(&values)),
        }))
    }
}

impl Form {
    fn of(type_name: &str) -> Self {
        match type_name {
            "bool" => Self::Bool,
            "bpchar" => Self::Padded,
            "citext" => Self::Caseless,
            "bytea" => Self::Hex,
            _ => Self::Same,
        }
    }

    fn key_part(self, text: &[u8]) -> Option<Vec<u8>> {
        Some(match self {
            Self::Same => text.into(),
            Self::Bool => (text == b"t").to_string().into(),
            Self::Padded => str::from_utf8(text).ok()?.trim_end_matches(' ').into(),
            Self::Caseless => str::from_utf8(text).ok()?.to_lowercase().into(),
            Self::Hex => hex::decode(text.strip_prefix(b"\\x")?).ok()?,
        })
    }
}
