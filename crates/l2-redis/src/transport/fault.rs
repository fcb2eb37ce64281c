//! What can go wrong, and which of it is an outage.

use std::sync::Arc;
use std::{error, fmt};

/// Why [`Redis::connect`](super::Redis::connect) failed. The text never holds a password.
#[derive(Clone, Debug)]
pub enum ConnectError {
    /// The URL or a setting is wrong.
    Invalid(String),
    /// The server was reached, and waiting will not help: a wrong password, a missing permission,
    /// an untrusted certificate, no such database, or not the kind of server that the URL names.
    Refused(String),
    /// The server is down, and `require_redis` is set.
    Unreachable(String),
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(why) => write!(f, "invalid Redis setting: {why}"),
            Self::Refused(why) => write!(f, "cannot use Redis: {why}"),
            Self::Unreachable(why) => write!(f, "cannot reach Redis: {why}"),
        }
    }
}

impl error::Error for ConnectError {}

/// Why a command has no reply.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It did not run: there is no connection or no room on it, or the server is not serving.
    Unavailable,
    /// No reply came in time. It may have run, or may run yet.
    Timeout,
    /// The connection was lost or the server turned read-only. It may have run.
    Disconnected,
    /// The server's error, without any arguments that it echoed.
    Refused(Arc<str>),
}

impl Fault {
    /// Whether a Cluster has said that the key is on another node.
    pub fn is_redirect(&self) -> bool {
        matches!(self, Self::Refused(reply) if is_redirect(reply))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable => f.write_str("Redis is unavailable"),
            Self::Timeout => f.write_str("Redis did not answer in time"),
            Self::Disconnected => f.write_str("the connection to Redis was lost"),
            Self::Refused(why) => write!(f, "Redis refused the command: {why}"),
        }
    }
}

impl error::Error for Fault {}

/// How one exchange with one server failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The request certainly did not leave this process.
    NotSent,
    /// No answer came in time.
    Timeout,
    /// The connection could not be opened, or has ended, for this reason.
    Lost(String),
    /// The TLS handshake was rejected by either side, or only one side speaks TLS.
    Tls(String),
    /// An error reply, which begins with its code: `MOVED 7 host:6379`, `NOSCRIPT …`.
    Server(String),
}

impl Failure {
    pub(super) fn server(reply: &str) -> Self {
        let kept = reply.split_once(", with args").map_or(reply, |(kept, _)| kept);
        Self::Server(kept.to_owned())
    }

    /// The first word of an error reply.
    pub(super) fn code(&self) -> Option<&str> {
        match self {
            Self::Server(reply) => reply.split(' ').next(),
            _ => None,
        }
    }

    /// The code of an error reply. One that begins with anything else would make labels without bound.
    pub fn status_code(&self) -> Option<&str> {
        let is_code = |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase());
        self.code().map(|word| if is_code(word) { word } else { "_OTHER" })
    }

    /// What OpenTelemetry calls `error.type`.
    pub fn error_type(&self) -> &str {
        match self {
            Self::NotSent => "unavailable",
            Self::Timeout => "timeout",
            Self::Lost(_) | Self::Tls(_) => "disconnected",
            Self::Server(_) => self.status_code().unwrap_or_default(),
        }
    }

    /// Whether the server has turned the user or the password down.
    pub(super) fn refuses_login(&self) -> bool {
        matches!(self.code(), Some("WRONGPASS" | "NOAUTH"))
            || matches!(self, Self::Server(reply) if reply.starts_with("ERR invalid password"))
    }

    pub(super) fn is_redirect(&self) -> bool {
        matches!(self, Self::Server(reply) if is_redirect(reply))
    }

    /// Whether the server takes no writes for now, although it answers reads.
    pub(super) fn refuses_writes(&self) -> bool {
        matches!(self.code(), Some("MISCONF" | "NOREPLICAS"))
    }

    /// Whether the server has answered that it cannot act as a primary for now.
    pub(super) fn is_out_of_service(&self) -> bool {
        matches!(self.code(), Some("LOADING" | "BUSY" | "MASTERDOWN" | "READONLY" | "CLUSTERDOWN"))
    }

    /// Whether waiting will not help a connection that meets this while it is set up.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::Tls(_) => true,
            Self::Server(reply) => {
                let passing =
                    reply.starts_with("MISCONF") || reply.starts_with("ERR max number of clients");
                !passing && !self.is_out_of_service()
            }
            Self::NotSent | Self::Timeout | Self::Lost(_) => false,
        }
    }

    pub(super) fn at(self, address: &impl fmt::Display) -> ConnectError {
        let why = format!("{address}: {self}");
        if self.is_refusal() { ConnectError::Refused(why) } else { ConnectError::Unreachable(why) }
    }
}

fn is_redirect(reply: &str) -> bool {
    reply.starts_with("MOVED ") || reply.starts_with("ASK ")
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent => f.write_str("not connected"),
            Self::Timeout => f.write_str("no answer in time"),
            Self::Tls(why) => write!(f, "TLS: {why}"),
            Self::Lost(why) | Self::Server(why) => f.write_str(why),
        }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        match (&failure, failure.code()) {
            (Failure::Timeout, _) => Self::Timeout,
            (Failure::Lost(_) | Failure::Tls(_), _) | (_, Some("READONLY")) => Self::Disconnected,
            (Failure::NotSent, _) | (_, Some("TRYAGAIN")) => Self::Unavailable,
            _ if failure.is_out_of_service() => Self::Unavailable,
            _ => Self::Refused(failure.to_string().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outages_are_not_refusals() {
        for reply in ["LOADING x", "BUSY x", "CLUSTERDOWN x", "TRYAGAIN x", "MASTERDOWN x"] {
            assert!(matches!(Failure::server(reply).into(), Fault::Unavailable), "{reply}");
        }
        assert!(matches!(Failure::server("READONLY x").into(), Fault::Disconnected));
        assert!(matches!(Failure::server("BUSYKEY x").into(), Fault::Refused(_)));
        assert!(!Failure::server("ERR max number of clients reached").is_refusal());
        assert!(Failure::server("WRONGPASS x").is_refusal());
    }

    #[test]
    fn echoed_arguments_are_cut_off() {
        let failure = Failure::server("ERR unknown command 'AUTH', with args beginning with: 's'");
        assert_eq!(failure.to_string(), "ERR unknown command 'AUTH'");
    }
}
