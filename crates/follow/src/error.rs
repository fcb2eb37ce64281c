use std::fmt;

/// Why a follower cannot start. Its message names the cause, and the remedy where there is one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    code: Option<String>,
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

    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), code: None }
    }

    #[doc(hidden)]
    pub fn config(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    #[doc(hidden)]
    pub fn setup(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    /// `code` is the server's own, if the error is its answer.
    #[doc(hidden)]
    pub fn database(message: impl fmt::Display, code: Option<String>) -> Self {
        Self { code, ..Self::new(ErrorKind::Database, message) }
    }

    #[doc(hidden)]
    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }
}

impl From<seawall::Error> for Error {
    fn from(error: seawall::Error) -> Self {
        Self::new(ErrorKind::Cache, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
