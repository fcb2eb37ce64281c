//! The parts of this instance's end of the log, and what reads and writes ask of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::{Event, Line, QUIET_FOR_SET, Relay, Scope, Unreadable, numbers_in};
use seawall_l1::{Mirror, Name};
use seawall_policy::Moment;
use tokio::time::{Instant, sleep};

use super::mirroring::Mirroring;
use super::servers::Servers;
use super::settlement::Settlement;
use super::standing::{Assurance, Standing};
use super::subscription::Subscription;
use crate::HeldUp;
use crate::backend::{Appended, Backend, Caller, Fault, L2, ListMark};
use crate::bus::BusLink;
use crate::env::Env;
use crate::registry::Registry;

/// A writer that has more scopes is listed with the first of them.
const MOST_SCOPES_LISTED: usize = 1024;

/// A line that the log has taken.
#[derive(Clone, Copy)]
pub(crate) struct Logged {
    pub(crate) number: u64,
    /// What the write must wait for, and from when. `None` if it is settled already.
    unsettled: Option<(Appended, Instant)>,
}

/// What the last heartbeat said, as far as the sweep needs it.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogFacts {
    pub(crate) epoch: u64,
    pub(crate) watermarked: u64,
    pub(crate) watermarked_at_ms: u64,
    /// The number of the latest `clear` that the log has ever been known to have.
    pub(crate) cleared: u64,
    /// The voids as the log has them.
    pub(crate) has_all_voids: bool,
    /// When the last outage of the log began and ended, unless that has been dealt with.
    pub(crate) outage: Option<(Instant, Instant)>,
}

/// The counts and problems that `health` shows.
pub(crate) struct LogHealth {
    pub(crate) problem: Option<String>,
    pub(crate) subscription_problem: Option<String>,
    pub(crate) held_up: Option<HeldUp>,
    pub(crate) notices: u64,
    pub(crate) unreadable_notices: u64,
    pub(crate) gaps: u64,
}

pub(crate) struct ChangeLog {
    pub(super) id: u64,
    pub(super) env: Arc<Env>,
    pub(super) registry: Arc<Registry>,
    backend: Backend,
    pub(crate) mirroring: Mirroring,
    pub(crate) standing: Standing,
    pub(crate) servers: Arc<Servers>,
    pub(super) settlement: Settlement,
    pub(super) subscription: Subscription,
    pub(super) relay: Mutex<Relay>,
    facts: Mutex<LogFacts>,
    /// What this instance has written, so that it can be cleared if the instance vanishes with a queue.
    written: Mutex<BTreeSet<Scope>>,
    tags_birth: AtomicU64,
    tag_lag_ms: AtomicU64,
    /// While it is among the members, how far they know it to have got.
    acknowledged: Mutex<Option<u64>>,
    has_had_reads: AtomicBool,
    must_pull: AtomicBool,
    must_publish: AtomicBool,
    /// It is neither a member nor the relay.
    has_no_duties: AtomicBool,
}

impl ChangeLog {
    pub(crate) fn new(
        id: u64,
        env: Arc<Env>,
        registry: Arc<Registry>,
        servers: Arc<Servers>,
        backend: Backend,
    ) -> Self {
        Self {
            id,
            mirroring: Mirroring::new(id, Arc::clone(&env), Arc::clone(&registry)),
            standing: Standing::new(Arc::clone(registry.trust())),
            env,
            registry,
            backend,
            servers,
            settlement: Settlement::default(),
            subscription: Subscription::default(),
            relay: Mutex::new(Relay::new(id, Instant::now())),
            facts: Mutex::default(),
            written: Mutex::default(),
            tags_birth: 0.into(),
            tag_lag_ms: 0.into(),
            acknowledged: Mutex::default(),
            has_had_reads: false.into(),
            must_pull: false.into(),
            must_publish: false.into(),
            has_no_duties: true.into(),
        }
    }

    pub(crate) fn l2(&self) -> Option<&L2> {
        self.backend.l2()
    }

    /// A message was none that this release can read.
    pub(crate) fn note_unreadable(&self, why: Unreadable) {
        self.subscription.unreadable.add();
        if why == Unreadable::Newer {
            self.mirroring.gap();
        }
    }

    /// The latest moment up to which every write is known to have been applied. `None` for a client that is alone.
    pub(crate) fn caught_up_at(&self) -> Option<Moment> {
        let on_bus = self.backend.bus().map(|bus| self.env.now() - bus.unheard_for());
        on_bus.or_else(|| self.standing.caught_up_at())
    }

    pub(crate) fn mirror(&self) -> &Mirror {
        self.registry.mirror()
    }

    /// The instance is serving reads, and so is to be a member.
    pub(crate) fn note_read(&self) {
        if !self.has_had_reads.load(SeqCst) {
            self.has_had_reads.store(true, SeqCst);
        }
    }

