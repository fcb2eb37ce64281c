//! Hot copies: a hot key's reads spread over several Redis keys, and so over a cluster's nodes.
//!
//! A copy is filled under a lease of its own, taken *before* the primary is read (rule 2). A write
//! deletes the primary and then the copies (rule 3). So either the filler finds the primary gone,
//! or its lease is there in time for the write to revoke it.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::LeaseReply;
use crate::backend::{Fault, ReadOptions};
use bytes::Bytes;

use super::held_lease::LeaseKeeper;
use super::l2_read::{LookupError, LookupResult};

/// Short, so that a key that has cooled leaves nothing behind.
const COPY_LIFE: Duration = Duration::from_secs(2);

/// Reads the copy. If that has no fresh entry, reads the primary and fills the copy from it.
pub(super) async fn read<F: Future<Output = LookupResult>>(
    leases: &Arc<LeaseKeeper>,
    primary: &Bytes,
    copy: Bytes,
    options: &ReadOptions,
    read: impl Fn(Bytes) -> F,
) -> LookupResult {
    let (writer, seen) = (leases.writer(), read(copy.clone()).await?);
    if seen.found.as_ref().is_some_and(|(entry, _)| writer.env().now() < entry.life.refresh_at) {
        return Ok(seen);
    }
    let mut lease = None;
    if let Some(l2) = writer.l2().filter(|_| !seen.leased) {
        let wanted = vec![(copy, seen.fingerprint)];
        match l2.entries().request_leases(wanted, options).await.pop().ok_or(LookupError::Failed)? {
            Ok(LeaseReply::Granted(granted)) => lease = Some(leases.hold(granted)),
            Ok(_) | Err(Fault::Refused(_) | Fault::Unavailable) => {}
            Err(_) => return Err(LookupError::Failed),
        }
    }
    let (read, now) = (read(primary.clone()).await, writer.env().now());
    if let Some(lease) = lease {
        lease.end_in_background(|lease| {
            match read.as_ref().ok().and_then(|read| read.found.as_ref()) {
                // A copy ends when its value falls due, because a refresh does not delete it.
                Some((entry, body)) if now < entry.life.refresh_at => {
                    let keep = entry.life.refresh_at.since(now).min(COPY_LIFE);
                    lease.store(primary, body, now.since(entry.life.loaded_at), keep)
                }
                _ => lease.discard(),
            }
        });
    }
    read
}
