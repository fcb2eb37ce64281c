//! A command: what to send, and where it waits for its connection.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::in_flight::{Queue, weight};
use super::server::Server;
use super::{EntrySizes, Failure, ReadOptions, Reply, Request};

/// How a script begins that Redis knows not to write, and so runs during a write pause.
const NO_WRITES: &str = "#!lua flags=no-writes\n";

/// fred writes each pipeline of scripts to the socket by itself, so they are not sent one by one.
const SHORT_PART: usize = 4;

/// A Lua script.
pub struct Script {
    source: &'static str,
    sha1: OnceLock<String>,
}

impl Script {
    /// Wraps the script's text.
    pub const fn new(source: &'static str) -> Script {
        Script { source, sha1: OnceLock::new() }
    }

    /// The script's text.
    pub fn source(&self) -> &'static str {
        self.source
    }

    fn sha1(&self) -> &str {
        self.sha1.get_or_init(|| sha1_smol::Sha1::from(self.source).digest().to_string())
    }
}

/// A command, routed by its first key.
#[derive(Clone)]
pub struct Command {
    pub(super) name: &'static str,
    script: Option<&'static Script>,
    key_count: usize,
    /// The keys, then the other arguments.
    args: SmallVec<[Bytes; 1]>,
    queue: Queue,
    deadline: Option<Instant>,
    /// For a `GET`, the sizes of entries like its own.
    sizes: Option<Arc<EntrySizes>>,
    in_short_parts: bool,
    with_time: bool,
}

/// Where commands go, and how long they may wait to be sent.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) read_only: bool,
    /// Its reply decides what a read is served.
    pub(super) vouches: bool,
    pub(super) queue: Queue,
    pub(super) deadline: Option<Instant>,
}

impl Command {
    /// `NAME key`.
    pub fn new(name: &'static str, key: Bytes) -> Self {
        Self { key_count: 1, ..Self::with_args(name, smallvec![key]) }
    }

    /// `GET key`.
    pub(crate) fn get(key: Bytes, options: &ReadOptions) -> Self {
        Self { sizes: Some(options.sizes.clone()), ..Self::new("GET", key) }.until(options.deadline)
    }

    /// `EVALSHA`, then `EVAL` if the server lacks the script. The keys must share a slot.
    pub fn script(script: &'static Script, keys: Vec<Bytes>) -> Self {
        Self { script: Some(script), key_count: keys.len(), ..Self::keyless("EVALSHA", keys) }
    }

    /// Appends an argument.
    #[must_use]
    pub fn arg(mut self, arg: impl Into<Bytes>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Appends a number.
    #[must_use]
    pub fn int(self, arg: u64) -> Self {
        self.arg(arg.to_string())
    }

    /// Appends keys or tags as arguments.
    pub(crate) fn names(self, names: &[impl AsRef<str>]) -> Self {
        let copy = |name: &str| Bytes::copy_from_slice(name.as_bytes());
        names.iter().fold(self, |command, name| command.arg(copy(name.as_ref())))
    }

    /// Ends the wait for room on the connection at `deadline`, but not within one command timeout.
    /// Without one, a command waits for as long as the server answers those ahead of it.
    #[must_use]
    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    /// Gives a script, as its last argument, what the server's clock is thought to show when it is sent.
    pub(crate) fn with_time(self) -> Self {
        Self { with_time: true, ..self }
    }

    pub(crate) fn in_queue(self, queue: Queue) -> Self {
        Self { queue, ..self }
    }

    /// Says whether the script may run long or return a large entry, so that a whole pipeline of
    /// them would look like silence.
    pub(crate) fn in_short_parts(self, in_short_parts: bool) -> Self {
        Self { in_short_parts, ..self }
    }

    pub(super) fn keyless(name: &'static str, args: Vec<Bytes>) -> Self {
        Self::with_args(name, args.into())
    }

    fn with_args(name: &'static str, args: SmallVec<[Bytes; 1]>) -> Self {
        Self {
            name,
            script: None,
            key_count: 0,
            args,
            queue: Queue::Bulk,
            deadline: None,
            sizes: None,
            in_short_parts: false,
            with_time: false,
        }
    }

    pub(crate) fn queue(&self) -> Queue {
        self.queue
    }

    pub(super) fn route(&self) -> Route {
        let read_only = match self.script {
            Some(script) => script.source.starts_with(NO_WRITES),
            None => matches!(self.name, "GET" | "GETRANGE" | "HGET" | "HGETALL"),
        };
        let vouches = read_only && (self.script.is_some() || self.name == "GET");
        Route { read_only, vouches, queue: self.queue, deadline: self.deadline }
    }

    /// The room that it takes on its connection.
    pub(crate) fn weight(&self) -> usize {
        match &self.sizes {
            Some(sizes) => sizes.weight(),
            None => weight(self.args.iter().map(Bytes::len).sum()),
        }
    }

    /// How many such commands may be answered as one.
    pub(super) fn longest_part(&self) -> usize {
        match self.name {
            "GET" => self.sizes.as_ref().filter(|it| it.are_small()).map_or(1, |it| it.per_reply()),
            _ if self.queue == Queue::LargeCommits => 1,
            _ if self.in_short_parts => SHORT_PART,
            _ => usize::MAX,
        }
    }

    pub(super) fn owned_key(&self) -> Option<Bytes> {
        self.args.first().cloned()
    }

    /// Whether it is a `GET` that may share an `MGET` with others.
    pub(super) fn reads_small_value(&self) -> bool {
        self.sizes.as_ref().is_some_and(|sizes| sizes.are_small())
    }

    pub(super) fn note_reply(&self, reply: &Result<Reply, Failure>) {
        self.sizes.iter().for_each(|sizes| sizes.note_reply(reply));
    }

    /// The digest of its script.
    pub(super) fn digest(&self) -> Option<&'static str> {
        self.script.map(Script::sha1)
    }

    pub(super) fn key(&self) -> &[u8] {
        self.args[..self.key_count].first().map_or(&[], |key| key)
    }

    pub(super) fn request(&self, with_source: bool, server: &Server) -> Request {
        let Some(script) = self.script else {
            return Request { name: self.name, args: self.args.to_vec() };
        };
        let (name, body) =
            if with_source { ("EVAL", script.source) } else { (self.name, script.sha1()) };
        let head = [Bytes::from(body), Bytes::from(self.key_count.to_string())];
        let time = self.with_time.then(|| server.clock_ms(Instant::now()).to_string().into());
        Request {
            name,
            args: head.into_iter().chain(self.args.iter().cloned()).chain(time).collect(),
        }
    }
}
