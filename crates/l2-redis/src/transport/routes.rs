//! Which node owns which key.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Address;
use super::context::Context;
use super::node::{Node, note_problem};
use super::slots::SLOTS;
use super::{ConnectError, NodeHealth, Slots, slot_of};

/// How long a node without slots is kept after the last redirect to it.
const KEEP_REDIRECT_TARGET: Duration = Duration::from_secs(10);

/// Slots and the primary that serves them.
pub(super) type SlotRange = (RangeInclusive<usize>, Address);

pub(super) struct Router {
    pub(super) context: Arc<Context>,
    /// The addresses in the URL.
    pub(super) seeds: Vec<Address>,
    seed_problems: Mutex<Vec<Option<ConnectError>>>,
    routes: ArcSwap<Routes>,
    /// Nodes that only a redirect has named, and when it last did. Held while `routes` is replaced.
    redirect_targets: Mutex<BTreeMap<Address, Instant>>,
    /// Lets one of the many commands that are redirected to a new node ask for the slot map.
    pub(super) discovery: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Routes {
    primaries: BTreeMap<Address, Arc<Node>>,
    /// Sorted and disjoint. Outside a Cluster, one range holds every slot.
    ranges: Vec<(RangeInclusive<usize>, Arc<Node>)>,
}

impl Routes {
    fn owner(&self, slot: usize) -> Option<&Arc<Node>> {
        let index = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        self.ranges.get(index).filter(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node)
    }

    /// The ranges with `claims`, which are sorted and disjoint, laid over them.
    fn overlaid(
        &self,
        claims: &[(RangeInclusive<usize>, Arc<Node>)],
    ) -> Vec<(RangeInclusive<usize>, Arc<Node>)> {
        let claimed = Routes { primaries: BTreeMap::new(), ranges: claims.to_vec() };
        let edges = self.ranges.iter().chain(claims);
        let mut edges: Vec<_> = edges.flat_map(|(r, _)| [*r.start(), *r.end() + 1]).collect();
        edges.sort_unstable();
        edges.dedup();

        let mut ranges: Vec<(RangeInclusive<usize>, Arc<Node>)> = Vec::new();
        for edge in edges.windows(2) {
            let Some(node) = claimed.owner(edge[0]).or(self.owner(edge[0])) else { continue };
            match ranges.last_mut() {
                Some((slots, last)) if Arc::ptr_eq(last, node) && *slots.end() + 1 == edge[0] => {
                    *slots = *slots.start()..=edge[1] - 1;
                }
                _ => ranges.push((edge[0]..=edge[1] - 1, node.clone())),
            }
        }
        ranges
    }

