//! An instance's keyspaces, and their loaders.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::stream;
use parking_lot::Mutex;
use seawall::{Client, Error, Keyspace};
use tokio::time::sleep;

use super::context::{Context, up_to};
use crate::history::{Event, Load, Row};
use crate::plan::{Key, Loads, Space};
use crate::time::Time;

pub(super) struct Keyspaces {
    all: Vec<Keyspace<u64, Row>>,
    loader: Arc<Loader>,
}

impl Keyspaces {
    pub(super) fn build(client: &Client, context: &Arc<Context>) -> Result<Self, Error> {
        let rng = Arc::new(Mutex::new(context.rng(0)));
        let loader = |rows| Arc::new(Loader { context: context.clone(), rng: rng.clone(), rows });
        let mut all = Vec::<Keyspace<u64, Row>>::new();
        for space in context.plan().each_space() {
            let rows = context.plan().of(space).pages_of.map(|rows| all[rows.0].clone());
            all.push(keyspace(client, space, loader(rows))?);
        }
        Ok(Self { all, loader: loader(None) })
    }

    pub(super) fn of(&self, space: Space) -> &Keyspace<u64, Row> {
        &self.all[space.0]
    }

    pub(super) async fn get_scoped(&self, Key(space, id): Key) -> Result<Option<Arc<Row>>, Error> {
        let load = async || {
            let rows = self.loader.clone().load(space, vec![id]).await;
            rows.map(|mut rows| rows.pop().map(|(_, row)| row))
        };
        self.of(space).get_scoped(&id, load).await
    }

    /// Only those of keyspaces that are written can excuse an old value.
    pub(super) fn refused_loads(&self) -> u64 {
        let plan = self.loader.context.plan();
        let written = plan.each_space().filter(|space| plan.of(*space).keys > 0);
        written.map(|space| self.of(space).stats().refused_loads).sum()
    }
}

fn keyspace(
    client: &Client,
    space: Space,
    loader: Arc<Loader>,
) -> Result<Keyspace<u64, Row>, Error> {
    let context = loader.context.clone();
    let plan = context.plan().of(space);
    let mut builder = client
        .keyspace::<u64, Row>(&plan.name)
        .ttl(plan.ttl)
        .l1_ttl(plan.l1_ttl)
        .max_wait(plan.max_wait)
        .load_timeout(plan.load_timeout)
        .stale_while_revalidate(plan.stale_while_revalidate)
        .stale_if_error(plan.stale_if_error)
        .replica_lag(plan.replica_lag);
    builder = if plan.batch_loader {
        builder.batch_loader(move |ids| loader.clone().load(space, ids))
    } else {
        builder.loader(move |id| {
            let loading = loader.clone().load(space, vec![id]);
            async move { loading.await.map(|mut rows| rows.pop().map(|(_, row)| row)) }
        })
    };
    if plan.tags {
        let context = context.clone();
        builder = builder.tags(move |id, _| {
            context.plan().tags_of(Key(space, *id)).iter().map(ToString::to_string).collect()
        });
    }
    if let Some(budget) = context.plan().budget.filter(|it| it.space == space) {
        let guard = client.guard(&plan.name).max_concurrent_loads(plan.max_concurrent_loads);
        builder = builder.guard(&guard.fleet_concurrent_loads(budget.loads).build()?);
    } else {
        builder = builder.max_concurrent_loads(plan.max_concurrent_loads);
    }
    if let Some(timeout) = plan.soft_timeout {
        builder = builder.soft_timeout(timeout);
    }
    if plan.bloom {
        let context = context.clone();
        // Rebuilt every few seconds, so that deleted rows leave it and come back as new.
        builder = builder
            .bloom(plan.keys.max(1000), 0.001)
            .bloom_max_age(Duration::from_secs(10))
            .all_keys(move || stream::iter(all_keys(&context, space)));
    }
    if plan.verify_one_in > 0 {
        builder = builder.verify(f64::from(plan.verify_one_in).recip());
    }
    if plan.hot_copies > 0 {
        builder = builder.hot_copies(plan.hot_copies).hot_threshold(0);
    }
    let keyspace = builder.build()?;
    (0..plan.pins).try_for_each(|id| keyspace.pin(&id))?;
    Ok(keyspace)
}

