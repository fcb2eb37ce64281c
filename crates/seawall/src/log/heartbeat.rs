//! The task that sends this instance's heartbeats, one at a time.
//!
//! A member sends one every 100 ms and after each batch, so one acknowledges many lines. Any other
//! instance sends one a second, and one whenever a read has to catch up. A heartbeat also fetches the
//! lines that the instance lacks, and finds out what the log has lost.

use std::sync::Arc;
use std::time::Duration;

use seawall_invalidation::{BEAT_EVERY, RelayReport, listen, numbers_in};
use seawall_l1::KnownFrom;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::change_log::ChangeLog;
use super::listener::LogListener;
use super::membership::Membership;
use super::page_size::PageSize;
use super::server_check;
use super::standing::Grant;
use crate::backend::{Beat, Fault, L2, LogState, Role, Slots, Voids};
use crate::{Error, ErrorKind};

/// An idle instance's heartbeat follows its echo, which comes once a second. This is for when it does not.
const IDLE_BEAT_AFTER: Duration = Duration::from_millis(1250);
/// How often a writer whose subscription has failed asks whether its write is settled.
const POLL_EVERY: Duration = Duration::from_millis(10);
/// How often a writer renews its place in the list of writers.
const LISTED_EVERY: Duration = Duration::from_millis(900);
/// An instance that last reached the log longer before a change of server cannot say what was lost.
const WITNESS_WITHIN: Duration = Duration::from_secs(3);

/// Starts the subscription and the heartbeats, and waits until the instance has caught up with the log,
/// for at most `patience`. It fails only if Redis refuses this user the log's commands.
pub(crate) async fn start(
    log: &Arc<ChangeLog>,
    is_strict: bool,
    patience: Duration,
) -> Result<(), Error> {
    let Some(l2) = log.l2().cloned() else { return Ok(()) };
    let (env, deadline) = (&log.env, Instant::now() + patience);
    let (own, epoch) = (Arc::clone(log), env.timers().epoch());
    let bus = l2.clone();
    env.spawn_until_stopped(async move {
        let listener = LogListener { log: &own, database: bus.log().database() };
        match listen(bus.pub_sub(), &listener, own.id, epoch).await {}
    });
    // Otherwise another program's notice could fall between the first heartbeat and the subscription.
    let _ = timeout_at(deadline, log.subscription.first_result()).await;

    let (tell, first_refusal) = oneshot::channel();
    env.spawn_until_stopped(Heart::new(Arc::clone(log), l2, is_strict, tell).run());
    log.servers.timer().start(log, env.stop(), server_check::check);
    let ready = async {
        if let Ok(why) = first_refusal.await {
            let commands =
                "+zadd +zscore +zrem +zcard +zrange +zremrangebyrank +hget +hgetall +hset +hdel";
            let message = format!("the change log needs this Redis user to have {commands}: {why}");
            return Err(Error::new(ErrorKind::RedisRefused, message));
        }
        log.servers.first_check().await;
        while log.servers.is_unwitnessed() && !log.standing.is_down() {
            sleep(POLL_EVERY).await;
        }
        Ok(())
    };
    timeout(patience, ready).await.unwrap_or(Ok(()))
}

struct Heart {
    log: Arc<ChangeLog>,
    l2: L2,
    is_strict: bool,
    membership: Membership,
    page_size: PageSize,

    /// Told if the first heartbeat is refused for good, and otherwise dropped.
    first_refusal: Option<oneshot::Sender<Arc<str>>>,
    /// The stamp of the last reply.
    last_stamp: u64,
    last_listed: Option<Instant>,
    /// It knew the log until shortly before that changed its server.
    is_witness: bool,
    /// The voids as the log last gave them.
    logged_voids: String,
    /// See [`LogState::lost`].
    lost: u64,
    /// Since when its heartbeats have failed.
    outage: Option<Instant>,
}

impl Heart {
    fn new(
        log: Arc<ChangeLog>,
        l2: L2,
        is_strict: bool,
        first_refusal: oneshot::Sender<Arc<str>>,
    ) -> Self {
        Self {
            log,
            l2,
            is_strict,
            membership: Membership::default(),
            page_size: PageSize::default(),
            first_refusal: Some(first_refusal),
            last_stamp: 0,
            last_listed: None,
            is_witness: false,
            logged_voids: String::new(),
            lost: 0,
            outage: None,
        }
    }

