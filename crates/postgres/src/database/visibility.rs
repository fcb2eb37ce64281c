//! A commit reaches the stream before other sessions can see it, and for as long as a synchronous
//! standby is missing. A key that was invalidated in between would be loaded with its old row.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::sleep;

use crate::Error;
use crate::wire::Queries;

const QUERY: &str = "SELECT json_build_object('next', pg_snapshot_xmax(s)::text::int8, \
    'running', ARRAY(SELECT pg_snapshot_xip(s)::text::int8)) FROM pg_current_snapshot() AS s";
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Which transactions had ended, for everybody, at one moment.
#[derive(Deserialize)]
struct Snapshot {
    /// No transaction from this one on had ended.
    next: i64,
    running: Vec<i64>,
}

impl Snapshot {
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
    let mut pause = Duration::from_millis(1);
    loop {
        let snapshot: Snapshot = connection.query(QUERY).await?;
        transactions.retain(|transaction| !snapshot.shows(*transaction));
        if transactions.is_empty() {
            return Ok(());
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_in_the_epoch_that_is_nearest() {
        let epoch = 3 << 32;
        let snapshot = Snapshot { next: epoch + 5, running: vec![epoch - 2, epoch + 3] };
        let shown = [u32::MAX - 1, u32::MAX, 3, 4, 5, 6].map(|id| snapshot.shows(id));
        assert_eq!(shown, [false, true, false, true, false, false]);
        assert!(!Snapshot { next: epoch - 1, running: Vec::new() }.shows(3));
    }
}
