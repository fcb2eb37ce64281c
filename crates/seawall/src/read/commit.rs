//! Stage 7: turning a loaded value into an entry, and storing it if its lease still stands.

mod entry;

use std::sync::{Arc, Once};
use std::time::Duration;

use bytes::Bytes;
use seawall_l1::{AnyValue, Dependencies, Entry};
use seawall_policy::jittered;
use seawall_resilience::deadline_after;

use self::entry::Encoded;
pub(super) use self::entry::{NewEntry, Uncacheable};
use super::context::Context;
use super::flight::Outcome;
use super::leader::{L2State, Leader};
use super::load::LoadedRow;
use super::shared::{EntryKey, SharedLevel};
use super::tracker::Inputs;
use crate::Mode;
use crate::answer::InputTrust;
use crate::backend::{Body, Depends, Lease, LeaseUpdate, Stamp, StoreTerms};
use crate::codec::Decoded;
use crate::key::{AnyKey, MAX_TAG_BYTES};

/// How long L1 keeps what a loader has made from a stale value or a fallback.
const DEGRADED_LIFE: Duration = Duration::from_secs(1);
/// Longer than the pause between two looks at a lease.
const MARKER_LIFE: Duration = Duration::from_millis(100);

pub(super) type Prepared = (Leader, NewEntry);

pub(crate) struct Committer {
    context: Arc<Context>,
    shared: Arc<SharedLevel>,
    /// By [`Uncacheable`]: each problem is logged once.
    warnings: [Once; 6],
}

impl Committer {
    pub(crate) fn new(context: Arc<Context>, shared: Arc<SharedLevel>) -> Self {
        Self { context, shared, warnings: std::array::from_fn(|_| Once::new()) }
    }

    pub(super) fn prepare(&self, rows: Vec<LoadedRow>, took: Duration) -> Vec<Prepared> {
        let prepare = |(leader, value): LoadedRow| {
            let inputs = leader.state().read(|status| status.inputs.as_deref().cloned());
            let (key, inputs) = (&leader.request.key, inputs.unwrap_or_default());
            let mut new = self.new_entry(key, leader.id(), value.clone(), took, inputs);
            // In these modes a read gets what it would without the cache, whatever the codec drops.
            if self.context.settings().mode != Mode::Normal {
                new.entry.value = value;
            }
            if !leader.route().stores_nothing()
                && new.uncacheable().and_then(Uncacheable::problem).is_some()
            {
                self.context.counters.uncacheable_loads.add();
            }
            (leader, new)
        };
        rows.into_iter().map(prepare).collect()
    }

