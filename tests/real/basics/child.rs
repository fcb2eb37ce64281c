//! An instance in a process of its own. The test binary runs one test again, and that test plays
//! the child's part when it finds [`url`] set.

use std::env;
use std::process::{self, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, Stdin, stdin};
use tokio::process::{ChildStdout, Command};
use tokio::time::timeout;

use crate::instance::PATIENCE;

const URL: &str = "SEAWALL_TEST_CHILD_URL";
/// Sets the child's words apart from those of the test runner.
const SAYS: &str = "child says: ";

/// In the child, its parent's Redis.
pub(crate) fn url() -> Option<String> {
    env::var(URL).ok()
}

/// The child's view of its parent.
pub(crate) struct Parent(Lines<BufReader<Stdin>>);

impl Parent {
    pub(crate) fn new() -> Self {
        Self(BufReader::new(stdin()).lines())
    }

    /// Reports, and waits for the parent's word to go on. The child ends when its parent does.
    pub(crate) async fn tell(&mut self, news: impl std::fmt::Display) {
        println!("{SAYS}{news}");
        if self.0.next_line().await.unwrap().is_none() {
            process::exit(0);
        }
    }
}

/// The parent's view of its child, which is killed on drop.
pub(crate) struct Child {
    process: tokio::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub(crate) fn start(test: &str, url: &str, environment: &[(&str, &str)]) -> Self {
        let mut process = Command::new(env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture"])
            .env(URL, url)
            .envs(environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, output }
    }

    /// The child's next report.
    pub(crate) async fn news(&mut self) -> String {
        loop {
            let line = timeout(PATIENCE, self.output.next_line()).await.expect("the child reports");
            let line = line.unwrap().expect("the child has ended without a report");
            if let Some((_, news)) = line.split_once(SAYS) {
                return news.to_owned();
            }
        }
    }

    /// Lets the child go on to its next report.
    pub(crate) async fn next(&mut self) -> String {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        self.news().await
    }

    /// Sends SIGKILL, and waits until the child is gone.
    pub(crate) async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }
}
