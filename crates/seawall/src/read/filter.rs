//! Stage 2: the Bloom filter.
//!
//! Telling a real user that they do not exist is worse than any number of useless queries, so only
//! a filter that is known to be complete rejects. With Redis that is the shared one, asked anew for
//! each rejection. The instance's own bitmap can only let a key through, or limit it while Redis is
//! away. Without Redis that bitmap sees every write, and is the filter.

mod build;
mod local;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::Extent;
use seawall_l2_redis::transport::Fault;
use seawall_policy::Purpose;
use seawall_resilience::{EighthOfGuard, Guard, Rate, Throttle};

pub(crate) use self::build::FilterBuilder;
pub(crate) use self::local::LocalFilter;
use super::commit::Prepared;
use super::leader::Leader;
use super::shared::Unread;
use super::{Context, Origin};
use crate::key::text_of;
use crate::write::{DeleteMode, RecordCache, Writer};
use crate::{Error, ErrorKind, Key, Source, ThreadSafe};

pub(crate) struct Filter<K, V> {
    context: Arc<Context<K, V>>,
    writer: Arc<Writer>,
    record: Arc<RecordCache>,
    local: Arc<LocalFilter>,
    audits: Throttle,
    unchecked: EighthOfGuard,
}

impl<K: Key + Clone, V: ThreadSafe> Filter<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        writer: Arc<Writer>,
        record: Arc<RecordCache>,
        local: Arc<LocalFilter>,
        guard: Guard,
    ) -> Self {
        let audits = Throttle::new(Rate { calls: NonZeroU32::MIN, per: Duration::from_secs(1) });
        Self { context, writer, record, local, audits, unchecked: EighthOfGuard::new(guard) }
    }

    /// Answers the flights whose key does not exist, and returns the rest.
    pub(super) async fn check(
        &self,
        leaders: Vec<Leader<K, V>>,
        origin: &Origin<K, V>,
    ) -> Vec<Leader<K, V>> {
        // Asked before the keys are. Otherwise a first build could end between the two, and keys
        // that no filter has seen would be rejected.
        let complete = self.local.as_only_filter(self.context.env.now()).is_ok();
        let (mut passed, mut unknown): (Vec<_>, Vec<_>) = leaders.into_iter().partition(|it| {
            !it.is_cached()
                || it.compared().is_some()
                || it.old_value().flatten().is_some()
                || self.local.contains(it.id()) == Some(true)
        });
        let Some(l2) = self.writer.l2() else {
            passed.extend(
                unknown
                    .into_iter()
                    .filter_map(|it| if complete { self.reject(it) } else { Some(it) }),
            );
            return passed;
        };

        let mut asking: Vec<_> = unknown.extract_if(.., |it| it.located().is_some()).collect();
        let keys: Vec<_> = asking.iter().map(|leader| text_of(leader.id())).collect();
        if !keys.is_empty() {
            let (max_age, deadline) =
                (self.context.settings().bloom_max_age, Leader::first_deadline(&asking));
            match l2.filters().check(self.record.names(), max_age, &keys, deadline).await {
                Ok(Ok((_, present))) => {
                    for ((leader, key), present) in asking.into_iter().zip(keys).zip(present) {
                        if present {
                            self.local.add(&[key]);
                        }
                        passed.extend(if present { Some(leader) } else { self.reject(leader) });
                    }
                }
                Ok(Err(_incomplete)) => passed.extend(asking),
                Err(fault) => {
                    if let Fault::Timeout | Fault::Disconnected = fault {
                        asking.iter_mut().for_each(|it| it.cut_off(Unread::Failed));
                    }
                    unknown.extend(asking);
                }
            }
        }
        passed
            .extend(unknown.into_iter().filter_map(|leader| self.limit_unchecked(leader, origin)));
        passed
    }

    /// Rejects the key, or once a second loads it all the same, to catch writes that went around us.
    fn reject(&self, mut leader: Leader<K, V>) -> Option<Leader<K, V>> {
        if leader.compares() {
            leader.compare_with(leader.filters_answer());
            return Some(leader);
        }
        if leader.is_awaited() && self.audits.admit() {
            leader.become_audit();
            return Some(leader);
        }
        leader.reject();
        None
    }

    /// The own bitmap does not know the key and Redis cannot say. It may be new, so it is never
    /// answered "absent", but it must not crowd out the keys that are known to exist.
    fn limit_unchecked(
        &self,
        mut leader: Leader<K, V>,
        origin: &Origin<K, V>,
    ) -> Option<Leader<K, V>> {
        if self.local.contains(leader.id()) == Some(false) && !leader.compares() {
            let Some(permit) = self.unchecked.take() else {
                let message = "Redis is away, and keys that the Bloom filter does not know have had their share";
                origin.refuse(leader, Error::new(ErrorKind::Overloaded, message));
                return None;
            };
            leader.become_unchecked(permit);
        }
        Some(leader)
    }

    /// An audit that comes this far has found a row that the filter lacks. Its reader is answered,
    /// and the key is then added as a write would add it.
    pub(super) async fn finish_audits(
        &self,
        mut entries: Vec<Prepared<K, V>>,
    ) -> Vec<Prepared<K, V>> {
        let Context { name: keyspace, env, counters, .. } = &*self.context;
        let was_hidden = |(leader, new): &&mut Prepared<K, V>| {
            let in_shadow = leader.compared().is_some_and(|it| it.found.source == Source::Filter);
            leader.purpose() == Purpose::Audit || in_shadow && new.value().is_some()
        };
        for (leader, new) in entries.iter_mut().filter(was_hidden) {
            let _pending = env.pending_tasks().token();
            leader.announce(new.found());
            counters.filter_misses.add();
            tracing::warn!(
                keyspace,
                "the Bloom filter hid a row: something creates rows without `invalidate`"
            );
            let change = self.record.change(Extent::Named(vec![text_of(leader.id())]));
            self.writer.apply(&change, DeleteMode::Plain).await;
        }
        entries
    }
}