    pub(super) fn new_entry(
        &self,
        key: &AnyKey,
        id: &[u8],
        value: Option<AnyValue>,
        load_time: Duration,
        Inputs { trust: inputs, dependencies: mut names, mark }: Inputs,
    ) -> NewEntry {
        let Context { name: keyspace, env, functions, .. } = &*self.context;
        let settings = self.context.settings();
        let chosen =
            functions.ttl_for.as_ref().zip(value.as_ref()).map(|(of, value)| of(key, value));
        let ttl = chosen.unwrap_or(Duration::MAX).min(self.context.longest_life(value.is_none()));
        let ttl = if inputs == InputTrust::Degraded { ttl.min(DEGRADED_LIFE) } else { ttl };
        let (log, tags) = (self.context.writer.log(), functions.tags_of(key, value.as_ref()));
        let has_long_tag = tags.iter().any(|tag| tag.text().len() > MAX_TAG_BYTES);
        let inputs_mark = (!names.is_empty()).then_some(mark);
        names.extend(tags);
        let dependencies = log.mirror().dependencies(names.to_list());
        if inputs_mark.is_some() {
            self.context.note_dependencies();
            self.invalidate_after_lag(id, &dependencies, load_time);
        }
        let encode = |value: &AnyValue| match functions.encoding.encode(settings.codec, value) {
            None => Err(Uncacheable::Unencodable),
            Some(bytes) if bytes.len() > settings.max_value_bytes => Err(Uncacheable::TooLarge),
            Some(bytes) => Ok(Bytes::from(bytes)),
        };
        let payload = match ttl < Duration::from_millis(1) {
            true => Err(Uncacheable::NoLifetime),
            false if has_long_tag => Err(Uncacheable::LongTag),
            false => value.as_ref().map(encode).transpose(),
        };

        let span = payload.as_ref().map(|_| jittered(ttl, settings.jitter, fastrand::f64()));
        let size = payload.iter().flatten().map(Bytes::len).sum::<usize>();
        let mut entry = Entry {
            bytes: (id.len() + size).try_into().unwrap_or(u32::MAX),
            value,
            life: settings.expiry.life(env.now(), span.unwrap_or_default(), load_time),
            dependencies,
            inputs,
        };
        let is_shared = self.shared.l2().is_some();
        let shared_bytes = payload.iter().flatten().next().filter(|_| is_shared);
        let decoded = shared_bytes.map(|bytes| functions.encoding.decode(settings.codec, bytes));
        let is_unreadable = matches!(decoded, Some(Decoded::Refused));
        // This instance serves what the others will read, without the fields that the codec drops.
        entry.value = decoded.and_then(Decoded::value).or(entry.value);
        functions.weigh(key, &mut entry);
        let encoded = payload.and_then(|payload| match inputs {
            InputTrust::Unchecked | InputTrust::Degraded => Err(Uncacheable::Unchecked),
            InputTrust::Checked if is_unreadable => Err(Uncacheable::Unreadable),
            InputTrust::Checked => {
                let smaller = payload.as_ref().filter(|_| is_shared);
                let smaller = smaller.and_then(|bytes| settings.compression.compress(bytes));
                let compressed = smaller.is_some();
                Ok(Encoded {
                    payload: smaller.map(Bytes::from).or(payload),
                    compressed,
                    inputs_mark,
                    load_time,
                })
            }
        });
        if let Err(why) = encoded
            && let Some(problem) = why.problem()
        {
            let warn = || tracing::warn!(keyspace, "a value is not stored in the cache: {problem}");
            self.warnings[why as usize].call_once(warn);
        }
        NewEntry { entry, encoded }
    }

    /// A dependency's writer repeats its write only for the replica lag of its own keyspace. So if this
    /// keyspace's replica may have given the loader the old row, the key is invalidated after that lag.
    fn invalidate_after_lag(&self, id: &[u8], dependencies: &Dependencies, load_time: Duration) {
        let (Context { writer, record, .. }, lag) =
            (&*self.context, self.context.settings().replica_lag);
        let window = lag.saturating_add(load_time);
        if !lag.is_zero() && writer.log().may_have_changed_within(dependencies.names(), window) {
            writer.journal().repeat_at(&record.change_of(id), deadline_after(lag));
        }
    }

    /// The waiters do not wait for the commit.
    pub(super) async fn answer_and_commit(&self, entries: Vec<Prepared>) {
        let mut leased = Vec::new();
        for (mut leader, new) in entries {
            if leader.state().starter().has_own_loader
                && self.context.writer.holders().has_any(new.dependencies().names())
            {
                leader.state().update(|status| status.is_private = true);
            }
            let has_lease = matches!(leader.l2(), L2State::Leased { .. });
            if leader.is_cached() && (!has_lease || !new.suits_l1()) {
                leader.fill_l1(new.for_l1());
            }
            if has_lease {
                leader.announce(new.found());
                leased.push((leader, new));
            } else {
                leader.end(Outcome::Answer(new.found()));
            }
        }
        if !leased.is_empty() {
            Box::pin(self.commit(leased)).await;
        }
    }

