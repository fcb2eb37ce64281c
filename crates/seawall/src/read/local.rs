//! A keyspace's L1, with the hit, the hot keys and the mode.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_l1::{L1, L1Settings, Miss, READS_PER_SAMPLE};
use seawall_policy::{HotKeys, Moment};

use super::Context;
use super::flight::FlightState;
use super::origin::LoadChain;
use crate::env::Clock;
use crate::key::bare::Digits;
use crate::key::text_of;
use crate::observe::Counters;
use crate::write::Writer;
use crate::{HotKey, Key, KeyWriter, Mode, Stats, Value};

pub(crate) struct LocalLevel<V: Value> {
    l1: L1<V, FlightState<V>>,
    clock: Clock,
    hot: Mutex<HotKeys>,
    max_key_bytes: usize,
    has_redis: bool,
    bypass: AtomicBool,
    counters: Arc<Counters>,
}

impl<V: Value> LocalLevel<V> {
    pub(crate) fn new<K>(context: &Context<K, V>, writer: &Writer) -> Self {
        let Context { settings, env, .. } = context;
        let l1 = L1Settings {
            entries: settings.l1_capacity,
            bytes: settings.l1_max_bytes,
            trust_for: if writer.l2().is_some() { settings.l1_ttl } else { Duration::MAX },
            stale_window: context.expiry.stale_window(),
        };
        Self {
            l1: L1::new(l1, Arc::clone(writer.registry().trust()), env.hasher()),
            clock: env.clock().clone(),
            hot: Mutex::new(HotKeys::new(READS_PER_SAMPLE)),
            max_key_bytes: settings.max_key_bytes,
            has_redis: writer.l2().is_some(),
            bypass: AtomicBool::new(settings.mode == Mode::Bypass),
            counters: Arc::clone(&context.counters),
        }
    }

    /// The whole of a hit. No invalid key ever gets into L1, so it need not validate.
    #[inline(always)]
    pub(crate) fn hit(&self, key: &(impl Key + ?Sized)) -> Result<Option<Arc<V>>, Miss<V>> {
        let (mut digits, mut written) = (Digits::default(), None);
        let id = key.bare(&mut digits).unwrap_or_else(|| {
            let written = written.insert(KeyWriter::new());
            key.write_key(written);
            written.text()
        });
        if self.has_redis && LoadChain::is_fenced() {
            return Err(self.l1.probe(id, self.clock.now()));
        }
        self.l1.hit(id, self.clock.now(), |hash, reads| {
            // A sample is not worth waiting for.
            if let Some(mut hot) = self.hot.try_lock().filter(|_| id.len() <= self.max_key_bytes) {
                hot.observe(hash, id, reads);
            }
        })
    }

    pub(crate) fn l1(&self) -> &L1<V, FlightState<V>> {
        &self.l1
    }

    pub(super) fn latest_flight(&self) -> u64 {
        self.l1.trust().latest_flight()
    }

    pub(crate) fn now(&self) -> Moment {
        self.clock.now()
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.counters
    }

    pub(super) fn reads_per_second(&self, hash: u64, id: &[u8]) -> f64 {
        self.hot.lock().rate(hash, id)
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.bypass.load(SeqCst)
    }

    /// Returns whether that is a change. The caller must then clear L1, which voids the flights that
    /// saw the old mode. L1 therefore stays empty in bypass, and a hit need not ask for the mode.
    pub(crate) fn set_mode(&self, mode: Mode) -> bool {
        let bypass = mode == Mode::Bypass;
        self.bypass.swap(bypass, SeqCst) != bypass
    }

    /// To be called once a second.
    pub(crate) fn tick(&self) {
        self.hot.lock().age();
        self.l1.tidy();
    }

    pub(crate) fn stats(&self) -> Stats {
        let hot_keys = self.hot.lock().top(10).into_iter().map(|(key, reads_per_second)| HotKey {
            key: text_of(&key).to_string(),
            reads_per_second,
        });
        self.counters.stats(self.l1.hits(), self.l1.usage(), hot_keys.collect())
    }
}
