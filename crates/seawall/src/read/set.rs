//! `set`: a write whose delete leaves a lease in place, and then a commit under that lease.
//!
//! Two `set`s can arrive in the other order than their commits. So where there is a loader, a value is
//! stored only if no other write has named it lately, and otherwise the `set` only invalidates. Without a
//! loader the cache has the only copy, and the `set` with the later line wins.
//!
//! Nobody knows what the value of a `set` was made from. So where loaded values have dependencies, it
//! only invalidates.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use seawall_l1::{AnyValue, KeyId, Name};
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
use super::tracker::Inputs;
use crate::backend::Lease;
use crate::key::{AnyKey, text_of};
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
            let entry =
                self.committer.new_entry(&key, &id, Some(value), Duration::ZERO, Inputs::default());
            problem = entry.uncacheable();
            let value = NewValue { setter: Arc::clone(self), key, id, entry };
            if value.is_worth_a_lease() {
                write.removal = Removal::Replace(Box::new(value));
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

impl NewValue {
    fn lacks_dependencies(&self) -> bool {
        let context = &self.setter.context;
        context.has_dependencies()
            || context.record.last_known().is_some_and(|it| it.has_dependencies)
    }

    fn names(&self) -> Vec<Name> {
        [&[self.setter.context.record.name_of(&self.id)], self.entry.dependencies().names()]
            .concat()
    }

    /// False if it is known already that the value will not be stored.
    fn is_worth_a_lease(&self) -> bool {
        let Context { writer, record, .. } = &*self.setter.context;
        // A write that is queued has no line, and this one would make up for it.
        let is_queued = || writer.journal().is_pending(&record.scope(), &text_of(&self.id));
        self.entry.suits_l1()
            && !self.lacks_dependencies()
            && !self.setter.local.is_bypassed()
            && (!self.setter.context.has_loader_anywhere()
                || !is_queued() && writer.log().are_quiet(&self.names(), None))
    }

    async fn store_after(self, lease: Option<Lease>, line: Option<u64>) {
        let (has_loader, names) = (self.setter.context.has_loader_anywhere(), self.names());
        let lacks_dependencies = self.lacks_dependencies();
        let Self { setter, key, id, entry } = self;
        let (Setter { local, shared, committer, .. }, log) =
            (&*setter, setter.context.writer.log());
        let lease = lease.map(|lease| shared.hold(lease));
        if lacks_dependencies
            || has_loader
                && !OptionFuture::from(line.map(|it| log.catch_up_to(it))).await.unwrap_or(false)
        {
            return;
        }
        // The flight starts before the test and the commit. An invalidation before this point has revoked
        // the lease and is in the mirror, and one after it invalidates the flight.
        let state = FlightState::new(Priority::Background, Stage::Set, Starter::default());
        let Some(flight) = local.l1().supersede(&id, state) else { return };
        let replaces_older = !has_loader && line.is_some();
        let request = Request { replaces_older, ..Request::new(key, Purpose::Set, Instant::now()) };
        let mut leader = Leader::new(local, flight, request);
        leader.set_mark(line.unwrap_or_else(|| log.mark()));
        if has_loader && !log.are_quiet(&names, line) {
            leader.set_l2(L2State::Uncached);
        }
        // A later `set` may have been applied before the flight began. It replaces this one in Redis.
        if !log.mirror().key_stands(names[0], leader.mark()) {
            local.l1().invalidate_flight(leader.flight());
        }
        if let Some(lease) = lease.filter(|_| leader.is_cached()) {
            let key = shared.locate(vec![&id]).await.pop().and_then(Result::ok);
            match key {
                Some(key) => {
                    leader.locate_at(Ok(key));
                    leader.stop_asking(Some(lease));
                }
                None => _ = leader.set_l2(L2State::Uncached),
            }
        }
        match leader.is_cached() {
            true => committer.commit(vec![(leader, entry)]).await,
            false => leader.end(Outcome::Retry),
        }
    }
}

impl Replacement for NewValue {
    fn needs_lease(&self) -> bool {
        !self.setter.shared.is_local()
    }

    fn store(self: Box<Self>, lease: Option<Lease>, number: Option<u64>) -> BoxFuture<'static, ()> {
        Box::pin(self.store_after(lease, number))
    }
}
