//! What the instances and the faults act on.

use std::path::PathBuf;

use anyhow::Result;
use seawall_checker::plan::Plan;
use seawall_tests::{Deployment, Link, Topology};

use crate::clock::Clock;
use crate::origin::Origin;

/// So many instances write, each on links of its own, and stay unless they are killed and replaced. The
/// others only read, and follow each other on one more set of links.
pub(crate) const RESIDENTS: u32 = 4;

pub(crate) struct Stage {
    pub(crate) plan: Plan,
    pub(crate) clock: Clock,
    pub(crate) seed: u64,
    pub(crate) deployment: Deployment,
    /// In each set, a link to each server and then to each sentinel.
    pub(crate) links: Vec<Vec<Link>>,
    pub(crate) origin: Origin,
    pub(crate) origin_path: PathBuf,
}

impl Stage {
    pub(crate) async fn set_up(
        plan: Plan,
        topology: Topology,
        seed: u64,
        origin_path: PathBuf,
    ) -> Result<Self> {
        let deployment = Deployment::builder(topology).replicas().start().await;
        let mut links = Vec::new();
        for _ in 0..=RESIDENTS {
            let mut set = Vec::new();
            for server in deployment.servers().iter().chain(deployment.sentinels()) {
                set.push(Link::start(server).await);
            }
            links.push(set);
        }
        let clock = Clock::start();
        let origin = Origin::open(&origin_path, clock, &plan)?;
        Ok(Self { plan, clock, seed, deployment, links, origin, origin_path })
    }
}
