//! A follower in a process of its own.

use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use seawall::Client;
use seawall_follow::source::ChangeSource;
use seawall_follow::{Follower, Rules};
use tokio::process::{Child, Command};
use tokio::time::sleep;

pub(crate) const NAMESPACE: &str = "follow";
pub(crate) const RULES: &str = r#"
    [[table]]
    name = "items"
    keys = [{ keyspace = "item", columns = ["id"] }, { keyspace = "shelf", columns = ["shelf"] }]
    tags = ["shelf-{shelf}"]

    [[table]]
    name = "counters"
    keys = [{ keyspace = "counter", columns = ["id"] }]
"#;

/// Tries again while a server is down at the start, as a supervisor would.
pub(crate) async fn run<S: ChangeSource>(redis: &str, database: &str) -> Result<()> {
    let client = Client::builder(NAMESPACE).redis(redis).build().await?;
    let rules: Rules<S> = RULES.parse()?;
    loop {
        match Follower::connect(&client, database, rules.clone()).await {
            Ok(follower) => follower.run().await,
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
}

/// Dropping it is `kill -9`.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn start(redis: &str, database: &str) -> Result<Self> {
        // To compare two releases, this names the other one's build of this program.
        let other = env::var_os("SEAWALL_OTHER_FOLLOWER").map(Into::into);
        let mut command = Command::new(other.map_or_else(env::current_exe, Ok)?);
        Ok(Self(command.args(["follower", redis, database]).kill_on_drop(true).spawn()?))
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_raw(self.id()? as i32).context("it has no id")?, signal)?)
    }

    /// The most memory that it has had resident, as Linux words it.
    pub(crate) fn peak_memory(&self) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()?))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        Ok(peak.context("the system does not say")?.trim().to_owned())
    }

    fn id(&self) -> Result<u32> {
        self.0.id().context("the follower has ended")
    }
}