    /// The nodes that own any of `slots`.
    fn owners(&self, slots: &RangeInclusive<usize>) -> impl Iterator<Item = &Arc<Node>> {
        let overlap =
            |r: &RangeInclusive<usize>| r.start() <= slots.end() && slots.start() <= r.end();
        self.ranges.iter().filter(move |(range, _)| overlap(range)).map(|(_, node)| node)
    }
}

impl Router {
    pub(super) fn new(context: Arc<Context>, seeds: Vec<Address>) -> Self {
        Self {
            context,
            seed_problems: Mutex::new(vec![None; seeds.len()]),
            seeds,
            routes: ArcSwap::default(),
            redirect_targets: Mutex::default(),
            discovery: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn owner(&self, key: &[u8]) -> Option<Arc<Node>> {
        self.routes.load().owner(self.slot_of(key)).cloned()
    }

    /// The owners of the keys, each with the places of its own. A key may have no owner.
    pub(super) fn share_out<'a>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Vec<(Arc<Node>, Vec<usize>)> {
        let routes = self.routes.load();
        let likely = keys.len() / routes.primaries.len().max(1);
        let mut shares: Vec<(Arc<Node>, Vec<usize>)> = Vec::new();
        for (place, key) in keys.enumerate() {
            let Some(owner) = routes.owner(self.slot_of(key)) else { continue };
            let known = shares.iter().position(|(node, _)| Arc::ptr_eq(node, owner));
            let share = known.unwrap_or_else(|| {
                shares.push((Arc::clone(owner), Vec::with_capacity(likely)));
                shares.len() - 1
            });
            shares[share].1.push(place);
        }
        shares
    }

    fn slot_of(&self, key: &[u8]) -> usize {
        if self.context.cluster { slot_of(key).into() } else { 0 }
    }

    /// A reachable primary that does not own `key`. Every instance picks the same one.
    pub(super) fn other_primary(&self, key: &[u8]) -> Option<Arc<Node>> {
        let owner = self.owner(key).map(|node| node.address.clone());
        let mut primaries = self.primaries().into_iter();
        primaries.find(|node| Some(&node.address) != owner.as_ref() && node.link().is_some())
    }

    pub(super) fn primaries(&self) -> Vec<Arc<Node>> {
        self.routes.load().primaries.values().cloned().collect()
    }

    pub(super) fn slots_by_shard(&self) -> Vec<(Slots, bool)> {
        let routes = self.routes.load();
        let of_node = |node: &Arc<Node>| {
            let mut slots = Slots::default();
            let own = routes.ranges.iter().filter(|(_, owner)| Arc::ptr_eq(owner, node));
            own.for_each(|(range, _)| slots.add(range.clone()));
            (slots, node.link().is_some())
        };
        routes.primaries.values().map(of_node).filter(|(slots, _)| !slots.is_empty()).collect()
    }

    pub(super) fn shards(&self) -> usize {
        self.routes.load().primaries.len().max(1)
    }

    pub(super) fn knows(&self, address: &Address) -> bool {
        self.routes.load().primaries.contains_key(address)
    }

    /// Sends every key to one server.
    pub(super) fn move_to(&self, primary: &Address) {
        self.assign(&[(0..=SLOTS - 1, primary.clone())]);
    }

    /// Applies a slot map, sorted and disjoint. Slots that it leaves out keep their owner.
    pub(super) fn assign(&self, map: &[SlotRange]) {
        let mut redirect_targets = self.redirect_targets.lock();
        let old = self.routes.load_full();
        let mut primaries = old.primaries.clone();
        let claims: Vec<_> = map
            .iter()
            .map(|(slots, address)| (slots.clone(), self.node(&mut primaries, address)))
            .collect();
        claims.iter().for_each(|(slots, node)| node.add_slots(slots.clone()));
        let ranges = old.overlaid(&claims);

        // A node known only from a redirect still counts as new: the old owner may have confirmed
        // writes to its other slots since then.
        let inherited: Vec<_> = map
            .iter()
            .filter(|(_, owner)| {
                !old.primaries.contains_key(owner) || redirect_targets.contains_key(owner)
            })
            .collect();
        redirect_targets.retain(|target, named| {
            named.elapsed() < KEEP_REDIRECT_TARGET
                && map.iter().all(|(_, address)| address != target)
        });
        primaries.retain(|address, node| {
            let stays = redirect_targets.contains_key(address)
                || ranges.iter().any(|(_, owner)| Arc::ptr_eq(owner, node));
            if !stays {
                node.retire();
            }
            stays
        });
        // A promoted replica takes all of its primary's slots at once. An owner that still has
        // some has migrated these, with every write.
        let replaced = |owner: &&Arc<Node>| map.iter().all(|(_, it)| *it != owner.address);
        let owners = inherited.iter().flat_map(|(slots, _)| old.owners(slots));
        self.install(Routes { primaries, ranges }, owners.filter(replaced));
    }

    /// Returns the node that a redirect names. `MOVED` also gives it the slot; `ASK` does not.
    pub(super) fn redirect(&self, slot: usize, address: &Address, moved: bool) -> Arc<Node> {
        let mut redirect_targets = self.redirect_targets.lock();
        let old = self.routes.load_full();
        let known = old.primaries.get(address);
        if let Some(node) = known {
            node.add_slots(slot..=slot);
        }
        if known.is_none() || redirect_targets.contains_key(address) {
            redirect_targets.insert(address.clone(), Instant::now());
        }
        if let Some(node) = known
            && (!moved || old.owner(slot).is_some_and(|owner| Arc::ptr_eq(owner, node)))
        {
            return node.clone();
        }

        let mut primaries = old.primaries.clone();
        let node = self.node(&mut primaries, address);
        node.add_slots(slot..=slot);
        let ranges = old.overlaid(moved.then(|| (slot..=slot, node.clone())).as_slice());
        // `ASK` comes only from a migration, but an unknown node in `MOVED` may be a promoted replica.
        let replaced = old.owner(slot).filter(|_| moved && known.is_none());
        self.install(Routes { primaries, ranges }, replaced.into_iter());
        self.context.refresh_due.notify_one();
        node
    }

    fn node(&self, primaries: &mut BTreeMap<Address, Arc<Node>>, address: &Address) -> Arc<Node> {
        let start = || Node::start(&self.context, address);
        primaries.entry(address.clone()).or_insert_with(start).clone()
    }

    fn install<'a>(&self, routes: Routes, replaced: impl Iterator<Item = &'a Arc<Node>>) {
        let mut slots = Slots::default();
        replaced.filter(|node| node.has_been_connected()).for_each(|it| slots.add_all(&it.slots()));
        if !slots.is_empty() {
            tracing::warn!("a new Redis primary has taken over and may lack confirmed writes");
            self.context.observer.server_changed(&slots);
        }
        for (_, node) in &routes.ranges {
            node.choose_probe_key(|slot| {
                routes.owner(slot).is_some_and(|it| Arc::ptr_eq(it, node))
            });
        }
        self.routes.store(Arc::new(routes));
        self.context.changes.notify_waiters();
    }

    /// Records how the last question to an address went, if it is one of the seeds.
    pub(super) fn note_seed(&self, address: &Address, problem: Option<ConnectError>) {
        let mut problems = self.seed_problems.lock();
        for (_, known) in self.seeds.iter().zip(&mut *problems).filter(|(seed, _)| *seed == address)
        {
            match problem.clone() {
                Some(problem) => note_problem(known, problem),
                None => *known = None,
            }
        }
    }

    /// Waits for each primary's first attempt. Any refusal is an error, and so is reaching none.
    pub(super) async fn first_contact(&self) -> Result<(), ConnectError> {
        let primaries = self.primaries();
        let problems = if primaries.is_empty() {
            self.seed_problems.lock().clone()
        } else {
            join_all(primaries.iter().map(|node| node.first_attempt())).await
        };
        let reached = !primaries.is_empty() && problems.iter().any(Option::is_none);
        let mut outages = Vec::new();
        for problem in problems.into_iter().flatten() {
            match problem {
                ConnectError::Unreachable(why) => outages.push(why),
                refusal => return Err(refusal),
            }
        }
        if reached { Ok(()) } else { Err(ConnectError::Unreachable(outages.join("; "))) }
    }

    pub(super) fn health(&self) -> Vec<NodeHealth> {
        let primaries = self.primaries();
        if !primaries.is_empty() {
            return primaries.iter().map(|node| node.health()).collect();
        }
        let problems = self.seed_problems.lock();
        let seeds = self.seeds.iter().zip(&*problems);
        seeds.map(|(seed, problem)| NodeHealth::down(seed, problem.as_ref())).collect()
    }
}
