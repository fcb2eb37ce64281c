//! Faults of one instance's links, and of the origin.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use seawall_checker::history::FaultKind::{
    self, BlackHole, Cut, DroppedConnections, Latency, OriginDown, SilentSubscription,
};
use seawall_checker::history::{Fault, Target};
use seawall_checker::schedule::Schedule;
use seawall_tests::Link;

use crate::stage::{RESIDENTS, Stage};

pub(super) const KINDS: &[FaultKind] =
    &[Cut, BlackHole, SilentSubscription, DroppedConnections, Latency, OriginDown];

pub(super) async fn inflict(
    stage: &Stage,
    schedule: Schedule,
    kind: FaultKind,
    rng: &mut Rng,
) -> Result<Vec<Fault>> {
    let set = rng.u32(..=RESIDENTS);
    let mut links: Vec<_> = stage.links[set as usize].iter().collect();
    // Sometimes the instance loses only a part of the deployment.
    if matches!(kind, Cut | BlackHole) && rng.u8(..3) == 0 {
        let half = links.len().div_ceil(2);
        links = rng.choose_multiple(links, half);
    }
    let each = |action: &dyn Fn(&Link)| links.iter().copied().for_each(action);

    let start = stage.clock.now();
    match kind {
        // The stale windows matter most to an instance that has lost both.
        Cut | OriginDown => each(&Link::cut),
        BlackHole => each(&Link::black_hole),
        SilentSubscription => each(&Link::silence_subscribers),
        DroppedConnections => each(&Link::drop_connections),
        _ => {
            let latency = Duration::from_millis(rng.u64(5..150));
            each(&|link| link.set_latency(latency));
        }
    }
    let fault = |kind, target, start| Fault {
        kind,
        span: stage.clock.span_from(start),
        target,
        snapshot: None,
    };
    let mut faults = Vec::new();
    match kind {
        DroppedConnections => {}
        OriginDown => {
            schedule.wait(rng, 2000..5000).await;
            let start = stage.clock.now();
            stage.origin.set_down(true)?;
            schedule.wait(rng, 1000..3000).await;
            stage.origin.set_down(false)?;
            faults.push(fault(OriginDown, Target::Origin, start));
        }
        // The longest outlast `l1_ttl`.
        _ => schedule.wait(rng, 1000..8000).await,
    }
    each(&Link::restore);
    each(&|link| link.set_latency(Duration::ZERO));
    faults.push(fault(if kind == OriginDown { Cut } else { kind }, Target::Links(set), start));
    Ok(faults)
}
