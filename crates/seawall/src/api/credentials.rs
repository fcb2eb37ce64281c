use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Provided, Provider};

use crate::error::BoxError;

/// A Redis user and its password or token, from the function given to
/// [`ClientBuilder::credentials`](crate::ClientBuilder::credentials). `Debug` hides the password.
#[derive(Clone)]
#[must_use]
pub struct Credentials(Provided);

impl Credentials {
    /// An empty `username` means Redis's default user.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Provided { username: username.into(), password: password.into(), expires_in: None })
    }

    /// How much longer the server honours the password. Open connections then log in again, with
    /// a new one, when half of this time has passed. Without it they never do.
    pub fn expires_in(mut self, time_left: Duration) -> Self {
        self.0.expires_in = Some(time_left);
        self
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("username", &self.0.username)
            .field("expires_in", &self.0.expires_in)
            .finish_non_exhaustive()
    }
}

pub(super) fn provider<F, E>(function: impl Fn() -> F + Send + Sync + 'static) -> Provider
where
    F: Future<Output = Result<Credentials, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Arc::new(move || {
        let answer = function();
        Box::pin(async { answer.await.map(|credentials| credentials.0).map_err(Into::into) })
    })
}
