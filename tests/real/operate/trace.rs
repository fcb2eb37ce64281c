//! A subscriber that keeps the spans and logs of one test's thread, at every level, with those that
//! dependencies write through `log`.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    pub(crate) spans: Vec<Span>,
    pub(crate) logs: Vec<(Level, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Span {
    id: Id,
    /// The names from the root down, such as `request/seawall.read/redis`.
    pub(crate) path: String,
    pub(crate) level: Level,
    pub(crate) fields: String,
    /// The path of the span that it links to.
    pub(crate) follows: Option<String>,
    pub(crate) closed: bool,
}

impl Trace {
    pub(crate) fn at(&self, path: &str) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.path == path).collect()
    }

    fn open(&mut self, id: &Id) -> Option<&mut Span> {
        self.spans.iter_mut().rfind(|span| span.id == *id)
    }
}

pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing_subscriber::registry().with(Recording).init());
}

/// Starts afresh on this thread, where a test's runtime runs all its tasks.
pub(crate) fn start() {
    install();
    TRACE.set(Some(Trace::default()));
}

pub(crate) fn so_far() -> Trace {
    TRACE.with_borrow(Clone::clone).expect("the trace was started")
}

fn edit(change: impl FnOnce(&mut Trace) -> Option<()>) {
    TRACE.with_borrow_mut(|trace| trace.as_mut().and_then(change));
}

/// Keeps a number a number only if it is signed, as tracing-opentelemetry does.
struct Fields<'a>(&'a mut String);

impl Visit for Fields<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        write!(self.0, "{field}={value:?} ").unwrap();
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.record_debug(field, &value.to_string());
    }
}

struct Recording;

impl<S: Subscriber> Layer<S> for Recording {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, _: &Metadata<'_>, _: Context<'_, S>) -> bool {
        TRACE.try_with(|trace| trace.borrow().is_some()).unwrap_or(false)
    }

    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let current = context.current_span().id().cloned().filter(|_| span.is_contextual());
        let (name, level) = (span.metadata().name(), *span.metadata().level());
        let mut fields = String::new();
        span.record(&mut Fields(&mut fields));
        edit(|trace| {
            let parent = span.parent().or(current.as_ref()).and_then(|id| trace.open(id));
            let path = parent.map_or(name.into(), |parent| format!("{}/{name}", parent.path));
            let id = id.clone();
            trace.spans.push(Span { id, path, level, fields, follows: None, closed: false });
            None
        });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        edit(|trace| trace.open(id).map(|span| values.record(&mut Fields(&mut span.fields))));
    }

    fn on_follows_from(&self, id: &Id, cause: &Id, _: Context<'_, S>) {
        edit(|trace| {
            let cause = trace.open(cause)?.path.clone();
            trace.open(id).map(|span| span.follows = Some(cause))
        });
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        edit(|trace| trace.open(&id).map(|span| span.closed = true));
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut Fields(&mut text));
        edit(|trace| {
            trace.logs.push((*event.metadata().level(), text));
            None
        });
    }
}
