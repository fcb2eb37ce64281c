//! Whether this instance has applied every write that has returned, anywhere.
//!
//! It knows so in two ways. A member knows it until its term ends, because writes wait for it. Anyone
//! knows it of the writes before some moment, once it has applied all that a heartbeat sent after that
//! moment has seen.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use std::time::Duration;

use parking_lot::Mutex;
use seawall_invalidation::TERM;
use seawall_l1::Trust;
use seawall_policy::Moment;
use tokio::sync::Notify;
use tokio::time::Instant;

/// Replies that wait for their lines. The oldest is of least use, and goes first.
const MOST_REPLIES: usize = 1024;

const FAR_BEHIND: Duration = Duration::from_secs(1);

/// What a read may assume of the writes that had returned before it began. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Assurance {
    /// The process has applied them all.
    Checked,
    /// It has applied all that the log has, but the log may have lost its end.
    Recovering,
    /// The log cannot be asked.
    Unknown,
}

impl Assurance {
    pub(crate) fn is_current(self) -> bool {
        self != Self::Unknown
    }
}

/// How many heartbeats had been sent at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BeatCount(u64);

/// What a heartbeat's reply grants, once its lines are applied.
pub(super) struct Grant {
    pub(super) beat: BeatCount,
    pub(super) sent: Moment,
    /// The log's latest number when it ran.
    pub(super) latest: u64,
    pub(super) is_member: bool,
}

pub(crate) struct Standing {
    trust: Arc<Trust>,
    /// The end of the term. While the log recovers, hits end sooner than this.
    term_ends: AtomicU64,
    is_recovering: AtomicBool,
    is_down: AtomicBool,
    may_lack_lines: AtomicBool,
    beats: AtomicU64,
    state: Mutex<State>,
    changed: Notify,
    beat_wanted: Notify,
}

#[derive(Default)]
struct State {
    grants: VecDeque<Grant>,
    /// The latest heartbeat whose lines are applied, and when it was sent.
    caught_up: Option<(BeatCount, Moment)>,
    /// The latest that was answered, and the latest that failed.
    answered: BeatCount,
    failed: BeatCount,
    /// Lines may be missing until a later heartbeat's are applied.
    in_doubt: Option<BeatCount>,
    /// Somebody waits for the one after this.
    wanted_after: Option<BeatCount>,
    problem: Option<String>,
    /// Since when it has lacked lines that a heartbeat has seen.
    behind_since: Option<Instant>,
}

impl State {
    fn has_caught_up_since(&self, moment: BeatCount) -> bool {
        self.caught_up.is_some_and(|(beat, _)| beat > moment)
    }

    /// `None` while there is neither success nor a failure since that moment.
    fn unless_failed(&self, has_succeeded: bool, moment: BeatCount) -> Option<bool> {
        (has_succeeded || self.failed > moment).then_some(has_succeeded)
    }
}

impl Standing {
    /// A process on its own is trusted for ever.
    pub(super) fn new(trust: Arc<Trust>) -> Self {
        Self {
            term_ends: trust.trusted_until().0.into(),
            trust,
            is_recovering: false.into(),
            is_down: false.into(),
            may_lack_lines: false.into(),
            beats: 0.into(),
            state: Mutex::default(),
            changed: Notify::new(),
            beat_wanted: Notify::new(),
        }
    }

    /// For a read that begins now. `None` if only [`catch_up`](Self::catch_up) can say.
    pub(crate) fn at(&self, now: Moment) -> Option<Assurance> {
        if now.0 < self.term_ends.load(SeqCst) {
            return Some(self.when_current());
        }
        self.is_down().then_some(Assurance::Unknown)
    }

    /// Waits until every line that is logged by now is applied, or a heartbeat fails.
    pub(crate) async fn catch_up(&self) -> Assurance {
        let moment = self.beats();
        let outcome = |state: &State| match state.has_caught_up_since(moment) {
            true => Some(self.when_current()),
            false => self.is_down().then_some(Assurance::Unknown),
        };
        self.wait_for_beat(moment, outcome).await
    }

    /// Waits until every line that is logged by now is applied. False if a new heartbeat fails first.
    pub(super) async fn try_to_catch_up(&self) -> bool {
        let now = self.beats();
        self.wait_for_beat(now, |it| it.unless_failed(it.has_caught_up_since(now), now)).await
    }

    /// Waits until the log's present state is known, if not its lines. False if a new heartbeat fails first.
    pub(super) async fn try_to_reach(&self) -> bool {
        let now = self.beats();
        self.wait_for_beat(now, |it| it.unless_failed(it.answered > now, now)).await
    }

    /// Whether the last heartbeat failed.
    pub(crate) fn is_down(&self) -> bool {
        self.is_down.load(SeqCst)
    }

    /// Whether a heartbeat has failed or a read has given up catching up, and the instance has not caught up since.
    pub(crate) fn may_lack_lines(&self) -> bool {
        self.may_lack_lines.load(SeqCst)
    }

