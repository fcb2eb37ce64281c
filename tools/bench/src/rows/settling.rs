//! A full L1 of much-read entries, and then another working set.

use anyhow::Result;
use peers::Setup;
use peers::workload::{Origin, keys};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::peak;
use crate::stage::Stage;

const KEYSPACES: usize = 400;
const MOST_PASSES: usize = 60;

pub(super) fn run() -> Result<Vec<Line>> {
    let (stage, mut unsettled, mut slowest) = (Stage::on_one_thread()?, Vec::new(), Vec::new());
    for contestant in [Contestant::Seawall, Contestant::Released, Contestant::Moka] {
        let setup = Setup { l1_capacity: 1_000, origin: Origin::instant(), ..stage.setup() };
        let passes = (0..KEYSPACES).map(|_| stage.run(passes_to_settle(contestant, &setup)));
        let passes = passes.collect::<Result<Vec<_>>>()?;
        unsettled.push((contestant, passes.iter().filter(|it| it.is_none()).count() as f64));
        let passes = passes.iter().map(|it| it.unwrap_or(MOST_PASSES) as f64);
        slowest.push((contestant, peak(&Vec::from_iter(passes))));
    }
    let work = |what| format!("A new working set, in {KEYSPACES} full keyspaces: {what}");
    Ok(vec![
        Line::new(work("not settled in 60 passes"), unsettled, Unit::COUNT, Target::AtMost(0.0)),
        Line::new(work("most passes"), slowest, Unit::COUNT, Target::None),
    ])
}

/// The number of the first pass over the new keys that loads nothing.
async fn passes_to_settle(contestant: Contestant, setup: &Setup) -> Result<Option<usize>> {
    let instance = contestant.open_without_redis(setup).await?;
    let (old, new) = (keys(0..1_000), keys(1_000..1_500));
    for _ in 0..100 {
        instance.0.read_each(&old).await?;
    }
    for pass in 1..=MOST_PASSES {
        let loads = setup.origin.loads();
        instance.0.read_each(&new).await?;
        if setup.origin.loads() == loads {
            return Ok(Some(pass));
        }
    }
    Ok(None)
}
