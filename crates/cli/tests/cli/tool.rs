//! Runs the binary.

use std::process::Output;

use serde_json::Value;
use tokio::process::Command;

/// The binary, with no environment.
pub(crate) fn bare() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command.env_clear().kill_on_drop(true);
    command
}

/// The binary, aimed at the namespace `shop` of one deployment.
pub(crate) struct Tool(pub(crate) String);

impl Tool {
    pub(crate) async fn run(&self, arguments: &[&str]) -> Output {
        let mut command = bare();
        command.env("SEAWALL_REDIS", &self.0).env("SEAWALL_NAMESPACE", "shop");
        command.args(arguments).output().await.unwrap()
    }

    pub(crate) async fn text(&self, arguments: &[&str]) -> String {
        stdout_of_success(self.run(arguments).await)
    }

    pub(crate) async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat()).await).unwrap()
    }

    pub(crate) async fn fails(&self, arguments: &[&str], cause: &str) {
        assert_failed(&self.run(arguments).await, 1, cause);
    }
}

#[track_caller]
pub(crate) fn stdout_of_success(output: Output) -> String {
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub(crate) fn assert_failed(output: &Output, status: i32, cause: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(message.starts_with("error: ") && message.contains(cause), "{cause}: {message}");
    assert!(!format!("{output:?}").contains("secret"), "{output:?}");
}
