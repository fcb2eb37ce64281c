//! A rate limit per key, in bounded memory.
//!
//! governor's keyed limiter grows with every key, and a least-recently-used table lets a flood of
//! new keys wipe out the record of a heavy one. Here a full table forgets the key that owes least,
//! which a flood supplies itself. That needs each key's debt, which governor does not expose, so
//! the table keeps the one number that its algorithm (GCRA) needs.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Rate;

/// A rate limit for each key, which answers at once.
pub struct KeyedThrottle {
    interval: Duration,
    /// The debt of a key that has used its whole burst.
    max_debt: Duration,
    max_keys: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    accounts: HashMap<u64, Account>,
    /// Every account's `keep_until` and key. The first is the next to be forgotten.
    eviction_order: BTreeSet<(Instant, u64)>,
}

#[derive(Clone, Copy)]
struct Account {
    /// When the key has its whole burst again.
    repaid_at: Instant,
    keep_until: Instant,
}

impl KeyedThrottle {
    /// A limit that gives each key a burst of `rate.calls`, refilled at `rate`, and remembers at
    /// most `max_keys` keys (at least one).
    pub fn new(rate: Rate, max_keys: u64) -> Self {
        Self {
            interval: rate.interval(),
            max_debt: rate.interval() * rate.calls.get(),
            max_keys: usize::try_from(max_keys).unwrap_or(usize::MAX),
            ledger: Mutex::default(),
        }
    }

    /// Counts one call for `key` if its rate allows it. An unknown key is always admitted.
    pub fn admit(&self, key: u64) -> bool {
        let mut ledger = self.ledger.lock();
        let now = Instant::now();
        let known = ledger.remove(key);
        ledger.make_room(self.max_keys, now);

        let repaid_at = known.map_or(now, |account| account.repaid_at.max(now));
        let charged = repaid_at + self.interval;
        let admitted = charged <= now + self.max_debt;
        let account = if admitted {
            let keep_until = known.map_or(charged, |account| account.keep_until.max(charged));
            Account { repaid_at: charged, keep_until }
        } else {
            // With a burst of one, a heavy key owes less than any newcomer: a refusal sets it apart.
            Account { repaid_at, keep_until: repaid_at + self.max_debt }
        };
        ledger.insert(key, account);
        admitted
    }
}

impl Ledger {
    fn insert(&mut self, key: u64, account: Account) {
        self.accounts.insert(key, account);
        self.eviction_order.insert((account.keep_until, key));
    }

    fn remove(&mut self, key: u64) -> Option<Account> {
        let account = self.accounts.remove(&key)?;
        self.eviction_order.remove(&(account.keep_until, key));
        Some(account)
    }

    /// Forgets one key if the table is full or that key owes nothing.
    fn make_room(&mut self, max_keys: usize, now: Instant) {
        if let Some(&(keep_until, key)) = self.eviction_order.first()
            && (self.accounts.len() >= max_keys || keep_until <= now)
        {
            self.remove(key);
        }
    }
}

impl fmt::Debug for KeyedThrottle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedThrottle")
            .field("interval", &self.interval)
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_keys_stays_within_max_keys() {
        let rate = Rate { calls: 5.try_into().unwrap(), per: Duration::from_secs(1) };
        for (max_keys, kept) in [(0, 1), (1, 1), (100, 100)] {
            let throttle = KeyedThrottle::new(rate, max_keys);
            assert!((0..1_000).all(|key| throttle.admit(key) && throttle.admit(key)));
            let ledger = throttle.ledger.lock();
            assert_eq!((ledger.accounts.len(), ledger.eviction_order.len()), (kept, kept));
        }
    }
}
