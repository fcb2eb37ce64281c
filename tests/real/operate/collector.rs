//! The real OpenTelemetry SDK, with an exporter that keeps the latest collection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_0_33::KeyValue;
use opentelemetry_0_33::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use parking_lot::Mutex;

/// A counter's or a gauge's value, or a histogram's count.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) name: String,
    pub(crate) attributes: BTreeMap<String, String>,
    pub(crate) value: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Collection(pub(crate) Vec<Series>);

impl Collection {
    /// The series of this name that have each of these values in some attribute.
    pub(crate) fn select(&self, name: &str, values: &[&str]) -> Vec<&Series> {
        let has = |series: &Series, value: &str| series.attributes.values().any(|it| it == value);
        let named = self.0.iter().filter(|series| series.name == name);
        named.filter(|series| values.iter().all(|value| has(series, value))).collect()
    }

    /// Their sum. Panics if there are none.
    pub(crate) fn sum(&self, name: &str, values: &[&str]) -> u64 {
        let selected = self.select(name, values);
        assert!(!selected.is_empty(), "no series {name} {values:?}");
        selected.iter().map(|series| series.value).sum()
    }
}

pub(crate) struct Collector {
    provider: SdkMeterProvider,
    latest: Latest,
}

impl Collector {
    pub(crate) fn new() -> Self {
        let latest = Latest::default();
        let provider = SdkMeterProvider::builder().with_periodic_exporter(latest.clone()).build();
        Self { provider, latest }
    }

    pub(crate) fn meter(&self) -> Meter {
        self.provider.meter("test")
    }

    pub(crate) fn collect(&self) -> Collection {
        // An empty collection is not exported.
        *self.latest.0.lock() = Collection::default();
        self.provider.force_flush().unwrap();
        std::mem::take(&mut self.latest.0.lock())
    }
}

#[derive(Clone, Default)]
struct Latest(Arc<Mutex<Collection>>);

impl PushMetricExporter for Latest {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let mut all = Vec::new();
        for metric in metrics.scope_metrics().flat_map(|scope| scope.metrics()) {
            let mut add = |attributes: Vec<&KeyValue>, value| {
                let text = |pair: &KeyValue| (pair.key.to_string(), pair.value.to_string());
                let attributes = attributes.into_iter().map(text).collect();
                all.push(Series { name: metric.name().into(), attributes, value });
            };
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Sum(sum)) => {
                    sum.data_points().for_each(|it| add(it.attributes().collect(), it.value()));
                }
                AggregatedMetrics::U64(MetricData::Gauge(gauge)) => {
                    gauge.data_points().for_each(|it| add(it.attributes().collect(), it.value()));
                }
                AggregatedMetrics::F64(MetricData::Histogram(times)) => {
                    times.data_points().for_each(|it| add(it.attributes().collect(), it.count()));
                }
                // Seconds, kept as milliseconds.
                AggregatedMetrics::F64(MetricData::Gauge(gauge)) => {
                    for point in gauge.data_points() {
                        add(point.attributes().collect(), (point.value() * 1e3).round() as u64);
                    }
                }
                other => panic!("an unexpected kind of metric: {other:?}"),
            }
        }
        *self.0.lock() = Collection(all);
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}
