//! A Prometheus on a free port, asked through `promtool`.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::Programs;

pub(crate) struct Prometheus {
    _killed_on_drop: Child,
    url: String,
    promtool: PathBuf,
    directory: TempDir,
}

impl Prometheus {
    pub(crate) async fn start(
        programs: Programs,
        target: SocketAddr,
        rules: &Path,
    ) -> Result<Self> {
        output(Command::new(&programs.promtool).args(["check", "rules"]).arg(rules)).await?;

        let directory = TempDir::new()?;
        // JSON is YAML.
        let settings = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [rules],
            "scrape_configs": [{ "job_name": "shop", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(directory.path().join("prometheus.yml"), settings.to_string())?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let process = Command::new(&programs.prometheus)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(&directory)
            .stderr(File::create(directory.path().join("log"))?)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {:?}", programs.prometheus))?;
        let (url, promtool) = (format!("http://{address}"), programs.promtool);
        Ok(Self { _killed_on_drop: process, url, promtool, directory })
    }

    /// Waits for the first good scrape.
    pub(crate) async fn ready(&self, patience: Duration) -> Result<()> {
        let began = Instant::now();
        while !self.has_data("up == 1").await.unwrap_or(false) {
            let log = fs::read_to_string(self.directory.path().join("log"))?;
            ensure!(began.elapsed() < patience, "Prometheus has scraped nothing:\n{log}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }

    /// Whether the query returns a number. A ratio or a quantile of nothing is `NaN`.
    pub(crate) async fn has_data(&self, query: &str) -> Result<bool> {
        let mut command = Command::new(&self.promtool);
        command.args(["query", "instant", "--format=json", &self.url, query]);
        let series: Vec<Value> = serde_json::from_slice(&output(&mut command).await?)?;
        Ok(series.iter().any(|series| series["value"][1].as_str().is_some_and(|it| it != "NaN")))
    }

    /// Lints the names and the help texts.
    pub(crate) async fn check_metrics(&self, text: &str) -> Result<()> {
        let path = self.directory.path().join("metrics");
        fs::write(&path, text)?;
        let metrics = Stdio::from(File::open(path)?);
        output(Command::new(&self.promtool).args(["check", "metrics"]).stdin(metrics)).await?;
        Ok(())
    }
}

async fn output(command: &mut Command) -> Result<Vec<u8>> {
    let line = format!("{:?}", command.as_std());
    let output = command.output().await.with_context(|| format!("cannot run {line}"))?;
    let said = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{line} failed:\n{}", said.concat());
    Ok(output.stdout)
}