    /// Whether it is, as far as its last heartbeat goes.
    pub(crate) fn is_member(&self) -> bool {
        self.acknowledged.lock().is_some()
    }

    /// The mark for a load that begins now. Every write up to it was committed before this moment.
    pub(crate) fn mark(&self) -> u64 {
        self.mirroring.highest().max(1)
    }

    /// A mark for an entry's dependencies. `None` until the log has first answered.
    pub(crate) fn list_mark(&self, number: u64) -> Option<ListMark> {
        Some(ListMark { birth: self.tags_birth.load(SeqCst), number }).filter(|it| it.birth > 0)
    }

    /// Whether the entry in Redis with this key and mark may be served, as far as its key goes.
    #[inline]
    pub(crate) fn entry_stands(&self, redis_key: &[u8], key: Name, mark: u64) -> bool {
        // An entry without a mark cannot be tested, and is right unless its delete was lost.
        let is_tested = mark > 0 || self.servers.has_changed_lately();
        !self.servers.voids_entry(redis_key, mark)
            && self.mirror().key_stands(key, if is_tested { mark } else { u64::MAX })
    }

    /// Whether every change of the last `time` has reached this process, or will.
    pub(crate) fn has_had_no_gap_for(&self, time: Duration) -> bool {
        self.env.now().since(self.mirroring.last_gap()) >= time
    }

    /// Whether a `set` may store its value: none of these names is open, or has been written lately by
    /// any write but its `own`.
    pub(crate) fn are_quiet(&self, names: &[Name], own: Option<u64>) -> bool {
        let since = own.unwrap_or_else(|| self.now()).saturating_sub(numbers_in(QUIET_FOR_SET));
        // On a bus, nothing tells of the writes before the instance's start or its last gap.
        let has_heard_all =
            |bus: &Arc<BusLink>| bus.problem().is_none() && self.has_had_no_gap_for(QUIET_FOR_SET);
        self.standing.log_vouches()
            && self.backend.bus().is_none_or(has_heard_all)
            && self.mirror().are_quiet(names, since, own.unwrap_or(u64::MAX))
    }

    /// Whether one of these names may have been written in the last `time`.
    pub(crate) fn may_have_changed_within(&self, names: &[Name], time: Duration) -> bool {
        !self.mirror().are_quiet(names, self.now().saturating_sub(numbers_in(time)), u64::MAX)
    }

    /// About the number that a line would get now, or zero if that is not known.
    fn now(&self) -> u64 {
        match self.l2() {
            Some(l2) => l2.log().now_ms().map_or(0, |ms| numbers_in(Duration::from_millis(ms))),
            None => self.mirroring.own_number(),
        }
    }

    /// Waits until every line up to this one is applied. False if the log cannot be asked.
    pub(crate) async fn catch_up_to(&self, number: u64) -> bool {
        self.mirroring.applied() >= number || self.standing.catch_up().await == Assurance::Checked
    }

    /// The longest replica lag of any reader with tags.
    pub(crate) fn tag_lag(&self) -> Duration {
        let in_redis = Duration::from_millis(self.tag_lag_ms.load(SeqCst));
        self.backend.bus().map_or(in_redis, |bus| bus.replica_lag())
    }

    /// Tells the log at once of a new keyspace's replica lag, which writers of tags learn from there.
    pub(crate) fn declare_tag_lag(&self) {
        self.pull();
    }

    /// Adds a line to the log, and applies it to this process.
    pub(crate) async fn append(self: &Arc<Self>, event: Event) -> Result<Logged, Fault> {
        let Some(l2) = self.l2() else {
            let on_bus = self.backend.bus().map(|bus| (bus, event.clone()));
            let number = self.mirroring.take_here(self.id, event);
            return match on_bus {
                Some((bus, event)) if !bus.publish(&event).await => Err(Fault::Unavailable),
                _ => Ok(Logged { number, unsettled: None }),
            };
        };
        let caller = self.caller(self.note_scope(&event));
        let appended = l2.log().append(&caller, &event).await?;
        let Appended { number, previous, epoch, settled, publish_in, tag_lag, .. } = appended;
        self.tag_lag_ms.fetch_max(tag_lag.as_millis() as u64, SeqCst);
        if (epoch, previous) == (caller.epoch, caller.applied) {
            self.acknowledged.lock().iter_mut().for_each(|it| *it = number.max(*it));
        }
        self.take(previous, vec![Line::new(number, self.id, &event)]);
        if epoch != caller.epoch {
            self.pull();
        }
        if let Some(delay) = publish_in {
            self.publish_after(delay, number);
        }
        Ok(Logged { number, unsettled: (settled < number).then(|| (appended, Instant::now())) })
    }

