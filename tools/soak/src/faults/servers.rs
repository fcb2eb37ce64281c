//! Faults of a primary.
//!
//! A frozen or killed primary comes back after a random time, which may be before, during or after
//! the failover that it sets off. The next fault waits until the deployment is whole.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use seawall_checker::history::FaultKind::{
    self, Failover, Flush, Freeze, Kill, Reshard, RestartFromDisk,
};
use seawall_checker::history::{Fault, Target};
use seawall_checker::plan::NAMESPACE;
use seawall_checker::schedule::Schedule;
use seawall_tests::{Server, Topology, slot_of};
use tokio::time::{Instant, sleep};

use crate::stage::Stage;

const MENDS_WITHIN: Duration = Duration::from_secs(120);
const PROMOTES_WITHIN: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

pub(super) fn kinds(stage: &Stage) -> &'static [FaultKind] {
    match stage.deployment.topology() {
        Topology::Single => &[Freeze, Kill, Flush, RestartFromDisk],
        Topology::Sentinel => &[Freeze, Kill, Flush, Failover],
        Topology::Cluster => &[Freeze, Kill, Flush, Failover, Reshard],
    }
}

pub(super) async fn inflict(
    stage: &Stage,
    schedule: Schedule,
    kind: FaultKind,
    rng: &mut Rng,
) -> Result<Vec<Fault>> {
    let deployment = &stage.deployment;
    let primaries = whole(stage, schedule).await?;
    if schedule.is_over() {
        return Ok(Vec::new());
    }
    let primary = &primaries[rng.usize(..primaries.len())];
    if kind == RestartFromDisk {
        primary.snapshot().await;
        schedule.wait(rng, 500..3000).await;
    }

    let start = stage.clock.now();
    match kind {
        Freeze => {
            primary.freeze();
            schedule.wait(rng, 200..5000).await;
            primary.thaw();
        }
        Kill => {
            primary.kill();
            schedule.wait(rng, 0..5000).await;
            primary.restart().await;
        }
        RestartFromDisk => {
            primary.kill();
            schedule.wait(rng, 0..2000).await;
            primary.restart_from_snapshot().await;
        }
        Flush => drop(primary.command(["FLUSHALL"]).await),
        Failover if fail_over(stage, primary, &primaries).await => {}
        Failover => return Ok(Vec::new()),
        _ => reshard(stage, schedule, primary, rng).await,
    }
    let span = stage.clock.span_from(start);
    whole(stage, schedule).await?;
    let number = deployment.servers().iter().take_while(|server| *server != primary).count();
    Ok(vec![Fault { kind, span, target: Target::Server(number), snapshot: None }])
}

/// Says whether a replica was promoted. On a busy machine Redis may refuse, or give up.
async fn fail_over(stage: &Stage, primary: &Server, primaries: &[Server]) -> bool {
    let (deployment, began) = (&stage.deployment, Instant::now());
    let following = format!("master_port:{}", primary.port());
    let mut heir = None;
    for server in deployment.servers().into_iter().filter(|it| !primaries.contains(it)) {
        heir = heir.or(replication(&server).await.contains(&following).then_some(server));
    }
    let Some(heir) = heir else { return false };
    let mut ordered = false;
    while began.elapsed() < PROMOTES_WITHIN {
        if replication(&heir).await.contains("role:master") {
            return true;
        }
        ordered = ordered
            || match deployment.sentinels().first() {
                Some(it) => it.try_command(["SENTINEL", "FAILOVER", "mymaster"]).await.is_ok(),
                None => heir.try_command(["CLUSTER", "FAILOVER"]).await.is_ok(),
            };
        sleep(POLL).await;
    }
    false
}

/// Moves slots that are in use to `heir`, and leaves each half moved for a while.
async fn reshard(stage: &Stage, schedule: Schedule, heir: &Server, rng: &mut Rng) {
    let plan = &stage.plan;
    let records = plan.spaces.iter().map(|space| format!("#record:{{{NAMESPACE}:{}}}", space.name));
    let shared = records.chain(["#bus".into(), "#tags".into()]);
    let entries = plan.each_space().flat_map(|space| plan.keys(space)).map(|key| plan.name(key));
    for name in [rng.choose_multiple(shared, 3), rng.choose_multiple(entries, 3)].concat() {
        let (deployment, slot) = (&stage.deployment, slot_of(format!("{NAMESPACE}:{name}")));
        if !schedule.is_over() && deployment.owner_of_slot(slot).await != *heir {
            let migration = deployment.begin_migration(slot, heir).await;
            schedule.wait(rng, 0..400).await;
            migration.move_keys().await;
            schedule.wait(rng, 0..400).await;
            migration.finish().await;
        }
    }
}

/// Waits until every replica follows a primary, and returns the primaries. Once the run is
/// over it waits for nothing: the instances wait for their own recovery.
async fn whole(stage: &Stage, schedule: Schedule) -> Result<Vec<Server>> {
    let (servers, began) = (stage.deployment.servers(), Instant::now());
    loop {
        let (mut primaries, mut replicas) = (Vec::new(), 0);
        for server in &servers {
            let info = replication(server).await;
            primaries.extend(info.contains("role:master").then(|| server.clone()));
            replicas += usize::from(info.contains("master_link_status:up"));
        }
        let whole = replicas == servers.len() / 2 && primaries.len() + replicas == servers.len();
        if whole || schedule.is_over() {
            return Ok(primaries);
        }
        ensure!(began.elapsed() < MENDS_WITHIN, "Redis did not recover from a fault");
        sleep(POLL).await;
    }
}

/// Empty if the server does not answer.
async fn replication(server: &Server) -> String {
    let info = server.try_command(["INFO", "replication"]).await;
    info.map(|info| info.text()).unwrap_or_default()
}