    async fn run(mut self) {
        loop {
            let sent = Instant::now();
            let pause = match self.beat(sent).await {
                Ok(pause) => pause,
                Err(fault) => self.fail(&fault, sent),
            };
            self.first_refusal = None;
            let _ = timeout_at(sent + pause, self.log.standing.beat_wanted()).await;
        }
    }

    /// Returns how long after this one the next is due.
    async fn beat(&mut self, now: Instant) -> Result<Duration, Fault> {
        let log = Arc::clone(&self.log);
        let ((count, is_awaited), sent) = (log.standing.begin_beat(), log.env.now());
        let [has_had_reads, must_pull, must_publish] = log.take_wishes();
        if has_had_reads {
            if is_awaited && !self.membership.is_in_use(now) {
                // The read must not wait once for the log and again for its entry's server.
                self.l2.redis().ping_all();
            }
            self.membership.note_read(now);
        }
        let is_leaving = log.env.check_open().is_err();
        let role = self.role(is_leaving, now);
        let lists_scopes = self.last_listed.is_none_or(|last| now >= last + LISTED_EVERY);
        let caller = log.caller(lists_scopes);
        log.set_acknowledged((role == Role::Member).then_some(caller.applied));
        let (voids, report) = (log.servers.voids(), log.relay.lock().report(now, is_leaving));
        let has_new_voids = voids.to_string() != self.logged_voids;
        let pulls = role != Role::Member || must_pull || is_awaited || self.outage.is_some();
        let beat = Beat {
            role,
            page_bytes: pulls.then(|| self.page_size.bytes()),
            must_publish,
            is_witness: self.is_witness
                && !has_new_voids
                && !log.servers.is_suspect(self.l2.log().key()),
            tag_lag: if lists_scopes || must_pull {
                log.registry.own_tag_lag()
            } else {
                Duration::ZERO
            },
            voids: has_new_voids.then(|| (self.logged_voids.clone(), voids)),
            relayed: report.as_ref(),
        };
        let mut state = self.l2.log().beat(&caller, &beat).await?;
        let round_trip = now.elapsed();

        self.last_listed = if lists_scopes { Some(now) } else { self.last_listed };

        let is_new_epoch = state.epoch != caller.epoch;
        self.take_state(&mut state, caller.applied, is_new_epoch, report.as_ref());
        // Until the instance has compared its lines with the log's, it may be on a chain that was lost.
        if self.restore().await? || is_new_epoch && !pulls {
            log.pull();
            return Ok(Duration::ZERO);
        }
        let grant = Grant { beat: count, sent, latest: state.latest, is_member: state.is_member };
        // A log that has just been made anew lacks the open intents, until they are put back.
        log.standing.answer(grant, state.is_recovering || self.is_strict && state.is_young);
        log.advance();
        if let Some(began) = self.outage.take() {
            log.update_facts(|facts| facts.outage = Some((began, Instant::now())));
        }

        let applied = log.mirroring.applied();
        let has_more = pulls && applied < state.latest && applied != caller.applied;
        self.page_size.note_reply(round_trip, has_more);
        if has_more {
            log.pull();
        }
        let is_urgent = role == Role::Member && !state.is_member
            || has_new_voids && self.is_witness
            || state.has_accepted_report
                && report.is_some_and(|it| !it.changes.is_empty())
                && log.relay.lock().has_work();
        Ok(if is_urgent { Duration::ZERO } else { self.pause(&state, now) })
    }

    fn role(&mut self, is_leaving: bool, now: Instant) -> Role {
        let log = &self.log;
        if self.membership.is_batch_late(log.mirroring.applied(), now) {
            log.subscription.note_late();
        }
        let role = self.membership.role(log.subscription.is_prompt() && !is_leaving, now);
        match role {
            Role::Member => log.set_has_duties(true),
            Role::Leaving { .. } => log.standing.give_up_trust(),
            Role::Observer => {}
        }
        role
    }