    /// Waits until no instance can serve what the line has invalidated, without saying it is unchecked.
    pub(crate) async fn settle(&self, logged: Logged) {
        let began = Instant::now();
        if let Some((line, logged_at)) = &logged.unsettled {
            if !self.subscription.is_prompt() {
                self.standing.want_beat();
            }
            if !self.settlement.wait(line, *logged_at).await {
                self.standing.want_beat();
            }
        }
        if let Some(recorder) = self.env.recorder().filter(|_| self.l2().is_some()) {
            recorder.write_wait(began.elapsed());
        }
    }

    /// Tells the others that this instance has left no write in its queue.
    pub(crate) async fn say_goodbye(self: &Arc<Self>) {
        if let Some(bus) = self.backend.bus() {
            bus.leave().await;
        } else if !std::mem::take(&mut *self.written.lock()).is_empty() {
            // If this fails, the instance is taken off the list of writers a minute later.
            let _ = self.append(Event::Left).await;
        }
    }

    /// Gives up the trust for good. The heartbeats then leave the members, since the client is closed.
    pub(crate) fn begin_to_leave(&self) {
        if self.l2().is_some() {
            self.standing.give_up_trust();
            self.standing.want_beat();
        }
    }

    /// Whether nobody waits for this instance any more, or it cannot tell them.
    pub(crate) fn has_left(&self) -> bool {
        self.has_no_duties.load(SeqCst) || self.standing.is_down()
    }

    pub(crate) fn facts(&self) -> LogFacts {
        *self.facts.lock()
    }

    /// The writers that vanished in the outage which ended then have been dealt with.
    pub(crate) fn forget_outage(&self, ended: Instant) {
        self.facts.lock().outage.take_if(|(_, end)| *end == ended);
    }

    pub(crate) fn health(&self) -> LogHealth {
        let (changes, gaps) = self.mirroring.counts();
        LogHealth {
            problem: self.standing.problem(),
            subscription_problem: match &self.backend {
                Backend::Alone => None,
                Backend::Bus(bus) => bus.problem(),
                Backend::Redis(_) => self.subscription.problem(),
            },
            held_up: self.settlement.held_up(),
            notices: changes + self.subscription.foreign_notices.get(),
            unreadable_notices: self.subscription.unreadable.get(),
            gaps,
        }
    }

    /// Takes lines that follow each other and the line `previous`, and acknowledges them.
    pub(super) fn take(&self, previous: u64, lines: Vec<Line>) {
        self.mirroring.take(previous, lines);
        self.advance();
    }

    /// To be called when lines have been applied.
    pub(super) fn advance(&self) {
        let applied = self.mirroring.applied();
        self.standing.advance(applied);
        if self.acknowledged.lock().is_some_and(|acknowledged| acknowledged < applied) {
            self.standing.want_beat();
        }
    }

    /// Has the next heartbeat, at once, ask for the lines that this instance lacks.
    pub(super) fn pull(&self) {
        self.must_pull.store(true, SeqCst);
        self.standing.want_beat();
    }

    /// Whether there have been reads, whether to pull, and whether to publish, since the last call.
    pub(super) fn take_wishes(&self) -> [bool; 3] {
        [&self.has_had_reads, &self.must_pull, &self.must_publish].map(|it| it.swap(false, SeqCst))
    }

    pub(super) fn set_acknowledged(&self, applied: Option<u64>) {
        *self.acknowledged.lock() = applied;
    }

    pub(super) fn set_has_duties(&self, has_duties: bool) {
        self.has_no_duties.store(!has_duties, SeqCst);
    }

    pub(super) fn note_tags(&self, birth: u64, lag: Duration) {
        self.tags_birth.store(birth, SeqCst);
        self.tag_lag_ms.fetch_max(lag.as_millis() as u64, SeqCst);
    }

    pub(super) fn update_facts(&self, update: impl FnOnce(&mut LogFacts)) {
        update(&mut self.facts.lock());
    }

    pub(super) fn caller(&self, lists_scopes: bool) -> Caller {
        let (epoch, lapsed) = self.settlement.epoch_and_lapsed();
        let scopes = lists_scopes.then(|| self.written.lock().iter().cloned().collect());
        let (applied, highest) = (self.mirroring.applied(), self.mirroring.highest());
        Caller { epoch, applied, highest, lapsed, scopes: scopes.unwrap_or_default() }
    }

    /// Says whether it is the instance's first write to that scope.
    fn note_scope(&self, event: &Event) -> bool {
        let (Event::Change(change) | Event::Open { change, .. }) = event else { return false };
        let mut written = self.written.lock();
        written.len() < MOST_SCOPES_LISTED && written.insert(change.scope.clone())
    }

    /// The log has no timer, so the first line that has to wait for a batch asks for it.
    fn publish_after(self: &Arc<Self>, delay: Duration, number: u64) {
        let log = Arc::clone(self);
        self.env.spawn(async move {
            sleep(delay).await;
            if !log.subscription.has_brought(number) {
                log.must_publish.store(true, SeqCst);
                log.standing.want_beat();
            }
        });
    }
}
