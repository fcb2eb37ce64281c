//! The state behind a [`Keyspace`](super::Keyspace), and its upkeep.

use std::hash::RandomState;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_l1::{KeyId, L1, Limits, READS_PER_SAMPLE};
use seawall_l2_redis::{Requirement, slot_tag};
use seawall_policy::{Expiry, HotKeys, Share, copy_slots};
use seawall_resilience::{self as resilience, Guard, KeyedThrottle, Throttle};
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use super::loader::Functions;
use super::pin::{self, Pins};
use super::settings::Settings;
use crate::bloom::{self, Bloom};
use crate::client::{Hub, Local, Space};
use crate::flight::{Board, Gathering, Job, Renewals};
use crate::key::{id_of, name_of, text_of};
use crate::stats::Counters;
use crate::{
    BreakerState, Error, ErrorKind, HotKey, Invalidator, Key, KeyspaceHealth, Mode, Stats, Value,
};

const MAX_CALLERS: u64 = 100_000;
/// Expired entries are freed on every tenth second.
const TICKS_PER_SWEEP: u64 = 10;

pub(crate) struct Core<K: Key, V: Value> {
    pub(crate) name: String,
    pub(crate) hub: Arc<Hub>,
    pub(crate) space: Arc<Space>,
    pub(crate) writer: Invalidator,
    pub(crate) l1: L1<V, Board<V>>,
    pub(crate) settings: Settings,
    pub(crate) expiry: Expiry,
    pub(crate) jitter: Share,
    pub(crate) functions: Functions<K, V>,
    pub(crate) guard: Guard,
    pub(crate) absences: Throttle,
    pub(crate) callers: Option<KeyedThrottle>,
    pub(crate) caller_hasher: RandomState,
    pub(crate) bloom: Option<Bloom>,
    pub(crate) hot: Mutex<HotKeys>,
    /// The hash tags of this instance's hot copies.
    pub(crate) copies: Vec<u32>,
    pub(crate) pins: Pins<K>,
    pub(crate) renewals: Renewals,
    /// The jobs that are about to look in Redis together.
    pub(crate) convoy: Mutex<Vec<Job<K, V>>>,
    pub(crate) gathering: Gathering<K, V>,
    pub(crate) counters: Counters,
    bypass: AtomicBool,
    wants: Vec<Requirement>,
}

impl<K: Key + Clone, V: Value> Core<K, V> {
    /// The background tasks run until the guard is dropped.
    pub(super) fn start(
        hub: Arc<Hub>,
        name: String,
        settings: Settings,
        functions: Functions<K, V>,
        guard: Guard,
    ) -> Result<(Arc<Self>, DropGuard), Error> {
        let expiry = settings.expiry()?;
        let limits = Limits {
            entries: settings.l1_capacity,
            bytes: settings.l1_max_bytes,
            trust_for: if hub.l2.is_some() { settings.l1_ttl } else { Duration::MAX },
            stale_window: expiry.stale_window(),
        };
        let caller_rate =
            settings.caller_rate.map(|rate| rate.checked("caller_rate")).transpose()?;
        let copies: Vec<_> = copy_slots(settings.hot_copies).map(slot_tag).collect();
        let wants = [
            (!copies.is_empty()).then(|| Requirement::Copies(copies.clone())),
            settings.bloom.map(|_| Requirement::Filter),
            (!settings.replica_lag.is_zero()).then_some(Requirement::Lag(settings.replica_lag)),
        ];
        let (space, stop) = (hub.space(&name_of(&name)), hub.stop.child_token());
        let core = Arc::new(Self {
            writer: Invalidator::new(Arc::clone(&hub), Arc::clone(&space)),
            l1: L1::new(limits, Arc::clone(&hub.trust)),
            jitter: settings.jitter()?,
            absences: Throttle::new(settings.absent_rate.checked("absent_rate")?),
            callers: caller_rate.map(|rate| KeyedThrottle::new(rate, MAX_CALLERS)),
            caller_hasher: RandomState::new(),
            bloom: settings.bloom.map(|size| Bloom::new(size, settings.bloom_max_age, &guard)),
            hot: Mutex::new(HotKeys::new(READS_PER_SAMPLE)),
            pins: Pins::default(),
            renewals: Renewals::default(),
            convoy: Mutex::default(),
            gathering: Gathering::default(),
            counters: Counters::default(),
            bypass: AtomicBool::new(settings.mode == Mode::Bypass),
            wants: wants.into_iter().flatten().collect(),
            name,
            hub,
            space,
            settings,
            expiry,
            functions,
            guard,
            copies,
        });

        let weak = || Arc::downgrade(&core);
        if !core.space.attach(weak()) {
            return Err(Error::setting("name", "is taken: clone the keyspace that has it"));
        }
        core.hub.run_until(&stop, upkeep(weak()));
        core.hub.run_until(&stop, pin::run(weak(), core.pins.waker()));
        if core.bloom.is_some() {
            core.hub.run_until(&stop, bloom::watch(weak()));
            core.hub.run_until(&stop, bloom::keep_built(weak()));
        }
        Ok((core, stop.drop_guard()))
    }

