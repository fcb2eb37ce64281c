//! The stages of a flight, in order.
//!
//! A flight gets a key's value once, for everyone who wants it. Single reads, batches, refreshes,
//! pins and warm-ups all come through [`Pipeline::run`]; a single key is a batch of one. Each stage
//! ends the flights that it can, and returns the [`Leader`]s of the rest.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tracing::{Instrument, Span};

use super::batch::Batcher;
use super::leader::Leader;
use super::lease::Leases;
use super::{CacheLookup, Committer, Context, Filter, Origin, SharedLevel, Verifier};
use crate::{Key, ThreadSafe};

pub(crate) struct Pipeline<K: Key, V: ThreadSafe> {
    context: Arc<Context<K, V>>,
    lookup: Arc<CacheLookup<K, V>>,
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
        let leases = Leases::new(Arc::clone(&context), shared, Arc::clone(&lookup));
        Self {
            context,
            lookup,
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

    async fn run(self: Arc<Self>, leaders: Vec<Leader<K, V>>, mut span: Span) {
        // 1. Look in Redis. An entry that may be served answers its flight, and fills L1.
        //    In shadow mode and to verify, the flight goes on, and compares the entry with its load.
        let awaited = Leader::any_awaited(&leaders);
        let mut missing = self.lookup.run(leaders).instrument(span.clone()).await;
        if missing.is_empty() {
            return;
        }
        if awaited && !Leader::any_awaited(&missing) {
            // Only refreshes are left, and the callers' trace must not last as long as they do.
            span = span.in_scope(|| self.span(&missing));
        }

        let this = &*self;
        let load = async move {
            // 2. The Bloom filter answers for keys that do not exist.
            if let Some(filter) = &this.filter {
                missing = filter.check(missing, &this.origin).await;
            }
            // 3. Refuse what the breaker or a caller's rate does not allow, before it takes a lease.
            let admitted = missing.into_iter().filter_map(|leader| this.origin.admit(leader));
            // 4. Form the batches for the loader. Only as many go on at once as could be loading.
            let limits = (this.context.batch_size(), this.context.settings().batch_window);
            let batches = this
                .batcher
                .form(admitted.collect(), limits, |it| this.origin.partition_of(it))
                .await;
            let turns = &this.origin.turns(&batches);
            let each_batch =
                stream::iter(batches).for_each_concurrent(None, |mut batch| async move {
                    let _turn = this.origin.wait_for_turn(turns, &batch).await;
                    let max_wait = this.context.settings().max_wait;
                    batch.iter_mut().for_each(|leader| leader.restart_background_wait(max_wait));
                    // 5. Take the leases. Keys that another instance is loading wait for its value, and
                    //    come out in a later group only if that does not arrive.
                    let groups = this.leases.acquire(batch);
                    let each_group = groups.for_each_concurrent(None, |group| async move {
                        // 6. Get a permit from the origin guard, and call the loader.
                        let extensions = this.leases.keep_extending(&group);
                        let (loaded, took) = tokio::select! {
                            biased;
                            loaded = this.origin.load(group) => loaded,
                            never = extensions => match never {},
                        };
                        loaded.iter().for_each(|row| this.verifier.compare(row));
                        let mut entries = this.committer.prepare(loaded, took);
                        if let Some(filter) = &this.filter {
                            entries = filter.finish_audits(entries).await;
                        }
                        // 7. Answer the waiters, store each value if its lease still stands, fill L1.
                        this.committer.answer_and_commit(entries).await;
                    });
                    each_group.await;
                });
            each_batch.await;
        };
        // Boxed, so that a hit in Redis does not pay for the state of a load.
        Box::pin(load).instrument(span).await;
    }

    fn span(&self, leaders: &[Leader<K, V>]) -> Span {
        let (awaited, ids) = (Leader::any_awaited(leaders), leaders.iter().map(Leader::id));
        self.context.env.spans().flight(&self.context.name, awaited, ids)
    }
}
