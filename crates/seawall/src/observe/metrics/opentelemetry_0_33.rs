//! The metrics as instruments of `opentelemetry` 0.33.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_0_33::KeyValue;
use opentelemetry_0_33::metrics::{AsyncInstrument, Histogram, Meter};
use parking_lot::RwLock;
use seawall_policy::Purpose;

use super::catalogue::{Kind, METRICS, Occurred};
use super::{DURATION_BOUNDS, Identity, Label, Text, call_labels, keyspace_label, load_labels};
use crate::backend::CallFailure;
use crate::observe::{Ending, Exporter, Recorder, TakeSnapshot};

/// Addresses come and go with failovers, and keyspaces may too. Past this many, all are forgotten.
const MAX_NAMES: usize = 1024;

/// Attributes by the name of a server or a keyspace, and by what happened there. Each load and each
/// call of Redis would otherwise build them again.
struct KnownAttributes<E>(RwLock<BTreeMap<String, Vec<(E, Attributes)>>>);

type Attributes = Vec<KeyValue>;

impl<E: PartialEq> KnownAttributes<E> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    fn record(
        &self,
        histogram: &Histogram<f64>,
        took: Duration,
        (name, event): (&str, E),
        build: impl FnOnce() -> Attributes,
    ) {
        if let Some(known) = self.0.read().get(name)
            && let Some((_, attributes)) = known.iter().find(|(it, _)| *it == event)
        {
            return histogram.record(took.as_secs_f64(), attributes);
        }
        let attributes = build();
        histogram.record(took.as_secs_f64(), &attributes);
        let mut names = self.0.write();
        if names.len() >= MAX_NAMES {
            names.clear();
        }
        let known = names.entry(name.into()).or_default();
        known.retain(|(it, _)| *it != event);
        known.push((event, attributes));
    }
}

struct Instruments {
    meter: Meter,
    identity: Identity,
    loads: Histogram<f64>,
    calls: Histogram<f64>,
    write_waits: Histogram<f64>,
    own_attributes: Attributes,
    known_loads: KnownAttributes<(Purpose, Ending)>,
    known_calls: KnownAttributes<&'static str>,
}

pub(crate) fn exporter(meter: Meter) -> Exporter {
    Box::new(move |namespace| {
        let seconds = |name: &'static str, description: &'static str| {
            let histogram = meter.f64_histogram(name).with_description(description);
            histogram.with_unit("s").with_boundaries(DURATION_BOUNDS.to_vec()).build()
        };
        let identity = Identity::take(namespace);
        Arc::new(Instruments {
            own_attributes: attributes(identity.labels(), []),
            identity,
            write_waits: seconds(
                "seawall.write.wait.duration",
                "Time that writes waited for other instances",
            ),
            loads: seconds("seawall.load.duration", "Duration of loader calls"),
            calls: seconds(
                "db.client.operation.duration",
                "Duration of database client operations",
            ),
            known_loads: KnownAttributes::new(),
            known_calls: KnownAttributes::new(),
            meter,
        })
    })
}

impl Recorder for Instruments {
    fn observe(&self, snapshot: TakeSnapshot) {
        for metric in METRICS {
            let (snapshot, identity) = (Arc::clone(&snapshot), self.identity.labels());
            let occurred = Occurred::default();
            macro_rules! register {
                ($instrument:ident, $number:ty, $convert:expr) => {{
                    let callback = move |instrument: &dyn AsyncInstrument<$number>| {
                        let points = snapshot().map(|it| metric.read(&it, &occurred));
                        for (value, labels) in points.into_iter().flatten() {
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
        self.known_loads.record(&self.loads, took, (keyspace, (purpose, ending)), || {
            let labels = load_labels(purpose, ending).into_iter().chain([keyspace_label(keyspace)]);
            attributes(self.identity.labels(), labels)
        });
    }

    fn write_wait(&self, took: Duration) {
        self.write_waits.record(took.as_secs_f64(), &self.own_attributes);
    }

    fn redis_call(
        &self,
        operation: &'static str,
        address: &str,
        took: Duration,
        failure: Option<&CallFailure>,
    ) {
        let build = || attributes(self.identity.labels(), call_labels(operation, address, failure));
        match failure {
            None => self.known_calls.record(&self.calls, took, (address, operation), build),
            Some(_) => self.calls.record(took.as_secs_f64(), &build()),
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
