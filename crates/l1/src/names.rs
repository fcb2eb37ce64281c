//! What a change can name, in the form in which entries and the mirror keep it.

use std::sync::Arc;

use seawall_invalidation::Dependency;
use smallvec::SmallVec;

use crate::sync::AtomicU64;

/// What a dependency takes in memory, besides its text.
const BYTES_PER_NAME: usize = 48;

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

impl Name {
    /// The hash that stands for every name of a scope. No one name has it.
    pub(crate) const ANY: u64 = 0;
}

/// The names that invalidate an entry besides its key: its tags, and what its loader read.
#[derive(Clone, Debug, Default)]
pub struct Dependencies(pub(crate) Option<Arc<DependencyList>>);

#[derive(Debug)]
pub(crate) struct DependencyList {
    names: SmallVec<[Name; 2]>,
    written: Arc<[Dependency]>,
    /// The serial number of the latest change that the stored entry is known to have outlived, or zero
    /// before its first test.
    pub(crate) checked: AtomicU64,
}

impl Dependencies {
    pub(crate) fn new(written: Arc<[Dependency]>, names: SmallVec<[Name; 2]>) -> Self {
        Self(
            (!written.is_empty())
                .then(|| Arc::new(DependencyList { names, written, checked: AtomicU64::new(0) })),
        )
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Each of them as the mirror knows it, and the families of the tags among them.
    pub fn names(&self) -> &[Name] {
        self.0.as_ref().map_or(&[], |list| &list.names)
    }

    /// Each of them, as an entry in Redis stores it.
    pub fn written(&self) -> &[Dependency] {
        self.0.as_ref().map_or(&[], |list| &list.written)
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.written().iter().map(|dependency| dependency.text().len() + BYTES_PER_NAME).sum()
    }
}
