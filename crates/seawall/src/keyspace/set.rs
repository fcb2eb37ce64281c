//! `set`: a write whose delete leaves a lease in place, and then a commit under that lease.
//!
//! The value is never written without a token. A `set` that timed out and runs late can therefore
//! not outlive a later invalidation, which has revoked the token.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use seawall_invalidation::Extent;
use seawall_l1::KeyId;
use seawall_l2_redis::{Lease, TagMark};

use super::Core;
use crate::flight::{Board, Draft, Job, Unfit};
use crate::key::text_of;
use crate::stats::Trigger;
use crate::{Delivery, Error, ErrorKind, Key, Value};

impl<K: Key + Clone, V: Value> Core<K, V> {
    pub(super) async fn set(self: &Arc<Self>, key: K, value: V) -> Result<Delivery, Error> {
        let id = self.admit(&key)?;
        let change = self.space.change(Extent::Named(vec![text_of(&id)]));
        let draft = self.draft(&key, &id, Some(Arc::new(value)), Duration::ZERO);
        if draft.keep.is_err() || self.is_bypassed() || self.hub.is_swamped()? {
            let delivery = self.hub.write(change).await?;
            return match draft.keep {
                Err(Unfit::Unencodable) => Err(Error::new(
                    ErrorKind::Encode,
                    "the keyspace's codec cannot encode the value",
                )),
                _ => Ok(delivery),
            };
        }

        let (core, span) = (Arc::clone(self), self.hub.write_span(&change));
        let write = async move {
            let ((delivery, lease), tag_mark) =
                join(core.hub.apply_or_seize(&change, true), core.tag_mark()).await;
            core.hub.repeat_after_lag(&change);
            core.store(key, id, draft, lease, tag_mark.ok().flatten()).await;
            delivery
        };
        self.hub.detach(span, write).await
    }

    /// The flight is opened before the commit, so an invalidation at any later point spoils it, and
    /// one at any earlier point has revoked the lease.
    async fn store(
        self: &Arc<Self>,
        key: K,
        id: KeyId,
        draft: Draft<V>,
        lease: Option<Lease>,
        tag_mark: Option<TagMark>,
    ) {
        let Some(flight) = self.l1.supersede(&id, Board::default()) else { return };
        let mut job = Job::new(self, flight, key, None, Trigger::Read);
        (job.lease, job.tag_mark) = (lease, tag_mark);
        if self.is_bypassed() {
            return job.pass();
        }
        if job.lease.is_some() {
            self.locate(std::slice::from_mut(&mut job)).await;
        }
        self.commit(vec![(job, draft)]).await;
    }
}
