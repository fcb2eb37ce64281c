use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use seawall_resilience::Refusal;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a call failed. Every waiter of a failed load gets a clone of the same error.
///
/// seawall puts no key, value or password in its errors. A loader's error is passed on as it is,
/// as the [`source`](StdError::source).
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: Cow<'static, str>,
    source: Option<BoxError>,
    /// The error of the loader's own read, if that is what it failed with.
    nested: Option<Error>,
}

/// What kind of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is wrong or missing. The message names it.
    Config,
    /// Redis refused the credentials, the certificate or a command that seawall needs.
    RedisRefused,
    /// Redis could not be reached by a call that needs it. No read fails this way, and of the writes
    /// only the beginning of an intent under [`Strict`](crate::Consistency::Strict).
    RedisUnavailable,
    /// The key or the tag is too long, or `validate` refused it.
    InvalidKey,
    /// The value given to `set` could not be encoded. The key was invalidated all the same.
    Encode,
    /// The loader failed.
    Origin,
    /// The loader returned an error that `is_origin_failure` does not count as a failure.
    Rejected,
    /// The loader ran past `load_timeout`.
    LoadTimeout,
    /// The loader, or another function of the keyspace, panicked.
    Panicked,
    /// A loader asked for a key that it is loading itself.
    Recursive,
    /// Another instance was still at the same work when the wait ran out.
    Busy,
    /// The origin guard had no permit in time.
    Overloaded,
    /// Too many reads are waiting already.
    QueueFull,
    /// The load would exceed `load_rate`.
    RateLimited,
    /// The origin's circuit breaker is open.
    BreakerOpen,
    /// The load would exceed this caller's `caller_rate`.
    CallerLimited,
    /// The client was shut down, or the tokio runtime that built it is not running any more.
    Closed,
}

impl Error {
    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the read was turned away to spare the origin, or ran out of time while it waited for
    /// its turn. The same read may well succeed a little later, so a service would answer 503 or 429.
    pub fn is_overload(&self) -> bool {
        use ErrorKind::{BreakerOpen, Busy, CallerLimited, Overloaded, QueueFull, RateLimited};
        matches!(
            self.root_kind(),
            Busy | Overloaded | QueueFull | RateLimited | BreakerOpen | CallerLimited
        )
    }

    /// The loader's own error, if this is one and it has the type `E`. If the loader passed on the
    /// error of a read that it made through the cache, that read's loader's error is found too.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.source.as_ref()?.downcast_ref().or_else(|| self.0.nested.as_ref()?.downcast_ref())
    }

    /// An error of any kind, for testing the code that handles it.
    #[cfg(feature = "test-util")]
    pub fn for_test(kind: ErrorKind) -> Self {
        Self::new(kind, format!("a test error of kind {kind:?}"))
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), source: None, nested: None }))
    }

    pub(crate) fn caused(kind: ErrorKind, message: &'static str, source: BoxError) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), source: Some(source), nested: None }))
    }

    /// A loader's error, which comes from the error `nested` of one of its reads, if any.
    pub(crate) fn of_loader(is_failure: bool, source: BoxError, nested: Option<Self>) -> Self {
        let excused = |it: &Self| matches!(it.kind(), ErrorKind::Rejected | ErrorKind::InvalidKey);
        let (kind, message) = match is_failure && !nested.as_ref().is_some_and(excused) {
            true => (ErrorKind::Origin, "the loader failed"),
            false => (ErrorKind::Rejected, "the loader rejected the key"),
        };
        Self(Arc::new(Inner { kind, message: message.into(), source: Some(source), nested }))
    }

    /// The kind of the innermost read's error.
    pub(crate) fn root_kind(&self) -> ErrorKind {
        self.0.nested.as_ref().map_or(self.kind(), Self::root_kind)
    }

    pub(crate) fn setting(name: &str, problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, format!("`{name}` {problem}"))
    }

    pub(crate) fn fixed_setting(name: &str) -> Self {
        Self::setting(name, "cannot change while the client runs")
    }

    /// Says which keyspace or guard it is about.
    pub(crate) fn within(self, kind: &str, name: &str) -> Self {
        Self::new(self.kind(), format!("{kind} `{name}`: {self}"))
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client was shut down")
    }

    pub(crate) fn load_timed_out() -> Self {
        Self::new(ErrorKind::LoadTimeout, "the loader ran past `load_timeout`")
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        let (kind, message) = match refusal {
            Refusal::QueueFull => (ErrorKind::QueueFull, "too many reads are waiting for a load"),
            Refusal::NoPermitInTime => {
                (ErrorKind::Overloaded, "the origin guard had no permit in time")
            }
            Refusal::RateLimited => (ErrorKind::RateLimited, "the load would exceed `load_rate`"),
            Refusal::BreakerOpen => {
                (ErrorKind::BreakerOpen, "the origin's circuit breaker is open")
            }
        };
        Self::new(kind, message)
    }

    /// Whether the origin failed or was spared, so that a stale value or a fallback may stand in.
    pub(crate) fn allows_backup(&self) -> bool {
        use ErrorKind::{Closed, Config, InvalidKey, Recursive, Rejected};
        !matches!(self.kind(), Config | InvalidKey | Rejected | Recursive | Closed)
    }
}

/// Fails, naming the setting, unless the condition holds.
pub(crate) fn require(holds: bool, setting: &str, problem: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::setting(setting, problem)) }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Error");
        debug.field("kind", &self.0.kind).field("message", &self.0.message);
        if let Some(source) = &self.0.source {
            debug.field("source", source);
        }
        debug.finish()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
