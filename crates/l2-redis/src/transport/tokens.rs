//! Logins that come from the user's function, and lapse.
//!
//! One task calls the function, so there is one call at a time, and a connection that gives up
//! cancels nothing. It calls when a new connection asks, when half of a token's life has passed, and
//! again after a failure. Each connection logs in again, on its open socket, when half of the life
//! of its own token has passed. The server sees no new connection, so nothing is replayed or missed.

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::error::Error;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::login::Login;
use super::{Failure, Request, Value};

/// The least time that the function is given. Token services are far slower than Redis.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How long an answer serves for further connections, and the pause after a failure.
const PAUSE: Duration = Duration::from_secs(1);

/// The least time until a renewal, for a function that keeps giving a token that is about to lapse.
const SOONEST_RENEWAL: Duration = Duration::from_millis(250);

/// How much of the function's error is kept.
const MAX_ERROR_CHARS: usize = 500;

/// The user's function.
pub type Provider =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Provided, BoxError>> + Send + Sync + 'static>;

type BoxError = Box<dyn Error + Send + Sync>;

/// What a [`Provider`] gives. It holds a password, so it is not `Debug`.
#[derive(Clone)]
pub struct Provided {
    /// The user, or nothing for the default user.
    pub username: String,
    /// The password or token.
    pub password: String,
    /// For how long the server honours it.
    pub expires_in: Option<Duration>,
}

pub(super) struct Token {
    login: Login,
    renew_at: Option<Instant>,
    lapses_at: Option<Instant>,
}

impl Token {
    /// Its life is counted from when it was asked for, since it may have been made at once.
    fn new(Provided { username, password, expires_in }: Provided, asked: Instant) -> Self {
        let given = |text: String| (!text.is_empty()).then_some(text);
        let login = Login { username: given(username), password: given(password), decoded: false };
        let lapses_at = expires_in.and_then(|life| asked.checked_add(life));
        let half_way = lapses_at.map(|end| asked + (end - asked) / 2);
        let renew_at = half_way.map(|at| at.max(Instant::now() + SOONEST_RENEWAL));
        Self { login, renew_at, lapses_at }
    }

    pub(super) fn login(&self) -> &Login {
        &self.login
    }

    pub(super) fn expires(&self) -> bool {
        self.lapses_at.is_some()
    }
}

pub(super) struct Tokens {
    provider: Provider,
    connect_timeout: Duration,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// The latest that the function gave.
    token: Option<Arc<Token>>,
    /// Why the latest call failed.
    failure: Option<String>,
    /// Whether a server has turned `token` down.
    refused: bool,
    /// Why an open connection could not log in again, until another token is accepted.
    renewal_failure: Option<String>,
    calls: u64,
    /// Until then, new connections share the latest answer.
    shared_until: Option<Instant>,
    /// Whether a new connection waits for a call.
    wanted: bool,
}

impl State {
    fn is_latest(&self, token: &Arc<Token>) -> bool {
        self.token.as_ref().is_some_and(|latest| Arc::ptr_eq(latest, token))
    }

    /// The latest token, unless it is known not to work.
    fn usable(&self) -> Option<Arc<Token>> {
        let lapsed = |token: &Token| token.lapses_at.is_some_and(|end| end <= Instant::now());
        self.token.clone().filter(|token| !lapsed(token) && !self.refused)
    }

    fn next_call(&self, last_call: Instant) -> Option<Instant> {
        if self.wanted {
            Some(last_call)
        } else if self.failure.is_some() || self.refused {
            Some(last_call + PAUSE)
        } else {
            self.token.as_ref()?.renew_at
        }
    }
}

impl Tokens {
    pub(super) fn new(provider: Provider, connect_timeout: Duration) -> Self {
        Self { provider, connect_timeout, state: watch::Sender::default() }
    }

    /// Calls the function whenever that is due.
    pub(super) async fn run(&self) -> Infallible {
        let (mut changes, mut last_call) = (self.state.subscribe(), Instant::now());
        loop {
            let due = changes.borrow_and_update().next_call(last_call);
            tokio::select! {
                biased;
                () = wait_until(due) => {}
                _ = changes.changed() => continue,
            }
            let answer = self.call().await;
            last_call = Instant::now();
            if let (Err(why), None) = (&answer, self.problem()) {
                tracing::warn!("{why}");
            }
            self.state.send_modify(|state| {
                state.refused &= answer.is_err();
                state.failure = answer.map(|token| state.token = Some(Arc::new(token))).err();
                state.calls += 1;
                (state.shared_until, state.wanted) = (Some(last_call + PAUSE), false);
            });
        }
    }