    /// Ends each lease, and fills L1 unless Redis says that the lease was gone.
    pub(super) async fn commit(&self, entries: Vec<Prepared>) {
        let (mut leased, mut updates, mut extensions) = (Vec::new(), Vec::new(), Vec::new());
        for (mut leader, new) in entries {
            if let L2State::Leased { key, lease, .. } = leader.set_l2(L2State::LocalOnly) {
                let (update, extension) =
                    lease.end(|lease| self.update(&leader, &key, lease, &new));
                updates.push(update);
                extensions.push(extension);
                leased.push((leader, new, key.side_until().is_none()));
            } else {
                leader.fill_l1(new.for_l1());
                leader.end(Outcome::Retry);
            }
        }
        let Some(l2) = self.shared.l2().filter(|_| !updates.is_empty()) else { return };
        let asked_at = self.context.env.now();
        let replies = l2.entries().update_leases(updates).await;
        drop(extensions);
        for ((mut leader, new, is_primary), stood) in leased.into_iter().zip(replies) {
            // A write does not revoke the lease of a side entry, so that one proves nothing.
            if is_primary && matches!(stood, Ok(true)) {
                leader.checked(asked_at, None);
            }
            match stood {
                Ok(false) => self.context.counters.refused_commits.add(),
                // Without Redis, L1 has to carry the key, and an invalidation voids the flight.
                Ok(true) | Err(_) => leader.fill_l1(new.for_l1()),
            }
            leader.end(Outcome::Retry);
        }
    }

    fn update(
        &self,
        leader: &Leader,
        key: &EntryKey,
        lease: &Lease,
        new: &NewEntry,
    ) -> LeaseUpdate {
        let (log, mark) = (self.context.writer.log(), leader.mark());
        // A `set` that replaces is stored all the same, to leave the later one something to replace.
        if !leader.request.replaces_older {
            // Nobody would be served it, which the instances that wait for the lease know too.
            if !log.mirror().key_stands(key.key(), mark) {
                return lease.release();
            }
            // It may hold what was never committed. Those instances do not know its dependencies.
            if log.mirror().is_any_open(new.entry.dependencies.names()) {
                return match leader.old_value() {
                    Some(_) => lease.release(),
                    None => store_marker(lease, key, mark),
                };
            }
        }
        let encoded = match &new.encoded {
            Ok(encoded) => encoded,
            Err(Uncacheable::Unchecked) => return lease.release(),
            Err(Uncacheable::Unreadable) => return store_marker(lease, key, mark),
            Err(_) => return lease.discard(),
        };
        let (names, has_tags) =
            (new.dependencies().written(), self.context.functions.tags.is_some());
        let depends = match log.list_mark(encoded.inputs_mark.unwrap_or(mark)) {
            _ if names.is_empty() && !has_tags => None,
            Some(mark) => Some(Depends { mark, names: names.into(), has_tags }),
            None => return lease.discard(),
        };
        let stale_window = match new.entry.value {
            Some(_) => self.context.settings().expiry.stale_window(),
            None if self.context.settings().absences.admit() => Duration::ZERO,
            None => return lease.discard(),
        };
        encoded.payload.iter().for_each(|payload| self.shared.note_size(payload.len()));
        let (life, now) = (new.entry.life, self.context.env.now());
        let body = Body {
            stamp: key.stamp(),
            life: life.fresh_until.since(life.loaded_at),
            load_time: encoded.load_time,
            depends,
            payload: encoded.payload.clone(),
            compressed: encoded.compressed,
        };
        let keep = life.fresh_until.since(now).saturating_add(stale_window);
        let keep = key.side_until().map_or(keep, |until| keep.min(until.since(now)));
        self.shared.keep_lists_for(names, keep);
        // Where the cache has the only copy, the `set` with the later line wins, whichever has the lease.
        let replaces_older = leader.request.replaces_older;
        lease.store(
            key.identity(),
            &body,
            StoreTerms { mark, age: now.since(life.loaded_at), keep, replaces_older },
        )
    }
}

/// Ends the lease with an entry of no generation, which is a miss to everyone. It tells the instances that
/// wait for the lease that its next holder is unlikely to store anything either.
fn store_marker(lease: &Lease, key: &EntryKey, mark: u64) -> LeaseUpdate {
    let (stamp, zero) = (Stamp { generation: 0, ..key.stamp() }, Duration::ZERO);
    let marker = Body {
        stamp,
        life: zero,
        load_time: zero,
        depends: None,
        payload: None,
        compressed: false,
    };
    lease.store(
        key.identity(),
        &marker,
        StoreTerms { mark, keep: MARKER_LIFE, ..StoreTerms::default() },
    )
}
