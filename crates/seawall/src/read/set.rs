//! `set`: a write whose delete leaves a lease in place, and then a commit under that lease.
//!
//! The value is never written without a token. A `set` that timed out and runs late can therefore
//! not outlive a later invalidation, which has revoked the token.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use seawall_invalidation::{Change, Extent};
use seawall_l1::KeyId;
use seawall_policy::Purpose;
use seawall_resilience::Priority;
use tokio::time::Instant;

use super::commit::{NewEntry, Uncacheable};
use super::flight::{FlightState, Stage, Starter};
use super::leader::{L2State, Leader};
use super::origin::Basis;
use super::{Committer, LocalLevel, Outcome, Request, SharedLevel};
use crate::key::text_of;
use crate::write::{DeleteMode, RecordCache, Writer};
use crate::{Delivery, Error, ErrorKind, Key, ThreadSafe};

pub(crate) struct Setter<K, V: ThreadSafe> {
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalLevel<V>>,
    shared: Arc<SharedLevel<K, V>>,
    committer: Arc<Committer<K, V>>,
}

impl<K: Key, V: ThreadSafe> Setter<K, V> {
    pub(crate) fn new(
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalLevel<V>>,
        shared: Arc<SharedLevel<K, V>>,
        committer: Arc<Committer<K, V>>,
    ) -> Self {
        Self { writer, record, local, shared, committer }
    }

    pub(crate) async fn set(
        self: &Arc<Self>,
        key: K,
        id: KeyId,
        value: V,
    ) -> Result<Delivery, Error> {
        let change = self.record.change(Extent::Named(vec![text_of(&id)]));
        let new = self.committer.new_entry(
            &key,
            &id,
            Some(Arc::new(value)),
            Duration::ZERO,
            Basis::Checked,
        );
        if new.suits_l1()
            && !self.local.is_bypassed()
            && let Ok(accepted) = self.writer.accept()
        {
            let turn = self.writer.wait_for_turn(slice::from_ref(&change)).await;
            let span = self.writer.env().spans().write(slice::from_ref(&change));
            let replace = Arc::clone(self).replace(change, key, id, new);
            return self
                .writer
                .detach(accepted, span, async move { (replace.await, turn).0 })
                .await;
        }
        let delivery = self.writer.write([change]).await?;
        if new.uncacheable() == Some(Uncacheable::Unencodable) {
            return Err(Error::new(
                ErrorKind::Encode,
                "the keyspace's codec cannot encode the value",
            ));
        }
        Ok(delivery)
    }

    async fn replace(
        self: Arc<Self>,
        change: Change,
        key: K,
        id: KeyId,
        new: NewEntry<V>,
    ) -> Delivery {
        let mode = if self.shared.is_local() { DeleteMode::Plain } else { DeleteMode::LeaveLease };
        let deleted = self.writer.apply(&change, mode);
        let ((delivery, lease), tag_mark) = join(deleted, self.shared.tag_mark(None)).await;
        let (lease, tag_mark) =
            (lease.map(|lease| self.shared.hold(lease)), tag_mark.ok().flatten());
        self.writer.repeat_after_lag(&change).await;

        // The flight starts before the commit. An invalidation before this point has revoked the
        // lease, and one after it invalidates the flight.
        let state = FlightState::new(Priority::Background, Stage::Set, Starter::default());
        let Some(flight) = self.local.l1().supersede(&id, state) else { return delivery };
        let request = Request::new(None, None);
        let mut leader =
            Leader::new(&self.local, flight, None, key, Purpose::Set, request, Instant::now());
        if let Some(lease) = lease.filter(|_| leader.is_cached()) {
            let key = self.shared.locate(vec![&id]).await.pop().and_then(Result::ok);
            leader.set_l2(key.map_or(L2State::Uncached, |key| L2State::Leased {
                key,
                lease,
                tag_mark,
            }));
        }
        match leader.is_cached() {
            true => self.committer.commit(vec![(leader, new)]).await,
            false => leader.end(Outcome::Passed),
        }
        delivery
    }
}
