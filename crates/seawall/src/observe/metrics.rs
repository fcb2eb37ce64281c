//! The metrics, apart from any version of OpenTelemetry.
//!
//! [`catalogue`] says what is measured and how to read it. An adapter for each version turns that
//! into instruments, behind a feature and a builder method that carry the version in their names.

mod catalogue;
mod opentelemetry_0_33;

use std::collections::BTreeSet;

use parking_lot::Mutex;
use seawall_policy::Purpose;

pub(crate) use self::opentelemetry_0_33::exporter as exporter_0_33;
use super::Ending;
use crate::backend::CallFailure;

/// From a tenth of a millisecond to ten seconds.
const DURATION_BOUNDS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

static NUMBERS_IN_USE: Mutex<BTreeSet<(String, i64)>> = Mutex::new(BTreeSet::new());

type Label = (&'static str, Text);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Text {
    Fixed(&'static str),
    Name(String),
    Number(i64),
}

/// What keeps one client's series apart from those of the others in the process. A client takes
/// the lowest number that is free in its namespace, so replacing a client adds no series.
struct Identity {
    namespace: String,
    number: i64,
}

impl Identity {
    fn take(namespace: &str) -> Self {
        let (mut in_use, mut number) = (NUMBERS_IN_USE.lock(), 0);
        while !in_use.insert((namespace.into(), number)) {
            number += 1;
        }
        Self { namespace: namespace.into(), number }
    }

    fn labels(&self) -> [Label; 2] {
        let namespace = Text::Name(self.namespace.clone());
        [("seawall.namespace", namespace), ("seawall.client", Text::Number(self.number))]
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        NUMBERS_IN_USE.lock().remove(&(std::mem::take(&mut self.namespace), self.number));
    }
}

fn keyspace_label(name: &str) -> Label {
    ("seawall.keyspace", Text::Name(name.into()))
}

const PURPOSES: [(Purpose, &str); 7] = [
    (Purpose::Read, "read"),
    (Purpose::Refresh, "refresh"),
    (Purpose::Pin, "pin"),
    (Purpose::Warm, "warm"),
    (Purpose::Audit, "audit"),
    (Purpose::Verify, "verify"),
    (Purpose::Canary, "canary"),
];
const ENDINGS: [(Ending, &str); 3] =
    [(Ending::Found, "found"), (Ending::Absent, "absent"), (Ending::Failed, "failed")];

/// Both tables are in the order of their enum. A `set` makes no load, and has no label.
fn load_labels(purpose: Purpose, ending: Ending) -> [Label; 2] {
    let trigger = PURPOSES.get(purpose as usize).map_or("", |(_, label)| label);
    let outcome = ENDINGS[ending as usize].1;
    [("seawall.trigger", Text::Fixed(trigger)), ("seawall.outcome", Text::Fixed(outcome))]
}

/// `address` is `host:port`, or the path of a socket.
fn server_labels(address: &str) -> Vec<Label> {
    match address.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?))) {
        Some((host, port)) => vec![
            ("server.address", Text::Name(host.trim_matches(['[', ']']).into())),
            ("server.port", Text::Number(port)),
        ],
        None => vec![("server.address", Text::Name(address.into()))],
    }
}

/// The attributes of the database semantic conventions.
fn call_labels(
    operation: &'static str,
    address: &str,
    failure: Option<&CallFailure>,
) -> Vec<Label> {
    let mut labels = server_labels(address);
    labels.push(("db.system.name", Text::Fixed("redis")));
    labels.push(("db.operation.name", Text::Fixed(operation)));
    let name = |text: &str| Text::Name(text.into());
    let code = failure.and_then(CallFailure::status_code);
    labels.extend(code.map(|code| ("db.response.status_code", name(code))));
    labels.extend(failure.map(|failure| ("error.type", name(failure.error_type()))));
    labels
}
