//! The limit for hits in Redis: concurrent reads share one `MGET`, and nothing is checked.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use fred::prelude::{Client, KeysInterface, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::raw_fred::RawFred;
use crate::workload::{Key, Product};
use crate::{Cache, Instance, Opening, Setup};

const MOST_KEYS: usize = 64;

type Wanted = (String, oneshot::Sender<Option<Bytes>>);

pub fn open(setup: &Setup) -> Opening<'_> {
    Box::pin(async {
        let (raw, (wanted, queue)) =
            (RawFred::open(setup, "grouped").await?, mpsc::unbounded_channel());
        tokio::spawn(gather(raw.redis.clone(), queue));
        Ok(Instance::new(GroupedFred { raw, wanted }))
    })
}

struct GroupedFred {
    raw: RawFred,
    wanted: mpsc::UnboundedSender<Wanted>,
}

async fn gather(redis: Client, mut queue: mpsc::UnboundedReceiver<Wanted>) {
    while let Some(first) = queue.recv().await {
        yield_now().await;
        yield_now().await;
        let others = std::iter::from_fn(|| queue.try_recv().ok()).take(MOST_KEYS - 1);
        let (names, readers): (Vec<_>, Vec<_>) = [first].into_iter().chain(others).unzip();
        let redis = redis.clone();
        tokio::spawn(async move {
            let Ok(Ok(values)) =
                timeout(Duration::from_millis(500), redis.mget::<Value, _>(names)).await
            else {
                return;
            };
            readers.into_iter().zip(values.into_array()).for_each(|(reader, it)| {
                _ = reader.send(Some(it).filter(|it| !it.is_null()).and_then(Value::into_bytes))
            });
        });
    }
}

impl Cache for GroupedFred {
    async fn read(&self, key: &Key) -> Result<u64> {
        let (reader, payload) = oneshot::channel();
        self.wanted.send((self.raw.name(key), reader)).ok().context("its task has ended")?;
        Ok(match payload.await? {
            Some(payload) => rmp_serde::from_slice::<Product>(&payload)?.id,
            None => Box::pin(self.raw.get_or_load(key)).await?.id,
        })
    }
}
