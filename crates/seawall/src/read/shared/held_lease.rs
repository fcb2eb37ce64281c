//! Leases that cannot be forgotten, and the one job that extends them all.
//!
//! That job has a task of its own, so a loader that blocks its thread does not lose its lease, and
//! neither does a large commit that waits for its turn on the connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::backend::{LEASE, Lease, LeaseUpdate};
use crate::env::{NextRun, Timer};
use crate::write::Writer;

const EXTEND_EVERY: Duration = Duration::from_millis(LEASE.as_millis() as u64 / 4);
/// Most leases end before they are this old, and need no extension.
const LEAST_AGE: Duration = Duration::from_millis(LEASE.as_millis() as u64 / 8);

/// A client's leases. There is at most one for each flight.
pub(crate) struct LeaseKeeper {
    writer: Arc<Writer>,
    /// By their numbers, each with the time after which it is left to lapse.
    held: Mutex<BTreeMap<u64, (Lease, Option<Instant>)>>,
    leases_held: AtomicU64,
    timer: Timer,
}

/// Dropping it releases the lease, so that other instances need not wait for it to lapse.
pub(in crate::read) struct HeldLease {
    lease: Lease,
    extension: Extension,
    is_ending: bool,
}

/// A lease is extended until this is dropped.
pub(in crate::read) struct Extension {
    keeper: Arc<LeaseKeeper>,
    number: u64,
}

impl LeaseKeeper {
    pub(crate) fn start(writer: Arc<Writer>) -> Arc<Self> {
        let (env, timer) = (Arc::clone(writer.env()), writer.env().timers().timer());
        let keeper = Arc::new(Self {
            writer,
            held: Mutex::default(),
            leases_held: AtomicU64::new(0),
            timer,
        });
        keeper.timer.start(&keeper, env.stop(), Self::extend);
        keeper
    }

    pub(super) fn hold(self: &Arc<Self>, lease: Lease) -> HeldLease {
        HeldLease { extension: self.keep(&lease), lease, is_ending: false }
    }

    fn keep(self: &Arc<Self>, lease: &Lease) -> Extension {
        let (number, mut held) = (self.leases_held.fetch_add(1, Relaxed), self.held.lock());
        if held.is_empty() {
            self.timer.wake_at(self.writer.env().timers().next_tick(EXTEND_EVERY));
        }
        held.insert(number, (lease.clone(), None));
        Extension { keeper: Arc::clone(self), number }
    }

    /// An extension that fails is not tried again: the commit finds out whether the lease stood.
    async fn extend(self: Arc<Self>) -> NextRun {
        let (env, l2, now) = (self.writer.env(), self.writer.l2()?.clone(), Instant::now());
        let held = self.held.lock();
        let is_due = |(lease, until): &&(Lease, Option<Instant>)| {
            lease.age() >= LEAST_AGE && until.is_none_or(|until| now < until)
        };
        let updates = Vec::from_iter(held.values().filter(is_due).map(|(lease, _)| lease.extend()));
        if !updates.is_empty() {
            // A silent shard must not hold up the next round for the others.
            env.spawn(async move { l2.entries().update_leases(updates).await });
        }
        (!held.is_empty()).then(|| env.timers().next_tick(EXTEND_EVERY))
    }
}

impl HeldLease {
    /// Lets it lapse after this time, by which only a loader that blocks its thread still holds it.
    pub(in crate::read) fn keep_until(&self, until: Instant) {
        let Extension { keeper, number } = &self.extension;
        keeper.held.lock().entry(*number).and_modify(|held| held.1 = Some(until));
    }

    /// For a caller that sends the update which ends the lease, and keeps the extension until Redis
    /// has answered.
    pub(in crate::read) fn end(
        mut self,
        update: impl FnOnce(&Lease) -> LeaseUpdate,
    ) -> (LeaseUpdate, Extension) {
        let update = update(&self.lease);
        self.is_ending = true;
        (update, self.extension.keeper.keep(&self.lease))
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        if !self.is_ending {
            send_in_background(self.lease.release(), self.extension.keeper.keep(&self.lease));
        }
    }
}

impl Drop for Extension {
    fn drop(&mut self) {
        self.keeper.held.lock().remove(&self.number);
    }
}

fn send_in_background(update: LeaseUpdate, extension: Extension) {
    let env = Arc::clone(extension.keeper.writer.env());
    env.spawn(env.pending_tasks().track_future(async move {
        if let Some(l2) = extension.keeper.writer.l2() {
            l2.entries().update_leases(vec![update]).await;
        }
        drop(extension);
    }));
}
