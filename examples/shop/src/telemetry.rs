//! Logs to stderr, metrics for `/metrics`, and OTLP if there is a collector to send it to.

use anyhow::{Result, ensure};
use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::Registry;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;
use url::Url;

pub(crate) struct Telemetry {
    registry: Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    pub(crate) fn start(collector: Option<&Url>) -> Result<Self> {
        let resource = Resource::builder().with_service_name("shop").build();
        let registry = Registry::new();
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let mut meters = SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_reader(scraped.build()?);

        // An exporter without an endpoint would send to a default address, so none is built.
        let mut tracers = None;
        if let Some(collector) = collector {
            ensure!(collector.scheme() == "http", "the OTLP endpoint must start with http://");
            let base = collector.as_str().trim_end_matches('/');
            let metrics = MetricExporter::builder().with_http();
            let metrics = metrics.with_endpoint(format!("{base}/v1/metrics")).build()?;
            meters = meters.with_periodic_exporter(metrics);
            let spans = SpanExporter::builder().with_http();
            let spans = spans.with_endpoint(format!("{base}/v1/traces")).build()?;
            let provider = SdkTracerProvider::builder().with_resource(resource);
            tracers = Some(provider.with_batch_exporter(spans).build());
        }

        let tracer = tracers.as_ref().map(|tracers| tracers.tracer("shop"));
        tracing_subscriber::registry()
            .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
            .with(tracer.map(|tracer| tracing_opentelemetry::layer().with_tracer(tracer)))
            .with(LevelFilter::INFO)
            .try_init()?;
        Ok(Self { registry, meters: meters.build(), tracers })
    }

    pub(crate) fn meter(&self) -> Meter {
        self.meters.meter("seawall")
    }

    pub(crate) fn registry(&self) -> Registry {
        self.registry.clone()
    }

    pub(crate) fn export_metrics(&self) {
        if let Err(error) = self.meters.force_flush() {
            tracing::warn!("the metrics were not exported: {error}");
        }
    }

    /// Sends what has not been sent. A collector that is away is no reason to fail.
    pub(crate) fn shutdown(self) {
        let traces = self.tracers.map(|tracers| tracers.shutdown());
        for error in traces.into_iter().chain([self.meters.shutdown()]).filter_map(Result::err) {
            tracing::warn!("the last telemetry was not exported: {error}");
        }
    }
}