    async fn call(&self) -> Result<Token, String> {
        let (asked, limit) = (Instant::now(), CALL_TIMEOUT.max(self.connect_timeout));
        let call = async { (self.provider)().await.map_err(|error| self.describe(&*error)) };
        let why = match timeout(limit, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(Ok(provided))) => return Ok(Token::new(provided, asked)),
            Ok(Ok(Err(error))) => format!("failed: {error}"),
            Ok(Err(_)) => "panicked".into(),
            Err(_) => format!("gave no answer within {limit:?}"),
        };
        Err(format!("the `credentials` function {why}"))
    }

    /// The error with its sources, which is where an SDK puts the cause.
    fn describe(&self, error: &(dyn Error + 'static)) -> String {
        let chain = std::iter::successors(Some(error), |&error| error.source()).take(8);
        let mut text = Vec::from_iter(chain.map(ToString::to_string)).join(": ");
        if let Some(token) = &self.state.borrow().token {
            text = token.login.redact(&text);
        }
        text.chars().take(MAX_ERROR_CHARS).collect()
    }

    /// Asks the function, unless it has just answered or is failing. If it fails or is slow, the
    /// last token stands in for as long as that is good.
    pub(super) async fn for_new_connection(&self) -> Result<Arc<Token>, Failure> {
        let mut awaited = None;
        self.state.send_if_modified(|state| {
            if state.failure.is_none() && state.shared_until.is_none_or(|it| it <= Instant::now()) {
                (state.wanted, awaited) = (true, Some(state.calls + 1));
            }
            awaited.is_some()
        });
        if let Some(call) = awaited {
            let answer = || self.wait_for(move |state| (state.calls >= call).then_some(()));
            if timeout(self.connect_timeout, answer()).await.is_err() {
                let usable = self.state.borrow().usable();
                match usable {
                    Some(token) => return Ok(token),
                    None => answer().await,
                }
            }
        }
        let state = self.state.borrow();
        match &state.failure {
            Some(why) => state.usable().ok_or_else(|| Failure::Lost(why.clone())),
            None => state.token.clone().ok_or(Failure::NotSent),
        }
    }

    /// Sends `AUTH` with a newer token each time that the connection's own is due for renewal. A
    /// refused `AUTH` leaves the connection logged in as it was.
    pub(super) async fn keep_logged_in<F: Future<Output = Result<Value, Failure>>>(
        &self,
        mut token: Arc<Token>,
        send: impl Fn(Request) -> F,
    ) -> Infallible {
        let mut due = token.renew_at;
        loop {
            wait_until(due).await;
            let newer = |state: &State| state.token.clone().filter(|_| !state.is_latest(&token));
            token = self.wait_for(newer).await;
            match send(token.login.auth()).await {
                Ok(_) => {
                    self.note_accepted(&token);
                    due = token.renew_at;
                }
                Err(failure @ Failure::Server(_)) => {
                    let why = token.login.explain(failure);
                    let why = format!("Redis refused the renewed `credentials`: {why}");
                    if self.problem().is_none() {
                        tracing::warn!("{why}");
                    }
                    self.state.send_modify(|state| state.renewal_failure = Some(why));
                    self.note_refused(&token);
                }
                Err(_) => {}
            }
        }
    }

    pub(super) fn note_accepted(&self, token: &Arc<Token>) {
        self.state.send_modify(|state| {
            // One node of a cluster may accept the token that another has just refused.
            if !(state.refused && state.is_latest(token)) {
                state.renewal_failure = None;
            }
        });
    }

    pub(super) fn note_refused(&self, token: &Arc<Token>) {
        self.state.send_modify(|state| state.refused |= state.is_latest(token));
    }

    /// The server may have hung up because the password has changed, so the next connection asks.
    pub(super) fn note_lost_connection(&self) {
        self.state.send_modify(|state| state.shared_until = None);
    }

    /// Why open connections cannot renew their token, if they cannot.
    pub(super) fn problem(&self) -> Option<String> {
        let state = self.state.borrow();
        state.failure.clone().or_else(|| state.renewal_failure.clone())
    }

    async fn wait_for<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(found) = find(&changes.borrow_and_update()) {
                return found;
            }
            let _ = changes.changed().await;
        }
    }
}

async fn wait_until(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}
