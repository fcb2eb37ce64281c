//! The guard and its permits. The decisions are in [`crate::admission`].

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::admission::{Admission, Grant, Request, Wait};
use crate::breaker::Ending;
use crate::queue::{Class, Ticket};
use crate::{Demand, GuardSettings, GuardSnapshot, Refusal, Share, Verdict};

/// On whose behalf a call is made. Calls of one class are admitted in order of arrival, except that the
/// newest callers go first while they keep arriving faster than they are served.
#[derive(Clone, Debug)]
pub enum Priority {
    /// Nobody waits for the result. It gets the slots and rate that callers leave.
    Background,
    /// Somebody waits for the result.
    Caller,
    /// The holder of a permit waits for the result, and lends its slot to one such call at a time.
    ///
    /// The call has its lender's class, and runs on the lent slot or on a free one, whichever comes
    /// first. It pays the rate and passes the breaker, which lets it through if the lender is the
    /// probe. With another guard's permit it is a plain [`Priority::Caller`].
    Nested(ParentPermit),
    /// It goes ahead of all others, passes an open breaker and gives that no verdict. It is for a
    /// [`Canary`], or for work that was admitted before and has only paused.
    Urgent,
}

impl Priority {
    /// Orders priorities: the higher, the sooner a call can run.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Background => 0,
            Self::Caller => 1,
            Self::Nested(_) => 2,
            Self::Urgent => 3,
        }
    }

    /// What lets one of a lender's calls at a time past a full partition.
    pub(crate) fn spare_place(&self) -> Option<Arc<Semaphore>> {
        let Self::Nested(ParentPermit(offer)) = self else { return None };
        Some(Arc::clone(offer.spare_place.get_or_init(|| Arc::new(Semaphore::new(1)))))
    }
}

/// A concurrency limit with a bounded queue, a rate limit and a circuit breaker. Clones share them.
#[derive(Clone)]
pub struct Guard {
    shared: Arc<Shared>,
}

struct Shared {
    /// Locked before `admission`.
    settings: Mutex<GuardSettings>,
    admission: Mutex<Admission>,
    on_wait: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Guard {
    /// A guard with every slot free and its breaker closed.
    pub fn new(settings: GuardSettings) -> Self {
        let admission = Mutex::new(Admission::new(settings));
        Self {
            shared: Arc::new(Shared {
                settings: Mutex::new(settings),
                admission,
                on_wait: OnceLock::new(),
            }),
        }
    }

    /// Its settings just now.
    pub fn settings(&self) -> GuardSettings {
        *self.shared.settings.lock()
    }

    /// Changes its settings. Running calls finish, and waiting ones keep their places. A breaker
    /// whose own settings change starts afresh, closed.
    pub fn reconfigure(&self, settings: GuardSettings) {
        let mut current = self.shared.settings.lock();
        self.shared.admission.lock().reconfigure(&current, &settings);
        *current = settings;
    }

    /// Holds it to its part of a fleet's budget. Calls that are running finish.
    pub fn set_share(&self, share: Share) {
        self.shared.admission.lock().set_share(share);
    }

    /// What its calls have used and wanted since the last call of this. It needs a [`Share`].
    pub fn take_demand(&self) -> Demand {
        self.shared.admission.lock().take_demand()
    }

    /// Has `notify` called whenever a call finds no free slot. Only the first such function counts.
    pub fn on_wait(&self, notify: impl Fn() + Send + Sync + 'static) {
        self.shared.on_wait.get_or_init(|| Box::new(notify));
    }

    /// Whether [`canary`](Self::canary) would give one.
    pub fn wants_canary(&self) -> bool {
        self.shared.admission.lock().wants_canary()
    }

    /// The right to test the service, if the breaker is in doubt and nobody else is doing so.
    pub fn canary(&self) -> Option<Canary> {
        let is_wanted = self.shared.admission.lock().begin_canary();
        is_wanted.then(|| Canary { guard: self.clone(), verdict: None })
    }

    /// Tells it from every other guard that exists at the same time.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }

    /// Whether both are clones of one guard.
    pub fn same_as(&self, other: &Guard) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    /// Takes a permit if that needs no waiting. It never takes a slot or a token that a waiter of
    /// its class or a higher one could use.
    pub fn try_acquire(&self, priority: &Priority) -> Result<Permit, Refusal> {
        let grant = self.shared.admission.lock().try_admit(self.request(priority));
        if let Err(Refusal::NoPermitInTime) = grant {
            self.shared.on_wait.get().into_iter().for_each(|notify| notify());
        }
        Ok(self.permit(grant?))
    }

    /// Waits for a permit until `deadline`. A deadline in the past still gets a free one.
    ///
    /// The breaker is checked on arrival and again when the call's turn comes. A call whose turn has
    /// come is refused at once if the next rate token is due after its deadline.
    ///
    /// Dropping the future gives up its place in the queue, and any slot just granted to it.
    pub async fn acquire(&self, priority: Priority, deadline: Instant) -> Result<Permit, Refusal> {
        let request = self.request(&priority);
        let place = {
            let mut admission = self.shared.admission.lock();
            match admission.try_admit(request) {
                Err(Refusal::NoPermitInTime | Refusal::RateLimited)
                    if Instant::now() < deadline => {}
                answer => return answer.map(|grant| self.permit(grant)),
            }
            let wake = Arc::new(Notify::new());
            let ticket = admission.enqueue(request, deadline, wake.clone())?;
            Place { admission: &self.shared.admission, ticket, wake }
        };
        self.shared.on_wait.get().into_iter().for_each(|notify| notify());
        loop {
            let progress = place.admission.lock().progress(place.ticket);
            match progress {
                Wait::Decided(answer) => return answer.map(|grant| self.permit(grant)),
                Wait::Until(at) => _ = timeout_at(at, place.wake.notified()).await,
            }
        }
    }

    /// Whether the breaker would refuse a call now: it is open, or its one probe is out.
    pub fn is_refusing(&self) -> bool {
        self.shared.admission.lock().breaker_refuses(Request::top_level(Class::Caller))
    }

    /// The slots taken, the calls waiting and the breaker's state.
    pub fn snapshot(&self) -> GuardSnapshot {
        self.shared.admission.lock().snapshot()
    }

    fn request(&self, priority: &Priority) -> Request {
        match priority {
            Priority::Background => Request::top_level(Class::Background),
            Priority::Urgent => Request::top_level(Class::Urgent),
            Priority::Nested(parent) if parent.is_from(self) => Request::nested(parent.0.lender),
            Priority::Caller | Priority::Nested(_) => Request::top_level(Class::Caller),
        }
    }

    fn permit(&self, grant: Grant) -> Permit {
        Permit { guard: self.clone(), grant, ending: None, is_used: true }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("settings", &self.settings()).finish_non_exhaustive()
    }
}

/// A place in the queue, given up when dropped.
struct Place<'a> {
    admission: &'a Mutex<Admission>,
    ticket: Ticket,
    wake: Arc<Notify>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.admission.lock().withdraw(self.ticket);
    }
}

