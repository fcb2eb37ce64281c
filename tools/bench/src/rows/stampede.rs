//! 8 instances with 250 tasks each read one cold key.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use peers::workload::{Key, KeyType, Origin};
use peers::{Instance, Setup};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{Stage, seconds};

const INSTANCES: usize = 8;
const TASKS: usize = 250;

struct Fleet {
    instances: Vec<Instance>,
    origin: &'static Origin,
    most_loads: Cell<u64>,
}

pub(super) fn run() -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (millis, most) in [(100, 1.2), (200, 1.3)] {
        let (stage, delay) = (Stage::new()?, Duration::from_millis(millis));
        let mut fleets = Vec::new();
        for contestant in Contestant::WITH_BOTH {
            let setup = Setup { origin: Origin::new(delay), ..stage.setup() };
            let instances = (0..INSTANCES).map(|_| stage.run(contestant.open(&setup)));
            let instances = instances.collect::<Result<_>>()?;
            let fleet = Fleet { instances, origin: setup.origin, most_loads: Cell::new(0) };
            fleets.push((*contestant, fleet));
        }

        let times = interleave(&fleets, 5, |fleet, round| {
            let reads: Arc<[Key]> = vec![u64::key(round as u64); TASKS].into();
            let all = fleet.instances.iter().map(|instance| instance.read_in_tasks(&reads, TASKS));
            let before = fleet.origin.loads();
            let took = stage.run(seconds(try_join_all(all)))?;
            fleet.most_loads.update(|most| most.max(fleet.origin.loads() - before));
            Ok(took / delay.as_secs_f64())
        })?;
        let loads = fleets.iter().map(|(who, fleet)| (*who, fleet.most_loads.get() as f64));
        let work = |what| format!("Cold key, 8 × 250 tasks, {millis} ms loader: {what}");
        lines.push(Line::new(work("loads"), loads.collect(), Unit::COUNT, Target::AtMost(1.0)));
        let work = work("last answer over the loader's time");
        lines.push(Line::new(work, times, Unit::TIMES, Target::AtMost(most)));
    }
    Ok(lines)
}
