use std::fmt;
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

impl Extent {
    /// `None` if it is all of them.
    pub fn names(&self) -> Option<&[Arc<str>]> {
        match self {
            Self::Named(names) => Some(names),
            Self::All(_) => None,
        }
    }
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
        self.extent.names().map_or(1, <[_]>::len)
    }

    /// The keys or tags that it names. A clear names none.
    pub fn names(&self) -> &[Arc<str>] {
        self.extent.names().unwrap_or_default()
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

    /// Reads the words that [`Display`](fmt::Display) writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split(' '));
        let named = |names: &[&str]| Extent::Named(names.iter().map(|&name| name.into()).collect());
        let all =
            |id| u64::from_str_radix(id, 16).map(|id| Extent::All(Clear { id, keys_lost: false }));
        let (scope, extent) = match words[..] {
            ["keys", name, ref keys @ ..] => (Scope::Keyspace(name.into()), named(keys)),
            ["clear", name, id] => (Scope::Keyspace(name.into()), all(id).ok()?),
            ["tags", ref tags @ ..] => (Scope::Tags, named(tags)),
            ["all-tags", id] => (Scope::Tags, all(id).ok()?),
            _ => return None,
        };
        Some(Self { scope, extent })
    }

    /// Another program may send a name as it is. No entry has such a name, and in the log a line break
    /// or a `#` would mean something else.
    pub(crate) fn without_unescaped_names(self) -> Option<Self> {
        let is_escaped =
            |name: &str| name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        if let Scope::Keyspace(name) = &self.scope
            && !is_escaped(name)
        {
            return None;
        }
        self.select(|place| match &self.extent {
            Extent::Named(names) => is_escaped(&names[place]),
            Extent::All(_) => true,
        })
    }

    fn of(&self, names: Vec<Arc<str>>) -> Self {
        Self { scope: self.scope.clone(), extent: Extent::Named(names) }
    }
}

/// As it stands in a line of the log, or in a notice.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.scope, &self.extent) {
            (Scope::Keyspace(name), Extent::Named(_)) => write!(f, "keys {name}")?,
            (Scope::Tags, Extent::Named(_)) => f.write_str("tags")?,
            (Scope::Keyspace(name), Extent::All(clear)) => {
                write!(f, "clear {name} {:x}", clear.id)?
            }
            (Scope::Tags, Extent::All(clear)) => write!(f, "all-tags {:x}", clear.id)?,
        }
        self.names().iter().try_for_each(|name| write!(f, " {name}"))
    }
}
