//! The latest release of seawall, set up by the same code as the current one.

#[expect(clippy::duplicate_mod, reason = "it is compiled once for each library")]
#[path = "subject.rs"]
mod subject;

// Clippy and editors have no release to look at. Such a build refuses to run.
#[cfg(not(feature = "released"))]
use seawall as library;
#[cfg(feature = "released")]
use seawall_released as library;

pub(crate) use self::subject::{open, open_without_redis};

/// It differs from the current library's so that the two share no keys, and is as long.
const NAMESPACE: &str = "release";
