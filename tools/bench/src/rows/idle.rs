//! What a client costs while nobody uses it.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use peers::Setup;
use peers::workload::Product;
use seawall::{Client, Keyspace};
use tokio::time::sleep;

use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::{NAMESPACE, subject};

const WINDOW: Duration = Duration::from_secs(6);
/// A keyspace is idle after 10 s without a read or a write.
const UNTIL_IDLE: Duration = Duration::from_secs(12);
/// By then tokio has also ended the thread of the last sweep.
const UNTIL_ASLEEP: Duration = Duration::from_secs(22);

pub(super) fn run() -> Result<Vec<Line>> {
    let (with_redis, without_redis) = (wake_ups(true)?, wake_ups(false)?);
    let stage = Stage::on_one_thread()?;
    let setup = stage.setup();
    // What all clients of a process share is set up by the first.
    let _first = stage.run(subject::client(&setup))?;
    let (client, heap) = stage.weigh(async {
        let client = subject::client(&setup).await?;
        sleep(Duration::from_secs(2)).await;
        Ok(client)
    })?;
    let more = stage.run(async {
        let commands_a_second = async || {
            stage.server.reset_command_counts().await;
            sleep(WINDOW).await;
            stage.server.command_counts().await.values().sum::<u64>() as f64 / WINDOW.as_secs_f64()
        };
        let without = commands_a_second().await;
        let _keyspaces = used_keyspaces(&client, &setup).await?;
        sleep(UNTIL_IDLE).await;
        anyhow::Ok(commands_a_second().await - without)
    })?;
    let work = "20 keyspaces that nobody reads any more: more commands a second";
    Ok(vec![
        Line::alone("An idle client: heap", heap / 1e6, Unit(" MB", 2), Target::AtMost(1.0)),
        Line::alone(work, more, Unit("", 1), Target::AtMost(9.9)),
        Line::alone("The same: wake-ups a second", with_redis, Unit("", 1), Target::AtMost(10.0)),
        Line::alone(
            "The same without Redis: wake-ups a second",
            without_redis,
            Unit("", 1),
            Target::AtMost(0.0),
        ),
    ])
}

/// How often any thread of the process goes back to sleep, with one idle client on a runtime that has
/// a thread for each core. The client has no meter, whose exporter wakes by itself.
fn wake_ups(has_redis: bool) -> Result<f64> {
    let stage = Stage::new()?;
    let (setup, builder) = (stage.setup(), Client::builder(NAMESPACE));
    let _keyspaces = stage.run(async {
        let client = if has_redis { builder.redis(&setup.url) } else { builder }.build().await?;
        let keyspaces = used_keyspaces(&client, &setup).await?;
        sleep(UNTIL_ASLEEP).await;
        anyhow::Ok(keyspaces)
    })?;
    let switches = || anyhow::Ok(getrusage(UsageWho::RUSAGE_SELF)?.voluntary_context_switches());
    let before = switches()?;
    thread::sleep(WINDOW);
    // One is this thread's own sleep.
    Ok((switches()? - before - 1) as f64 / WINDOW.as_secs_f64())
}

async fn used_keyspaces(client: &Client, setup: &Setup) -> Result<Vec<Keyspace<u64, Product>>> {
    let mut keyspaces = Vec::new();
    for number in 0..20 {
        let keyspace = subject::keyspace::<u64>(client, &format!("k{number}"), setup).build()?;
        keyspace.get(&1).await?;
        keyspaces.push(keyspace);
    }
    Ok(keyspaces)
}
