//! Settings that are plain data, and their defaults.

mod checked;
mod client;
mod limits;
mod table;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::checked::{CheckedSettings, Provided};
pub(crate) use self::client::ClientSettings;
pub(crate) use self::limits::GuardLimits;
pub use self::limits::{Breaker, Rate};
pub(crate) use self::table::with_settings;
use crate::{Codec, Compression};

const ABSENT_TTL: Duration = Duration::from_secs(60);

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

/// When a setting can be given its value.
#[derive(PartialEq)]
enum When {
    AtStart,
    AnyTime,
}

type Differ = fn(&Settings, &Settings) -> bool;

macro_rules! fields {
    ($($(#[$doc:meta])* $when:ident $name:ident($value:ident: $type:ty) from $file:ty => $stored:ty = $default:expr;)*) => {
        #[derive(Clone, Debug)]
        pub(crate) struct Settings {
            $(pub(crate) $name: $stored,)*
            /// `max_concurrent_loads`, `load_rate`, `breaker` and `target_latency`.
            pub(crate) own_guard: GuardLimits,
            /// The capacity and the error rate.
            pub(crate) bloom: Option<(u64, f64)>,
            /// The share of hits that are verified.
            pub(crate) verify: f64,
        }

        /// Each setting that cannot change in a running client, and whether two sets differ in it.
        fn fixed_settings() -> impl Iterator<Item = (&'static str, Differ)> {
            let all = [
                $((When::$when, stringify!($name), (|a, b| a.$name != b.$name) as Differ),)*
                (When::AtStart, "bloom", |a, b| a.bloom != b.bloom),
            ];
            all.into_iter().filter(|it| it.0 == When::AtStart).map(|(_, name, differ)| (name, differ))
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)* own_guard: GuardLimits::default(), bloom: None, verify: 0.0 }
            }
        }
    };
}

with_settings!(fields);

impl Settings {
    pub(crate) fn absent_ttl(&self) -> Duration {
        self.absent_ttl.unwrap_or(ABSENT_TTL.min(self.ttl))
    }

    /// Whether a setting of this name cannot change in a running client.
    pub(crate) fn is_fixed(setting: &str) -> bool {
        fixed_settings().any(|(name, _)| name == setting)
    }

    /// The first such setting in which `other` differs.
    pub(crate) fn fixed_difference(&self, other: &Self) -> Option<&'static str> {
        fixed_settings().find(|(_, differ)| differ(self, other)).map(|(name, _)| name)
    }
}
