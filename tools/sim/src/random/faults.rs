//! Breaks things, and mends them again. The servers' faults follow one schedule and the links'
//! follow two more, so they meet in every combination.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join3;
use seawall_checker::history::FaultKind::{
    self, BlackHole, Crash, Cut, DroppedConnections, Eviction, Failover, Flush, Freeze, Kill,
    LateExecution, Latency, LostReplies, OriginDown, RestartFromDisk, SilentSubscription,
};
use seawall_checker::history::{Fault, Role, Target};
use seawall_checker::schedule::Schedule;
use seawall_checker::time::{Span, Time};

use super::fleet::Fleet;
use super::stage::Stage;
use super::workload::Workload;
use crate::redis::Snapshot;
use crate::{LinkFault, Simulation};

const OF_A_SERVER: &[FaultKind] = &[Freeze, Kill, Flush, Eviction, RestartFromDisk];
const OF_A_SHARD: &[FaultKind] = &[Freeze, Kill, Flush, Eviction, RestartFromDisk, Failover];
/// These leave Redis its older keys, so that they explain no avalanche.
const IN_A_SURGE: &[FaultKind] = &[Freeze, RestartFromDisk, Failover];
const OF_A_LINK: &[FaultKind] = &[
    Cut,
    BlackHole,
    LostReplies,
    LateExecution,
    SilentSubscription,
    DroppedConnections,
    Latency,
    OriginDown,
    Crash,
];

pub(super) async fn inflict(
    simulation: &Simulation,
    stage: &Stage,
    fleet: &Fleet,
    workload: Workload,
    schedule: Schedule,
    mut rng: Rng,
) -> Result<Vec<Fault>> {
    let saboteur = Saboteur { simulation, stage, fleet, workload, schedule };
    let (kinds, pause) = match (workload, simulation.shards().len()) {
        (Workload::Races { .. }, 1) => (OF_A_SERVER, 500..3000),
        (Workload::Races { .. }, _) => (OF_A_SHARD, 500..3000),
        (Workload::Surges { .. }, 1) => (&IN_A_SURGE[..2], 500..2000),
        (Workload::Surges { .. }, _) => (IN_A_SURGE, 500..2000),
    };
    let break_server = async |kind, rng: &mut Rng| Ok(vec![saboteur.break_server(kind, rng).await]);
    let break_link = async |kind, rng: &mut Rng| Ok(saboteur.break_link(kind, rng).await);
    let far = workload.has_far_instance().then(|| saboteur.move_far_away(&mut rng));
    let mut own_rng = rng.fork();
    let (servers, links, more) = try_join3(
        schedule.deal(kinds, rng.fork(), pause, break_server),
        schedule.deal(OF_A_LINK, rng.fork(), 100..2000, break_link),
        async {
            let first = saboteur.deafen(&mut own_rng).await;
            let more = schedule.deal(OF_A_LINK, own_rng.fork(), 100..4000, break_link).await?;
            Ok([vec![first], more].concat())
        },
    )
    .await?;
    let far = far.map(|(start, target)| saboteur.since(start, Latency, target));
    Ok([servers, links, more, Vec::from_iter(far)].concat())
}

struct Saboteur<'a> {
    simulation: &'a Simulation,
    stage: &'a Stage,
    fleet: &'a Fleet,
    workload: Workload,
    schedule: Schedule,
}

