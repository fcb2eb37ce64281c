//! A keyspace as the metrics and the diagnosis see it, whatever its types.

use seawall_l1::Usage;

use crate::keyspace::{Core, Settings};
use crate::stats::Counters;
use crate::{Key, Reads, Value};

#[cfg_attr(not(feature = "opentelemetry-0-33"), expect(dead_code, reason = "some is for metrics"))]
pub(crate) trait Observed {
    fn name(&self) -> &str;
    fn settings(&self) -> &Settings;
    fn counters(&self) -> &Counters;
    fn reads(&self) -> Reads;
    fn l1_usage(&self) -> Usage;
}

impl<K: Key + Clone, V: Value> Observed for Core<K, V> {
    fn name(&self) -> &str {
        &self.name
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn reads(&self) -> Reads {
        self.counters.reads(self.l1.hits())
    }

    fn l1_usage(&self) -> Usage {
        self.l1.usage()
    }
}
