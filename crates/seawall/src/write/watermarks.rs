//! Noticing a failover that a proxy hides, by watermarks that go back.
//!
//! Such a proxy keeps the sockets open and answers `INFO` as before, so the transport sees nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{AT_RISK, Journal};
use tokio::time::{Instant, sleep};

use super::Registry;
use crate::backend::{Advanced, Fault, L2, Slots, WATERMARKS};
use crate::env::{Env, NextRun, Timer};

/// The least pause between two advances. After a quiet spell, one follows the write at once.
const ADVANCE_EVERY: Duration = Duration::from_millis(100);
/// How often each watermark is looked at while its writes can still be lost.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A missing watermark may only have been evicted. Acting on each would replay the same writes for as
/// long as Redis is short of memory, so this is longer than the journal remembers them.
const MISSING_COUNTS_EVERY: Duration = Duration::from_secs(60);

/// What this writer knows of one watermark.
#[derive(Clone, Copy)]
struct Known {
    last_write: Instant,
    /// What Redis last confirmed.
    value: Option<u64>,
    /// A time before the oldest write that no watermark covers yet.
    uncovered_since: Option<Instant>,
    /// An advance behind such a write has failed.
    interrupted: bool,
}

/// Tells the journal of servers that may have lost writes, whether the transport or a watermark shows
/// it.
pub(crate) struct WatermarkKeeper {
    journal: Arc<Journal>,
    registry: Arc<Registry>,
    timer: Timer,
    /// The slots of the servers whose change the transport has reported since the last round.
    noticed: Mutex<Slots>,
    /// `None` until it is started, and without Redis.
    rounds: tokio::sync::Mutex<Option<Rounds>>,
}

struct Rounds {
    l2: L2,
    /// A watermark's value is the time of its advance, in microseconds from here.
    epoch: Instant,
    known: [Option<Known>; WATERMARKS],
    last_round: Instant,
    next_check: Instant,
    missing_counts_from: Instant,
}

impl WatermarkKeeper {
    pub(crate) fn new(env: &Env, journal: Arc<Journal>, registry: Arc<Registry>) -> Self {
        let timer = env.timers().timer();
        Self { journal, registry, timer, noticed: Mutex::default(), rounds: None.into() }
    }

    pub(crate) async fn start(self: &Arc<Self>, env: &Env, l2: L2) {
        let epoch = Instant::now();
        *self.rounds.lock().await = Some(Rounds {
            l2,
            epoch,
            known: [None; WATERMARKS],
            last_round: epoch,
            next_check: epoch + CHECK_EVERY,
            missing_counts_from: epoch,
        });
        self.timer.start(self, env.stop(), Self::round);
    }

    /// Redis has confirmed a write to this Redis key.
    pub(super) fn wrote(&self, l2: &L2, name: &[u8]) {
        if l2.watermarks().wrote(name) {
            self.timer.wake();
        }
    }

    /// The transport is about to use another server for these slots.
    pub(crate) fn server_changed(&self, last_good_reply: Instant, slots: &Slots) {
        self.replay_writes_in(slots, last_good_reply);
        let mut noticed = self.noticed.lock();
        *noticed = slots.clone().union(noticed.clone());
    }

    fn replay_writes_in(&self, slots: &Slots, last_good_reply: Instant) {
        self.journal.server_changed(last_good_reply, |scope| self.registry.writes_in(slots, scope));
    }

    async fn round(self: Arc<Self>) -> NextRun {
        let mut rounds = self.rounds.lock().await;
        let (rounds, now) = (rounds.as_mut()?, Instant::now());
        if rounds.known.iter().all(Option::is_none) {
            // A change of server from before the first write says nothing about the watermarks.
            *self.noticed.lock() = Slots::default();
        }
        for number in rounds.l2.watermarks().take_behind() {
            let new =
                Known { last_write: now, value: None, uncovered_since: None, interrupted: false };
            let known = rounds.known[number].get_or_insert(new);
            known.last_write = now;
            known.uncovered_since.get_or_insert(rounds.last_round);
        }
        rounds.last_round = now;
        if rounds.known.iter().all(Option::is_none) {
            return None;
        }
        let checks_all = now >= rounds.next_check;
        if checks_all {
            rounds.next_check = now + CHECK_EVERY;
        }
        rounds.advance(&self, checks_all).await;
        sleep(ADVANCE_EVERY).await;
        Some(rounds.next_check)
    }
}

impl Rounds {
    async fn advance(&mut self, keeper: &WatermarkKeeper, all: bool) {
        let l2 = self.l2.clone();
        let is_due = |known: &Known| all || known.uncovered_since.is_some();
        let due = Vec::from_iter(
            (0..WATERMARKS).filter(|it| self.known[*it].as_ref().is_some_and(is_due)),
        );
        let now = Instant::now();
        let results = l2.watermarks().advance(&due, (now - self.epoch).as_micros() as u64).await;
        // The writes of a server whose change the transport has noticed are being replayed already.
        let noticed = std::mem::take(&mut *keeper.noticed.lock());
        for (number, known) in self.known.iter_mut().enumerate() {
            if noticed.has(l2.watermarks().name(number)) {
                *known = known.map(|it| Known { value: None, interrupted: false, ..it });
            }
        }

        let mut losses = Vec::<(Slots, Instant)>::new();
        for (number, result) in due.into_iter().zip(results) {
            let name = l2.watermarks().name(number);
            let Some(since) = self.note(number, result, now) else { continue };
            match losses.iter_mut().find(|(slots, _)| slots.has(name)) {
                Some((_, earliest)) => *earliest = since.min(*earliest),
                None => losses.push((l2.redis().slots_beside(name), since)),
            }
        }
        for (slots, since) in losses {
            tracing::warn!("Redis may have lost confirmed writes, which are replayed");
            keeper.replay_writes_in(&slots, since + AT_RISK);
        }
    }

    /// Notes how an advance ended. Returns from when on confirmed writes may have been lost.
    fn note(
        &mut self,
        number: usize,
        result: Result<Advanced, Fault>,
        now: Instant,
    ) -> Option<Instant> {
        let known = self.known[number]?;
        let advanced = match result {
            Ok(advanced) => advanced,
            // An ACL's refusal lasts. Any other may be a proxy's word for a server that has died.
            Err(Fault::Refused(why)) if why.contains("NOPERM") => {
                Advanced { before: known.value, after: known.value }
            }
            Err(_) => {
                let interrupted = known.uncovered_since.is_some();
                self.known[number] = Some(Known { interrupted, ..known });
                return None;
            }
        };
        let next =
            Known { value: advanced.after, uncovered_since: None, interrupted: false, ..known };
        self.known[number] = (now < known.last_write + AT_RISK).then_some(next);
        self.lost_since(known, advanced.before, now)
    }

    fn lost_since(&mut self, known: Known, found: Option<u64>, now: Instant) -> Option<Instant> {
        if found >= known.value {
            // The last deletes before a failover can be lost with no watermark behind them. What
            // shows is that the server stopped answering just then.
            return known.uncovered_since.filter(|_| known.interrupted);
        }
        if found.is_none() {
            if now < self.missing_counts_from {
                return None;
            }
            self.missing_counts_from = now + MISSING_COUNTS_EVERY;
        }
        Some(self.epoch + Duration::from_micros(found.unwrap_or(0)))
    }
}
