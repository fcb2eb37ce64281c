//! `get_scoped`: a loader that borrows from its caller, and so must run in the caller's task.
//!
//! The flight gets a stand-in, and calls it like any loader: after the lease and the permit, and
//! under `load_timeout`. The stand-in asks the caller to run the real one, and waits for the result.

use std::error::Error as StdError;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use seawall_l1::AnyValue;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tracing::{Instrument, Span};

use self::Abandoned::CallerGone;
use super::functions::{OwnLoader, ScopedCaller};
use super::nested::Nesting;
use crate::Error;
use crate::answer::Answer;
use crate::error::BoxError;

/// The stand-in's error when it has no result. One of the flight's waiters then leads the next.
#[derive(Debug)]
pub(super) enum Abandoned {
    CallerGone,
    Panicked,
}

impl fmt::Display for Abandoned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the caller of `get_scoped` did not finish its load")
    }
}

impl StdError for Abandoned {}

/// Stands in for a loader's error that its own caller keeps, with what the flight needs to know of that.
#[derive(Debug)]
pub(crate) struct KeptError {
    text: String,
    pub(super) is_failure: bool,
    /// The error of the loader's own read, if that is what it failed with.
    pub(super) nested: Option<Error>,
}

impl KeptError {
    /// To be called in the loader.
    #[cfg(feature = "derive")]
    pub(crate) fn new(error: &(dyn StdError + 'static), is_failure: bool) -> Self {
        let nested = Nesting::current().and_then(|it| it.chain().read_behind(error));
        Self { text: error.to_string(), is_failure, nested }
    }
}

impl fmt::Display for KeptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for KeptError {}

/// The flight's request to run the loader.
struct Call {
    nesting: Nesting,
    span: Span,
    result: oneshot::Sender<Result<Option<AnyValue>, BoxError>>,
}

/// The caller's end.
pub(crate) struct ScopedLoad {
    call: oneshot::Receiver<Call>,
    caller: Arc<ScopedCaller>,
    _tell_when_gone: DropGuard,
}

impl ScopedLoad {
    /// Also returns the stand-in.
    pub(crate) fn new() -> (Self, OwnLoader) {
        let ((ask, call), caller) = (oneshot::channel(), Arc::<ScopedCaller>::default());
        let stand_in = OwnLoader::new(Box::pin(async move {
            let ((result, loaded), nesting) =
                (oneshot::channel(), Nesting::current().ok_or(CallerGone)?);
            ask.send(Call { nesting, span: Span::current(), result }).map_err(|_| CallerGone)?;
            loaded.await.map_err(|_| CallerGone)?
        }));
        let (stand_in, gone) = (stand_in.scoped(Arc::clone(&caller)), caller.gone.clone());
        (Self { call, caller, _tell_when_gone: gone.drop_guard() }, stand_in)
    }

    /// Waits for the read, and polls `loading` if the flight asks for the load.
    pub(crate) async fn serve(
        self,
        mut read: BoxFuture<'_, Result<Answer, Error>>,
        loading: impl Future<Output = Result<Option<AnyValue>, BoxError>>,
    ) -> Result<Answer, Error> {
        let mut load = pin!(load_when_asked(self.call, loading));
        tokio::select! {
            biased;
            answer = &mut read => {
                // The loader cannot outlive this call, so the read that starts a refresh waits for it.
                if self.caller.refreshes.load(SeqCst) {
                    load.await;
                }
                answer
            }
            () = &mut load => read.await,
        }
    }
}

/// Returns when the loader is done, has timed out or is not needed.
async fn load_when_asked(
    call: oneshot::Receiver<Call>,
    loading: impl Future<Output = Result<Option<AnyValue>, BoxError>>,
) {
    let Ok(Call { nesting, span, mut result }) = call.await else { return };
    let loading = pin!(loading);
    let loading = nesting.scope(loading).instrument(span);
    let loaded = tokio::select! {
        biased;
        () = result.closed() => return,
        loaded = AssertUnwindSafe(loading).catch_unwind() => loaded,
    };
    let _ = result.send(loaded.unwrap_or_else(|_| Err(Abandoned::Panicked.into())));
}
