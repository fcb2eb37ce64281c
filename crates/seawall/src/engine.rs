//! What stands behind the handles: the parts of a running client, and those of each keyspace.
//!
//! No type here depends on a keyspace's keys or values. Their entry points return boxed futures, so
//! that a program which calls them compiles none of them again.

mod instance;
mod keyspace;
mod reads;

pub(crate) use self::instance::{Instance, Surroundings};
pub(crate) use self::keyspace::KeyspaceEngine;
