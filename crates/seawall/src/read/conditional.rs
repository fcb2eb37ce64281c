//! `invalidate_if`: removing one entry by what it holds.
//!
//! Many callers learn at about the same time that a token is no good. If each invalidated the key,
//! each would void the load that the one before had started, or its result. So this removes only
//! what the predicate accepts, and a load that is running keeps its lease.

use std::slice;
use std::sync::Arc;

use seawall_invalidation::Extent;
use seawall_l1::{Entry, KeyId};
use seawall_l2_redis::L2;

use super::flight::Stage;
use super::{LocalLevel, SharedLevel};
use crate::key::text_of;
use crate::write::{RecordCache, Writer};
use crate::{Delivery, Error, Key, ThreadSafe};

/// An entry can change between the read and the delete and still be accepted, as when its tag mark
/// moves. After so many tries the key is invalidated outright.
const TRIES: usize = 3;

type Predicate<'a, V> = &'a (dyn Fn(&Entry<V>) -> bool + Send + Sync);

pub(crate) struct ConditionalInvalidator<K, V: ThreadSafe> {
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalLevel<V>>,
    shared: Arc<SharedLevel<K, V>>,
}

impl<K: Key, V: ThreadSafe> ConditionalInvalidator<K, V> {
    pub(crate) fn new(
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalLevel<V>>,
        shared: Arc<SharedLevel<K, V>>,
    ) -> Self {
        Self { writer, record, local, shared }
    }

    pub(crate) async fn invalidate_if(
        self: &Arc<Self>,
        id: KeyId,
        predicate: impl Fn(&V) -> bool + Send + Sync + 'static,
    ) -> Result<Delivery, Error> {
        let (accepted, this) = (self.writer.accept()?, Arc::clone(self));
        let change = self.record.change(Extent::Named(vec![text_of(&id)]));
        let turn = self.writer.wait_for_turn(slice::from_ref(&change)).await;
        let span = self.writer.env().spans().write(slice::from_ref(&change));
        let write = async move {
            let accepts = |entry: &Entry<V>| entry.value.as_deref().is_some_and(&predicate);
            (this.remove(&id, &accepts).await, turn).0
        };
        self.writer.detach(accepted, span, write).await
    }

    async fn remove(&self, id: &[u8], accepts: Predicate<'_, V>) -> Delivery {
        // A load answers its readers before its commit, which must not come after the delete.
        for flight in self.local.l1().flights_of(id) {
            if flight.payload.answer(self.local.now()).is_some_and(|found| accepts(&found.entry)) {
                flight.payload.wait_for(|progress| progress.finished.then_some(())).await;
            }
        }
        let mut delivery = Delivery::Confirmed;
        if let Some(l2) = self.shared.l2() {
            let delete = self.delete_in_redis(l2, id, accepts);
            delivery = self.writer.apply_conditional(l2, (&self.record, text_of(id)), delete).await;
        }

        let was_in_l1 = self.remove_from_l1(id, accepts);
        for flight in self.local.l1().flights_of(id) {
            let (stage, old) = flight.payload.read(|it| (it.stage, it.old.clone()));
            // It may have read the entry before it went, and would serve it and put it in L1.
            if stage == Stage::Lookup && (was_in_l1 || self.shared.l2().is_some()) {
                self.local.l1().invalidate_flight(&flight);
            }
            if old.is_some_and(|(found, _)| accepts(&found.entry)) {
                flight.payload.publish(|progress| progress.old = None);
            }
        }
        // Such a flight may have ended between the two steps above.
        self.remove_from_l1(id, accepts);
        delivery
    }

    /// Says whether it removed an entry. `None` if that is not known.
    async fn delete_in_redis(&self, l2: &L2, id: &[u8], accepts: Predicate<'_, V>) -> Option<bool> {
        for _ in 0..TRIES {
            let key = self.shared.locate(vec![id]).await.pop()?.ok()?;
            let read =
                self.shared.read(vec![&key], &self.shared.options(None)).await.pop()?.ok()?;
            if !read.found.is_some_and(|(entry, _)| accepts(&entry)) {
                return Some(false);
            }
            let name = read.side.as_ref().unwrap_or(&key).name();
            if l2.entries().delete_if(name.clone(), read.fingerprint).await.ok()? {
                l2.watermarks().wrote(name);
                return Some(true);
            }
        }
        None
    }

    fn remove_from_l1(&self, id: &[u8], accepts: Predicate<'_, V>) -> bool {
        let held = self.local.l1().probe(id, self.local.now()).held;
        let value = held.filter(|held| accepts(&held.entry)).and_then(|held| held.entry.value);
        self.local.l1().remove_value(id, value.as_ref());
        value.is_some()
    }
}
