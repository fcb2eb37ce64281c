//! The span of a call, by OpenTelemetry's conventions for Redis.

use tracing::Span;
use tracing::field::Empty;

use super::context::Context;
use super::node::Node;
use super::{Address, Failure};

/// Heartbeats belong to no trace, and must not start one every second.
pub(super) fn start(
    parent: &Span,
    operation: &'static str,
    node: &Node,
    context: &Context,
) -> Span {
    if parent.is_disabled() {
        return Span::none();
    }
    let (host, port) = match &node.address {
        Address::Tcp { host, port } => (host, Some(i64::from(*port))),
        Address::Unix(_) => (&node.name, None),
    };
    tracing::info_span!(
        parent: parent,
        "redis",
        otel.name = operation,
        otel.kind = "client",
        otel.status_code = Empty,
        db.system.name = "redis",
        db.namespace = %context.database,
        db.operation.name = operation,
        db.response.status_code = Empty,
        "error.type" = Empty,
        server.address = host,
        server.port = port,
    )
}

/// A redirect is no error, since the command is sent again.
pub(super) fn record<T>(span: &Span, reply: &Result<T, Failure>) {
    if let Err(failure) = reply
        && !failure.is_redirect()
    {
        span.record("otel.status_code", "error");
        span.record("error.type", failure.error_type());
        span.record("db.response.status_code", failure.status_code());
    }
}
