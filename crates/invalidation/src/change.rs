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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
    All(Wipe),
}

/// One invalidation of a whole scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wipe {
    /// Tells a repeat of this wipe from a new one.
    pub id: u64,
    /// It stands for writes whose keys were forgotten, so the Bloom filter may lack them.
    pub keys_lost: bool,
}

impl Wipe {
    /// A wipe unlike any other.
    pub fn new(keys_lost: bool) -> Self {
        Self { id: crate::unique_id(), keys_lost }
    }
}

impl Change {
    /// The number of names, with a wipe counting as one.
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

    /// The part whose places in `picked` are true, and the rest. A part that is empty is `None`.
    pub fn partition(&self, picked: &[bool]) -> (Option<Self>, Option<Self>) {
        let part = |wanted: bool| {
            let is_wanted = |place: usize| picked.get(place).is_some_and(|it| *it) == wanted;
            let Extent::Named(names) = &self.extent else {
                return is_wanted(0).then(|| self.clone());
            };
            let names = names.iter().enumerate().filter(|(place, _)| is_wanted(*place));
            Some(self.of(names.map(|(_, name)| Arc::clone(name)).collect()))
                .filter(|it| it.size() > 0)
        };
        (part(true), part(false))
    }

    fn of(&self, names: Vec<Arc<str>>) -> Self {
        Self { scope: self.scope.clone(), extent: Extent::Named(names) }
    }
}
