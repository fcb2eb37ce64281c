//! The metrics as instruments of `opentelemetry` 0.33.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_0_33::KeyValue;
use opentelemetry_0_33::metrics::{AsyncInstrument, Histogram, Meter};
use parking_lot::RwLock;
use seawall_l2_redis::transport::Fault;
use seawall_policy::Purpose;

use super::catalogue::{Kind, METRICS};
use super::{DURATION_BOUNDS, Identity, Label, Text, call_labels, keyspace_label, load_labels};
use crate::observe::{Ending, Exporter, Recorder, TakeSnapshot};

/// Addresses come and go with failovers. Past this many, all are forgotten.
const MAX_ADDRESSES: usize = 1024;

/// By address, the attributes of each operation that has succeeded there.
type KnownCalls = HashMap<String, Vec<(&'static str, Vec<KeyValue>)>>;

struct Instruments {
    meter: Meter,
    identity: Identity,
    loads: Histogram<f64>,
    calls: Histogram<f64>,
    /// Every hit in L2 is a call, and would otherwise build its attributes again.
    known_calls: RwLock<KnownCalls>,
}

pub(crate) fn exporter(meter: Meter) -> Exporter {
    Box::new(move |namespace| {
        let seconds = |name: &'static str, description: &'static str| {
            let histogram = meter.f64_histogram(name).with_description(description);
            histogram.with_unit("s").with_boundaries(DURATION_BOUNDS.to_vec()).build()
        };
        Arc::new(Instruments {
            identity: Identity::take(namespace),
            loads: seconds("seawall.load.duration", "Duration of loader calls"),
            calls: seconds(
                "db.client.operation.duration",
                "Duration of database client operations",
            ),
            known_calls: RwLock::default(),
            meter,
        })
    })
}

impl Recorder for Instruments {
    fn observe(&self, snapshot: TakeSnapshot) {
        for metric in METRICS {
            let (snapshot, identity) = (Arc::clone(&snapshot), self.identity.labels());
            macro_rules! register {
                ($instrument:ident, $number:ty, $convert:expr) => {{
                    let callback = move |instrument: &dyn AsyncInstrument<$number>| {
                        for (value, labels) in snapshot().iter().flat_map(|it| metric.read(it)) {
                            let attributes = attributes(identity.clone(), labels);
                            instrument.observe($convert(value), &attributes);
                        }
                    };
                    let instrument = self.meter.$instrument(metric.name).with_unit(metric.unit);
                    instrument.with_description(metric.description).with_callback(callback).build();
                }};
            }
            let seconds = |millis| Duration::from_millis(millis).as_secs_f64();
            match metric.kind {
                Kind::Counter => register!(u64_observable_counter, u64, u64::from),
                Kind::Gauge => register!(u64_observable_gauge, u64, u64::from),
                Kind::Time => register!(f64_observable_gauge, f64, seconds),
            }
        }
    }

    fn load(&self, keyspace: &str, purpose: Purpose, ending: Ending, took: Duration) {
        let labels = load_labels(purpose, ending).into_iter().chain([keyspace_label(keyspace)]);
        self.loads.record(took.as_secs_f64(), &attributes(self.identity.labels(), labels));
    }

    fn redis_call(
        &self,
        operation: &'static str,
        address: &str,
        took: Duration,
        fault: Option<&Fault>,
    ) {
        if fault.is_none()
            && let Some(known) = self.known_calls.read().get(address)
            && let Some((_, attributes)) = known.iter().find(|(name, _)| *name == operation)
        {
            return self.calls.record(took.as_secs_f64(), attributes);
        }
        let attributes = attributes(self.identity.labels(), call_labels(operation, address, fault));
        self.calls.record(took.as_secs_f64(), &attributes);
        if fault.is_none() {
            let mut known_calls = self.known_calls.write();
            if known_calls.len() >= MAX_ADDRESSES {
                known_calls.clear();
            }
            let known = known_calls.entry(address.into()).or_default();
            known.retain(|(name, _)| *name != operation);
            known.push((operation, attributes));
        }
    }
}

fn attributes(identity: [Label; 2], labels: impl IntoIterator<Item = Label>) -> Vec<KeyValue> {
    let attribute = |(key, text): Label| match text {
        Text::Fixed(text) => KeyValue::new(key, text),
        Text::Name(name) => KeyValue::new(key, name),
        Text::Number(number) => KeyValue::new(key, number),
    };
    identity.into_iter().chain(labels).map(attribute).collect()
}
