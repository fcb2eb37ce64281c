//! The spans that begin seawall's part of a trace. Keys are in them only with `trace_keys`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use seawall_invalidation::{Change, Extent, Scope};
use tracing::field::Empty;
use tracing::{Span, info_span};

/// A span names this many keys of a batch, at most.
const MAX_KEYS: usize = 16;

pub(crate) struct Spans {
    trace_keys: AtomicBool,
}

impl Spans {
    pub(crate) fn new(trace_keys: bool) -> Self {
        Self { trace_keys: trace_keys.into() }
    }

    pub(crate) fn set_trace_keys(&self, on: bool) {
        self.trace_keys.store(on, Relaxed);
    }

    /// A count as a span's field. tracing-opentelemetry exports an unsigned number as text.
    pub(crate) fn count(count: usize) -> i64 {
        count.try_into().unwrap_or(i64::MAX)
    }

    /// A caller's trace shows the work that it waits for, and only links to the work that it sets
    /// off.
    pub(crate) fn flight<'a>(
        &self,
        keyspace: &str,
        awaited: bool,
        ids: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Span {
        let keys = Self::count(ids.len());
        let span = if awaited {
            info_span!("seawall.read", keyspace, keys, key = Empty)
        } else {
            let span = info_span!(parent: None, "seawall.refresh", keyspace, keys, key = Empty);
            span.follows_from(Span::current());
            span
        };
        self.with_keys(span, ids)
    }

    /// Whether it is the span of a flight that a caller waits for.
    pub(crate) fn is_read(flight: &Span) -> bool {
        flight.metadata().is_some_and(|it| it.name() == "seawall.read")
    }

    /// For a read that waits for another read's flight.
    pub(crate) fn wait(&self, keyspace: &str, id: &[u8]) -> Span {
        self.with_keys(info_span!("seawall.wait", keyspace, key = Empty), [id].into_iter())
    }

    /// The span names a keyspace only if the write has no other.
    pub(crate) fn write(&self, changes: &[Change]) -> Span {
        let keyspace = match changes {
            [Change { scope: Scope::Keyspace(name), .. }] => Some(&**name),
            _ => None,
        };
        let names = changes.iter().flat_map(|change| match &change.extent {
            Extent::Named(names) => &names[..],
            Extent::All(_) => &[],
        });
        let keys = Self::count(names.clone().count());
        let span = info_span!("seawall.write", keyspace, keys, key = Empty);
        self.with_keys(span, names.map(|name| name.as_bytes()))
    }

    /// A key for a log line.
    pub(crate) fn key_if_traced<'a>(&self, id: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(id).ok().filter(|_| self.trace_keys.load(Relaxed))
    }

    fn with_keys<'a>(&self, span: Span, ids: impl Iterator<Item = &'a [u8]>) -> Span {
        if self.trace_keys.load(Relaxed) && !span.is_disabled() {
            let keys: Vec<_> = ids.take(MAX_KEYS).map(String::from_utf8_lossy).collect();
            span.record("key", keys.join(" "));
        }
        span
    }
}
