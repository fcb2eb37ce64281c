//! A keyspace's Bloom filter: asking it, and keeping it built.
//!
//! Telling a real user that they do not exist is worse than any number of useless queries, so only
//! a filter that is known to be complete rejects. With Redis that is the shared one, asked anew for
//! each rejection. The instance's own bitmap can only let a key through, or limit it while Redis is
//! away. Without Redis that bitmap sees every write, and is the filter.

mod build;
mod listing;
mod local;
mod shared;

use std::sync::Arc;

use tokio::time::Instant;

pub(crate) use self::build::{AllKeys, FilterBuilder};
pub(crate) use self::listing::KeyIds;
pub(crate) use self::local::LocalFilter;
use crate::backend::Fault;
use crate::key::text_of;
use crate::observe::Counters;
use crate::registry::RecordCache;
use crate::write::Writer;

/// What the filter says of a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    MayExist,
    Absent,
    /// Only Redis could say, and it was not asked or did not answer.
    Unanswered {
        timed_out: bool,
    },
}

pub(crate) struct Filter {
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalFilter>,
    counters: Arc<Counters>,
}

impl Filter {
    pub(crate) fn new(
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalFilter>,
        counters: Arc<Counters>,
    ) -> Self {
        Self { writer, record, local, counters }
    }

    /// Takes each key's written form, and whether Redis is still worth asking about it.
    pub(crate) async fn check(
        &self,
        keys: &[(&[u8], bool)],
        deadline: Option<Instant>,
    ) -> Vec<Presence> {
        // Asked before the keys are. Otherwise a first build could end between the two, and keys
        // that no filter has seen would be rejected.
        let is_complete = self.local.as_only_filter(self.writer.env().now()).is_ok();
        let if_unknown = match self.writer.l2() {
            Some(_) => Presence::Unanswered { timed_out: false },
            None if is_complete => Presence::Absent,
            None => Presence::MayExist,
        };
        let locally = |(id, _): &(&[u8], bool)| match self.local.contains(id) {
            Some(true) => Presence::MayExist,
            // A failover may have lost the add of a recent write, which the sweep makes again.
            _ if self.writer.log().mirror().unswept_change(self.record.name_of(id)).is_some() => {
                Presence::MayExist
            }
            Some(false) | None => if_unknown,
        };
        let mut presences = Vec::from_iter(keys.iter().map(locally));

        let unanswered = presences.iter_mut().zip(keys).filter(|(presence, (_, may_ask))| {
            *may_ask && matches!(presence, Presence::Unanswered { .. })
        });
        let (asking, names): (Vec<_>, Vec<_>) =
            unanswered.map(|(presence, (id, _))| (presence, text_of(id))).unzip();
        let Some(l2) = self.writer.l2().filter(|_| !names.is_empty()) else { return presences };
        let (redis, max_age) = ((l2, &**self.writer.log()), self.local.max_age());
        let reply = shared::check(redis, self.record.names(), max_age, &names, deadline).await;
        for (place, presence) in asking.into_iter().enumerate() {
            *presence = match &reply {
                Ok(Ok((_, present))) if present[place] => {
                    self.local.add(&names[place..=place]);
                    Presence::MayExist
                }
                Ok(Ok(_)) => Presence::Absent,
                Ok(Err(_incomplete)) => Presence::MayExist,
                Err(fault) => Presence::Unanswered {
                    timed_out: matches!(fault, Fault::Timeout | Fault::Disconnected),
                },
            };
        }
        presences
    }

    /// Whether this instance has a bitmap, and that lacks the key.
    pub(crate) fn is_unknown_here(&self, id: &[u8]) -> bool {
        self.local.contains(id) == Some(false)
    }

    /// A load has found a row that the filter had rejected. Its key is added as a write would add it.
    pub(crate) fn add_hidden_row(&self, id: &[u8]) {
        self.counters.filter_misses.add();
        tracing::warn!(
            keyspace = self.local.keyspace(),
            "the Bloom filter hid a row: something creates rows without `invalidate`"
        );
        self.writer.submit_in_background(self.record.change_of(id));
    }
}