/// The right to make one call.
///
/// Dropping it frees its slot and gives the breaker no verdict. If it was the probe, the next call is.
#[derive(Debug)]
#[must_use = "dropping a permit frees its slot"]
pub struct Permit {
    guard: Guard,
    grant: Grant,
    ending: Option<Ending>,
    is_used: bool,
}

impl Permit {
    /// Offers this permit's slot to calls that its holder is blocked on: see [`Priority::Nested`].
    pub fn as_parent(&self) -> ParentPermit {
        let spare_place = OnceLock::new();
        ParentPermit(Arc::new(Offer { guard: self.guard.clone(), lender: self.grant, spare_place }))
    }

    pub(crate) fn for_partition(mut self, partition: u64) -> Self {
        self.grant = self.grant.for_partition(partition);
        self
    }

    /// Ends the call. `subject` names what it asked for, such as the hash of a key.
    ///
    /// A subject's failures count once in the breaker's window, so retries of one bad row do not
    /// open it. A failed probe reopens it whatever its subject.
    pub fn finish(mut self, verdict: Verdict, subject: u64) {
        self.ending = Some(Ending { verdict, subject });
    }

    /// Gives it back without a call, so that it does not count against the rate.
    pub fn give_back(mut self) {
        self.is_used = false;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut admission = self.guard.shared.admission.lock();
        match self.is_used {
            true => admission.release(self.grant, self.ending),
            false => admission.give_back(self.grant),
        }
    }
}

/// The right to test the service with a call for something that has succeeded before. Make that call with
/// [`Priority::Urgent`]. Dropping this gives no verdict.
#[must_use = "the breaker waits for its verdict"]
pub struct Canary {
    guard: Guard,
    verdict: Option<Verdict>,
}

impl Canary {
    /// A success closes the breaker. A timeout opens it, and so does the third failure in a row.
    pub fn finish(mut self, verdict: Verdict) {
        self.verdict = Some(verdict);
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        self.guard.shared.admission.lock().finish_canary(self.verdict);
    }
}

/// The offer of a permit's slot. It holds no slot itself, and lapses when the permit ends.
#[derive(Clone, Debug)]
pub struct ParentPermit(Arc<Offer>);

#[derive(Debug)]
struct Offer {
    guard: Guard,
    lender: Grant,
    spare_place: OnceLock<Arc<Semaphore>>,
}

impl ParentPermit {
    /// Whether it is a permit of this guard, or of a clone of it.
    pub fn is_from(&self, guard: &Guard) -> bool {
        self.0.guard.same_as(guard)
    }
}
