//! The sections for keyspaces or for guards, and which of them a name gets.
//!
//! An environment variable cannot spell `product-list` or `userProfile`. So a section also counts for every
//! name that has its [spelling in a variable](as_in_a_variable), and overrides the one with the exact name.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::document::Document;
use crate::{Error, ErrorKind};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Named<S>(BTreeMap<String, S>);

fn as_in_a_variable(name: &str) -> String {
    name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "_")
}

/// Gives each section of a table what its variables say. It is done before they are read, so that a
/// variable can set one field of a rate.
pub(super) fn apply_variables(sections: &mut Document) {
    let Document::Table(sections) = sections else { return };
    for name in Vec::from_iter(sections.keys().cloned()) {
        if let Some(variables) = sections.get(&as_in_a_variable(&name)).cloned() {
            sections.entry(name).and_modify(|section| section.overlay(variables));
        }
    }
}

/// A guard's section declares that guard, even if none of its settings has a value.
pub(super) fn keep_blank_sections(sections: &mut Document) {
    let Document::Table(sections) = sections else { return };
    for section in sections.values_mut().filter(|it| it.is_blank()) {
        if let Document::Table(settings) = section {
            settings.clear();
        }
    }
}

impl<'de, S: Deserialize<'de>> Deserialize<'de> for Named<S> {
    /// In YAML, a section whose lines are all commented out is a null.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let sections = Option::<BTreeMap<String, Option<S>>>::deserialize(deserializer)?;
        let sections = sections.into_iter().flatten();
        Ok(Self(sections.filter_map(|(name, section)| Some((name, section?))).collect()))
    }
}

impl<S> Named<S> {
    pub(super) fn get(&self, name: &str) -> Option<&S> {
        self.0.get(name).or_else(|| self.0.get(&as_in_a_variable(name)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &S)> {
        self.0.iter()
    }

    /// The sections that none of these names gets.
    pub(super) fn unused<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<&String> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut unused = std::collections::BTreeSet::from_iter(self.0.keys());
        for name in names {
            unused.remove(name);
            unused.remove(&as_in_a_variable(name));
        }
        unused.into_iter().collect()
    }

    /// Fails if a section could be meant for `name` or for one of the `others`.
    pub(super) fn check_unambiguous<'a>(
        &self,
        name: &str,
        mut others: impl Iterator<Item = &'a String>,
    ) -> Result<(), Error> {
        let section = as_in_a_variable(name);
        let is_twin = |other: &&String| *other != name && as_in_a_variable(other) == section;
        let Some(other) = self.0.get(&section).and_then(|_| others.find(is_twin)) else {
            return Ok(());
        };
        let message = format!(
            "the section `{section}` could be meant for `{name}` or for `{other}`: rename one of them"
        );
        Err(Error::new(ErrorKind::Config, message))
    }
}
