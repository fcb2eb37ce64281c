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
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;
use tracing::{Instrument, Span};

use self::Abandoned::CallerGone;
use super::functions::ScopedCaller;
use super::origin::LoadChain;
use super::{Context, OwnLoader};
use crate::error::BoxError;
use crate::{Error, Lookup, ThreadSafe};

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

/// The flight's request to run the loader.
struct Call<V> {
    chain: Arc<LoadChain>,
    span: Span,
    result: oneshot::Sender<Result<Option<V>, BoxError>>,
}

/// The caller's end.
pub(crate) struct ScopedLoad<V> {
    call: oneshot::Receiver<Call<V>>,
    caller: Arc<ScopedCaller>,
    _tell_when_gone: DropGuard,
}

impl<V: ThreadSafe> ScopedLoad<V> {
    /// Also returns the stand-in.
    pub(crate) fn new() -> (Self, OwnLoader<V>) {
        let ((ask, call), caller) = (oneshot::channel(), Arc::<ScopedCaller>::default());
        let stand_in = OwnLoader::new(async move || {
            let ((result, loaded), chain) =
                (oneshot::channel(), LoadChain::current().ok_or(CallerGone)?);
            ask.send(Call { chain, span: Span::current(), result }).map_err(|_| CallerGone)?;
            loaded.await.map_err(|_| CallerGone)?
        });
        let (stand_in, gone) = (stand_in.scoped(Arc::clone(&caller)), caller.gone.clone());
        (Self { call, caller, _tell_when_gone: gone.drop_guard() }, stand_in)
    }

    /// Waits for the read, and runs the loader if the flight asks for it.
    pub(crate) async fn serve<K, F, E>(
        self,
        context: &Context<K, V>,
        read: impl Future<Output = Result<Lookup<V>, Error>>,
        loader: impl FnOnce() -> F,
    ) -> Result<Lookup<V>, Error>
    where
        F: Future<Output = Result<Option<V>, E>>,
        E: Into<BoxError>,
    {
        let (mut read, mut load) = (pin!(read), pin!(load_when_asked(self.call, loader)));
        tokio::select! {
            biased;
            answer = &mut read => {
                // The loader cannot outlive this call, so the read that starts a refresh waits for it.
                if self.caller.refreshes.load(SeqCst) {
                    let _ = context.env.runtime().watch(load).await;
                }
                answer
            }
            () = &mut load => read.await,
        }
    }
}

/// Returns when the loader is done, has timed out or is not needed.
async fn load_when_asked<V, F, E>(call: oneshot::Receiver<Call<V>>, loader: impl FnOnce() -> F)
where
    F: Future<Output = Result<Option<V>, E>>,
    E: Into<BoxError>,
{
    let Ok(Call { chain, span, mut result }) = call.await else { return };
    let loading = pin!(async { loader().await.map_err(Into::into) });
    let loading = chain.scope(loading).instrument(span);
    let loaded = tokio::select! {
        biased;
        () = result.closed() => return,
        loaded = AssertUnwindSafe(loading).catch_unwind() => loaded,
    };
    let _ = result.send(loaded.unwrap_or_else(|_| Err(Abandoned::Panicked.into())));
}
