//! Getting the notices of other programs into the log.
//!
//! Such a program publishes a notice and writes no line, so only those who are subscribed just then
//! learn of it. One instance, the *relay*, logs what it hears, and reports up to when it has listened.
//! The others keep what they hear until that report covers it, so that any of them can take over.
//!
//! The reports also tell an instance whose subscription has failed whether it has missed anything. If
//! the relay was listening meanwhile, it has not: all of it is in the log.
//!
//! Times in the log are Unix milliseconds by Redis's clock. None of this decides a promise of the log's
//! own writers, so an estimate of that clock will do.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::Change;

/// The relay reports once a second. After this long without a report, another takes over.
const TAKE_OVER_AFTER_MS: u64 = 1500;
/// The longest that a missed notice goes unnoticed.
const UNHEARD_FOR: Duration = Duration::from_millis(2500);
/// What two estimates of Redis's clock may differ by.
const SLACK_MS: u64 = 20;
/// A process that has stalled gets this long to read its subscription before it is called silent.
const AFTER_STALL: Duration = Duration::from_millis(500);
const MOST_NAMES_KEPT: usize = 100_000;
const MOST_NAMES_PER_REPORT: usize = 4096;

/// The time for which the log has every notice of other programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The instance that is keeping it so, or zero.
    pub relay: u64,
    /// Its start.
    pub from: u64,
    /// Its end so far.
    pub until: u64,
}

/// An instance's word that it has logged what it heard. It holds only if the coverage still ends at
/// `expected_until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The end of the coverage as the instance knows it.
    pub expected_until: u64,
    /// The new coverage.
    pub coverage: Coverage,
}

/// What goes to the log with a heartbeat.
pub struct RelayReport {
    /// The notices to log.
    pub changes: Vec<Change>,
    /// `None` if they are logged only because nobody else can have.
    pub claim: Option<Claim>,
    /// The serial number of the last of them.
    last: u64,
}

struct Heard {
    serial: u64,
    change: Change,
    /// It was published between these two.
    after: Instant,
    before: Instant,
}

/// One instance's part in getting other programs' notices into the log.
pub struct Relay {
    id: u64,
    heard: VecDeque<Heard>,
    names: usize,
    serial: u64,
    /// The subscription has brought every notice that was published in this time.
    listened: Option<(Instant, Instant)>,
    /// The process has every notice up to here, or will get it from the log.
    assured: Instant,
    coverage: Coverage,
    /// The time of the last heartbeat's reply, here and by Redis's clock.
    clock: Option<(Instant, u64)>,
    patient_until: Option<Instant>,
    /// Redis has restarted, and no other program has ever been heard.
    is_excused: bool,
}

impl Relay {
    /// For the instance with this id.
    pub fn new(id: u64, now: Instant) -> Self {
        Self {
            id,
            heard: VecDeque::new(),
            names: 0,
            serial: 0,
            listened: None,
            assured: now,
            coverage: Coverage::default(),
            clock: None,
            patient_until: None,
            is_excused: false,
        }
    }

    /// Takes a notice, and says whether this instance is the one to log it.
    pub fn hear(&mut self, change: Change, now: Instant) -> bool {
        if self.names > MOST_NAMES_KEPT {
            // It can no longer speak for the time before.
            (self.heard, self.names, self.listened) = (VecDeque::new(), 0, None);
        }
        (self.serial, self.names) = (self.serial + 1, self.names + change.size());
        let after = self.listened.map_or(self.assured, |(_, until)| until);
        self.heard.push_back(Heard { serial: self.serial, change, after, before: now });
        self.coverage.relay == self.id
    }

    /// An echo that was sent at this time is back. `is_next` if none was missed since the last.
    pub fn echo(&mut self, sent: Instant, is_next: bool) {
        let since = self.listened.filter(|_| is_next).map_or(sent, |(since, _)| since);
        self.listened = Some((since, sent));
        if since <= self.assured {
            self.assured = self.assured.max(sent);
        }
    }

    /// The subscription has ended.
    pub fn lose_subscription(&mut self) {
        self.listened = None;
    }

    /// Everything in the process is being checked against Redis, so what it missed is of no account.
    pub fn start_afresh(&mut self, now: Instant) {
        self.assured = now;
    }

    /// Redis has restarted or failed over, which ends every subscription at once. Other programs repeat
    /// their writes after that. In a fleet that has none, L1 need not be doubted for it.
    pub fn server_changed(&mut self) {
        self.is_excused = self.serial == 0;
    }

