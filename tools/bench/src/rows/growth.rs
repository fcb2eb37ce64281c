//! What ten times the keys, keyspaces or instances cost in memory and in idle traffic.

use std::time::Duration;

use anyhow::{Context, Result};
use peers::Instance;
use peers::workload::{KeyType, keys};
use tokio::time::sleep;

use super::overhead::heap_with;
use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::stage::Stage;
use crate::subject::{self, Subject};

/// Linear is 10. Hash tables double and timers fall on either side of the window's edge.
const LINEAR: Target = Target::AtMost(11.0);
const TIMES: Unit = Unit("×", 1);
const IDLE: Duration = Duration::from_secs(3);

struct Cost {
    heap: f64,
    /// Bytes a second, to and from Redis.
    traffic: f64,
}

pub(super) fn run() -> Result<Vec<Line>> {
    let (mut by_keys, mut by_instances, mut heap, mut traffic) = (vec![], vec![], vec![], vec![]);
    let mut traffic_by_instances = Vec::new();
    for &contestant in Contestant::WITH_BOTH {
        by_keys.push((contestant, heap_with(contestant, 20_000)? / heap_with(contestant, 2_000)?));
        let cost = |count| of_instances(contestant, count).context(contestant);
        let (few, many) = (cost(3)?, cost(30)?);
        by_instances.push((contestant, many.heap / few.heap));
        heap.push((contestant, many.heap / 30.0 / 1e3));
        traffic.push((contestant, many.traffic / 30.0));
        if contestant == Contestant::Seawall {
            traffic_by_instances.push((contestant, many.traffic / few.traffic));
        }
    }
    let (few, many) = (of_keyspaces(10, 1)?, of_keyspaces(100, 1)?);
    let (small, large) = (of_keyspaces(1, 2_000)?, of_keyspaces(1, 20_000)?);
    let alone = |work, ratio| Line::alone(work, ratio, TIMES, LINEAR);
    Ok(vec![
        Line::new("2,000 to 20,000 keys: memory", by_keys, TIMES, LINEAR),
        alone("2,000 to 20,000 keys: idle traffic", large.traffic / small.traffic),
        alone("10 to 100 keyspaces: memory", many.heap / few.heap),
        alone("10 to 100 keyspaces: idle traffic", many.traffic / few.traffic),
        Line::new("3 to 30 instances: memory", by_instances, TIMES, LINEAR),
        Line::new("3 to 30 instances: idle traffic", traffic_by_instances, TIMES, LINEAR),
        Line::new("An idle instance: memory", heap, Unit(" kB", 0), Target::None),
        Line::new("An idle instance: traffic", traffic, Unit(" B/s", 0), Target::None),
    ])
}

fn of_instances(contestant: Contestant, count: usize) -> Result<Cost> {
    let stage = Stage::on_one_thread()?;
    cost(&stage, async {
        let (setup, key) = (stage.setup(), u64::key(0));
        let mut instances = Vec::new();
        for _ in 0..count {
            let instance = contestant.open(&setup).await?;
            // Some connect only when they are first used.
            instance.read(&key).await?;
            instances.push(instance);
        }
        Ok(instances)
    })
}

fn of_keyspaces(count: usize, entries: u64) -> Result<Cost> {
    let (stage, keys) = (Stage::on_one_thread()?, keys(0..entries).into());
    cost(&stage, async {
        let setup = stage.setup();
        let (client, mut instances) = (subject::client(&setup).await?, Vec::new());
        for number in 0..count {
            let keyspace = subject::keyspace::<u64>(&client, &format!("k{number:03}"), &setup);
            let instance = Instance::new(Subject(keyspace.build()?));
            instance.read_in_tasks(&keys, 32).await?;
            instances.push(instance);
        }
        Ok(instances)
    })
}

fn cost(stage: &Stage, start: impl Future<Output = Result<Vec<Instance>>>) -> Result<Cost> {
    let (_running, heap) = stage.weigh(async {
        let instances = start.await?;
        sleep(Duration::from_millis(300)).await;
        Ok(instances)
    })?;
    let traffic_over = |window| {
        stage.run(async {
            stage.server.reset_command_counts().await;
            sleep(window).await;
        });
        anyhow::Ok(stage.info("total_net_output_bytes")? + stage.info("total_net_input_bytes")?)
    };
    // Asking is traffic too. The least of several tries has none of the contestant's in it.
    let asking = (0..5).map(|_| traffic_over(Duration::ZERO)).collect::<Result<Vec<_>>>()?;
    let asking = asking.into_iter().fold(f64::MAX, f64::min);
    Ok(Cost { heap, traffic: (traffic_over(IDLE)? - asking) / IDLE.as_secs_f64() })
}
