//! Asking the filter in Redis.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::{Fault, Flaw, KeyNames, L2, LiveFilter};
use crate::log::ChangeLog;

/// The filter if it is complete, with whether it may hold each of the escaped keys.
pub(super) async fn check(
    (l2, log): (&L2, &ChangeLog),
    names: &KeyNames,
    max_age: Duration,
    keys: &[impl AsRef<str>],
    deadline: Option<Instant>,
) -> Result<Result<(LiveFilter, Vec<bool>), Flaw>, Fault> {
    let checked = l2.filters().check(names, max_age, keys, deadline).await?;
    let Ok((LiveFilter { mark: Some(mark), .. }, _)) = checked else { return Ok(checked) };
    if log.servers.is_suspect(names.record()) {
        return Err(Fault::Unavailable);
    }
    Ok(if log.servers.voids_entry(names.record(), mark) {
        Err(Flaw::ServerChanged)
    } else {
        checked
    })
}
