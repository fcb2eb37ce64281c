//! A keyspace's L1, with the hit, the hot keys and the mode.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use parking_lot::Mutex;

use seawall_l1::{AnyFront, Front, Hit, L1, L1Settings, Miss, READS_PER_SAMPLE, Terms};
use seawall_policy::{HotKeys, Moment};

use super::context::Context;
use super::flight::FlightState;
use super::nested::Nesting;
use crate::env::{Clock, Env};
use crate::key::bare::Digits;
use crate::key::text_of;
use crate::key::unescaped_len;
use crate::log::ChangeLog;
use crate::observe::Counters;
use crate::registry::RecordCache;
use crate::{HotKey, Key, KeyWriter, Mode, Stats};

const MODES: [Mode; 3] = [Mode::Normal, Mode::Bypass, Mode::Shadow];

pub(crate) struct LocalLevel {
    l1: L1<FlightState>,
    /// The one in `env`, which a hit reaches with one pointer less from here.
    clock: Clock,
    env: Arc<Env>,
    /// Boxed, so that a sample does not write to the memory that other threads' hits read.
    hot: Box<Mutex<HotKeys>>,
    max_key_bytes: usize,
    log: Arc<ChangeLog>,
    record: Arc<RecordCache>,
    /// The keyspace stores nothing in Redis.
    is_local: bool,
    is_on_bus: bool,
    /// Its place in [`MODES`].
    mode: AtomicU8,
    is_diverting_hits: AtomicBool,
    /// Held while L1 is given its terms, so that the latest ones stay.
    adjusting: Mutex<()>,
    counters: Arc<Counters>,
}

impl LocalLevel {
    pub(crate) fn new(context: &Context, front: AnyFront) -> Self {
        let (Context { env, writer, .. }, settings) = (context, context.settings());
        let terms = terms(context);
        let l1 = L1Settings { entries: settings.l1_capacity, bytes: settings.l1_max_bytes, terms };
        Self {
            l1: L1::new(l1, front, Arc::clone(writer.registry().trust()), env.hasher()),
            clock: env.clock().clone(),
            env: Arc::clone(env),
            hot: Box::new(Mutex::new(HotKeys::new(READS_PER_SAMPLE))),
            max_key_bytes: settings.max_key_bytes,
            log: Arc::clone(writer.log()),
            record: Arc::clone(&context.record),
            is_local: context.functions.encoding.is_local() || writer.l2().is_none(),
            is_on_bus: writer.backend().bus().is_some(),
            mode: AtomicU8::new(settings.mode as u8),
            is_diverting_hits: false.into(),
            adjusting: Mutex::default(),
            counters: Arc::clone(&context.counters),
        }
    }

