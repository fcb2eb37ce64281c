//! Noticing a failover that a proxy hides, by [`seawall_l2_redis::Watermarks`] that go back.
//!
//! Such a proxy keeps the sockets open and answers `INFO` as before, so the transport sees nothing.

use std::sync::Weak;
use std::time::Duration;

use seawall_invalidation::{AT_RISK, Checkpoint};
use seawall_l2_redis::transport::Fault;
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
    checkpoint: Checkpoint,
}

struct Keeper {
    /// A watermark's value is the time of its advance, in microseconds from here.
    epoch: Instant,
    known: [Option<Known>; WATERMARKS],
    missing_counts_from: Instant,
}

pub(crate) async fn keep_watermarks(writer: Weak<Writer>, l2: L2) {
    let epoch = Instant::now();
    let mut keeper = Keeper { epoch, known: [None; WATERMARKS], missing_counts_from: epoch };
    let (mut last_round, mut next_check) = (epoch, epoch + CHECK_EVERY);
    loop {
        let _ = timeout_at(next_check, l2.watermarks().fell_behind()).await;
        let Some(writer) = writer.upgrade() else { return };
        let (now, checkpoint) = (Instant::now(), writer.journal().checkpoint());
        for number in l2.watermarks().take_behind() {
            let (value, uncovered_since, interrupted) = Default::default();
            let new = Known { last_write: now, value, uncovered_since, interrupted, checkpoint };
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
        let (journal, now) = (writer.journal(), Instant::now());
        let results = l2.watermarks().advance(&due, (now - self.epoch).as_micros() as u64).await;
        for (number, result) in due.into_iter().zip(results) {
            let Some(known) = self.known[number] else { continue };
            let advanced = match result {
                Ok(advanced) => advanced,
                Err(Fault::Refused(_)) => Advanced { before: known.value, after: known.value },
                Err(_) => {
                    let interrupted = known.uncovered_since.is_some();
                    self.known[number] = Some(Known { interrupted, ..known });
                    continue;
                }
            };
            // A change of server that has been noticed is being replayed already.
            if !journal.server_changed_since(known.checkpoint)
                && let Some(since) = self.lost_since(known, advanced.before, now)
            {
                let slots = l2.redis().slots_beside(l2.watermarks().name(number));
                journal
                    .server_changed(since + AT_RISK, |it| writer.registry().writes_in(&slots, it));
            }
            let (value, checkpoint) = (advanced.after, journal.checkpoint());
            self.known[number] = Some(Known {
                value,
                uncovered_since: None,
                interrupted: false,
                checkpoint,
                ..known
            })
            .filter(|known| now < known.last_write + AT_RISK);
        }
    }

    /// From when on confirmed writes may have been lost, if any may.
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
        tracing::warn!("Redis has lost confirmed writes, which are replayed");
        Some(self.epoch + Duration::from_micros(found.unwrap_or(0)))
    }
}
