//! `set`: a write whose delete leaves a lease in place, and then a commit under that lease.
//!
//! The value is never written without a token. A `set` that timed out and runs late can therefore
//! not outlive a later invalidation, which has revoked the token.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use seawall_l1::{AnyValue, KeyId};
use seawall_policy::Purpose;
use seawall_resilience::Priority;
use tokio::time::Instant;

use super::commit::{Committer, NewEntry, Uncacheable};
use super::context::Context;
use super::flight::{FlightState, Outcome, Stage, Starter};
use super::leader::{L2State, Leader};
use super::local::LocalLevel;
use super::request::Request;
use super::shared::SharedLevel;
use crate::answer::InputTrust;
use crate::backend::{Lease, TagMark};
use crate::key::AnyKey;
use crate::write::{Removal, Replacement, Write};
use crate::{Delivery, Error, ErrorKind};

pub(crate) struct Setter {
    context: Arc<Context>,
    local: Arc<LocalLevel>,
    shared: Arc<SharedLevel>,
    committer: Arc<Committer>,
}

/// The value of one `set`, on its way into the cache.
struct NewValue {
    setter: Arc<Setter>,
    key: AnyKey,
    id: KeyId,
    entry: NewEntry,
    tag_mark: OnceLock<TagMark>,
}

impl Setter {
    pub(crate) fn new(
        context: Arc<Context>,
        local: Arc<LocalLevel>,
        shared: Arc<SharedLevel>,
        committer: Arc<Committer>,
    ) -> Self {
        Self { context, local, shared, committer }
    }

    pub(crate) async fn set(
        self: &Arc<Self>,
        key: AnyKey,
        value: AnyValue,
    ) -> Result<Delivery, Error> {
        let Context { env, writer, record, .. } = &*self.context;
        let mut write = Write::of(vec![record.change_of(&key.id())]);
        let mut problem = None;
        // Inside `invalidate_after`, a shutdown still lets the old value be removed.
        if env.check_open().is_ok() {
            let id = self.context.validate(&key)?;
            let entry = self.committer.new_entry(
                &key,
                &id,
                Some(value),
                Duration::ZERO,
                InputTrust::Checked,
            );
            problem = entry.uncacheable();
            if entry.suits_l1() && !self.local.is_bypassed() {
                let (setter, tag_mark) = (Arc::clone(self), OnceLock::new());
                write.removal =
                    Removal::Replace(Box::new(NewValue { setter, key, id, entry, tag_mark }));
            }
        }
        let delivery = writer.submit(write).await?.delivery();
        if problem == Some(Uncacheable::Unencodable) {
            return Err(Error::new(
                ErrorKind::Encode,
                "the keyspace's codec cannot encode the value",
            ));
        }
        Ok(delivery)
    }
}

impl Replacement for NewValue {
    fn needs_lease(&self) -> bool {
        !self.setter.shared.is_local()
    }

    fn prepare(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Ok(Some(mark)) = self.setter.shared.tag_mark(None).await {
                self.tag_mark.get_or_init(|| mark);
            }
        })
    }

    fn store(self: Box<Self>, lease: Option<Lease>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Self { setter, key, id, entry, tag_mark } = *self;
            let Setter { local, shared, committer, .. } = &*setter;
            let lease = lease.map(|lease| shared.hold(lease));

            // The flight starts before the commit. An invalidation before this point has revoked the
            // lease, and one after it invalidates the flight.
            let state = FlightState::new(Priority::Background, Stage::Set, Starter::default());
            let Some(flight) = local.l1().supersede(&id, state) else { return };
            let mut leader =
                Leader::new(local, flight, Request::new(key, Purpose::Set, Instant::now()));
            if let Some(lease) = lease.filter(|_| leader.is_cached()) {
                let key = shared.locate(vec![&id]).await.pop().and_then(Result::ok);
                let tag_mark = tag_mark.into_inner();
                leader.set_l2(key.map_or(L2State::Uncached, |key| L2State::Leased {
                    key,
                    lease,
                    tag_mark,
                }));
            }
            match leader.is_cached() {
                true => committer.commit(vec![(leader, entry)]).await,
                false => leader.end(Outcome::Retry),
            }
        })
    }
}
