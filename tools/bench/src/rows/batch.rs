//! Reading 100 keys that are in L2 with one call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use peers::workload::{Key, keys};
use peers::{Instance, Setup};
use seawall_tests::{Deployment, Link, Topology, eventually};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::interleave;
use crate::stage::{LATENCY, Stage, round_trips, seconds};

pub(super) fn run() -> Result<Vec<Line>> {
    let mut lines =
        on("one server", Topology::Single, &[Contestant::Seawall, Contestant::Accelerator])?;
    lines.extend(on("Cluster", Topology::Cluster, &[Contestant::Seawall])?);
    Ok(lines)
}

fn on(label: &str, topology: Topology, contestants: &[Contestant]) -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let deployment = stage.run(Deployment::start(topology));
    let keys: Arc<[Key]> = keys(0..100).into();
    let open = |url| {
        let entrants = stage.open(contestants, &Setup { l1_capacity: 0, ..Setup::new(url) })?;
        entrants.iter().try_for_each(|(_, instance)| stage.run(instance.fill(&keys)))?;
        anyhow::Ok(entrants)
    };

    let entrants = open(deployment.url())?;
    let together = |instance: &Instance| stage.run(seconds(instance.0.read_together(&keys)));
    let times = interleave(&entrants, 101, |instance, _| Ok(together(instance)? * 1e6))?;
    let shares = interleave(&entrants, 101, |instance, _| {
        Ok(together(instance)? / stage.run(seconds(instance.0.read_each(&keys)))?)
    })?;
    drop(entrants);

    let (url, links) = stage.run(behind_links(&deployment));
    let entrants = open(url)?;
    links.iter().for_each(|link| link.set_latency(LATENCY));
    let trips = interleave(&entrants, 9, |instance, _| {
        stage.run(round_trips(instance.0.read_together(&keys)))
    })?;

    let time_target = match contestants.contains(&Contestant::Accelerator) {
        true => Target::AtMostTimes(1.0, Contestant::Accelerator),
        false => Target::None,
    };
    let work = |what| format!("100 keys in L2, {label}: {what}");
    Ok(vec![
        Line::new(work("round trips"), trips, Unit::COUNT, Target::AtMost(1.0)),
        Line::new(work("time"), times, Unit(" µs", 0), time_target),
        Line::new(work("time over 100 `get`s"), shares, Unit("×", 3), Target::AtMost(0.1)),
    ])
}

/// Puts a link before each server, and returns a URL that leads only through them.
async fn behind_links(deployment: &Deployment) -> (String, Vec<Link>) {
    let (servers, mut links) = (deployment.servers(), Vec::new());
    for server in &servers {
        links.push(Link::start(server).await);
    }
    if deployment.topology() != Topology::Cluster {
        return (links[0].url(), links);
    }
    let ports: Vec<_> = links.iter().map(|link| link.address().port().to_string()).collect();
    for (server, port) in servers.iter().zip(&ports) {
        server.command(["CONFIG", "SET", "cluster-announce-port", port]).await;
    }
    for server in &servers {
        eventually("every node announces its link", Duration::from_secs(30), async || {
            let nodes = server.command(["CLUSTER", "NODES"]).await.text();
            ports.iter().all(|port| nodes.contains(&format!(":{port}@")))
        })
        .await;
    }
    (format!("redis-cluster://{}", links[0].address()), links)
}
