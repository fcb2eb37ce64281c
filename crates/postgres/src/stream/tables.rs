//! The tables as the stream has described them, and the keys and tags of their rows.

use std::collections::HashMap;

use seawall_follow::source::{self, Cause, Rule, RuleSet, Transaction};

use super::pgoutput::{Cell, Column, Relation, RowChange, Rows};
use crate::database::TableFacts;
use crate::sql::DEFAULT_SCHEMA;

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
    /// The only columns whose change matters, if the rule lists them and the log has their old values.
    watched: Option<Vec<usize>>,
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

impl Tables {
    pub(super) fn define_type(&mut self, id: u32, name: &str) {
        self.forms.insert(id, Form::of(name));
    }

    pub(super) fn define(&mut self, relation: &Relation, rules: &RuleSet, facts: &[TableFacts]) {
        let column = |place: &usize| &relation.columns[*place];
        let find = |name: &String| relation.columns.iter().position(|column| column.name == *name);
        let bind = |(place, rule): (usize, &Rule)| {
            let places: Option<Vec<_>> = rule.columns().iter().map(find).collect();
            let watched: Option<Vec<_>> = rule
                .watched()
                .and_then(|names| names.iter().chain(rule.columns()).map(find).collect());
            Binding {
                rule: place,
                has_old_values: places.iter().flatten().all(|it| column(it).is_identity),
                columns: places
                    .map(|it| it.iter().map(|it| (*it, self.form(column(it)))).collect()),
                watched: watched.filter(|places| places.iter().all(|it| column(it).is_identity)),
            }
        };
        // A migration may write to a table under another name, and then rename it back.
        let is_own = |(place, rule): &(usize, &Rule)| {
            (rule.table.schema_or(DEFAULT_SCHEMA), rule.table.name())
                == (&relation.schema, &relation.name)
                || facts[*place].id == Some(relation.id)
        };
        let bindings = Vec::from_iter(rules.all().iter().enumerate().filter(is_own).map(bind));
        if bindings.is_empty() {
            self.bindings.remove(&relation.id);
        } else {
            self.bindings.insert(relation.id, bindings);
        }
    }

    pub(super) fn rules_of(&self, table: u32) -> impl Iterator<Item = usize> {
        self.bindings.get(&table).into_iter().flatten().map(|binding| binding.rule)
    }

    /// Adds the old and the new row under each of its table's rules.
    pub(super) fn add(
        &self,
        change: &RowChange<'_>,
        facts: &[TableFacts],
        transaction: &mut Transaction,
    ) {
        for binding in self.bindings.get(&change.table).into_iter().flatten() {
            let (old, new) = match &change.rows {
                Rows::Insert { new } => (None, Some(new)),
                Rows::Update { old, new } if binding.is_unchanged(old.as_deref(), new) => continue,
                Rows::Update { old, new } => (old.as_ref(), Some(new)),
                Rows::Delete { old } => (Some(old), None),
            };
            let old = old.filter(|_| binding.has_old_values).map(Vec::as_slice);
            if !binding.has_old_values && !matches!(change.rows, Rows::Insert { .. }) {
                transaction.doubt(binding.rule, Cause::UnreadableKey);
            }
            for row in old.into_iter().chain(new.map(Vec::as_slice)) {
                match binding.cells(row, old) {
                    _ if transaction.is_cleared(binding.rule) => {}
                    Some(cells) => {
                        transaction.add_row(binding.rule, &cells, &facts[binding.rule].nullable)
                    }
                    None => transaction.doubt(binding.rule, Cause::UnreadableKey),
                }
            }
        }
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
    /// Whether an update has left every column alone that matters. Without an old row, it has changed none
    /// of those whose old values are logged.
    fn is_unchanged(&self, old: Option<&[Cell<'_>]>, new: &[Cell<'_>]) -> bool {
        let is_same = |place: &usize| {
            old.is_none_or(|old| {
                new.get(*place) == Some(&Cell::Unchanged) || new.get(*place) == old.get(*place)
            })
        };
        self.watched.as_ref().is_some_and(|places| places.iter().all(is_same))
    }

    /// A value that is `Unchanged` in `row` is taken from `old`. `None` if one is missing.
    fn cells(&self, row: &[Cell<'_>], old: Option<&[Cell<'_>]>) -> Option<Vec<source::Cell>> {
        let cell = |(place, form): &(usize, Form)| {
            let is_known = |cell: &&Cell<'_>| **cell != Cell::Unchanged;
            match row.get(*place).filter(is_known).or_else(|| old?.get(*place))? {
                Cell::Null => Some(source::Cell::Null),
                Cell::Text(text) => form.key_part(text).map(source::Cell::Value),
                Cell::Unchanged => None,
            }
        };
        self.columns.as_ref()?.iter().map(cell).collect()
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