    /// The whole of a hit. No invalid key ever gets into L1, so it need not validate.
    #[inline(always)]
    pub(crate) fn hit<V: Send + Sync + 'static>(
        &self,
        front: &Front<V>,
        key: &(impl Key + ?Sized),
    ) -> Result<Hit<V>, Miss> {
        let (mut digits, mut written) = (Digits::default(), None);
        let id = key.bare(&mut digits).unwrap_or_else(|| {
            let written = written.insert(KeyWriter::new());
            key.write_key(written);
            written.text()
        });
        // A loader must learn what its value is made from.
        if Nesting::exists() {
            return Err(self.probe(id));
        }
        self.l1.hit(front, id, self.clock.now(), |hash, reads| self.sampled(hash, id, reads))
    }

    fn sampled(&self, hash: u64, id: &[u8], reads: u32) {
        self.env.activity().note();
        // A sample is not worth waiting for.
        if let Some(mut hot) =
            self.hot.try_lock().filter(|_| unescaped_len(id) <= self.max_key_bytes)
        {
            hot.observe(hash, id, reads);
        }
    }

    /// What L1 has for the key just now, whatever its state, for work that no read waits for.
    pub(crate) fn probe(&self, id: &[u8]) -> Miss {
        self.l1.probe(id, self.now(), self.follows_log())
    }

    /// Whether the process hears of writes, if perhaps a moment after they have returned.
    pub(super) fn follows_log(&self) -> bool {
        !self.log.standing.is_down()
    }

    /// From when a value that is loaded at this moment counts as checked.
    ///
    /// On a bus that is when all writes were last known to be heard. Once that is `l1_ttl` ago, time is cut into
    /// fixed spans of `l1_ttl`, and all values of one span end with it. Otherwise a page that was made from a row at
    /// the end of its trust would be stale for twice as long.
    pub(super) fn checked_from(&self, loaded_at: Moment) -> Moment {
        let Some(heard_until) = self.is_on_bus.then(|| self.log.caught_up_at()).flatten() else {
            return loaded_at;
        };
        let span = self.l1.trust_for();
        let into_span = loaded_at.since(Moment::START).as_nanos() % span.as_nanos().max(1);
        match loaded_at.since(heard_until) < span {
            true => heard_until.min(loaded_at),
            false => loaded_at - Duration::from_nanos(into_span as u64),
        }
    }

    /// Whether an intent holds the key open.
    pub(super) fn is_open(&self, id: &[u8]) -> bool {
        self.log.mirror().is_any_open(&[self.record.name_of(id)])
    }

    pub(crate) fn l1(&self) -> &L1<FlightState> {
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

    pub(crate) fn mode(&self) -> Mode {
        MODES[usize::from(self.mode.load(SeqCst))]
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.mode() == Mode::Bypass
    }

    /// Takes up the keyspace's new settings. If they begin or end a bypass, the caller must then
    /// clear L1, which voids the flights that saw the old mode.
    pub(crate) fn adjust(&self, context: &Context) {
        self.mode.store(context.settings().mode as u8, SeqCst);
        self.renew_terms(context);
    }

    /// While this is on, a read that L1 can answer takes the way of a miss to its answer.
    pub(super) fn divert_hits(&self, context: &Context, is_on: bool) {
        if self.is_diverting_hits.swap(is_on, SeqCst) != is_on {
            self.renew_terms(context);
        }
    }

    pub(super) fn is_diverting_hits(&self) -> bool {
        self.is_diverting_hits.load(SeqCst)
    }

    fn renew_terms(&self, context: &Context) {
        let (_adjusting, terms) = (self.adjusting.lock(), terms(context));
        let serves_hits = terms.serves_hits && !self.is_diverting_hits();
        self.l1.set_terms(Terms { serves_hits, ..terms });
    }

    /// To be called once a second. `is_last` if the next call may be long in coming.
    pub(crate) fn tick(&self, is_last: bool) {
        if is_last {
            self.hot.lock().cool()
        } else {
            self.hot.lock().age()
        }
        self.l1.tidy();
        // With nothing in Redis to check them against, the heartbeats vouch for the entries.
        if let Some(caught_up) = self.log.caught_up_at().filter(|_| self.is_local) {
            self.l1.vouch_for_verified(caught_up);
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let hot_keys = self.hot.lock().top(10).into_iter().map(|(key, reads_per_second)| HotKey {
            key: text_of(&key).to_string(),
            reads_per_second,
        });
        self.counters.stats(self.l1.hits(), self.l1.usage(), hot_keys.collect())
    }
}

fn terms(context: &Context) -> Terms {
    let (settings, is_alone) = (context.settings(), context.writer.backend().is_alone());
    Terms {
        trust_for: if is_alone { Duration::MAX } else { settings.l1_ttl },
        stale_window: settings.expiry.stale_window(),
        longest_life: context.longest_life(false),
        longest_absence: context.longest_life(true),
        serves_hits: settings.mode == Mode::Normal,
        picked_share: if settings.mode == Mode::Normal { settings.verify } else { 0.0 },
    }
}
