//! Hot-key detection, as `stats()` shows it.

use futures_util::FutureExt;
use seawall_tests::Origin;
use tokio::time::sleep;

use crate::breakdown::{Rows, SECOND, on_a_test_clock, rows};

const KEYS: u64 = 1_000_000;
/// Reads of lower ranks end at `validate`, which spares their loads. They are sampled like any.
const CACHED: u64 = 1000;

/// Zipf 0.99, by the inverse of its continuous approximation.
fn rank(rng: &mut fastrand::Rng) -> u64 {
    let [low, high] = [0.5, KEYS as f64 + 0.5].map(|bound| bound.powf(0.01));
    ((low + rng.f64() * (high - low)).powi(100) - 0.5) as u64
}

/// It never yields, so the counts do not decay meanwhile, however slow the machine is.
fn read(rows: &Rows, first: u64, reads: usize, rng: &mut fastrand::Rng) {
    for _ in 0..reads {
        let _answer = rows.get(&(first + rank(rng))).now_or_never().expect("no read waits");
    }
}

fn assert_hottest_start_at(rows: &Rows, first: u64) {
    let hot = rows.stats().hot_keys;
    let mut ids = Vec::from_iter(hot.iter().map(|hot| hot.key.parse::<u64>().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(first..first + 10));
    assert!(hot.is_sorted_by(|a, b| a.reads_per_second >= b.reads_per_second));
}

#[tokio::test]
async fn the_top_ten_of_a_million_keys_are_listed_and_forgotten_when_traffic_moves_on() {
    let ids = || (0..CACHED).chain(KEYS..KEYS + CACHED);
    let ((client, _), origin) = (on_a_test_clock().await, Origin::with_rows(ids()));
    let rows = rows(&client, &origin).validate(|id| id % KEYS < CACHED).build().unwrap();
    rows.warm(ids()).await;
    let mut rng = fastrand::Rng::with_seed(5);
    fastrand::seed(5);

    read(&rows, 0, 1_000_000, &mut rng);
    assert_hottest_start_at(&rows, 0);

    for _ in 0..12 {
        read(&rows, KEYS, 10_000, &mut rng);
        sleep(SECOND).await;
    }
    read(&rows, KEYS, 1_000_000, &mut rng);
    assert_hottest_start_at(&rows, KEYS);
}
