//! What a client costs while nobody uses it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::subject;

const WINDOW: Duration = Duration::from_secs(6);
/// A keyspace is idle after 10 s without a read or a write.
const UNTIL_IDLE: Duration = Duration::from_secs(12);

pub(super) fn run() -> Result<Vec<Line>> {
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
        let (without, mut keyspaces) = (commands_a_second().await, Vec::new());
        for number in 0..20 {
            let keyspace =
                subject::keyspace::<u64>(&client, &format!("k{number}"), &setup).build()?;
            keyspace.get(&1).await?;
            keyspaces.push(keyspace);
        }
        sleep(UNTIL_IDLE).await;
        anyhow::Ok(commands_a_second().await - without)
    })?;
    let work = "20 keyspaces that nobody reads any more: more commands a second";
    Ok(vec![
        Line::alone("An idle client: heap", heap / 1e6, Unit(" MB", 2), Target::AtMost(1.0)),
        Line::alone(work, more, Unit("", 1), Target::AtMost(9.9)),
    ])
}
