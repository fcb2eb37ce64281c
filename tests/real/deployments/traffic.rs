//! Reads and writes that go on, and are checked, while a deployment changes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use seawall_tests::Row;
use tokio::time::sleep;

use crate::instance::Instance;

const PACE: Duration = Duration::from_millis(10);

pub(crate) struct Traffic<'a> {
    /// Must answer every read, with the right row and never with a version that it has invalidated.
    pub(crate) writer: &'a Instance,
    /// Must come to see each write before the next is made.
    pub(crate) witness: &'a Instance,
    pub(crate) read: &'a [u64],
    pub(crate) written: &'a [u64],
}

impl Traffic<'_> {
    pub(crate) async fn during<T>(&self, change: impl Future<Output = T>) -> T {
        let over = Cell::new(false);
        let invalidated = RefCell::new(HashMap::new());
        let reads = async {
            while !over.get() {
                let floors = invalidated.borrow().clone();
                self.read_all(&floors).await;
                sleep(PACE).await;
            }
        };
        let writes = async {
            for &id in self.written.iter().cycle().take_while(|_| !over.get()) {
                self.witness.catches_up(id).await;
                self.writer.write(id).await;
                invalidated.borrow_mut().insert(id, self.writer.origin.row(id).unwrap().version);
                self.witness.catches_up(id).await;
                sleep(PACE).await;
            }
        };
        let change = async {
            let outcome = change.await;
            over.set(true);
            outcome
        };
        tokio::join!(reads, writes, change).2
    }

    /// Reads every row in one batch, and then each alone.
    async fn read_all(&self, floors: &HashMap<u64, u64>) {
        let check = |id: u64, row: &Row| {
            assert_eq!(row.id, id);
            assert!(row.version >= floors.get(&id).copied().unwrap_or(1), "{row:?} came back");
        };
        let ids = [self.read, self.written].concat();
        for (id, row) in ids.iter().zip(self.writer.rows.get_many(&ids).await) {
            check(*id, &row.unwrap().unwrap());
        }
        for id in ids {
            check(id, &self.writer.rows.get(&id).await.unwrap().unwrap());
        }
    }
}