    /// A read goes on without having caught up.
    pub(crate) fn give_up_catching_up(&self) -> Assurance {
        let mut state = self.state.lock();
        state.in_doubt.get_or_insert(self.beats());
        self.may_lack_lines.store(true, SeqCst);
        Assurance::Unknown
    }

    /// Whether the log answers, and is not recovering.
    pub(crate) fn log_vouches(&self) -> bool {
        !self.is_down() && !self.is_recovering.load(SeqCst)
    }

    /// Why it does not.
    pub(super) fn problem(&self) -> Option<String> {
        let state = self.state.lock();
        let passing = match state.behind_since {
            _ if self.is_recovering.load(SeqCst) => {
                Some("it is recovering from a change of server")
            }
            Some(since) if since.elapsed() > FAR_BEHIND => {
                Some("this instance is still catching up")
            }
            _ => None,
        };
        state.problem.clone().or(passing.map(String::from))
    }

    /// The latest moment up to which every line is known to be applied.
    pub(crate) fn caught_up_at(&self) -> Option<Moment> {
        self.state.lock().caught_up.map(|(_, sent)| sent)
    }

    pub(super) fn want_beat(&self) {
        self.beat_wanted.notify_one();
    }

    pub(super) async fn beat_wanted(&self) {
        self.beat_wanted.notified().await;
    }

    /// Counts a heartbeat that is about to be sent, and says whether anybody waits for it.
    pub(super) fn begin_beat(&self) -> (BeatCount, bool) {
        let state = self.state.lock();
        (BeatCount(self.beats.fetch_add(1, SeqCst) + 1), state.wanted_after.is_some())
    }

    /// A heartbeat was answered. Call [`advance`](Self::advance) next.
    pub(super) fn answer(&self, grant: Grant, is_recovering: bool) {
        let mut state = self.state.lock();
        if state.grants.len() >= MOST_REPLIES {
            state.grants.pop_front();
        }
        (state.answered, state.problem) = (grant.beat, None);
        state.grants.push_back(grant);
        state.behind_since.get_or_insert_with(Instant::now);
        self.is_recovering.store(is_recovering, SeqCst);
        self.is_down.store(false, SeqCst);
        self.publish_term();
        drop(state);
        self.changed.notify_waiters();
    }

    /// The process has applied every line up to this number.
    ///
    /// Trust begins only here. An instance that joined just after a write had settled would otherwise
    /// serve its old L1. And a term counts from the heartbeat's sending, or a late reply would extend it
    /// beyond a writer's wait.
    pub(super) fn advance(&self, applied: u64) {
        let mut state = self.state.lock();
        let Some(place) = state.grants.iter().rposition(|grant| grant.latest <= applied) else {
            return;
        };
        for grant in state.grants.drain(..=place).collect::<Vec<_>>() {
            if grant.is_member && grant.latest <= applied {
                self.term_ends.fetch_max((grant.sent + TERM).0, SeqCst);
            }
            state.caught_up = Some((grant.beat, grant.sent));
            state.wanted_after.take_if(|after| *after < grant.beat);
            state.in_doubt.take_if(|after| *after < grant.beat);
        }
        self.may_lack_lines.store(state.in_doubt.is_some(), SeqCst);
        state.behind_since = (!state.grants.is_empty()).then(Instant::now);
        self.publish_term();
        drop(state);
        self.changed.notify_waiters();
    }

    /// A heartbeat has failed. A term that is running still holds.
    pub(super) fn fail(&self, problem: String) {
        let mut state = self.state.lock();
        (state.failed, state.wanted_after) = (self.beats(), None);
        (state.problem, state.in_doubt) = (Some(problem), Some(self.beats()));
        self.may_lack_lines.store(true, SeqCst);
        self.is_down.store(true, SeqCst);
        drop(state);
        self.changed.notify_waiters();
    }

    /// Ends the term, and any that is yet to begin. It must precede leaving the members.
    pub(super) fn give_up_trust(&self) {
        let mut state = self.state.lock();
        state.grants.iter_mut().for_each(|grant| grant.is_member = false);
        self.term_ends.store(Moment::PAST.0, SeqCst);
        self.publish_term();
    }

    /// The caller holds the state's lock.
    fn publish_term(&self) {
        let term_ends = Moment(self.term_ends.load(SeqCst));
        let is_recovering = self.is_recovering.load(SeqCst);
        self.trust.set_trusted_until(if is_recovering { Moment::PAST } else { term_ends });
    }

    fn beats(&self) -> BeatCount {
        BeatCount(self.beats.load(SeqCst))
    }

    fn when_current(&self) -> Assurance {
        if self.is_recovering.load(SeqCst) { Assurance::Recovering } else { Assurance::Checked }
    }

    /// Has a heartbeat sent after that moment, and waits until there is an `outcome`.
    async fn wait_for_beat<T>(&self, after: BeatCount, outcome: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Some(outcome) = outcome(&state) {
                    return outcome;
                }
                if state.wanted_after < Some(after) {
                    state.wanted_after = Some(after);
                    self.want_beat();
                }
            }
            changed.await;
        }
    }
}
