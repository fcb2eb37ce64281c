//! The stages of a flight, in order.
//!
//! A flight gets a key's value once, for everyone who wants it. Single reads, batches, refreshes,
//! pins and warm-ups all come through [`Pipeline::run`]; a single key is a batch of one. Each stage
//! ends the flights that it can, and returns the [`Leader`]s of the rest.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use seawall_l2_redis::transport::{Group, Groups, NodeId};
use tracing::{Instrument, Span};

use super::batch::Batcher;
use super::leader::{L2State, Leader};
use super::lease::Leases;
use super::origin::LoadedRow;
use super::{CacheLookup, Committer, Context, Filter, Origin, Request, SharedLevel, Verifier};
use crate::{Key, ThreadSafe};

pub(crate) struct Pipeline<K: Key, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    shared: Arc<SharedLevel<K, V>>,
    lookup: Arc<CacheLookup<K, V>>,
    /// The flights of single reads, which look in Redis together.
    lookups: Groups<NodeId, Leader<K, V>>,
    filter: Option<Filter<K, V>>,
    origin: Arc<Origin<K, V>>,
    batcher: Batcher<K, V>,
    leases: Leases<K, V>,
    verifier: Arc<Verifier<K, V>>,
    committer: Arc<Committer<K, V>>,
}

impl<K: Key + Clone, V: ThreadSafe> Pipeline<K, V> {
    pub(crate) fn new(
        context: Arc<Context<K, V>>,
        shared: Arc<SharedLevel<K, V>>,
        lookup: Arc<CacheLookup<K, V>>,
        filter: Option<Filter<K, V>>,
        origin: Arc<Origin<K, V>>,
        verifier: Arc<Verifier<K, V>>,
        committer: Arc<Committer<K, V>>,
    ) -> Self {
        let leases = Leases::new(Arc::clone(&context), Arc::clone(&shared), Arc::clone(&lookup));
        Self {
            context,
            shared,
            lookup,
            lookups: Groups::default(),
            filter,
            origin,
            batcher: Batcher::new(),
            leases,
            verifier,
            committer,
        }
    }

    /// Runs the flights in a task of their own, so that a cancelled caller takes nothing from the
    /// others who wait.
    pub(super) fn spawn(self: &Arc<Self>, leaders: Vec<Leader<K, V>>) {
        if !leaders.is_empty() {
            let span = self.span(&leaders);
            self.context.env.spawn(Arc::clone(self).run(leaders, span));
        }
    }

    /// As [`spawn`](Self::spawn), for the first flight of a single read. A task is much of what a
    /// hit in Redis costs, so flights that begin together share one for their lookup.
    pub(super) fn start(self: &Arc<Self>, mut leader: Leader<K, V>) {
        let (env, span) = (&self.context.env, self.span(slice::from_ref(&leader)));
        // Another key's panic ends a shared lookup, and would take a caller's own loader with it.
        let Request { chain, loader, .. } = leader.request();
        let is_plain = leader.is_awaited() && chain.is_none() && loader.is_none();
        let plan = is_plain.then(|| self.shared.plan_shared_lookup(leader.id(), &span));
        let Some((node, call)) = plan.flatten() else {
            return drop(env.spawn(Arc::clone(self).run(vec![leader], span)));
        };
        leader.join_strangers(span, call);
        if let Some(group) = self.lookups.join(node, leader) {
            env.spawn(Arc::clone(self).look_up_together(group));
        }
    }

    /// The flights share the first stage and nothing else.
    async fn look_up_together(self: Arc<Self>, group: Arc<Group<Leader<K, V>>>) {
        let leaders = self.lookups.close(&group).await;
        for mut leader in Box::pin(self.lookup.run(leaders)).await {
            let (this, span) = (Arc::clone(&self), leader.leave_strangers());
            if let L2State::Elsewhere = leader.l2() {
                self.context.env.spawn(this.run(vec![leader], span));
                continue;
            }
            let missing = vec![leader];
            let span = self.span_after_lookup(&missing, span);
            self.context.env.spawn(async move { this.load(missing).await }.instrument(span));
        }
    }

