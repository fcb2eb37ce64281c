use std::sync::Arc;

/// What a write invalidates. All names are in their escaped form, which has no spaces.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Change {
    /// Whose names these are.
    pub scope: Scope,
    /// Which of them.
    pub extent: Extent,
}

/// A set of names that can be invalidated.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// The keys of one keyspace.
    Keyspace(Arc<str>),
    /// The tags of the namespace.
    Tags,
}

/// How much of a scope is invalidated.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Extent {
    /// These keys or tags.
    Named(Vec<Arc<str>>),
    /// All of it.
    All(Clear),
}

/// One invalidation of a whole scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clear {
    /// Tells a repeat of this clear from a new one.
    pub id: u64,
    /// It stands for writes whose keys were forgotten, so the Bloom filter may lack them.
    pub keys_lost: bool,
}

impl Clear {
    /// A clear unlike any other.
    pub fn new(keys_lost: bool) -> Self {
        Self { id: crate::unique_id(), keys_lost }
    }
}

impl Change {
    /// The number of names, with a clear counting as one.
    pub fn size(&self) -> usize {
        match &self.extent {
            Extent::Named(names) => names.len(),
            Extent::All(_) => 1,
        }
    }

    /// The same change in parts of at most `most` names.
    pub fn split(&self, most: usize) -> Vec<Self> {
        match &self.extent {
            Extent::Named(names) => names.chunks(most).map(|part| self.of(part.to_vec())).collect(),
            Extent::All(_) => vec![self.clone()],
        }
    }

    /// The names at the places that `keep` accepts, or `None` if there are none.
    pub fn select(&self, keep: impl Fn(usize) -> bool) -> Option<Self> {
        let Extent::Named(names) = &self.extent else { return keep(0).then(|| self.clone()) };
        let kept = names.iter().enumerate().filter(|(place, _)| keep(*place));
        Some(self.of(kept.map(|(_, name)| Arc::clone(name)).collect())).filter(|it| it.size() > 0)
    }

    fn of(&self, names: Vec<Arc<str>>) -> Self {
        Self { scope: self.scope.clone(), extent: Extent::Named(names) }
    }
}
