//! What an instance does, and when. Each lane is a task that makes one call after another.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::context::{Context, up_to};
use super::operations::Operator;
use crate::history::{ReadCall, Role, WriteCall};
use crate::plan::{Budget, Flood, HotKey, Key, Space};
use crate::time::Time;

/// From the start of an instance that makes a burst of reads.
pub const BURST_BEGINS_AFTER: Duration = Duration::from_millis(200);
const BYSTANDER_PAUSE: Duration = Duration::from_millis(200);
const HOT_READ_PAUSE: Duration = Duration::from_millis(20);
/// The hot key is written in one way for this long, and then in the next.
const HOT_PHASE: Duration = Duration::from_millis(500);
const RECONFIGURE_PAUSE: Duration = Duration::from_secs(3);
const TAG_FLOOD_PAUSE: Duration = Duration::from_secs(1);
const STEADY_PAUSE: Duration = Duration::from_millis(200);
const FLOOD_STEPS_A_SECOND: u32 = 20;

#[derive(Clone)]
enum Lane {
    Mixed,
    Bystanders,
    HotReads(HotKey),
    HotWrites(HotKey),
    Flood(Flood),
    Burst(Space),
    /// Reads keys that nobody has read before.
    ColdReads(Budget),
    /// Fills a tag log of this length.
    TagFlood(u64),
    /// Writes rows, each with its page.
    PageWrites(Space),
    /// Writes the keys of a keyspace while Redis is away, so that their notices are easily missed.
    OutageWrites(Space),
    /// Keeps every row in L1, and reads the pages.
    Pages(Space),
    /// See [`Plan::neglected`](crate::plan::Plan::neglected).
    Neglect(Space),
    Reconfigure,
}

pub(super) struct Lanes {
    context: Arc<Context>,
    operator: Arc<Operator>,
    stop: CancellationToken,
    /// The keyspaces that have keys to write.
    written: Vec<Space>,
}

impl Lanes {
    pub(super) fn new(
        context: Arc<Context>,
        operator: Arc<Operator>,
        stop: CancellationToken,
    ) -> Self {
        let plan = context.plan();
        let is_written = |space: &Space| plan.of(*space).keys > 0 && Some(*space) != plan.neglected;
        let written = plan.each_space().filter(is_written).collect();
        Self { context, operator, stop, written }
    }

    pub(super) async fn run(self) -> Result<()> {
        let lanes = Arc::new(self);
        let tasks = (1..).zip(lanes.of_role()).map(|(number, lane)| {
            let (lanes, mut rng) = (lanes.clone(), lanes.context.rng(number));
            async move { lanes.follow(lane, &mut rng).await }
        });
        JoinSet::from_iter(tasks).join_all().await.into_iter().collect()
    }

    fn of_role(&self) -> Vec<Lane> {
        let plan = self.context.plan();
        let (mixed, hot) = (plan.pace.lanes as usize, plan.hot_key.clone());
        let flood = Vec::from_iter(plan.flood.clone().map(Lane::Flood));
        let hot_reads = hot.iter().flat_map(|hot| vec![Lane::HotReads(hot.clone()); 3]).collect();
        let hot_writes = Vec::from_iter(hot.map(Lane::HotWrites));
        let cold_reads = Vec::from_iter(plan.budget.map(Lane::ColdReads));
        let readers =
            |count| [vec![Lane::Mixed; count], vec![Lane::Bystanders], cold_reads].concat();
        let pages = plan.each_space().find(|space| plan.of(*space).pages_of.is_some());
        match self.context.role() {
            Role::ReadsAndWrites => {
                let others = [
                    pages.map(Lane::Pages),
                    plan.neglected.map(Lane::Neglect),
                    Some(Lane::Reconfigure),
                ];
                [
                    readers(mixed),
                    hot_reads,
                    hot_writes,
                    flood,
                    others.into_iter().flatten().collect(),
                ]
                .concat()
            }
            Role::Writes => {
                let tag_flood = Vec::from_iter(plan.tag_log_length.map(Lane::TagFlood));
                let steady = [pages.map(Lane::PageWrites), plan.neglected.map(Lane::OutageWrites)]
                    .into_iter()
                    .flatten();
                [vec![Lane::Mixed], flood, tag_flood, steady.collect()].concat()
            }
            Role::Reads => readers(mixed.div_ceil(3)),
            Role::Bursts => Vec::from_iter(plan.burst.map(Lane::Burst)),
        }
    }