impl Saboteur<'_> {
    /// Slows down the link of an instance that reads and writes, for good. No other fault gets that link.
    fn move_far_away(&self, rng: &mut Rng) -> (Time, Target) {
        let (instance, link) = self.fleet.borrow_link(|role| role == Role::ReadsAndWrites, rng);
        link.set_latency(Duration::from_millis(rng.u64(60..120)));
        (self.simulation.now(), Target::Links(instance))
    }

    /// Silences the subscription of an instance that reads and writes, for about as long as that goes
    /// unnoticed. Every run begins with this, because much can go wrong only then.
    async fn deafen(&self, rng: &mut Rng) -> Fault {
        let (instance, link) = self.fleet.borrow_link(|role| role == Role::ReadsAndWrites, rng);
        let start = self.simulation.now();
        link.inject(LinkFault::SilentSubscription);
        self.schedule.wait(rng, 1000..3000).await;
        link.mend();
        self.fleet.return_link(instance, link);
        self.since(start, SilentSubscription, Target::Links(instance))
    }

    async fn break_server(&self, kind: FaultKind, rng: &mut Rng) -> Fault {
        let shard = rng.choice(self.simulation.shards()).expect("there is a shard");
        let (mut keys, mut snapshot) = (Snapshot::default(), None);
        if matches!(kind, RestartFromDisk | Failover) {
            (keys, snapshot) = (shard.snapshot(), Some(self.simulation.now()));
            self.schedule.wait(rng, 0..self.workload.oldest_snapshot_ms()).await;
        }

        let (mut start, target) = (self.simulation.now(), Target::Server(shard.primary()));
        match kind {
            Freeze => {
                shard.freeze();
                self.last(rng, 3000).await;
                shard.thaw();
            }
            Kill | RestartFromDisk => {
                shard.kill();
                self.last(rng, 3000).await;
                shard.restart(keys);
            }
            Failover => {
                let cause = rng.u8(..3);
                match cause {
                    0 => shard.kill(),
                    1 => shard.freeze(),
                    _ => {}
                }
                self.last(rng, 3000).await;
                if cause > 1 {
                    // The old primary has worked until now, and so loses more.
                    start = self.simulation.now();
                }
                shard.fail_over(keys);
            }
            Flush => shard.flush(),
            _ => shard.keys().iter().filter(|_| rng.u8(..3) == 0).for_each(|key| shard.evict(key)),
        }
        Fault { snapshot, ..self.since(start, kind, target) }
    }

    async fn break_link(&self, kind: FaultKind, rng: &mut Rng) -> Vec<Fault> {
        let (instance, link) = self.fleet.borrow_link(|_| true, rng);
        let (start, target) = (self.simulation.now(), Target::Links(instance));
        // Sometimes the instance loses only one shard.
        let shard = (rng.u8(..3) == 0).then(|| rng.usize(..self.simulation.shards().len()));
        let inject = |fault| match shard {
            Some(shard) => link.inject_towards(shard, fault),
            None => link.inject(fault),
        };
        match kind {
            Crash => {
                self.fleet.crash(instance, &link);
                return vec![self.since(start, kind, target)];
            }
            // The stale windows matter most to an instance that has lost both.
            Cut | OriginDown => inject(LinkFault::Cut),
            BlackHole => inject(LinkFault::BlackHole),
            LostReplies => inject(LinkFault::LostReplies),
            LateExecution => inject(LinkFault::LateExecution),
            SilentSubscription => link.inject(LinkFault::SilentSubscription),
            DroppedConnections => link.drop_connections(),
            _ => link.set_latency(Duration::from_millis(rng.u64(5..150))),
        }

        let mut faults = Vec::new();
        match kind {
            DroppedConnections => {}
            OriginDown => {
                self.schedule.wait(rng, 0..5000).await;
                let start = self.simulation.now();
                self.stage.with_origin_down(self.schedule.wait(rng, 500..3000)).await;
                faults.push(self.since(start, OriginDown, Target::Origin));
            }
            // The longest outlast `l1_ttl`.
            _ => self.last(rng, 8000).await,
        }
        link.mend();
        link.set_latency(Duration::from_millis(1));
        self.fleet.return_link(instance, link);
        faults.push(self.since(start, if kind == OriginDown { Cut } else { kind }, target));
        faults
    }

    /// Lets a fault last. One in three is over before a timeout can have shown it.
    async fn last(&self, rng: &mut Rng, longest_ms: u64) {
        let longest_ms = if rng.u8(..3) == 0 { 250 } else { longest_ms };
        self.schedule.wait(rng, 0..longest_ms).await;
    }

    fn since(&self, start: Time, kind: FaultKind, target: Target) -> Fault {
        Fault { kind, span: Span { start, end: self.simulation.now() }, target, snapshot: None }
    }
}
