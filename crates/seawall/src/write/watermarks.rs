//! Noticing a failover that a proxy hides, by [`seawall_l2_redis::Watermarks`] that go back.
//!
//! Such a proxy keeps the sockets open and answers `INFO` as before, so the transport sees nothing.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::AT_RISK;
use seawall_l2_redis::transport::{Fault, Slots};
use seawall_l2_redis::{Advanced, L2, WATERMARKS};
use tokio::time::{Instant, sleep, timeout_at};

use super::Writer;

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
    /// From before the first write that no confirmed watermark is behind.
    uncovered_since: Option<Instant>,
    /// An advance behind such a write has failed.
    interrupted: bool,
}

/// The slots of the servers whose change the transport has reported since the keeper last looked.
#[derive(Clone, Default)]
pub(crate) struct NoticedChanges(Arc<Mutex<Slots>>);

impl NoticedChanges {
    pub(crate) fn add(&self, slots: &Slots) {
        let mut noticed = self.0.lock();
        *noticed = slots.clone().union(noticed.clone());
    }
}

struct Keeper {
    noticed: NoticedChanges,
    /// A watermark's value is the time of its advance, in microseconds from here.
    epoch: Instant,
    known: [Option<Known>; WATERMARKS],
    missing_counts_from: Instant,
}

pub(crate) async fn keep_watermarks(writer: Weak<Writer>, l2: L2, noticed: NoticedChanges) {
    let epoch = Instant::now();
    let mut keeper =
        Keeper { noticed, epoch, known: [None; WATERMARKS], missing_counts_from: epoch };
    let (mut last_round, mut next_check) = (epoch, epoch + CHECK_EVERY);
    loop {
        let _ = timeout_at(next_check, l2.watermarks().fell_behind()).await;
        let Some(writer) = writer.upgrade() else { return };
        let now = Instant::now();
        for number in l2.watermarks().take_behind() {
            let (value, uncovered_since, interrupted) = Default::default();
            let new = Known { last_write: now, value, uncovered_since, interrupted };
            let known = keeper.known[number].get_or_insert(new);
            known.last_write = now;
            known.uncovered_since.get_or_insert(last_round);
        }
        let checks_all = now >= next_check;
        if checks_all {
            next_check = now + CHECK_EVERY;
        }
        last_round = now;
        keeper.advance(&writer, &l2, checks_all).await;
        drop(writer);
        sleep(ADVANCE_EVERY).await;
    }
}

impl Keeper {
    async fn advance(&mut self, writer: &Writer, l2: &L2, all: bool) {
        let is_due = |known: &Known| all || known.uncovered_since.is_some();
        let due = Vec::from_iter(
            (0..WATERMARKS).filter(|it| self.known[*it].as_ref().is_some_and(is_due)),
        );
        let now = Instant::now();
        let results = l2.watermarks().advance(&due, (now - self.epoch).as_micros() as u64).await;
        // The writes of a server whose change the transport has noticed are being replayed already.
        let noticed = std::mem::take(&mut *self.noticed.0.lock());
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
            let went_there = |scope: &_| writer.registry().writes_in(&slots, scope);
            writer.journal().server_changed(since + AT_RISK, went_there);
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
