//! The stages of a flight, in order.
//!
//! A flight gets a key's value once, for everyone who wants it. Single reads, batches, refreshes,
//! pins and warm-ups all come through here; a single key is a batch of one. Each stage ends the
//! flights that it can, and returns the [`Leader`]s of the rest.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join};
use seawall_resilience::deadline_after;
use tracing::{Instrument, Span};

use super::batch::Batcher;
use super::commit::Committer;
use super::context::Context;
use super::filter::FilterStage;
use super::leader::Leader;
use super::lease::Leases;
use super::load::{LoadPermit, Origin};
use super::lookup::CacheLookup;
use super::shared::SharedLevel;
use crate::backend::L2;
use crate::observe::Spans;

pub(crate) struct Pipeline {
    context: Arc<Context>,
    shared: Arc<SharedLevel>,
    lookup: Arc<CacheLookup>,
    filter: Option<FilterStage>,
    origin: Arc<Origin>,
    batcher: Batcher,
    leases: Leases,
    committer: Arc<Committer>,
}

impl Pipeline {
    pub(crate) fn new(
        context: Arc<Context>,
        shared: Arc<SharedLevel>,
        lookup: Arc<CacheLookup>,
        filter: Option<FilterStage>,
        origin: Arc<Origin>,
        committer: Arc<Committer>,
    ) -> Self {
        Self {
            leases: Leases::new(context.clone(), shared.clone(), lookup.clone()),
            batcher: Batcher::new(),
            context,
            shared,
            lookup,
            filter,
            origin,
            committer,
        }
    }

    /// Runs the flights in a task of their own, so that a cancelled caller takes nothing from the
    /// others who wait.
    pub(super) fn spawn(self: &Arc<Self>, leaders: Vec<Leader>) {
        self.spawn_in(leaders, None);
    }

    /// As [`spawn`](Self::spawn), in the span that the reads have already, if any.
    pub(super) fn spawn_in(self: &Arc<Self>, leaders: Vec<Leader>, span: Option<Span>) {
        if !leaders.is_empty() {
            let span = span.unwrap_or_else(|| self.span(&leaders));
            self.context.env.spawn(Arc::clone(self).run(leaders, span));
        }
    }

    async fn run(self: Arc<Self>, mut leaders: Vec<Leader>, span: Span) {
        // 1. Look in Redis. An entry that may be served answers its flight, and fills L1.
        if !leaders.iter().all(|leader| self.lookup.can_skip(leader)) {
            // The stages are boxed, so that a flight pays only for the state of those that it needs.
            leaders = Box::pin(self.lookup.run(leaders)).instrument(span.clone()).await;
        }
        self.after_lookup(leaders, span).await;
    }

    async fn after_lookup(self: Arc<Self>, missing: Vec<Leader>, mut span: Span) {
        if missing.is_empty() {
            return;
        }
        // If only refreshes are left, the callers' trace must not last as long as they do.
        if !is_any_awaited(&missing) && Spans::is_read(&span) {
            span = span.in_scope(|| self.span(&missing));
        }
        Box::pin(self.load(missing)).instrument(span).await;
    }

    async fn load(self: Arc<Self>, mut missing: Vec<Leader>) {
        // 2. The Bloom filter answers for keys that do not exist.
        if let Some(filter) = &self.filter {
            missing = Box::pin(filter.check(missing)).await;
        }
        // 3. Refuse what the breaker or a caller's rate does not allow, before it takes a lease.
        let admitted = Vec::from_iter(missing.into_iter().filter_map(|it| self.origin.admit(it)));

        // 4. Form the batches for the loader. Only as many go on at once as could be loading.
        let (size, window) = (self.context.batch_size(), self.context.settings().batch_window);
        if admitted.len() == 1 && window.is_zero() {
            return self.load_batch(admitted).await;
        }
        let partition_of = |leader: &Leader| self.origin.partition_of(leader);
        let batches = Box::pin(self.batcher.form(admitted, (size, window), partition_of)).await;
        let turns = Arc::new(self.origin.turns(&batches));
        for batch in batches {
            // Each has a task, so that their loaders can use every core, and none holds up another.
            let (this, turns) = (Arc::clone(&self), Arc::clone(&turns));
            let in_turn = async move {
                let _turn = this.origin.wait_for_turn(&turns, &batch).await;
                Box::pin(this.load_batch(batch)).await;
            };
            self.context.env.spawn(in_turn.in_current_span());
        }
    }

    async fn load_batch(&self, mut batch: Vec<Leader>) {
        // Background work has all of `max_wait` for the guard, however long it waited for its turn.
        for leader in batch.iter_mut().filter(|it| !it.request.is_awaited()) {
            leader.request.deadline = deadline_after(self.context.settings().max_wait);
        }
        self.lease_and_load(batch).await;
    }

    async fn lease_and_load(&self, batch: Vec<Leader>) {
        let Some(l2) = self.shared.l2() else { return self.get_permit_and_load(batch).await };
        // 5. Take the leases. Keys that another instance is loading wait for its value, and come out
        //    in a later group only if that does not arrive.
        let groups = self.leases.acquire(l2, batch);
        groups.for_each_concurrent(None, |group| self.get_permit_and_load(group)).await;
    }

    async fn get_permit_and_load(&self, mut group: Vec<Leader>) {
        // 6. Get a permit from the origin guard. A group that has to wait for one gives up its leases, so
        //    that an instance with a free permit can do the load.
        let Some(permit) = self.origin.permit(&mut group).await else { return };
        match self.shared.l2().filter(|_| group.iter().any(|it| it.located().is_some())) {
            Some(l2) => self.lease_again_and_load(l2, group, permit).await,
            None => self.load_and_store(group, permit).await,
        }
    }

    fn lease_again_and_load<'a>(
        &'a self,
        l2: &'a L2,
        group: Vec<Leader>,
        permit: LoadPermit,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (ready, waiting) = self.leases.ask_again(l2, group).await;
            let loading = async {
                if ready.is_empty() {
                    permit.give_back()
                } else {
                    self.load_and_store(ready, permit).await
                }
            };
            join(loading, self.lease_and_load(waiting)).await;
        })
    }

    async fn load_and_store(&self, group: Vec<Leader>, permit: LoadPermit) {
        let (loaded, took) = self.origin.load(group, permit).await;
        // The waiters do not wait for the rest, but a shutdown does.
        let _pending = self.context.env.pending_tasks().token();
        if let Some(filter) = &self.filter {
            filter.finish_audits(&loaded);
        }
        let entries = self.committer.prepare(loaded, took);
        // 7. Answer the waiters, store each value if its lease still stands, fill L1.
        self.committer.answer_and_commit(entries).await;
    }

    fn span(&self, leaders: &[Leader]) -> Span {
        let ids = leaders.iter().map(Leader::id);
        self.context.env.spans().flight(&self.context.name, is_any_awaited(leaders), ids)
    }
}

fn is_any_awaited(leaders: &[Leader]) -> bool {
    leaders.iter().any(|leader| leader.request.is_awaited())
}