    async fn follow(&self, lane: Lane, rng: &mut Rng) -> Result<()> {
        match lane {
            Lane::Mixed => self.mix(rng).await?,
            Lane::Bystanders => self.read_bystanders(rng).await,
            Lane::HotReads(hot) => {
                while self.is_hot(&hot) {
                    self.operator.read_any(hot.key, rng).await;
                    sleep(up_to(HOT_READ_PAUSE, rng)).await;
                }
            }
            Lane::HotWrites(hot) => {
                while self.is_hot(&hot) {
                    self.operator.write(self.hot_write(hot.key, rng), rng).await?;
                    sleep(up_to(hot.write_pause, rng)).await;
                }
            }
            Lane::TagFlood(length) => {
                while self.pause_unless_stopped(up_to(TAG_FLOOD_PAUSE, rng)).await {
                    self.operator.invalidate_unused_tags(rng.u64(1..=2 * length), rng).await?;
                }
            }
            Lane::PageWrites(pages) => {
                let plan = self.context.plan();
                while self.pause_unless_stopped(up_to(STEADY_PAUSE, rng)).await {
                    let page = Key(pages, rng.u64(..plan.of(pages).keys));
                    self.operator.write(WriteCall::Invalidate(plan.row_of(page)), rng).await?;
                }
            }
            Lane::OutageWrites(space) => {
                while self.pause_unless_stopped(up_to(STEADY_PAUSE, rng)).await {
                    if self.operator.health().nodes.iter().any(|node| !node.reachable) {
                        let keys = self.context.plan().keys(space).collect();
                        self.operator.write(WriteCall::InvalidateMany(keys), rng).await?;
                    }
                }
            }
            Lane::Pages(pages) => {
                let plan = self.context.plan();
                while self.pause_unless_stopped(up_to(STEADY_PAUSE, rng)).await {
                    self.operator
                        .get_many(plan.keys(pages).map(|page| plan.row_of(page)).collect())
                        .await;
                    let derived = plan.each_space().filter(|it| plan.of(*it).pages_of.is_some());
                    let space = rng.choice(Vec::from_iter(derived)).unwrap_or(pages);
                    self.operator.get_many(plan.keys(space).collect()).await;
                }
            }
            Lane::Neglect(space) => self.neglect(space, rng).await,
            Lane::Reconfigure => {
                while self.pause_unless_stopped(up_to(RECONFIGURE_PAUSE, rng)).await {
                    self.operator.reconfigure(rng)?;
                }
            }
            Lane::Flood(flood) => self.flood(&flood, rng).await,
            Lane::ColdReads(Budget { space, demand, .. }) => {
                let mut keys = self.own_keys(space);
                while self.pause_unless_stopped(up_to(STEADY_PAUSE, rng)).await {
                    let count = rng.u64(1..=demand) as usize;
                    self.operator.get_many(keys.by_ref().take(count).collect()).await;
                }
            }
            Lane::Burst(space) => {
                sleep(BURST_BEGINS_AFTER).await;
                let keys = Vec::from_iter(self.context.plan().bystanders(space));
                if rng.bool() {
                    self.operator.get_many(keys).await
                } else {
                    self.look_up(&keys).await
                }
            }
        }
        Ok(())
    }

    /// False if the instance is to stop.
    async fn pause_unless_stopped(&self, pause: Duration) -> bool {
        self.stop.run_until_cancelled(sleep(pause)).await.is_some()
    }

    async fn mix(&self, rng: &mut Rng) -> Result<()> {
        let (operator, role, pace) =
            (&self.operator, self.context.role(), &self.context.plan().pace);
        let longest_pause = if role == Role::Writes { pace.writer_pause } else { pace.pause };
        while !self.stop.is_cancelled() {
            let key = self.pick(rng);
            if role == Role::Writes {
                operator.write_any(key, rng).await?;
            } else if role == Role::ReadsAndWrites && rng.u32(..pace.write_one_in) == 0 {
                // The writer's bound is the tightest, so it reads at once, and again when loads
                // that the write overtook have ended.
                operator.write_any(key, rng).await?;
                if rng.bool() {
                    operator.read_any(key, rng).await;
                }
                sleep(up_to(pace.pause * 3, rng)).await;
                operator.read_any(key, rng).await;
            } else if pace.cancel_one_in > 0 && rng.u32(..pace.cancel_one_in) == 0 {
                let patience = up_to(Duration::from_millis(20), rng);
                let _ = timeout(patience, operator.read_any(key, rng)).await;
            } else {
                operator.read_any(key, rng).await;
                self.get_others(key.0, rng).await;
            }
            sleep(up_to(longest_pause, rng)).await;
        }
        Ok(())
    }