    /// Takes all that a reply says, but for what it grants.
    fn take_state(
        &mut self,
        state: &mut LogState,
        from: u64,
        is_new_epoch: bool,
        report: Option<&RelayReport>,
    ) {
        let log = &self.log;
        if is_new_epoch && self.last_stamp > 0 {
            let was_there =
                self.last_stamp + numbers_in(WITNESS_WITHIN) >= state.last_stamp_before_change;
            self.is_witness = was_there && !log.servers.is_unwitnessed();
            log.relay.lock().server_changed();
            if !was_there {
                // It cannot tell what was written while it was away, and then lost.
                log.mirroring.gap();
            }
        }
        self.is_witness &= state.unwitnessed.is_some();
        self.last_stamp = state.stamp;
        if state.voids != self.logged_voids {
            log.servers.add_voids(&Voids::parse(&state.voids));
            self.logged_voids.clone_from(&state.voids);
        }
        if state.lost > std::mem::replace(&mut self.lost, state.lost) {
            // An instance that started after the loss has noticed no gap.
            log.mirror().set_known_from(KnownFrom { tags: state.lost, keys: state.lost, lines: 0 });
        }
        log.servers.set_unwitnessed(state.unwitnessed.filter(|_| !self.is_witness));
        log.note_tags(state.tags_birth, state.tag_lag);
        log.mirroring.note_number(state.latest);
        log.settlement.note_stamp(state.epoch, state.stamp);
        log.settlement.note_settled(state.epoch, state.settled, state.last_member);
        let has_all_voids = log.servers.voids().to_string() == state.voids;
        log.update_facts(|facts| {
            (facts.epoch, facts.has_all_voids) = (state.epoch, has_all_voids);
            (facts.watermarked, facts.watermarked_at_ms) =
                (state.watermarked, state.watermarked_at_ms);
            facts.cleared = facts.cleared.max(state.cleared);
        });

        if let Some((page, tags_changed)) = state.page.take()
            && log.mirroring.take_page(from, page, tags_changed, state.unlisted)
        {
            log.relay.lock().start_afresh(Instant::now());
        }
        log.mirroring.set_swept(state.swept);
        let accepted = report.filter(|_| state.has_accepted_report);
        if log.relay.lock().update(state.coverage, state.received, accepted) {
            log.mirroring.gap();
        }
        self.membership.note_reply(state, log.mirroring.applied());
        log.set_has_duties(
            self.membership.is_listed()
                || state.coverage.relay == log.id && log.subscription.is_prompt(),
        );
    }

    /// Puts back what the log has lost, and says whether there was anything.
    async fn restore(&self) -> Result<bool, Fault> {
        let (log, mut has_restored) = (&self.log, false);
        while let Some(restore) = log.mirroring.to_restore() {
            let own_server = self.l2.log().key();
            if !has_restored && !log.servers.is_suspect(own_server) {
                // A proxy has hidden the change of server.
                let mut shards =
                    self.l2.redis().slots_by_shard().into_iter().map(|(slots, _)| slots);
                log.servers
                    .changed(&shards.find(|it| it.has(own_server)).unwrap_or_else(Slots::all));
            }
            let latest = self.l2.log().restore(&log.caller(true), &restore).await?;
            log.mirroring.restored(&restore, latest);
            has_restored = true;
        }
        if has_restored {
            tracing::warn!(
                "Redis has lost lines of the change log, which this instance has put back"
            );
        }
        Ok(has_restored)
    }

    fn pause(&self, state: &LogState, now: Instant) -> Duration {
        let (log, has_waiting_writes) = (&self.log, self.log.settlement.has_waiting_writes());
        let is_busy = state.is_member || has_waiting_writes || self.membership.is_in_use(now);
        match is_busy || state.is_young || state.is_recovering {
            _ if has_waiting_writes && !log.subscription.is_prompt() => POLL_EVERY,
            true => BEAT_EVERY,
            false => IDLE_BEAT_AFTER,
        }
    }

    /// Returns how long after the failed one the next is due.
    fn fail(&mut self, fault: &Fault, sent: Instant) -> Duration {
        self.outage.get_or_insert(sent);
        self.page_size = PageSize::default();
        self.log.standing.fail(fault.to_string());
        let Fault::Refused(why) = fault else { return sent.elapsed() + BEAT_EVERY };
        if let Some(tell) =
            self.first_refusal.take().filter(|_| self.l2.redis().takes_writes(self.l2.log().key()))
        {
            // Nobody may be waiting any more.
            let _ = tell.send(Arc::clone(why));
        }
        if self.membership.is_in_use(sent) { BEAT_EVERY } else { IDLE_BEAT_AFTER }
    }
}

/// Nobody may wait for a heartbeat that will never be sent.
impl Drop for Heart {
    fn drop(&mut self) {
        self.log.standing.give_up_trust();
        self.log.standing.fail("the client has stopped".into());
    }
}
