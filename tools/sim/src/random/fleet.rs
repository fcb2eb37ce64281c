//! The instances of a random run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use parking_lot::Mutex;
use seawall_checker::history::{Instance, Role};
use seawall_checker::plan::Plan;
use seawall_checker::schedule::Schedule;
use seawall_checker::workload::{self, Assignment, BURST_BEGINS_AFTER};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::stage::Stage;
use crate::{Link, LinkFault, Simulation};

/// The instances that stay until the end, or until a crash puts a new one in their place.
const RESIDENTS: [Role; 4] =
    [Role::Writes, Role::ReadsAndWrites, Role::ReadsAndWrites, Role::ReadsAndWrites];
/// Enough for the messages of two clients to pass each other.
const JITTER: Duration = Duration::from_millis(1);
/// About what Redis sends for one entry.
const REPLY_BYTES: f64 = 110.0;

/// About what the change log sends for one key of a flood, with its repeat. A link must have room for that.
const LOGGED_BYTES: u64 = 30;

pub(super) struct Fleet {
    simulation: Simulation,
    stage: Arc<Stage>,
    plan: Plan,
    seed: u64,
    /// Every instance so far, by its number, which is also the number of its link.
    members: Mutex<Vec<Member>>,
}

struct Member {
    role: Role,
    /// `None` while a fault has it.
    link: Option<Link>,
    /// Cancelled once it is told to stop, or has crashed.
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Fleet {
    pub(super) fn start(simulation: Simulation, stage: Arc<Stage>, plan: Plan, seed: u64) -> Self {
        let fleet = Self { simulation, stage, plan, seed, members: Mutex::default() };
        RESIDENTS.into_iter().for_each(|role| drop(fleet.add(role)));
        fleet
    }

    /// Starts one short-lived reader after another.
    pub(super) async fn pass_newcomers(&self, schedule: Schedule, mut rng: Rng) {
        while !schedule.is_over() {
            let _stop = self.add(Role::Reads).1.drop_guard();
            schedule.wait(&mut rng, 1000..5000).await;
        }
    }

    /// Starts one burst after another. The first finds its keys cold. The others have so narrow a
    /// link that the last reply comes after two command timeouts, which is no fault of Redis.
    pub(super) async fn pass_bursts(&self, schedule: Schedule, mut rng: Rng) {
        let Some(space) = self.plan.burst else { return };
        let bytes = self.plan.of(space).bystanders as f64 * REPLY_BYTES;
        let flood =
            self.plan.flood.as_ref().map_or(0, |it| it.keys_a_second) * RESIDENTS.len() as u64;
        let narrow =
            (bytes / (self.plan.command_timeout * 2).as_secs_f64()) as u64 + flood * LOGGED_BYTES;
        let mut bandwidth = None;
        while !schedule.is_over() {
            let (link, stop) = self.add(Role::Bursts);
            let _stop = stop.drop_guard();
            if let Some(bytes_a_second) = bandwidth.replace(narrow) {
                // The link is too narrow for the burst and the log's past lines together.
                sleep(BURST_BEGINS_AFTER / 2).await;
                link.set_bandwidth(bytes_a_second);
            }
            schedule.wait(&mut rng, 3000..5000).await;
        }
    }

    /// Takes the link of an instance at work, which no other fault can then have until this one is
    /// over. So a fault is never mended by another.
    pub(super) fn borrow_link(
        &self,
        suits: impl Fn(Role) -> bool,
        rng: &mut Rng,
    ) -> (Instance, Link) {
        let mut members = self.members.lock();
        let free = |(_, it): &(Instance, &mut Member)| {
            !it.stop.is_cancelled() && it.link.is_some() && suits(it.role)
        };
        let free = Vec::from_iter((0..).zip(&mut *members).filter(free));
        let (instance, member) = rng.choice(free).expect("there are more residents than faults");
        (instance, member.link.take().expect("it was chosen for having it"))
    }

    pub(super) fn return_link(&self, instance: Instance, link: Link) {
        self.members.lock()[instance as usize].link = Some(link);
    }

    /// Ends an instance without warning, and starts another in the place of a resident.
    ///
    /// The client's own tasks cannot be told from the other clients', and end only as they find it
    /// dropped. With its link cut for good, nothing that they do until then can be seen.
    pub(super) fn crash(&self, instance: Instance, link: &Link) {
        let members = self.members.lock();
        let Member { role, stop, task, .. } = &members[instance as usize];
        link.inject(LinkFault::Cut);
        task.abort();
        stop.cancel();
        let role = *role;
        drop(members);
        if role.is_resident() {
            self.add(role);
        }
    }

    /// Stops the instances, and waits for them to recover and shut down.
    pub(super) async fn finish(self) -> Result<()> {
        let members = self.members.into_inner();
        members.iter().for_each(|member| member.stop.cancel());
        for member in members {
            match member.task.await {
                Err(crash) if crash.is_cancelled() => {}
                outcome => outcome??,
            }
        }
        Ok(())
    }

    /// Returns the new instance's link, and what stops it.
    fn add(&self, role: Role) -> (Link, CancellationToken) {
        let mut members = self.members.lock();
        let (instance, plan) = (members.len() as Instance, self.plan.clone());
        let assignment = Assignment { plan, seed: self.seed, instance, role, links: instance };
        let (link, stop) = (self.simulation.link(), CancellationToken::new());
        link.set_jitter(JITTER);
        let client = link.client().clock_speed(self.plan.clock_speed_of(instance));
        let work = workload::work(assignment, self.stage.clone(), client, stop.clone());
        members.push(Member {
            role,
            link: Some(link.clone()),
            stop: stop.clone(),
            task: tokio::spawn(work),
        });
        (link, stop)
    }
}
