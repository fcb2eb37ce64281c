//! What a cached value depends on, besides its own key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Change, Extent, Scope};

/// With more names than this, a value depends on whole scopes in their place.
const MOST_DEPENDENCIES: usize = 1024;
/// A longer name is replaced by its scope too.
const MOST_BYTES: usize = 4096;
/// Stands for every name of a scope. No escaped name has this form.
const ANY: &str = "#";

/// A tag belongs to at most this many families.
const MOST_FAMILIES: usize = 2;

/// What the tags of each *family* of this escaped tag begin with: its text up to and with each of the first
/// two bytes that are no letter or digit. So `user-group-7` is in the families `user-` and `user-group-`.
///
/// Invalidating a family's [tag](family_tag) invalidates all its members.
pub fn tag_families(tag: &str) -> impl Iterator<Item = &str> {
    let ends = tag.match_indices(|it: char| !it.is_ascii_alphanumeric());
    ends.take(MOST_FAMILIES).map(|(place, separator)| &tag[..place + separator.len()])
}

/// The tag that stands for a whole family. No user's tag has this form.
pub fn family_tag(family: &str) -> String {
    [family, ANY].concat()
}

/// A key, a tag, every key of a keyspace or every tag, in the form in which an entry stores it:
/// `user:42`, `sale`, `user:#` or `#`. All names are escaped, so only a key's form has a `:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency(Arc<str>);

impl Dependency {
    /// On one tag.
    pub fn on_tag(tag: Arc<str>) -> Self {
        Self(tag)
    }

    /// On one key.
    pub fn on_key(keyspace: &str, key: &str) -> Self {
        Self([keyspace, key].join(":").into())
    }

    /// Reads what [`text`](Self::text) gives.
    pub fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    /// Its stored form.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// `None` if it is on tags.
    pub fn keyspace(&self) -> Option<&str> {
        self.0.split_once(':').map(|(keyspace, _)| keyspace)
    }

    /// The key or the tag. `None` if it is on all of its scope.
    pub fn name(&self) -> Option<&str> {
        Some(&self.0[self.prefix().len()..]).filter(|name| *name != ANY)
    }

    /// Whether it is on one tag.
    pub fn is_tag(&self) -> bool {
        self.keyspace().is_none() && self.name().is_some()
    }

    /// The [families](tag_families) that it is in, if it is on one tag.
    pub fn families(&self) -> impl Iterator<Item = &str> {
        tag_families(if self.is_tag() { &self.0 } else { "" })
    }

    /// Whose names it is on.
    pub fn scope(&self) -> Scope {
        self.keyspace().map_or(Scope::Tags, |keyspace| Scope::Keyspace(keyspace.into()))
    }

    /// Whether the change voids a value that has this dependency.
    pub fn is_changed_by(&self, change: &Change) -> bool {
        let keyspace = match &change.scope {
            Scope::Keyspace(name) => Some(&**name),
            Scope::Tags => None,
        };
        self.keyspace() == keyspace
            && match (self.name(), &change.extent) {
                (Some(own), Extent::Named(names)) => {
                    let is_family =
                        |name: &str| self.families().any(|it| name.strip_suffix(ANY) == Some(it));
                    names.iter().any(|name| **name == *own || is_family(name))
                }
                _ => true,
            }
    }

    /// What all dependencies in its scope begin with.
    fn prefix(&self) -> &str {
        &self.0[..self.0.find(':').map_or(0, |colon| colon + 1)]
    }
}

/// Collects a value's dependencies. Past 1,024 names, the scope with the most names gives them
/// up for one dependency on all of it.
#[derive(Clone, Default)]
pub struct DependencySet {
    /// By their common prefix.
    scopes: BTreeMap<Box<str>, Names>,
    count: usize,
}

#[derive(Clone)]
enum Names {
    These(BTreeSet<Dependency>),
    Any(Dependency),
}