    /// These cost little, and find an old value that is left in L1 before it expires.
    async fn get_others(&self, space: Space, rng: &mut Rng) {
        let (plan, began) = (self.context.plan(), self.elapsed());
        for _ in 0..plan.pace.further_gets {
            self.operator.read(ReadCall::Get, Key(space, rng.u64(..plan.of(space).keys))).await;
            if self.elapsed() > began {
                break;
            }
        }
    }

    fn pick(&self, rng: &mut Rng) -> Key {
        let plan = self.context.plan();
        let any = |rng: &mut Rng| {
            let space = self.written[rng.usize(..self.written.len())];
            Key(space, rng.u64(..plan.of(space).keys))
        };
        if rng.u8(..3) > 0 {
            return any(rng);
        }
        any(&mut self.context.shared_rng(self.elapsed().div_duration_f64(plan.pace.focus) as u64))
    }

    /// Reads them all, and then one now and again.
    async fn read_bystanders(&self, rng: &mut Rng) {
        let plan = self.context.plan();
        let spaces = plan.each_space().filter(|space| Some(*space) != plan.burst);
        let keys = Vec::from_iter(spaces.flat_map(|space| plan.bystanders(space)));
        self.look_up(&keys).await;
        while let Some(key) = rng.choice(&keys).filter(|_| !self.stop.is_cancelled()) {
            self.operator.read_any(*key, rng).await;
            sleep(up_to(BYSTANDER_PAUSE, rng)).await;
        }
    }

    /// The instance writes its keys too, so that its journal has them to replay after a restart.
    async fn neglect(&self, space: Space, rng: &mut Rng) {
        let plan = self.context.plan();
        let is_own = |key: &Key| key.1 % 4 == u64::from(self.context.instance()) % 4;
        let keys = Vec::from_iter(plan.keys(space).filter(is_own));
        let mut last_trouble = None;
        self.operator.invalidate(keys.clone()).await;
        while self.pause_unless_stopped(up_to(STEADY_PAUSE / 2, rng)).await {
            let health = self.operator.health();
            if health.subscription_problem.is_some() || health.nodes.iter().any(|it| !it.reachable)
            {
                last_trouble = Some(self.elapsed());
            }
            if last_trouble
                .is_none_or(|at| self.elapsed() > at + plan.command_timeout + STEADY_PAUSE)
            {
                self.look_up(&keys).await;
            }
        }
    }

    async fn look_up(&self, keys: &[Key]) {
        join_all(keys.iter().map(|key| self.operator.read(ReadCall::Lookup, *key))).await;
    }

    fn is_hot(&self, hot: &HotKey) -> bool {
        !self.stop.is_cancelled() && self.elapsed() < hot.until
    }

    /// All instances write in the same way for a time, and every fourth time in any way.
    fn hot_write(&self, key: Key, rng: &mut Rng) -> WriteCall {
        let phase = self.elapsed().div_duration_f64(HOT_PHASE) as u64 % 4;
        let tag = rng.choice(self.context.plan().tags_of(key));
        match (if phase == 3 { rng.u64(..3) } else { phase }, tag) {
            (1, Some(tag)) => WriteCall::InvalidateTag(tag),
            (2, _) => WriteCall::Set(key),
            _ => WriteCall::Invalidate(key),
        }
    }

    async fn flood(&self, flood: &Flood, rng: &mut Rng) {
        let mut keys = self.own_keys(flood.space);
        let mut next = |count: u64| Vec::from_iter(keys.by_ref().take(count as usize));
        if self.context.role() == Role::Writes {
            self.operator.invalidate(next(flood.first_batch)).await;
        }
        while !self.stop.is_cancelled() {
            let keys = next(flood.keys_a_second.div_ceil(FLOOD_STEPS_A_SECOND.into()));
            let size = if rng.u8(..8) == 0 { 1 } else { keys.len() };
            let writes =
                join_all(keys.chunks(size).map(|it| self.operator.invalidate(it.to_vec())));
            tokio::join!(biased; writes, sleep(Duration::from_secs(1) / FLOOD_STEPS_A_SECOND));
        }
    }

    /// Keys that have no rows, and that no other instance names.
    fn own_keys(&self, space: Space) -> impl Iterator<Item = Key> + use<> {
        let first = (u64::from(self.context.instance()) + 1) << 32;
        (first..).map(move |id| Key(space, id))
    }

    fn elapsed(&self) -> Duration {
        self.context.now().since(Time::START)
    }
}