    /// The key's written form, if the key may be read or set.
    pub(crate) fn admit(&self, key: &K) -> Result<KeyId, Error> {
        self.hub.check_open()?;
        let (id, most) = (id_of(key), self.settings.max_key_bytes);
        if id.len() > most {
            let message = format!("the key has {} bytes, and `max_key_bytes` is {most}", id.len());
            return Err(Error::new(ErrorKind::InvalidKey, message));
        }
        match self.functions.validate.as_ref().is_none_or(|is_valid| is_valid(key)) {
            true => Ok(id),
            false => Err(Error::new(ErrorKind::InvalidKey, "`validate` refused the key")),
        }
    }

    pub(crate) fn is_bypassed(&self) -> bool {
        self.bypass.load(SeqCst)
    }

    /// A flight reads the mode after it takes its ticket, so one that saw the old mode is void. L1
    /// therefore stays empty in bypass, and a hit need not ask.
    pub(super) fn set_mode(&self, mode: Mode) {
        let bypass = mode == Mode::Bypass;
        if self.bypass.swap(bypass, SeqCst) != bypass {
            self.forget_all();
            tracing::warn!(keyspace = self.name, ?mode, "the keyspace's mode was changed");
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let hot_keys = self.hot.lock().top(10).into_iter().map(|(key, reads_per_second)| HotKey {
            key: text_of(&key).to_string(),
            reads_per_second,
        });
        Stats {
            hot_keys: hot_keys.collect(),
            ..self.counters.stats(self.l1.hits(), self.l1.usage())
        }
    }
}

impl<K: Key + Clone, V: Value> Local for Core<K, V> {
    fn forget(&self, keys: &[Arc<str>]) {
        // The filter first: a read that finds L1 empty must not be rejected by it.
        self.bloom.iter().for_each(|bloom| bloom.learn(keys));
        keys.iter().for_each(|key| self.l1.invalidate(key.as_bytes()));
        self.pins.invalidated(keys);
    }

    fn forget_all(&self) {
        self.l1.clear();
        self.pins.all_invalidated();
    }

    fn unverify(&self) {
        self.l1.unverify();
    }

    fn wants(&self) -> &[Requirement] {
        &self.wants
    }

    fn replica_lag(&self) -> Duration {
        self.settings.replica_lag
    }

    fn health(&self) -> KeyspaceHealth {
        let guard = self.guard.snapshot();
        KeyspaceHealth {
            name: self.name.clone(),
            mode: if self.is_bypassed() { Mode::Bypass } else { Mode::Normal },
            breaker: match guard.breaker {
                resilience::BreakerState::Closed => BreakerState::Closed,
                resilience::BreakerState::Open => BreakerState::Open,
                resilience::BreakerState::HalfOpen => BreakerState::HalfOpen,
            },
            running_loads: guard.running,
            waiting_loads: guard.waiting,
            filter: self.bloom.as_ref().map(Bloom::state),
        }
    }
}

async fn upkeep<K: Key + Clone, V: Value>(weak: Weak<Core<K, V>>) {
    // Declares the wants, and saves the first read a round trip. A failure is retried each second.
    if let Some(core) = weak.upgrade()
        && let Some(l2) = &core.hub.l2
    {
        let _ = core.space.fetch(l2).await;
    }
    for tick in 1.. {
        sleep(Duration::from_secs(1)).await;
        let Some(core) = weak.upgrade() else { return };
        core.hot.lock().age();
        core.l1.tidy();
        if tick % TICKS_PER_SWEEP == 0 {
            // It fails only if a value's `Drop` panics or the runtime is going away.
            let _ = tokio::task::spawn_blocking(move || core.l1.sweep(core.hub.clock.now())).await;
        }
    }
}
