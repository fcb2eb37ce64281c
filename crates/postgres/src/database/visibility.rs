//! A commit reaches the stream before other sessions can see it, and for as long as a synchronous
//! standby is missing. A key that was invalidated in between would be loaded with its old row.

use std::time::Duration;

use tokio::time::sleep;

use crate::Error;
use crate::wire::{Queries, failure};

/// It runs for each batch of commits, so it leaves the server nothing to plan.
const QUERY: &str = "SELECT to_json(pg_current_snapshot())";
/// A commit is usually visible a moment after it is streamed, which is sooner than a timer can tell.
const TRIES_WITHOUT_PAUSE: usize = 2;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Which transactions had ended, for everybody, at one moment.
struct Snapshot {
    /// No transaction from this one on had ended.
    next: i64,
    running: Vec<i64>,
}

impl Snapshot {
    /// Reads `xmin:xmax:xip,xip,…`.
    fn parse(text: &str) -> Option<Self> {
        let (next, running) = text.split_once(':')?.1.split_once(':')?;
        let running = running.split_terminator(',').map(|id| id.parse().ok());
        Some(Self { next: next.parse().ok()?, running: running.collect::<Option<_>>()? })
    }

    /// The stream has only an id's low 32 bits, and the id is the nearest one that ends in them.
    fn shows(&self, transaction: u32) -> bool {
        let id = self.next + i64::from(transaction.wrapping_sub(self.next as u32) as i32);
        id < self.next && !self.running.contains(&id)
    }
}

pub(crate) async fn wait_until_visible(
    connection: &Queries,
    mut transactions: Vec<u32>,
) -> Result<(), Error> {
    let (mut pause, mut tries) = (Duration::from_millis(1), 0);
    loop {
        let snapshot = Snapshot::parse(&connection.query::<String>(QUERY).await?);
        let snapshot = snapshot.ok_or_else(|| failure("the server's snapshot is malformed"))?;
        transactions.retain(|transaction| !snapshot.shows(*transaction));
        if transactions.is_empty() {
            return Ok(());
        }
        tries += 1;
        if tries > TRIES_WITHOUT_PAUSE {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_read_with_or_without_running_transactions() {
        let read = |text| Snapshot::parse(text).map(|it| (it.next, it.running));
        assert_eq!(read("10:20:10,14"), Some((20, vec![10, 14])));
        assert_eq!(read("20:20:"), Some((20, Vec::new())));
        assert_eq!((read("20"), read("10:20:x")), (None, None));
    }

    #[test]
    fn an_id_is_read_in_the_epoch_that_is_nearest() {
        let epoch = 3 << 32;
        let snapshot = Snapshot { next: epoch + 5, running: vec![epoch - 2, epoch + 3] };
        let shown = [u32::MAX - 1, u32::MAX, 3, 4, 5, 6].map(|id| snapshot.shows(id));
        assert_eq!(shown, [false, true, false, true, false, false]);
        assert!(!Snapshot { next: epoch - 1, running: Vec::new() }.shows(3));
    }
}
