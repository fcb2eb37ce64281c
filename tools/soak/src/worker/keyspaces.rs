//! An instance's keyspaces, and their loaders.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::stream;
use parking_lot::Mutex;
use seawall::{Client, Error, Keyspace};
use tokio::time::sleep;

use super::Context;
use crate::clock::Time;
use crate::history::{Event, Load, Row};
use crate::plan::{Key, MAX_CONCURRENT_LOADS, Space};

pub(super) struct Keyspaces(Vec<Keyspace<u64, Row>>);

impl Keyspaces {
    pub(super) fn build(client: &Client, context: &Arc<Context>) -> Result<Self, Error> {
        let rng = Mutex::new(context.rng(0));
        let loader = Arc::new(Loader { context: context.clone(), rng });
        let built = Space::ALL.map(|space| keyspace(client, space, loader.clone()));
        built.into_iter().collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn of(&self, space: Space) -> &Keyspace<u64, Row> {
        &self.0[space as usize]
    }

    pub(super) fn refused_loads(&self) -> u64 {
        self.0.iter().map(|keyspace| keyspace.stats().refused_loads).sum()
    }
}

fn keyspace(
    client: &Client,
    space: Space,
    loader: Arc<Loader>,
) -> Result<Keyspace<u64, Row>, Error> {
    let context = loader.context.clone();
    let mut builder = client
        .keyspace::<u64, Row>(space.name())
        .ttl(space.ttl())
        .l1_ttl(space.l1_ttl())
        .max_concurrent_loads(MAX_CONCURRENT_LOADS);
    builder = match space {
        Space::Plain => builder.loader(move |id| {
            let loading = loader.clone().load(space, vec![id]);
            async move { loading.await.map(|mut rows| rows.pop().map(|(_, row)| row)) }
        }),
        _ => builder.batch_loader(move |ids| loader.clone().load(space, ids)),
    };
    if space.has_tags() {
        builder = builder
            .tags(move |id, _| Key(space, *id).tag().iter().map(ToString::to_string).collect());
    }
    if let Some(timeout) = space.soft_timeout() {
        builder = builder.soft_timeout(timeout);
    }
    let builder = match space {
        Space::Plain => builder,
        // Rebuilt every few seconds, so that deleted rows leave it and come back as new.
        Space::Filtered => builder
            .bloom(1000, 0.001)
            .bloom_max_age(Duration::from_secs(10))
            .all_keys(move || stream::iter(all_keys(&context, space))),
        Space::Hot => builder.hot_copies(3).hot_threshold(0),
        Space::Revalidating => builder.stale_while_revalidate(space.stale_window()),
        Space::Forgiving => builder.stale_if_error(space.stale_window()),
    };
    builder.build()
}

fn all_keys(context: &Context, space: Space) -> Vec<io::Result<u64>> {
    match select(context, &Vec::from_iter(space.keys())) {
        Ok(rows) => rows.into_iter().map(|(key, _)| Ok(key.1)).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn select(context: &Context, keys: &[Key]) -> io::Result<Vec<(Key, u64)>> {
    context.origin.select(keys)?.ok_or_else(|| io::Error::other("the origin is down"))
}

struct Loader {
    context: Arc<Context>,
    rng: Mutex<Rng>,
}

impl Loader {
    /// Reads first and dawdles afterwards, which gives a write the time to overtake it.
    async fn load(self: Arc<Self>, space: Space, ids: Vec<u64>) -> io::Result<Vec<(u64, Row)>> {
        let context = &*self.context;
        let keys = ids.into_iter().map(|id| Key(space, id)).collect();
        let mut call = Call { context, start: context.clock.now(), keys, succeeded: None };
        let (delay, fails) = {
            let mut rng = self.rng.lock();
            let longest = if rng.u8(..5) == 0 { 400 } else { 40 };
            (Duration::from_millis(rng.u64(..longest)), rng.u8(..30) == 0)
        };
        let rows = select(context, &call.keys);
        sleep(delay).await;
        if fails {
            return Err(io::Error::other("the query failed"));
        }
        let (rows, maker, made) = (rows?, context.instance, context.clock.now());
        call.succeeded = Some(made);
        let row = |(key, version): (Key, u64)| (key.1, Row { key, version, maker, made });
        Ok(rows.into_iter().map(row).collect())
    }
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
        let mut span = self.context.clock.span_from(self.start);
        span.end = self.succeeded.unwrap_or(span.end);
        self.context.record(Event::Load(Load {
            instance: self.context.instance,
            span,
            keys: std::mem::take(&mut self.keys),
            failed: self.succeeded.is_none(),
        }));
    }
}
