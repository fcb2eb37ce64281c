//! A client for arbitrary commands, independent of the client under test.

use std::path::Path;
use std::{fmt, io};

use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::wait::PATIENCE;

/// The name and password of the harness's own ACL user, which every server has.
pub(crate) const ADMIN: &str = "harness";

/// Builds a command from words of mixed types (`&str`, `String`, byte slices).
///
/// ```
/// let command = seawall_tests::words!["SET", format!("user:{}", 7), b"\xff\x00"];
/// assert_eq!(command[2], [255, 0]);
/// ```
#[macro_export]
macro_rules! words {
    ($($word:expr),+ $(,)?) => {
        [$(::std::convert::AsRef::<[u8]>::as_ref(&$word).to_vec()),+]
    };
}

/// A server's answer. Each accessor panics on a reply of another shape.
#[derive(Clone, PartialEq, Eq)]
pub enum Reply {
    /// No value.
    Nil,
    /// An integer.
    Integer(i64),
    /// A status, such as `OK`, or a binary string.
    Bytes(Vec<u8>),
    /// A list.
    Array(Vec<Reply>),
    /// An error, such as `NOPERM ..`.
    Error(String),
}

impl Reply {
    /// Whether there is no value.
    pub fn is_nil(&self) -> bool {
        *self == Self::Nil
    }

    /// The integer.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(integer) = self else { panic!("not an integer: {self:?}") };
        *integer
    }

    /// The string, byte for byte.
    #[track_caller]
    pub fn bytes(&self) -> Vec<u8> {
        let Self::Bytes(bytes) = self else { panic!("not a string: {self:?}") };
        bytes.clone()
    }

    /// The string, with anything that is not UTF-8 replaced.
    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    /// The items of the list.
    #[track_caller]
    pub fn array(&self) -> Vec<Reply> {
        let Self::Array(items) = self else { panic!("not a list: {self:?}") };
        items.clone()
    }

    fn from_frame(frame: OwnedFrame) -> Self {
        match frame {
            OwnedFrame::Null => Self::Nil,
            OwnedFrame::Integer(integer) => Self::Integer(integer),
            OwnedFrame::SimpleString(bytes) | OwnedFrame::BulkString(bytes) => Self::Bytes(bytes),
            OwnedFrame::Array(items) => {
                Self::Array(items.into_iter().map(Self::from_frame).collect())
            }
            OwnedFrame::Error(message) => Self::Error(message),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Bytes(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => f.debug_list().entries(items).finish(),
            Self::Error(message) => write!(f, "(error) {message}"),
        }
    }
}

/// One connection with every permission, from [`Server::connect`](crate::Server::connect), for
/// commands that keep state (`SELECT`, `MULTI`, `SUBSCRIBE`) and for long runs of commands.
#[derive(Debug)]
pub struct Admin {
    stream: UnixStream,
    unread: Vec<u8>,
}

impl Admin {
    pub(crate) async fn connect(socket: &Path) -> io::Result<Self> {
        let mut admin = Self { stream: UnixStream::connect(socket).await?, unread: Vec::new() };
        match admin.exchange(encode(["AUTH", ADMIN, ADMIN])).await? {
            Reply::Error(message) => Err(io::Error::other(message)),
            _ => Ok(admin),
        }
    }

    /// Runs a command. An error from the server comes back as [`Reply::Error`].
    pub async fn command(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        self.exchange(encode(words)).await.expect("the server answers")
    }

    /// The next thing that the server sends unasked, such as a published message. Panics after 30 s.
    pub async fn receive(&mut self) -> Reply {
        self.read().await.expect("the server sends something")
    }

    pub(crate) async fn exchange(&mut self, request: Vec<u8>) -> io::Result<Reply> {
        self.stream.write_all(&request).await?;
        self.read().await
    }

    async fn read(&mut self) -> io::Result<Reply> {
        loop {
            if let Some((frame, length)) = decode(&self.unread).map_err(io::Error::other)? {
                self.unread.drain(..length);
                return Ok(Reply::from_frame(frame));
            }
            self.unread.reserve(64 * 1024);
            if timeout(PATIENCE, self.stream.read_buf(&mut self.unread)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

pub(crate) fn encode(words: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    let words: Vec<_> = words.into_iter().collect();
    let mut request = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        request.extend_from_slice(format!("${}\r\n", word.len()).as_bytes());
        request.extend_from_slice(word);
        request.extend_from_slice(b"\r\n");
    }
    request
}
