//! What a change can name, in the form in which entries and the mirror keep it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::sync::AtomicU64;

/// The keys of one keyspace, or the tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId(pub(crate) u64);

impl ScopeId {
    /// The tags of the namespace.
    pub const TAGS: Self = Self(0);
}

/// A key or a tag, as a hash. Two with one hash invalidate each other, which is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub(crate) scope: ScopeId,
    pub(crate) hash: u64,
}

/// An entry's tags.
#[derive(Clone, Debug, Default)]
pub struct Tags(pub(crate) Option<Arc<TagList>>);

#[derive(Debug)]
pub(crate) struct TagList {
    pub(crate) names: SmallVec<[Name; 2]>,
    /// The serial number of the latest change that the stored entry is known to have outlived.
    pub(crate) checked: AtomicU64,
}

impl Tags {
    pub(crate) fn new(names: SmallVec<[Name; 2]>) -> Self {
        Self((!names.is_empty()).then(|| Arc::new(TagList { names, checked: AtomicU64::new(0) })))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Each of them.
    pub fn names(&self) -> &[Name] {
        self.0.as_ref().map_or(&[], |list| &list.names)
    }
}
