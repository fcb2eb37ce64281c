//! What `seawall-postgres` needs of a client beyond the public interface. None of it is stable.

use std::sync::Arc;
use std::time::Duration;

pub use seawall_invalidation::{Change, Clear, Extent, Scope};

pub use crate::backend::Report;
use crate::backend::{KeyNames, L2, redis_error};
use crate::engine::Instance;
pub use crate::write::Receipt;
use crate::write::Write;
use crate::{Error, Key};

/// The written form of a key, a tag or a keyspace's name.
pub fn name_of(key: &(impl Key + ?Sized)) -> Arc<str> {
    crate::key::name_of(key)
}

/// Reads a duration as a configuration file does, or says what is wrong with it.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    crate::settings::parse_duration(text)
}

/// A follower's handle on a client.
pub struct Access(Arc<Instance>);

impl Access {
    pub(crate) fn new(instance: Arc<Instance>) -> Self {
        Self(instance)
    }

    /// The namespace, in its written form.
    pub fn namespace(&self) -> &str {
        self.0.writer().registry().namespace()
    }

    /// Fails once the client is shut down.
    pub fn check_open(&self) -> Result<(), Error> {
        self.0.writer().env().check_open()
    }

    /// Whether every node answers and takes writes.
    pub fn is_writable(&self) -> bool {
        self.0.writer().backend().is_writable()
    }

    /// Carries out the changes in order.
    pub async fn write(&self, changes: Vec<Change>) -> Result<Receipt, Error> {
        self.0.writer().submit(Write::unawaited(changes)).await
    }

    /// The size of the client's writes that Redis has not confirmed.
    pub fn queued_bytes(&self) -> usize {
        self.0.writer().journal().pending_bytes()
    }

    /// Whether Redis has a record of the keyspace, as it has of any that is in use.
    pub async fn knows(&self, keyspace: &str) -> Result<bool, Error> {
        let names = KeyNames::new(self.namespace(), keyspace);
        Ok(self.l2()?.records().peek(&names).await.map_err(redis_error)?.is_some())
    }

    /// The report that Redis has for a slot.
    pub async fn report(&self, slot: &str) -> Result<Option<Report>, Error> {
        let reports = self.l2()?.followers().read().await.map_err(redis_error)?;
        Ok(reports.into_iter().find(|(name, _)| name == slot).and_then(|(_, report)| report))
    }

    /// Replaces the report of a slot.
    pub async fn publish(&self, slot: &str, report: &Report) -> Result<(), Error> {
        self.l2()?.followers().write(slot, report).await.map_err(redis_error)
    }

    /// Tells readers to expect no more of a slot.
    pub async fn withdraw(&self, slot: &str) -> Result<(), Error> {
        self.l2()?.followers().remove(slot).await.map_err(redis_error)
    }

    /// Fails for a client without Redis, whose invalidations would reach no other instance.
    pub fn check_redis(&self) -> Result<(), Error> {
        self.l2().map(drop)
    }

    fn l2(&self) -> Result<&L2, Error> {
        self.0
            .writer()
            .l2()
            .ok_or_else(|| Error::setting("redis", "is needed to follow a database"))
    }
}
