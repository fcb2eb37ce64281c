//! Running commands on a server, and reading its statistics.

use std::collections::BTreeMap;
use std::io;

use tokio::process::Command;

use super::Server;
use crate::admin::{ADMIN, encode};
use crate::{Admin, Reply, redis_cli};

/// The harness's commands go over the unix socket as its own ACL user, so they work whatever the
/// password, TLS and ACL settings are, and never cross a [`Link`](crate::Link).
impl Server {
    /// Runs a command, such as `["GET", "key"]`. [`words!`](crate::words) mixes text and bytes.
    ///
    /// # Panics
    ///
    /// If the server is down or answers with an error.
    pub async fn command(&self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Reply {
        let request = encode(words);
        match self.exchange(request.clone()).await {
            Ok(reply) => reply,
            Err(error) => panic!("{self:?} failed {}: {error}", request.escape_ascii()),
        }
    }

    /// Runs a command that may fail. The error's text is the server's, if it answered.
    pub async fn try_command(
        &self,
        words: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> io::Result<Reply> {
        self.exchange(encode(words)).await
    }

    async fn exchange(&self, request: Vec<u8>) -> io::Result<Reply> {
        if !self.is_running() {
            return Err(io::Error::other("the server is frozen or dead"));
        }
        match Admin::connect(&self.unix_socket()).await?.exchange(request).await? {
            Reply::Error(message) => Err(io::Error::other(message)),
            reply => Ok(reply),
        }
    }

    /// Opens a connection of its own.
    pub async fn connect(&self) -> Admin {
        Admin::connect(&self.unix_socket()).await.expect("the server accepts a connection")
    }

    /// The matching `redis-cli`, aimed at this server with every permission. Add the arguments.
    pub fn cli(&self) -> Command {
        let mut cli = self.unaimed_cli();
        cli.args(["-h", &self.address().ip().to_string(), "-p", &self.port().to_string()]);
        cli
    }

    pub(crate) fn unaimed_cli(&self) -> Command {
        let mut cli = Command::new(redis_cli());
        cli.args(["--user", ADMIN, "--pass", ADMIN, "--no-auth-warning"]).kill_on_drop(true);
        if let Some(tls) = &self.0.tls {
            cli.arg("--tls").arg("--cacert").arg(tls.ca());
            cli.arg("--cert").arg(tls.client_certificate()).arg("--key").arg(tls.client_key());
        }
        cli
    }

    /// The keys of database 0 that match a glob, such as `"*"`, in order.
    pub async fn keys(&self, pattern: &str) -> Vec<Vec<u8>> {
        let reply = self.command(["KEYS", pattern]).await;
        let mut keys: Vec<_> = reply.array().iter().map(Reply::bytes).collect();
        keys.sort();
        keys
    }

    /// One field of `INFO`, such as `"used_memory"` or `"role"`, if the server reports it.
    pub async fn info(&self, field: &str) -> Option<String> {
        let info = self.command(["INFO"]).await.text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often each command has run since the start or [`reset_command_counts`], by lower-case
    /// name (`"get"`, `"script|load"`). Commands that scripts call count too. `AUTH`, `INFO` and
    /// `CONFIG RESETSTAT`, which the counting itself sends, are left out.
    ///
    /// [`reset_command_counts`]: Self::reset_command_counts
    pub async fn command_counts(&self) -> BTreeMap<String, u64> {
        let stats = self.command(["INFO", "commandstats"]).await.text();
        stats
            .lines()
            .filter_map(|line| {
                let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
                Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
            })
            .filter(|(name, _)| !matches!(name.as_str(), "auth" | "info" | "config|resetstat"))
            .collect()
    }

    /// One entry of [`command_counts`](Self::command_counts), or 0.
    pub async fn command_count(&self, name: &str) -> u64 {
        self.command_counts().await.get(&name.to_lowercase()).copied().unwrap_or(0)
    }

    /// Sets the server's statistics back to zero.
    pub async fn reset_command_counts(&self) {
        self.command(["CONFIG", "RESETSTAT"]).await;
    }

    /// Whether `INFO replication` has this line. A server that does not answer has none.
    pub(crate) async fn replication_says(&self, line: &str) -> bool {
        let info = self.try_command(["INFO", "replication"]).await;
        info.is_ok_and(|info| info.text().lines().any(|candidate| candidate == line))
    }
}
