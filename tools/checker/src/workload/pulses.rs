//! An instance's reports on its own health, by which the checker knows which bound applies.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::operations::Operator;

use crate::history::{Event, Pulse, Refusal};
use crate::time::Time;

pub(super) const PULSE_EVERY: Duration = Duration::from_millis(100);
/// A keyspace's statistics cost far more than the client's health.
const PULSES_PER_STATS: u64 = 10;

pub(super) struct Pulses {
    context: Arc<Context>,
    operator: Arc<Operator>,
}

impl Pulses {
    pub(super) fn new(context: Arc<Context>, operator: Arc<Operator>) -> Self {
        Self { context, operator }
    }

    pub(super) async fn keep_sending(self: Arc<Self>, done: CancellationToken) {
        let mut refusals = Refusals { pulses: &self, count: 0, counted_at: self.context.now() };
        while !done.is_cancelled() {
            for _ in 0..PULSES_PER_STATS {
                if done.run_until_cancelled(sleep(PULSE_EVERY)).await.is_none() {
                    break;
                }
                self.send();
            }
            refusals.record();
        }
    }

    pub(super) fn send(&self) {
        let (context, health) = (&self.context, self.operator.health());
        let nodes = &health.nodes;
        // While it knows no primary, the client lists the addresses of its URL.
        let known = nodes.iter().filter(|_| nodes.iter().any(|node| node.reachable));
        let servers = known.filter_map(|node| context.environment().server_at(&node.address));
        let pulse = Pulse {
            instance: context.instance(),
            at: context.now(),
            primaries: servers.map(|number| 1 << number).sum(),
            reaches_all: nodes.iter().all(|node| node.reachable),
            round_trip: nodes.iter().filter_map(|node| node.round_trip).max().unwrap_or_default(),
            subscribed: health.subscription_problem.is_none(),
            gaps: health.gaps,
            has_log: health.log_problem.is_none(),
            queued: health.queued_writes,
        };
        context.record(Event::Pulse(pulse));
    }
}

/// Records the spans in which loads were refused, the last before a crash too.
struct Refusals<'a> {
    pulses: &'a Pulses,
    count: u64,
    counted_at: Time,
}

impl Refusals<'_> {
    fn record(&mut self) {
        let (context, count) = (&self.pulses.context, self.pulses.operator.refused_loads());
        let span = context.span_from(self.counted_at);
        if count > self.count {
            context.record(Event::Refusal(Refusal { instance: context.instance(), span }));
        }
        (self.count, self.counted_at) = (count, span.end);
    }
}

impl Drop for Refusals<'_> {
    fn drop(&mut self) {
        self.record();
    }
}
