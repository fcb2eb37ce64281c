//! What the `seawall` command needs beyond the public interface. None of it is stable.

use std::time::Duration;

use crate::settings::OverrideGroup;
pub use crate::upkeep::status::{GuardStatus, InstanceStatus, OverrideStatus};
use crate::{Compression, Error};

/// Fails for an override that is wrong whatever its keyspace's other settings are.
pub fn check_override(pairs: &[(&str, &str)]) -> Result<(), Error> {
    OverrideGroup::parse(pairs).map(drop)
}

/// Reads a duration as a configuration file does, or says what is wrong with it.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    crate::settings::parse_duration(text)
}

/// A compressed payload as it was encoded, unless it is damaged or larger than `limit`.
pub fn expand(payload: &[u8], limit: usize) -> Option<Vec<u8>> {
    Compression::expand(payload, limit)
}
