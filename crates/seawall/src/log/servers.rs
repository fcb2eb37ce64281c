//! Which servers' entries can be believed.
//!
//! A server that is new to this instance is *suspect*: it may have come back from an old snapshot, with
//! entries whose lines the log has long forgotten. Reads of its entries wait until `server_check.rs` has
//! looked at its watermarks. If it has lost that much, its older entries are void from then on.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use seawall_invalidation::sweep_after;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::backend::{Slots, Voids};
use crate::env::{Env, Timer};

pub(crate) struct Servers {
    suspicion: Mutex<Suspicion>,
    /// Whether any slot is suspect, which every hit in Redis asks.
    has_suspects: AtomicBool,
    round_ended: Notify,
    /// That of the check.
    timer: Timer,
    voids: RwLock<Voids>,
    /// The log's server has changed at this number, and neither this instance nor any other has said
    /// what it lost. Older entries are misses meanwhile.
    unwitnessed: AtomicU64,
    /// No entry with a mark from here on is void for either reason.
    highest_void: AtomicU64,
}

#[derive(Clone)]
pub(super) struct Suspicion {
    pub(super) slots: Slots,
    /// Those among them whose server was replaced, and is not merely the first that this instance meets.
    pub(super) changed: Slots,
    changes: u64,
    last_change: Option<Instant>,
    rounds: u64,
}

impl Servers {
    pub(crate) fn new(env: &Env, has_redis: bool) -> Self {
        let slots = if has_redis { Slots::all() } else { Slots::default() };
        let suspicion = Suspicion {
            slots,
            changed: Slots::default(),
            changes: 0,
            last_change: None,
            rounds: 0,
        };
        Self {
            suspicion: Mutex::new(suspicion),
            has_suspects: has_redis.into(),
            round_ended: Notify::new(),
            timer: env.timers().timer(),
            voids: RwLock::default(),
            unwitnessed: 0.into(),
            highest_void: 0.into(),
        }
    }

    /// Commands for these slots are about to go to a server that may lack confirmed writes.
    pub(crate) fn changed(&self, slots: &Slots) {
        let mut suspicion = self.suspicion.lock();
        suspicion.slots.add_all(slots);
        suspicion.changed.add_all(slots);
        (suspicion.changes, suspicion.last_change) = (suspicion.changes + 1, Some(Instant::now()));
        self.has_suspects.store(true, SeqCst);
        self.timer.wake();
    }

    /// Whether a server has changed so lately that the sweep may not have mended its entries yet.
    pub(crate) fn has_changed_lately(&self) -> bool {
        self.suspicion.lock().last_change.is_some_and(|at| at.elapsed() < 2 * sweep_after())
    }

    pub(crate) fn has_suspects(&self) -> bool {
        self.has_suspects.load(SeqCst)
    }

    /// Whether the server of this Redis key is suspect.
    pub(crate) fn is_suspect(&self, key: &[u8]) -> bool {
        self.has_suspects() && self.suspicion.lock().slots.has(key)
    }

    pub(crate) fn is_any_suspect(&self, slots: &Slots) -> bool {
        self.has_suspects() && self.suspicion.lock().slots.overlaps(slots)
    }

    /// Waits until none of these Redis keys is suspect, or a check that began after this call has failed.
    pub(crate) async fn wait_for_check(&self, keys: &[&[u8]]) {
        let rounds = self.suspicion.lock().rounds;
        self.timer.wake();
        loop {
            let ended = self.round_ended.notified();
            if !keys.iter().any(|key| self.is_suspect(key))
                || self.suspicion.lock().rounds > rounds + 1
            {
                return;
            }
            ended.await;
            self.timer.wake();
        }
    }

    /// Waits until the first check has ended.
    pub(super) async fn first_check(&self) {
        loop {
            let ended = self.round_ended.notified();
            if self.suspicion.lock().rounds > 0 {
                return;
            }
            ended.await;
        }
    }

    pub(super) fn timer(&self) -> &Timer {
        &self.timer
    }

    pub(super) fn suspicion(&self) -> Suspicion {
        self.suspicion.lock().clone()
    }

    /// A check that began with this suspicion has ended, and has cleared these slots.
    pub(super) fn end_round(&self, began_with: &Suspicion, cleared: &Slots) {
        let mut suspicion = self.suspicion.lock();
        if suspicion.changes == began_with.changes {
            suspicion.slots.remove_all(cleared);
            suspicion.changed.remove_all(cleared);
            suspicion.rounds += 1;
        }
        self.has_suspects.store(!suspicion.slots.is_empty(), SeqCst);
        drop(suspicion);
        self.round_ended.notify_waiters();
    }

    /// Whether the entry with this Redis key and mark is from before a loss that nothing can make up for.
    #[inline]
    pub(crate) fn voids_entry(&self, key: &[u8], mark: u64) -> bool {
        mark < self.highest_void.load(SeqCst)
            && (mark < self.unwitnessed.load(SeqCst) || self.voids.read().has(key, mark))
    }

    pub(super) fn voids(&self) -> Voids {
        self.voids.read().clone()
    }

    pub(super) fn add_voids(&self, more: &Voids) {
        let mut voids = self.voids.write();
        *voids = std::mem::take(&mut *voids).and(more);
        self.highest_void.fetch_max(voids.highest(), SeqCst);
    }

    pub(super) fn is_unwitnessed(&self) -> bool {
        self.unwitnessed.load(SeqCst) > 0
    }

    pub(super) fn set_unwitnessed(&self, number: Option<u64>) {
        self.highest_void.fetch_max(number.unwrap_or(0), SeqCst);
        self.unwitnessed.store(number.unwrap_or(0), SeqCst);
    }
}
