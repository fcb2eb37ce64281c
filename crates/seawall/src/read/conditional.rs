//! `invalidate_if`: removing one entry by what it holds.
//!
//! Many callers learn at about the same time that a token is no good. If each invalidated the key,
//! each would void the load that the one before had started, or its result. So this removes only
//! what the predicate accepts, and a load that is running keeps its lease.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use seawall_l1::{AnyValue, Entry, KeyId};

use super::context::Context;
use super::flight::Stage;
use super::local::LocalLevel;
use super::shared::SharedLevel;
use crate::write::{Condition, Removal, Write};
use crate::{Delivery, Error};

/// An entry can change between the read and the delete and still be accepted, as when the mark of
/// its dependencies moves. After so many tries the key is invalidated outright.
const TRIES: usize = 3;

pub(crate) type Predicate = Box<dyn Fn(&AnyValue) -> bool + Send + Sync>;

pub(crate) struct ConditionalInvalidator {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    shared: Arc<SharedLevel>,
}

/// The values of one key that are to go.
struct Unwanted {
    local: Arc<LocalLevel>,
    shared: Arc<SharedLevel>,
    id: KeyId,
    predicate: Predicate,
}

impl ConditionalInvalidator {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        shared: Arc<SharedLevel>,
    ) -> Self {
        Self { context, local, shared }
    }

    pub(crate) async fn invalidate_if(
        &self,
        id: KeyId,
        predicate: Predicate,
    ) -> Result<Delivery, Error> {
        let mut write = Write::of(vec![self.context.record.change_of(&id)]);
        let (local, shared) = (Arc::clone(&self.local), Arc::clone(&self.shared));
        write.removal = Removal::DeleteIf(Box::new(Unwanted { local, shared, id, predicate }));
        Ok(self.context.writer.submit(write).await?.delivery())
    }
}

impl Unwanted {
    fn accepts(&self, entry: &Entry) -> bool {
        entry.value.as_ref().is_some_and(&self.predicate)
    }

    /// Says whether L1 had such a value.
    fn remove_from_l1(&self) -> bool {
        let held = self.local.probe(&self.id).held;
        let value = held.filter(|held| self.accepts(&held.entry)).and_then(|held| held.entry.value);
        self.local.l1().remove_value(&self.id, value.as_ref());
        value.is_some()
    }
}

impl Condition for Unwanted {
    fn is_shared(&self) -> bool {
        self.shared.l2().is_some()
    }

    /// A load answers its readers before its commit, which must not come after the delete.
    fn wait_for_commits(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            for flight in self.local.l1().flights_of(&self.id) {
                if flight.payload.answer(self.local.now()).is_some_and(|it| self.accepts(&it.entry))
                {
                    flight.payload.wait_for(|status| status.finished.then_some(())).await;
                }
            }
        })
    }

    fn remove_from_redis(&self) -> BoxFuture<'_, Result<bool, ()>> {
        Box::pin(async {
            let (shared, options) = (&self.shared, self.shared.options(None));
            let Some(l2) = shared.l2() else { return Ok(false) };
            for _ in 0..TRIES {
                let key = shared.locate(vec![&self.id]).await.pop().ok_or(())?.map_err(drop)?;
                let read =
                    shared.read(vec![&key], &options).await.pop().ok_or(())?.map_err(drop)?;
                if !read.found.is_some_and(|(entry, _)| self.accepts(&entry)) {
                    return Ok(false);
                }
                let name = read.side.as_ref().unwrap_or(&key).name();
                if l2
                    .entries()
                    .delete_if(name.clone(), read.seen.fingerprint)
                    .await
                    .map_err(drop)?
                {
                    return Ok(true);
                }
            }
            Err(())
        })
    }

    fn remove_from_process(&self) -> bool {
        let was_in_l1 = self.remove_from_l1();
        for flight in self.local.l1().flights_of(&self.id) {
            let (stage, old) = flight.payload.read(|it| (it.stage, it.old.clone()));
            // It may have read the entry before it went, and would serve it and put it in L1.
            if stage == Stage::Lookup && (was_in_l1 || self.shared.l2().is_some()) {
                self.local.l1().invalidate_flight(&flight);
            }
            if old.is_some_and(|(found, _)| self.accepts(&found.entry)) {
                flight.payload.publish(|status| status.old = None);
            }
        }
        // Such a flight may have ended between the two steps above.
        self.remove_from_l1() || was_in_l1
    }
}
