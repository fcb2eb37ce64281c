//! One process of the shop.

use std::fs::{self, File};
use std::process::Stdio;

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use seawall_tests::eventually;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::PATIENCE;

/// Killed when dropped.
pub(crate) struct Service {
    process: Child,
    /// `http://127.0.0.1:port`.
    pub(crate) url: String,
    http: reqwest::Client,
    directory: TempDir,
}

/// The shop on a free port. It sees none of the caller's variables, which may name real servers,
/// and its default database is a file in `directory`.
pub(crate) fn command(directory: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
    command.env_clear().current_dir(directory).args(["--listen", "127.0.0.1:0"]).kill_on_drop(true);
    command
}

impl Service {
    /// Runs with the shop's own configuration, and timeouts that a busy machine cannot trip.
    pub(crate) async fn start(arguments: &[&str]) -> Self {
        let directory = TempDir::with_prefix("seawall-shop-").unwrap();
        let patient = "[cache]\nconnect_timeout = '5s'\ncommand_timeout = '5s'\n";
        let config = format!("{patient}{}", include_str!("../../shop.toml"));
        fs::write(directory.path().join("shop.toml"), config).unwrap();
        let mut process = command(&directory)
            .args(["--config", "shop.toml"])
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .unwrap();

        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = timeout(PATIENCE, lines.next_line()).await.expect("the shop starts").unwrap();
        let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        let mut service = Self { process, url: String::new(), http, directory };
        let line = line.unwrap_or_else(|| panic!("the shop has exited:\n{}", service.log()));
        service.url = line.strip_prefix("Listening on ").unwrap().to_owned();
        service
    }

    /// The status and the body.
    pub(crate) async fn get(&self, path: &str) -> (u16, String) {
        let response = self.http.get(format!("{}{path}", self.url)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub(crate) async fn status(&self, path: &str) -> u16 {
        self.get(path).await.0
    }

    /// The body of an answer that must be a 200.
    pub(crate) async fn read(&self, path: &str) -> Value {
        let (status, body) = self.get(path).await;
        assert_eq!(status, 200, "{path}: {body}\n{}", self.log());
        serde_json::from_str(&body).unwrap()
    }

    pub(crate) async fn put(&self, path: &str, body: Value) -> u16 {
        self.send(Method::PUT, path, body).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> u16 {
        self.send(Method::POST, path, body).await
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> u16 {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.header("content-type", "application/json").body(body.to_string());
        request.send().await.unwrap().status().as_u16()
    }

    /// Waits until the cache is healthy and the users' filter rejects.
    pub(crate) async fn until_ready(&self) {
        eventually("the shop is healthy and its filter is ready", PATIENCE, async || {
            let health = self.read("/health").await;
            let keyspaces = health["cache"]["keyspaces"].as_array().unwrap();
            health["healthy"] == true && keyspaces.iter().any(|it| it["filter"] == "ready")
        })
        .await;
    }

    /// The sum of the samples on `/metrics` whose line has all these parts.
    pub(crate) async fn metric(&self, parts: &[&str]) -> f64 {
        let (status, text) = self.get("/metrics").await;
        assert_eq!(status, 200);
        text.lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        let id = self.process.id().unwrap().try_into().unwrap();
        kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
    }

    /// Waits for a successful exit.
    pub(crate) async fn until_stopped(&mut self) {
        let status = timeout(PATIENCE, self.process.wait()).await.expect("it exits").unwrap();
        assert!(status.success(), "{status}\n{}", self.log());
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }
}
