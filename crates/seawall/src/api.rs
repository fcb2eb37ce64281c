//! The handles and builders that a program uses. They give keys and values their types back, and do
//! nothing else: each read is a hit or one call of the engine, and each write one `submit`.

mod changes;
mod client;

mod credentials;
mod dependencies;
mod guard;
mod intent;
mod invalidator;
mod keyspace;
mod keyspace_builder;
mod typed;
mod warm;

pub use self::changes::Changes;
pub use self::client::{Client, ClientBuilder, Shutdown};
pub use self::intent::Intent;

pub use self::credentials::Credentials;
pub use self::dependencies::{depends_on, depends_on_tag, tracked, untracked};
pub use self::guard::{OriginGuard, OriginGuardBuilder};
pub use self::invalidator::{Invalidator, KeyTarget};
pub use self::keyspace::Keyspace;
#[cfg(feature = "derive")]
pub use self::keyspace::attribute_access;
#[cfg(feature = "__layer")]
pub use self::keyspace::layer_access;
pub use self::keyspace_builder::KeyspaceBuilder;
pub use self::warm::{Warm, WarmSummary};
