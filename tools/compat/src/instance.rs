//! A running copy of `examples/instance.rs`. Like the test harness, it panics on any failure.

use std::path::PathBuf;
use std::process::Stdio;

pub(crate) use seawall_tests::PATIENCE;
use seawall_tests::{Server, eventually};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

/// The instance program, built against one of the two libraries.
#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) name: &'static str,
    pub(crate) path: PathBuf,
}

/// Where a read was answered.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Source {
    L1,
    L2,
    Origin,
    Filter,
}

/// What a read returned.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Answer {
    pub(crate) source: Source,
    /// The instance that loaded or set the row, or `None` for an absence.
    pub(crate) author: Option<String>,
}

pub(crate) struct Instance {
    name: &'static str,
    commands: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Instance {
    /// `settings` is the keyspace's section of a `Config`, and may also have `tagged` and `table`.
    pub(crate) async fn start(program: &Program, server: &Server, mut settings: Value) -> Self {
        let tagged = settings.as_object_mut().and_then(|settings| settings.remove("tagged"));
        let table = settings.as_object_mut().and_then(|settings| settings.remove("table"));
        settings["load_timeout"] = json!("1m");
        settings["max_wait"] = json!("1m");
        let config = json!({
            "redis": server.url(),
            "require_redis": true,
            "connect_timeout": "20s",
            "command_timeout": "20s",
            "keyspaces": { "row": settings },
        });
        let tagged = tagged.unwrap_or(json!(false));
        let setup =
            json!({ "name": program.name, "tagged": tagged, "table": table, "config": config });
        let mut command = Command::new(&program.path);
        command.arg(setup.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let process = command.kill_on_drop(true).spawn();
        let mut process =
            process.unwrap_or_else(|error| panic!("cannot run {:?}: {error}", program.path));
        let mut instance = Self {
            name: program.name,
            commands: process.stdin.take().expect("it is piped"),
            answers: BufReader::new(process.stdout.take().expect("it is piped")).lines(),
            _process: process,
        };
        let subscribed = async || instance.ask(&["health"]).await["subscription_problem"].is_null();
        eventually("the instance has subscribed", PATIENCE, subscribed).await;
        instance
    }

    /// Sends one of the commands that the program knows, and returns its answer.
    pub(crate) async fn ask(&mut self, words: &[&str]) -> Value {
        let exchange = async {
            self.commands.write_all(format!("{}\n", json!(words)).as_bytes()).await.ok()?;
            serde_json::from_str(&self.answers.next_line().await.ok()??).ok()
        };
        let answer = timeout(PATIENCE, exchange).await.ok().flatten();
        answer.unwrap_or_else(|| panic!("the {} instance did not answer {words:?}", self.name))
    }

    pub(crate) async fn lookup(&mut self, key: &str) -> Answer {
        serde_json::from_value(self.ask(&["lookup", key]).await).expect("the answer to a lookup")
    }

    /// One field of the keyspace's `Stats`.
    pub(crate) async fn count(&mut self, field: &str) -> u64 {
        self.ask(&["stats"]).await[field].as_u64().expect("a counter of `Stats`")
    }

    /// Waits until a field of the keyspace's `Stats` is above zero.
    pub(crate) async fn counts_one(&mut self, field: &str) {
        let description = format!("the {} instance counts one of `{field}`", self.name);
        eventually(&description, PATIENCE, async || self.count(field).await > 0).await;
    }

    /// Reads a key until the answer comes from `source`, and returns that answer's author.
    pub(crate) async fn reads_from(&mut self, source: Source, key: &str) -> Option<String> {
        let description = format!("the {} instance reads {key:?} from {source:?}", self.name);
        let mut author = None;
        let arrived = async || {
            let answer = self.lookup(key).await;
            author = answer.author;
            answer.source == source
        };
        eventually(&description, PATIENCE, arrived).await;
        author
    }

    /// The answer that has this instance's row and comes from `source`.
    pub(crate) fn row_from(&self, source: Source) -> Answer {
        Answer { source, author: Some(self.name.into()) }
    }
}
