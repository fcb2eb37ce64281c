//! Every setting: what it is, where its value comes from, and changing it in a running client.
//!
//! There are three tables: [`client`], [`keyspace`] and [`guard`]. A row makes the setting's field,
//! its builder method, and its key in a configuration and an override; [`table`] says how to read one.
//! [`layers`] puts the code, the configuration and the overrides on top of each other, and [`live`]
//! passes the result on.

mod canaries;
mod ceiling;
mod checked;
mod choices;
mod client;
mod config;
mod document;
mod guard;
mod guards;
mod keyspace;
mod layers;
mod live;
mod named;
mod overrides;
mod sections;
mod table;
mod values;

pub(crate) use self::canaries::{CanaryKeyspace, Offer};
pub(crate) use self::checked::{CheckedSettings, Provided};
pub use self::choices::{AfterWait, Consistency, Mode};
pub(crate) use self::client::{ClientSettings, with_client_settings};
pub use self::config::Config;
pub(crate) use self::config::Sections;
pub use self::guard::{Breaker, Rate};
pub(crate) use self::guard::{GuardLimits, with_guard_settings};
pub(crate) use self::guards::{Budgets, Fleet, IsFailure, SharedGuard};
pub(crate) use self::keyspace::{KeyspaceSettings, with_keyspace_settings};
pub(crate) use self::layers::Blueprint;
pub(crate) use self::live::{Adjustable, LiveSettings};
#[cfg(feature = "__command")]
pub(crate) use self::overrides::OverrideGroup;
pub use self::overrides::OverrideHealth;
pub(crate) use self::table::{setter, setters};
#[cfg(any(feature = "__command", feature = "__follower"))]
pub(crate) use self::values::parse_duration;
