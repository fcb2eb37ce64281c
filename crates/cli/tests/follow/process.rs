//! A running `seawall follow`.

use std::fs;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use seawall_tests::eventually;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::PATIENCE;

/// Dropping it is `kill -9`.
pub(crate) struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).kill_on_drop(true);
        Self { child: command.spawn().unwrap(), log }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub(crate) async fn logs(&self, text: &str) {
        eventually(&format!("it logs `{text}`"), PATIENCE, async || self.log().contains(text))
            .await;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id() as i32).unwrap(), signal).unwrap();
    }

    pub(crate) async fn end(mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().await.unwrap()
    }

    fn id(&self) -> u32 {
        self.child.id().expect("the follower is running")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The follower logged:\n{}", self.log());
        }
    }
}