impl Names {
    fn count(&self) -> usize {
        match self {
            Self::These(names) => names.len(),
            Self::Any(_) => 0,
        }
    }
}

impl DependencySet {
    /// Adds one, unless the set covers it already.
    pub fn insert(&mut self, dependency: Dependency) {
        let prefix = dependency.prefix();
        if dependency.name().is_none() || dependency.text().len() > MOST_BYTES {
            return self.widen(prefix);
        }
        match self.scopes.get_mut(prefix) {
            Some(Names::Any(_)) => {}
            Some(Names::These(names)) => self.count += usize::from(names.insert(dependency)),
            None => {
                self.scopes.insert(prefix.into(), Names::These([dependency].into()));
                self.count += 1;
            }
        }
        if self.count > MOST_DEPENDENCIES
            && let Some((largest, _)) = self.scopes.iter().max_by_key(|(_, names)| names.count())
        {
            self.widen(&largest.clone());
        }
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.scopes.is_empty()
    }

    /// All of them, scope by scope.
    pub fn to_list(&self) -> Arc<[Dependency]> {
        let mut list = Vec::with_capacity(self.count);
        for names in self.scopes.values() {
            match names {
                Names::These(names) => list.extend(names.iter().cloned()),
                Names::Any(any) => list.push(any.clone()),
            }
        }
        list.into()
    }

    fn widen(&mut self, prefix: &str) {
        let any = Names::Any(Dependency([prefix, ANY].concat().into()));
        self.count -= self.scopes.insert(prefix.into(), any).map_or(0, |names| names.count());
    }
}

impl Extend<Dependency> for DependencySet {
    fn extend<I: IntoIterator<Item = Dependency>>(&mut self, dependencies: I) {
        dependencies.into_iter().for_each(|dependency| self.insert(dependency));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(keyspace: &str, count: usize) -> impl Iterator<Item = Dependency> {
        (0..count).map(move |key| Dependency::on_key(keyspace, &key.to_string()))
    }

    fn texts(set: &DependencySet) -> Vec<String> {
        set.to_list().iter().map(|dependency| dependency.text().to_owned()).collect()
    }

    #[test]
    fn each_form_is_read_back() {
        for (text, keyspace, name) in [
            ("user:7:a", Some("user"), Some("7:a")),
            ("user:", Some("user"), Some("")),
            ("user:#", Some("user"), None),
            ("sale", None, Some("sale")),
            ("#", None, None),
        ] {
            let dependency = Dependency::from_text(text);
            assert_eq!((dependency.keyspace(), dependency.name()), (keyspace, name));
        }
    }

    #[test]
    fn a_tag_is_changed_by_each_of_its_families_and_by_no_other() {
        let tag = Dependency::on_tag("user-group-7-a".into());
        let is_changed = |family| {
            let extent = Extent::Named(vec![family_tag(family).into()]);
            tag.is_changed_by(&Change { scope: Scope::Tags, extent })
        };
        let families = ["user-", "user-group-", "user-group-7-", "team-", "user"];
        assert_eq!(families.map(is_changed), [true, true, false, false, false]);
        assert_eq!(Dependency::on_key("a-b", "c-d").families().count(), 0);
    }

    #[test]
    fn only_the_scope_with_the_most_names_is_widened() {
        let mut set = DependencySet::default();
        set.extend(
            keys("user", 1).chain(keys("post", MOST_DEPENDENCIES - 1)).chain(keys("user", 1)),
        );
        assert_eq!(set.to_list().len(), MOST_DEPENDENCIES);
        set.insert(Dependency::on_tag("sale".into()));
        set.extend(keys("post", 5000));
        assert_eq!(texts(&set), ["sale", "post:#", "user:0"]);
        set.insert(Dependency::on_key("user", &"x".repeat(MOST_BYTES)));
        assert_eq!(texts(&set), ["sale", "post:#", "user:#"]);
    }
}
