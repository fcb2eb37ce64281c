use std::fmt;

use pgwire_replication::PgWireError;

/// Why a follower cannot start. Its message names the cause, and the remedy where there is one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What kind of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The rules or the database's URL cannot be read.
    Config,
    /// The database is not set up for these rules.
    Setup,
    /// The database cannot be reached, or refused something.
    Database,
    /// The client has no Redis, cannot reach it, or was shut down.
    Cache,
}

impl Error {
    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Config, message: message.into() }
    }

    pub(crate) fn setup(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Setup, message: message.into() }
    }

    pub(crate) fn database(cause: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Database, message: format!("PostgreSQL: {cause}") }
    }

    /// Whether PostgreSQL answered with this SQLSTATE. The driver gives it only as text.
    pub(crate) fn has_code(&self, code: &str) -> bool {
        self.kind == ErrorKind::Database && self.message.ends_with(&format!("(SQLSTATE {code})"))
    }
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        match error {
            PgWireError::Server(message) => Self::database(message),
            error => Self::database(error),
        }
    }
}

impl From<seawall::Error> for Error {
    fn from(error: seawall::Error) -> Self {
        Self { kind: ErrorKind::Cache, message: error.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