fn all_keys(context: &Context, space: Space) -> Vec<io::Result<u64>> {
    let keys = Vec::from_iter(context.plan().keys(space));
    match context.environment().select(&keys, Duration::ZERO) {
        Ok(rows) => rows.into_iter().map(|(key, _)| Ok(key.1)).collect(),
        Err(error) => vec![Err(error)],
    }
}

struct Loader {
    context: Arc<Context>,
    rng: Arc<Mutex<Rng>>,
    /// For a loader of pages, the keyspace that it reads in place of the origin.
    rows: Option<Keyspace<u64, Row>>,
}

impl Loader {
    /// Reads first and dawdles afterwards, which gives a write the time to overtake it.
    async fn load(self: Arc<Self>, space: Space, ids: Vec<u64>) -> io::Result<Vec<(u64, Row)>> {
        let context = &*self.context;
        let keys = ids.into_iter().map(|id| Key(space, id)).collect();
        let mut call = Call { context, start: context.now(), keys, succeeded: None };
        let (lag, delay, fails) = {
            let rng = &mut *self.rng.lock();
            let plan = context.plan().of(space);
            let lag = up_to(plan.replica_lag, rng);
            match plan.loads {
                Loads::Steady(time) => (lag, time, false),
                Loads::Erratic { usual, longest } => {
                    let longest = if rng.u8(..5) == 0 { longest } else { usual };
                    (lag, up_to(longest, rng), rng.u8(..30) == 0)
                }
            }
        };
        let rows = match &self.rows {
            Some(rows) if context.plan().of(space).declares => {
                query_and_declare(context, rows, &call.keys)
            }
            Some(rows) => read_through(rows, &call.keys).await,
            None => context.environment().select(&call.keys, lag),
        };
        sleep(delay).await;
        if fails {
            return Err(io::Error::other("the query failed"));
        }
        let (rows, maker, made) = (rows?, context.instance(), context.now());
        call.succeeded = Some(made);
        let row = |(key, version): (Key, u64)| (key.1, Row { key, version, maker, made });
        Ok(rows.into_iter().map(row).collect())
    }
}

/// The versions of the rows that these pages show.
async fn read_through(rows: &Keyspace<u64, Row>, pages: &[Key]) -> io::Result<Vec<(Key, u64)>> {
    let results = match pages {
        [page] => vec![rows.get(&page.1).await],
        _ => rows.get_many(pages.iter().map(|page| &page.1)).await,
    };
    let mut versions = Vec::new();
    for (page, result) in pages.iter().zip(results) {
        versions.extend(result.map_err(io::Error::other)?.map(|row| (*page, row.version)));
    }
    Ok(versions)
}

/// The same versions, from the origin.
fn query_and_declare(
    context: &Context,
    rows: &Keyspace<u64, Row>,
    pages: &[Key],
) -> io::Result<Vec<(Key, u64)>> {
    let mut versions = Vec::new();
    for page in pages {
        let row = context.plan().row_of(*page);
        let found = context.environment().select(&[row], Duration::ZERO)?;
        versions.extend(found.into_iter().map(|(_, version)| (*page, version)));
        seawall::depends_on(rows, &row.1);
        context
            .plan()
            .tags_of(row)
            .iter()
            .for_each(|tag| seawall::depends_on_tag(&tag.to_string()));
    }
    Ok(versions)
}

/// Records a load however it ends, a cancelled one too.
struct Call<'a> {
    context: &'a Context,
    start: Time,
    keys: Vec<Key>,
    succeeded: Option<Time>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut span = self.context.span_from(self.start);
        span.end = self.succeeded.unwrap_or(span.end);
        self.context.record(Event::Load(Load {
            instance: self.context.instance(),
            span,
            keys: std::mem::take(&mut self.keys),
            failed: self.succeeded.is_none(),
        }));
    }
}
