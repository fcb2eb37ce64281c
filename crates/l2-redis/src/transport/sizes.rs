//! How large the reply to a read is likely to be.
//!
//! A wrong guess about the weight only makes the wire fuller or emptier than intended. A wrong guess
//! that entries are small is worse: an `MGET` is one reply, so one of large values looks like
//! silence. That guess therefore needs evidence, and is slow to return.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use tokio::time::Instant;

use super::in_flight::{UNIT_BYTES, weight};
use super::{Failure, Reply, Value};

/// An `MGET` or a pipeline is one reply, so a long one would look like silence if its values turned out large.
/// By what has been seen, it has at most 256 KiB: so many small values, or so many of up to 4 KiB.
const PER_REPLY: [usize; 2] = [8, 64];

/// So many values in a row must have had up to 4 KiB for the longer reply.
const TINY_IN_A_ROW: usize = 1000;

const SMALL_BYTES: usize = 32 << 10;

/// The guess before the first reply. It lets 128 reads into one pipeline.
const FIRST_GUESS: usize = 16 << 10;

/// How long a large entry or a timeout is remembered.
const WARY_FOR: Duration = Duration::from_secs(60);

/// What the transport needs to know of a read besides its keys.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// What earlier reads of such keys have shown. The read adds to it.
    pub sizes: Arc<EntrySizes>,
    /// See [`Command::until`](super::Command::until).
    pub deadline: Option<Instant>,
}

/// The sizes of one keyspace's recent entries. While they are all small, nothing writes to it.
pub struct EntrySizes {
    /// The largest of late. It falls by an eighth with each smaller one.
    largest: AtomicUsize,
    /// Up to [`TINY_IN_A_ROW`].
    tiny_in_a_row: AtomicUsize,
    /// A small value has been read since the last large entry or timeout.
    seen_small: AtomicBool,
    created: Instant,
    /// In milliseconds from `created`, or zero.
    wary_until: AtomicU64,
}

impl Default for EntrySizes {
    fn default() -> Self {
        Self {
            largest: AtomicUsize::new(FIRST_GUESS),
            tiny_in_a_row: AtomicUsize::new(0),
            seen_small: AtomicBool::new(false),
            created: Instant::now(),
            wary_until: AtomicU64::new(0),
        }
    }
}

impl EntrySizes {
    /// An entry held a value of this size. Absences and bare leases are small in any keyspace, and
    /// the transport cannot tell them from values.
    pub fn note_value(&self, bytes: usize) {
        if bytes > UNIT_BYTES {
            self.note(bytes);
            self.tiny_in_a_row.store(0, Relaxed);
        } else if self.tiny_in_a_row.load(Relaxed) < TINY_IN_A_ROW {
            self.tiny_in_a_row.fetch_add(1, Relaxed);
        }
        if bytes <= SMALL_BYTES && !self.seen_small.load(Relaxed) {
            self.seen_small.store(true, Relaxed);
        }
    }

    pub(super) fn note_reply(&self, reply: &Result<Reply, Failure>) {
        match reply {
            Ok(Reply { value: Value::Bytes(bytes), .. }) => self.note(bytes.len()),
            Ok(_) => self.note(0),
            // The reply may have been too large to arrive in time.
            Err(Failure::Timeout) => self.be_wary(),
            Err(_) => {}
        }
    }

    /// Whether many such entries may come as one reply.
    pub fn are_small(&self) -> bool {
        let until = self.wary_until.load(Relaxed);
        if until > 0 {
            if self.created.elapsed() < Duration::from_millis(until) {
                return false;
            }
            let _ = self.wary_until.compare_exchange(until, 0, Relaxed, Relaxed);
        }
        self.seen_small.load(Relaxed)
    }

    /// How many entries may come as one reply, if they [are small](Self::are_small).
    pub(super) fn per_reply(&self) -> usize {
        PER_REPLY[usize::from(self.tiny_in_a_row.load(Relaxed) >= TINY_IN_A_ROW)]
    }

    /// The room that one read takes.
    pub(super) fn weight(&self) -> usize {
        weight(self.largest.load(Relaxed))
    }

    fn note(&self, bytes: usize) {
        let old = self.largest.load(Relaxed);
        let new = bytes.max(old - old / 8).max(UNIT_BYTES);
        if new != old {
            self.largest.store(new, Relaxed);
        }
        if bytes > SMALL_BYTES {
            self.be_wary();
        }
    }

    fn be_wary(&self) {
        self.tiny_in_a_row.store(0, Relaxed);
        self.seen_small.store(false, Relaxed);
        self.wary_until.store((self.created.elapsed() + WARY_FOR).as_millis() as u64, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_run_of_tiny_values_makes_replies_longer() {
        let sizes = EntrySizes::default();
        (1..TINY_IN_A_ROW).for_each(|_| sizes.note_value(100));
        assert_eq!(sizes.per_reply(), 8);
        sizes.note_value(100);
        assert_eq!(sizes.per_reply(), 64);
        sizes.note_value(SMALL_BYTES);
        (0..100).for_each(|_| sizes.note_reply(&Ok(Reply { value: Value::Nil, now_ms: 0 })));
        assert_eq!(sizes.per_reply(), 8);
    }

    #[tokio::test(start_paused = true)]
    async fn after_a_large_value_only_time_and_a_small_value_together_make_entries_small() {
        let sizes = EntrySizes::default();
        sizes.note_value(100);
        assert!(sizes.are_small());
        sizes.note_value(2 << 20);
        sizes.note_value(100);
        assert!(!sizes.are_small());
        sizes.note_value(2 << 20);
        tokio::time::advance(2 * WARY_FOR).await;
        assert!(!sizes.are_small());
        sizes.note_value(100);
        assert!(sizes.are_small());
    }
}