    async fn run(self: Arc<Self>, mut leaders: Vec<Leader<K, V>>, mut span: Span) {
        // 1. Look in Redis. An entry that may be served answers its flight, and fills L1.
        //    In shadow mode and to verify, the flight goes on, and compares the entry with its load.
        let awaited = Leader::any_awaited(&leaders);
        if self.shared.l2().is_some() || !leaders.iter().all(Leader::has_nothing_to_check) {
            // The stages are boxed, so that a flight pays only for the state of those that it needs.
            leaders = Box::pin(self.lookup.run(leaders)).instrument(span.clone()).await;
        }
        if leaders.is_empty() {
            return;
        }
        if awaited {
            span = self.span_after_lookup(&leaders, span);
        }
        Box::pin(self.load(leaders)).instrument(span).await;
    }

    async fn load(&self, mut missing: Vec<Leader<K, V>>) {
        // 2. The Bloom filter answers for keys that do not exist.
        if let Some(filter) = &self.filter {
            missing = Box::pin(filter.check(missing, &self.origin)).await;
        }
        // 3. Refuse what the breaker or a caller's rate does not allow, before it takes a lease.
        let admitted = Vec::from_iter(missing.into_iter().filter_map(|it| self.origin.admit(it)));
        // 4. Form the batches for the loader. Only as many go on at once as could be loading.
        let (size, window) = (self.context.batch_size(), self.context.settings().batch_window);
        if admitted.len() == 1 && window.is_zero() {
            return self.load_batch(admitted).await;
        }
        let in_batches = async {
            let partition_of = |leader: &Leader<K, V>| self.origin.partition_of(leader);
            let batches = self.batcher.form(admitted, (size, window), partition_of).await;
            let turns = &self.origin.turns(&batches);
            let in_turn = |batch: Vec<_>| async move {
                let _turn = self.origin.wait_for_turn(turns, &batch).await;
                self.load_batch(batch).await;
            };
            stream::iter(batches).for_each_concurrent(None, in_turn).await;
        };
        Box::pin(in_batches).await;
    }

    async fn load_batch(&self, mut batch: Vec<Leader<K, V>>) {
        let max_wait = self.context.settings().max_wait;
        batch.iter_mut().for_each(|leader| leader.restart_background_wait(max_wait));
        batch.iter_mut().for_each(Leader::mark_missed);
        let Some(l2) = self.shared.l2() else {
            let loaded = self.origin.load(batch).await;
            return self.store(loaded).await;
        };
        // 5. Take the leases. Keys that another instance is loading wait for its value, and come out
        //    in a later group only if that does not arrive.
        let load_group = |group: Vec<_>| async move {
            // 6. Get a permit from the origin guard, and call the loader.
            let extensions = self.leases.keep_extending(&group);
            let loaded = tokio::select! {
                biased;
                loaded = self.origin.load(group) => loaded,
                never = extensions => match never {},
            };
            self.store(loaded).await;
        };
        self.leases.acquire(l2, batch).for_each_concurrent(None, load_group).await;
    }

    async fn store(&self, (loaded, took): (Vec<LoadedRow<K, V>>, Duration)) {
        loaded.iter().for_each(|row| self.verifier.compare(row));
        let mut entries = self.committer.prepare(loaded, took);
        if let Some(filter) = &self.filter {
            entries = Box::pin(filter.finish_audits(entries)).await;
        }
        // 7. Answer the waiters, store each value if its lease still stands, fill L1.
        self.committer.answer_and_commit(entries).await;
    }

    /// If only refreshes are left, the callers' trace must not last as long as they do.
    fn span_after_lookup(&self, leaders: &[Leader<K, V>], read: Span) -> Span {
        if Leader::any_awaited(leaders) { read } else { read.in_scope(|| self.span(leaders)) }
    }

    fn span(&self, leaders: &[Leader<K, V>]) -> Span {
        let (awaited, ids) = (Leader::any_awaited(leaders), leaders.iter().map(Leader::id));
        self.context.env.spans().flight(&self.context.name, awaited, ids)
    }
}
