//! Each thread keeps a table of hot entries before moka. It obeys every write at once, and keeps no
//! value alive.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use seawall_tests::{Origin, Row, Server, eventually};
use tokio::runtime::Handle;
use tokio::task::{block_in_place, spawn_blocking};

use crate::basics::alone::alone;
use crate::instance::{Instance, PATIENCE, Settings};

const ROUNDS: u64 = 200;
const PAUSE: Duration = Duration::from_micros(200);

fn tagged(rows: Settings) -> Settings {
    rows.tags(|_, _| vec!["all".into()])
}

/// Stops the readers, also when the writer panics.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Three threads read one key in bursts while a fourth writes it in every way there is.
fn race(a: &Instance, origin: &Origin, runtime: &Handle) {
    // The version whose write has returned, and the one that each reader has in its own table.
    let (written, seen) = (AtomicU64::new(1), [const { AtomicU64::new(0) }; 3]);
    let stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        let read = |seen: &AtomicU64| {
            while !stopped.load(SeqCst) {
                let burst = async {
                    let mut oldest = u64::MAX;
                    for _ in 0..30 {
                        let floor = written.load(SeqCst);
                        let version = a.version(1).await.unwrap();
                        assert!(version >= floor, "read {version} after {floor} was written");
                        oldest = oldest.min(version);
                    }
                    oldest
                };
                seen.store(runtime.block_on(burst), SeqCst);
                thread::sleep(PAUSE);
            }
        };
        let readers = seen.each_ref().map(|seen| scope.spawn(move || read(seen)));

        for round in 1..=ROUNDS {
            let began = Instant::now();
            while seen.iter().any(|seen| seen.load(SeqCst) < round) {
                assert!(!readers.iter().any(|reader| reader.is_finished()), "a reader has failed");
                assert!(began.elapsed() < PATIENCE, "the readers do not get version {round}");
                thread::sleep(PAUSE);
            }
            let row = origin.bump(1);
            let write = async {
                match round % 5 {
                    0 => a.set(&1, row).await,
                    1 => a.clear().await,
                    2 => a.client.invalidate_tag("all").await,
                    _ => a.invalidate(&1).await,
                }
            };
            runtime.block_on(write).unwrap();
            written.store(row.version, SeqCst);
        }
    });
    assert!(a.stats().reads.l1 > ROUNDS * 60, "{:?}", a.stats());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn once_a_write_has_returned_no_thread_reads_the_old_value() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::with(&server.url(), &origin, tagged).await;
    block_in_place(|| race(&a, &origin, &Handle::current()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn once_a_write_has_returned_no_thread_reads_the_old_value_without_redis() {
    let origin = Origin::with_rows([1]);
    let a = alone(&origin, tagged).await;
    block_in_place(|| race(&a, &origin, &Handle::current()));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn evicted_and_invalidated_values_are_let_go_by_a_thread_that_reads_no_more() {
    let origin = Origin::with_rows(0..300);
    let a = alone(&origin, |rows| rows.l1_capacity(10)).await;
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let (_end, ended) = mpsc::channel::<()>();
    let reader = a.clone();
    spawn_blocking(move || {
        // The first read loads, and the second puts the value in this thread's table.
        for id in (0..300).flat_map(|id| [id; 3]) {
            let row = Handle::current().block_on(reader.get(&id)).unwrap().unwrap();
            report.send(Arc::downgrade(&row)).unwrap();
        }
        drop(report);
        ended.recv().unwrap_err()
    });
    let mut values: Vec<Weak<Row>> = Vec::new();
    while let Some(value) = reports.recv().await {
        values.push(value);
    }
    values.dedup_by(|a, b| a.ptr_eq(b));
    assert!(values.len() >= 300);
    let alive = || values.iter().filter(|value| value.strong_count() > 0).count();

    eventually("evicted values are freed", PATIENCE, async || alive() <= 10).await;
    a.invalidate_many(&origin.ids()).await.unwrap();
    eventually("invalidated values are freed", PATIENCE, async || alive() == 0).await;
}
