//! What `seawall-follow` needs of a client beyond the public interface. None of it is stable.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use seawall_invalidation::{Change, Clear, Extent, Scope, family_tag, tag_families};

use crate::backend::{FollowerNotes, KeyNames, L2, redis_error};
pub use crate::backend::{Report, SlotClaim};
use crate::bus::BusLink;
use crate::engine::Instance;
use crate::error::require;
pub use crate::write::Receipt;
use crate::write::{OpenIntent, Write};
use crate::{Error, Key};

/// The written form of a key, a tag or a keyspace's name.
pub fn name_of(key: &(impl Key + ?Sized)) -> Arc<str> {
    crate::key::name_of(key)
}

/// Reads a duration as a configuration file does, or says what is wrong with it.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    crate::settings::parse_duration(text)
}

/// While it lasts, no instance caches what its change names. If its process dies, it ends within 20 s.
pub struct Suspension(OpenIntent);

impl Suspension {
    /// Carries out the change, and lets the instances cache again.
    pub async fn end(self) -> Result<(), Error> {
        self.0.finish().await.map(drop)
    }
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

    /// Whether the bus or every node answers and takes writes.
    pub fn is_writable(&self) -> bool {
        self.0.writer().backend().is_writable()
    }

    /// Carries out the changes in order.
    pub async fn write(&self, changes: Vec<Change>) -> Result<Receipt, Error> {
        self.0.writer().submit(Write::unawaited(changes)).await
    }

    /// Keeps what the change names out of every instance's cache.
    pub async fn suspend(&self, change: Change) -> Result<Suspension, Error> {
        OpenIntent::begin(self.0.writer(), vec![change]).await.map(Suspension)
    }

    /// Whether this tag is known to have been invalidated.
    pub async fn has_invalidated_tag(&self, tag: &str) -> bool {
        let Some(l2) = self.0.writer().l2() else { return false };
        l2.change_lists().has_tag(tag).await.unwrap_or(false)
    }

    /// The size of the client's writes that Redis has not confirmed.
    pub fn queued_bytes(&self) -> usize {
        self.0.writer().journal().pending_bytes()
    }

    /// Whether Redis has a record of the keyspace, as it has of any that is in use. A bus cannot tell.
    pub async fn knows(&self, keyspace: &str) -> Result<bool, Error> {
        let names = KeyNames::new(self.namespace(), keyspace);
        Ok(self.l2()?.records().peek(&names).await.map_err(redis_error)?.is_some())
    }

    /// The latest report of each slot.
    pub async fn reports(&self) -> Result<BTreeMap<String, Report>, Error> {
        let reports = match self.bus()? {
            Some(bus) => FollowerNotes::reports(&bus.notes()),
            None => self.l2()?.followers().read().await.map_err(redis_error)?,
        };
        Ok(reports.into_iter().filter_map(|(slot, report)| Some((slot, report?))).collect())
    }

    /// The latest claim of each slot.
    pub async fn claims(&self) -> Result<BTreeMap<String, SlotClaim>, Error> {
        Ok(BTreeMap::from_iter(match self.bus()? {
            Some(bus) => FollowerNotes::claims(&bus.notes()),
            None => self.l2()?.followers().claims().await.map_err(redis_error)?,
        }))
    }

    /// Makes or renews the claim of a slot.
    pub async fn claim(&self, slot: &str, claim: &SlotClaim) -> Result<(), Error> {
        match self.bus()? {
            Some(bus) => bus.post([FollowerNotes::of_claim(slot, Some(claim))]).await,
            None => self.l2()?.followers().claim(slot, claim).await.map_err(redis_error),
        }
    }

    /// Replaces the report of a slot.
    pub async fn publish(&self, slot: &str, report: &Report) -> Result<(), Error> {
        match self.bus()? {
            Some(bus) => bus.post([FollowerNotes::of_report(slot, Some(report))]).await,
            None => self.l2()?.followers().write(slot, report).await.map_err(redis_error),
        }
    }

    /// Tells readers to expect no more of a slot.
    pub async fn withdraw(&self, slot: &str) -> Result<(), Error> {
        match self.bus()? {
            Some(bus) => {
                bus.post([
                    FollowerNotes::of_claim(slot, None),
                    FollowerNotes::of_report(slot, None),
                ])
                .await
            }
            None => self.l2()?.followers().remove(slot).await.map_err(redis_error),
        }
    }

    /// Fails for a client that is alone, whose invalidations would reach no other instance.
    pub fn check_shared(&self) -> Result<(), Error> {
        require(
            !self.0.writer().backend().is_alone(),
            "redis",
            "or `bus` is needed to follow a database",
        )
    }

    /// It fails while the client has a bus that is down.
    fn bus(&self) -> Result<Option<&Arc<BusLink>>, Error> {
        self.0.writer().backend().bus().map(|bus| bus.check().map(|()| bus)).transpose()
    }

    fn l2(&self) -> Result<&L2, Error> {
        self.0
            .writer()
            .l2()
            .ok_or_else(|| Error::setting("redis", "is needed to follow a database"))
    }
}
