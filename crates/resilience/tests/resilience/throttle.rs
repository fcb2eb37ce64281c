use seawall_resilience::{KeyedThrottle, Throttle};
use tokio::time::sleep;

use crate::*;

fn admitted(admit: impl Fn() -> bool) -> usize {
    (0..100).filter(|_| admit()).count()
}

#[tokio::test(start_paused = true)]
async fn a_throttle_admits_its_burst_and_refills_at_its_rate() {
    let throttle = Throttle::new(rate(10, SECOND));
    let keyed = KeyedThrottle::new(rate(10, SECOND), 8);
    for (pause, expected) in [(Duration::ZERO, 10), (300 * MS, 3), (MINUTE, 10)] {
        sleep(pause).await;
        assert_eq!(admitted(|| throttle.admit()), expected);
        assert_eq!(admitted(|| keyed.admit(1)), expected);
        assert_eq!(admitted(|| keyed.admit(2)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_neither_locks_out_new_ones_nor_resets_a_heavy_one() {
    for burst in [1, 5] {
        let throttle = KeyedThrottle::new(rate(burst, MINUTE), 16);
        assert_eq!(admitted(|| throttle.admit(0)), burst as usize);
        sleep(SECOND).await;
        assert!((1..10_000).all(|key| throttle.admit(key)));
        assert!(!throttle.admit(0));
        assert_eq!(admitted(|| throttle.admit(10_000)), burst as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_rates_work() {
    for calls in [1, u32::MAX] {
        for per in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
            let rate = rate(calls, per);
            let (throttle, keyed) = (Throttle::new(rate), KeyedThrottle::new(rate, u64::MAX));
            let expected = calls.min(100) as usize;
            assert_eq!(admitted(|| throttle.admit()), expected);
            assert_eq!(admitted(|| keyed.admit(0)), expected);
            let guard = Guard::new(GuardSettings { rate: Some(rate), ..limit(1) });
            assert!(admitted(|| guard.try_acquire(&Priority::Caller).is_ok()) >= 1);
        }
    }
}
