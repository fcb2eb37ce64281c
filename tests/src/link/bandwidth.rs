//! A limit on the bytes per second in one direction, which a link's connections share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{self, AsyncWriteExt};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::time::{Instant, sleep_until};

/// Connections take turns by this much, so that a small reply passes a large one on another.
const PACKET_BYTES: usize = 64 << 10;

/// How much of a late timer's delay the next packets make up for.
const CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Bandwidth {
    /// Bytes per second, and when all that has been let through will have passed.
    limit: Mutex<Option<(u64, Instant)>>,
}

impl Bandwidth {
    pub(super) fn set(&self, bytes_per_second: u64) {
        *self.limit.lock() = Some((bytes_per_second, Instant::now()));
    }

    pub(super) async fn write(&self, stream: &mut OwnedWriteHalf, bytes: &[u8]) -> io::Result<()> {
        for packet in bytes.chunks(PACKET_BYTES) {
            if let Some(passed) = self.book(packet.len()) {
                sleep_until(passed).await;
            }
            stream.write_all(packet).await?;
        }
        Ok(())
    }

    /// When these bytes will have passed, unless they have already.
    fn book(&self, bytes: usize) -> Option<Instant> {
        let (mut limit, now) = (self.limit.lock(), Instant::now());
        let (rate, busy_until) = limit.as_mut()?;
        let length = Duration::from_secs_f64(bytes as f64 / *rate as f64);
        *busy_until = (now - CATCH_UP).max(*busy_until) + length;
        Some(*busy_until).filter(|passed| *passed > now)
    }
}
