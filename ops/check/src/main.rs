//! What `cargo xtask dashboards` runs: it stages every failure, lets a real Prometheus scrape the
//! metrics, and asks it every query of the dashboard and for every alert.

mod endpoint;
mod server;
mod stage;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::server::Prometheus;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Programs {
    prometheus: PathBuf,
    promtool: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let programs = Programs::parse();
    let ops = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let rules = ops.join("alerts.yml");
    let panels = dashboard_queries(&std::fs::read_to_string(ops.join("dashboard.json"))?)?;
    let alerts = alert_queries(&std::fs::read_to_string(&rules)?);
    ensure!(!panels.is_empty() && !alerts.is_empty(), "found no queries, or no alerts");

    let endpoint = Endpoint::start().await?;
    let prometheus = Prometheus::start(programs, endpoint.address(), &rules).await?;
    let check = async {
        await_data(&prometheus, panels.iter().chain(&alerts).collect()).await?;
        prometheus.check_metrics(&endpoint.text()?).await
    };
    tokio::select! {
        checked = check => checked?,
        staged = stage::run(endpoint.meter()) => match staged? {},
    }
    println!("promtool accepts the rules and the metrics");
    println!("all {} queries of the dashboard return data", panels.len());
    println!("the conditions of all {} alerts come true", alerts.len());
    Ok(())
}

async fn await_data(prometheus: &Prometheus, mut queries: Vec<&String>) -> Result<()> {
    let began = Instant::now();
    prometheus.ready(PATIENCE).await?;
    while !queries.is_empty() {
        ensure!(began.elapsed() < PATIENCE, "these return no data: {queries:#?}");
        tokio::time::sleep(Duration::from_secs(3)).await;
        for query in std::mem::take(&mut queries) {
            if !prometheus.has_data(query).await? {
                queries.push(query);
            }
        }
    }
    Ok(())
}

/// The queries of the panels and of the variables, as Grafana sends them with "All" selected.
fn dashboard_queries(json: &str) -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_str(json).context("the dashboard is not JSON")?;
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let panels = targets.filter_map(|target| Some(target["expr"].as_str()?.to_owned()));
    let variables = items(&dashboard["templating"]["list"]).filter_map(|variable| {
        let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
        let (series, label) = arguments.strip_suffix(')')?.rsplit_once(", ")?;
        Some(format!("{series} unless on ({label}) vector(0)"))
    });
    let fill = |query: String| {
        let query = query.replace("$namespace", ".+").replace("$keyspace", ".+");
        query.replace("$__rate_interval", "1m")
    };
    Ok(panels.chain(variables).map(fill).collect())
}

/// An alert is in `ALERTS` from the moment that its condition holds.
fn alert_queries(rules: &str) -> Vec<String> {
    let names = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: "));
    names.map(|name| format!("ALERTS{{alertname=\"{name}\"}}")).collect()
}
