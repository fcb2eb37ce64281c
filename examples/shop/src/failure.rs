//! Why a request fails, and the status that says so.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use seawall::ErrorKind;

pub(crate) enum Failure {
    Invalid(&'static str),
    NotFound,
    Taken,
    /// The cause goes to the log, and not to the caller.
    Unavailable(anyhow::Error),
}

/// No error becomes a 404: only `Ok(None)` means that there is no such row.
impl From<seawall::Error> for Failure {
    fn from(error: seawall::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidKey => Self::Invalid("no row can have this key"),
            _ => Self::Unavailable(error.into()),
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let answer = match self {
            Self::Invalid(problem) => (StatusCode::BAD_REQUEST, problem),
            Self::NotFound => (StatusCode::NOT_FOUND, "not found"),
            Self::Taken => (StatusCode::CONFLICT, "the login is taken"),
            Self::Unavailable(cause) => {
                tracing::warn!("answering 503: {cause:#}");
                (StatusCode::SERVICE_UNAVAILABLE, "try again later")
            }
        };
        answer.into_response()
    }
}