    /// What the next heartbeat is to carry. A relay that `is_leaving` makes way for another.
    pub fn report(&self, now: Instant, is_leaving: bool) -> Option<RelayReport> {
        let claim = self.claim(now, is_leaving);
        let is_uncovered = |it: &Heard| self.ms(it.after) + SLACK_MS < self.coverage.from;
        let mut names = 0;
        let due = self.heard.iter().take_while(|it| {
            let has_room = names < MOST_NAMES_PER_REPORT;
            names += it.change.size();
            has_room && (claim.is_some() || is_uncovered(it))
        });
        let due = Vec::from_iter(due);
        // The coverage must not pass a notice that has to wait for the next report.
        let claim = claim.map(|mut claim| {
            if let Some(next) = self.heard.get(due.len()) {
                claim.coverage.until = claim.coverage.until.min(self.ms(next.after));
            }
            claim
        });
        let is_news = !due.is_empty() || claim.is_some_and(|it| it.coverage != self.coverage);
        is_news.then(|| RelayReport {
            changes: due.iter().map(|it| it.change.clone()).collect(),
            claim,
            last: due.last().map_or(0, |it| it.serial),
        })
    }

    /// Whether it is the relay, and has notices left to log.
    pub fn has_work(&self) -> bool {
        self.coverage.relay == self.id && !self.heard.is_empty() && self.listened.is_some()
    }

    /// Takes a heartbeat's reply, with the report that the log has accepted, if any. Says whether
    /// notices may have been missed for good.
    pub fn update(
        &mut self,
        coverage: Coverage,
        (now, now_ms): (Instant, u64),
        accepted: Option<&RelayReport>,
    ) -> bool {
        let has_stalled = self.clock.is_some_and(|(last, _)| now - last > UNHEARD_FOR / 5 * 3);
        (self.coverage, self.clock) = (coverage, Some((now, now_ms)));
        while let Some(first) = self.heard.front()
            && (accepted.is_some_and(|report| first.serial <= report.last)
                || self.is_covered(first))
        {
            self.names -= first.change.size();
            self.heard.pop_front();
        }

        if coverage.from <= self.ms(self.assured) + SLACK_MS {
            let age = Duration::from_millis(now_ms.saturating_sub(coverage.until));
            self.assured = self.assured.max(now.checked_sub(age).unwrap_or(self.assured));
        }
        if has_stalled && self.listened.is_some() {
            self.patient_until = Some(now + AFTER_STALL);
        }
        if now - self.assured <= UNHEARD_FOR {
            self.is_excused &= self.listened.is_none_or(|(since, _)| since > self.assured);
            return false;
        }
        if self.patient_until.is_some_and(|until| now < until) {
            return false;
        }
        self.start_afresh(now);
        !std::mem::take(&mut self.is_excused) || self.serial > 0
    }

    fn claim(&self, now: Instant, is_leaving: bool) -> Option<Claim> {
        let ((since, until), known) = (self.clock.and(self.listened)?, self.coverage);
        let age = self.ms(now).abs_diff(known.until);
        let continues =
            self.ms(since) <= known.until + SLACK_MS && known.until <= self.ms(now) + SLACK_MS;
        let is_due = match continues {
            true => known.relay == self.id || known.relay == 0 || age > TAKE_OVER_AFTER_MS,
            // An instance that has listened for longer gets the first chance.
            false => age > UNHEARD_FOR.as_millis() as u64,
        };
        if !is_due || is_leaving && known.relay != self.id {
            return None;
        }
        let from = if continues { known.from } else { self.ms(since) };
        let is_later = !continues || self.ms(until) > known.until + SLACK_MS;
        let until = if is_later { self.ms(until) } else { known.until };
        let relay = if is_leaving { 0 } else { self.id };
        Some(Claim { expected_until: known.until, coverage: Coverage { relay, from, until } })
    }

    fn is_covered(&self, heard: &Heard) -> bool {
        self.coverage.from <= self.ms(heard.after) + SLACK_MS
            && self.ms(heard.before) + SLACK_MS <= self.coverage.until
    }

    fn ms(&self, instant: Instant) -> u64 {
        let Some((then, then_ms)) = self.clock else { return 0 };
        let (later, earlier) = (instant - then, then - instant);
        (then_ms + later.as_millis() as u64).saturating_sub(earlier.as_millis() as u64)
    }
}
