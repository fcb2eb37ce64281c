//! The origin and the history of a random run, in memory.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use seawall_checker::history::{Bystander, Commit, Event};
use seawall_checker::plan::{Key, NAMESPACE, Plan};
use seawall_checker::time::Time;
use seawall_checker::workload::Environment;
use seawall_l2_redis::{KeyNames, Log};

use crate::Simulation;
use crate::redis::server_of;

pub(super) struct Stage {
    simulation: Simulation,
    origin: Mutex<Origin>,
    events: Mutex<Vec<Event>>,
}

#[derive(Default)]
struct Origin {
    /// Every version of each row, for the reads of a replica. Never iterated.
    rows: HashMap<Key, Vec<Commit>>,
    /// How many faults keep it down.
    outages: u32,
}

impl Stage {
    /// The origin begins with the plan's bystanders.
    pub(super) fn new(simulation: Simulation, plan: &Plan) -> io::Result<Self> {
        let stage = Self { simulation, origin: Mutex::default(), events: Mutex::default() };
        for key in plan.each_space().flat_map(|space| plan.bystanders(space)) {
            stage.record(Event::Commit(stage.commit(key, Some(true))?));
            let names = KeyNames::new(NAMESPACE, &plan.of(key.0).name);
            let tag_log = plan.of(key.0).tags.then(|| Log::key_in(NAMESPACE));
            let needed = [names.entry(key.1.to_string().as_bytes()), names.record().clone()];
            let shards = needed.into_iter().chain(tag_log).map(|it| stage.simulation.shard_of(it));
            // Shard n has the servers 2n and 2n + 1.
            let servers = shards.fold(0, |servers, shard| servers | 0b11 << (2 * shard.number()));
            stage.record(Event::Bystander(Bystander { key, servers }));
        }
        Ok(stage)
    }

    /// Makes every load fail until `outage` is over. Commits go on.
    pub(super) async fn with_origin_down(&self, outage: impl Future<Output = ()>) {
        self.origin.lock().outages += 1;
        outage.await;
        self.origin.lock().outages -= 1;
    }

    pub(super) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock())
    }
}

impl Environment for Stage {
    fn now(&self) -> Time {
        self.simulation.now()
    }

    fn record(&self, event: Event) {
        self.events.lock().push(event);
    }

    fn commit(&self, key: Key, exists: Option<bool>) -> io::Result<Commit> {
        let mut origin = self.origin.lock();
        let versions = origin.rows.entry(key).or_default();
        let exists = exists.unwrap_or_else(|| versions.last().is_some_and(|last| last.exists));
        let version = versions.len() as u64 + 1;
        Ok(*versions.push_mut(Commit { key, version, exists, at: self.now() }))
    }

    fn select(&self, keys: &[Key], lag: Duration) -> io::Result<Vec<(Key, u64)>> {
        let (origin, now) = (self.origin.lock(), self.now());
        if origin.outages > 0 {
            return Err(io::Error::other("the origin is down"));
        }
        let row = |key: &Key| {
            let commit = origin.rows.get(key)?.iter().rfind(|it| now.since(it.at) >= lag)?;
            commit.exists.then_some((*key, commit.version))
        };
        Ok(keys.iter().filter_map(row).collect())
    }

    fn server_at(&self, address: &str) -> Option<usize> {
        server_of(address)
    }
}
