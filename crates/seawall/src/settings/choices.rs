//! The settings whose value is one of a few words.

use serde::{Deserialize, Serialize};

/// What a read does when another instance's load outlasts `max_wait`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AfterWait {
    /// Load the key too, if the origin guard has a permit free, and do not cache the result.
    #[default]
    Load,
    /// Fail with [`ErrorKind::Busy`](crate::ErrorKind::Busy).
    Fail,
}

/// What a write promises to readers on other instances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consistency {
    /// A write does not wait for other instances. They stop serving the old value within a round trip or
    /// two, and within 550 ms at worst.
    Eventual,
    /// A read that begins after a [`Confirmed`](crate::Delivery::Confirmed) write has returned sees it,
    /// on every instance, unless its answer [is unchecked](crate::Lookup::is_unchecked).
    #[default]
    Fresh,
    /// Each key is linearizable, with the database as its register, if every instance is `Strict` and
    /// every commit has an [`Intent`](crate::Intent). While the change log cannot vouch, reads go to the
    /// origin and [`begin`](crate::Changes::begin) fails.
    Strict,
}

/// Whether a keyspace caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// It does.
    #[default]
    Normal,
    /// Reads go to the origin, under its guard, and nothing is stored. Writes still invalidate.
    Bypass,
    /// Reads go to the origin, under its guard, while the cache runs beside them. The
    /// [`shadow`](crate::Stats::shadow) counts say what it would have answered. Values are compared
    /// as for [`verify`](crate::KeyspaceBuilder::verify).
    Shadow,
}

impl Mode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Bypass => "bypass",
            Self::Shadow => "shadow",
        }
    }
}
