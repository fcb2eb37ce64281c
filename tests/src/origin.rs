//! A database for loaders to read, which counts its loads and fails on request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::hold::{Gate, Hold};

/// A row of the [`Origin`]. A cached one shows whose value it is, and how old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row {
    /// The row's key.
    pub id: u64,
    /// Starts at 1 and grows with each [`Origin::bump`].
    pub version: u64,
}

/// What a load returns under [`Behaviour::Fail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OriginError;

impl fmt::Display for OriginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the origin is down")
    }
}

impl std::error::Error for OriginError {}

/// How a load ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Behaviour {
    /// With the rows that it read.
    #[default]
    Answer,
    /// With an [`OriginError`].
    Fail,
    /// With a panic.
    Panic,
    /// Never, until its future is dropped.
    Hang,
}

/// A load in progress.
pub type Load<T> = BoxFuture<'static, Result<T, OriginError>>;

/// A versioned in-memory database. Clones share it.
///
/// When a load is first polled it is counted, and it reads its rows and its [`Behaviour`]. Then it
/// stops at a [`Hold`] if one is armed, sleeps for the latency, and ends. So a held or slow load
/// returns what was true when it began.
///
/// ```
/// # use seawall_tests::{Origin, Row};
/// # #[tokio::main] async fn main() {
/// let origin = Origin::with_rows([7]);
/// let hold = origin.hold_next_load();
/// let load = tokio::spawn(origin.loader()(7));
/// hold.held().await;
/// origin.bump(7);
/// hold.release();
/// assert_eq!(load.await.unwrap(), Ok(Some(Row { id: 7, version: 1 })));
/// assert_eq!(origin.loads_of(7), 1);
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    rows: HashMap<u64, Row>,
    /// Outlives a row's removal, so that one made again has a version never seen before.
    last_versions: HashMap<u64, u64>,
    behaviour: Behaviour,
    behaviours: HashMap<u64, Behaviour>,
    latency: Duration,
    gates: Vec<(Option<u64>, Gate)>,
    in_flight: usize,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    loads: usize,
    by_key: HashMap<u64, usize>,
    batch_sizes: Vec<usize>,
    peak_concurrency: usize,
}

impl Origin {
    /// An origin with no rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// An origin with these rows, each at version 1.
    pub fn with_rows(ids: impl IntoIterator<Item = u64>) -> Self {
        let origin = Self::new();
        for id in ids {
            origin.put(id, 1);
        }
        origin
    }

    /// Creates or replaces a row.
    pub fn put(&self, id: u64, version: u64) -> Row {
        self.0.lock().put(id, version)
    }

    /// Moves a row to its next version, creating it if it is absent.
    pub fn bump(&self, id: u64) -> Row {
        let mut state = self.0.lock();
        let version = state.last_versions.get(&id).map_or(1, |last| last + 1);
        state.put(id, version)
    }

    /// Deletes a row.
    pub fn remove(&self, id: u64) {
        self.0.lock().rows.remove(&id);
    }

    /// The row as it is now. This is not a load.
    pub fn row(&self, id: u64) -> Option<Row> {
        self.0.lock().rows.get(&id).copied()
    }

    /// The keys of all rows, in order.
    pub fn ids(&self) -> Vec<u64> {
        let mut ids: Vec<_> = self.0.lock().rows.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// A function that calls [`load`](Self::load).
    pub fn loader(&self) -> impl Fn(u64) -> Load<Option<Row>> + Clone + Send + Sync + use<> {
        let origin = self.clone();
        move |id| origin.load(id)
    }

    /// A function that calls [`load_batch`](Self::load_batch).
    pub fn batch_loader(
        &self,
    ) -> impl Fn(Vec<u64>) -> Load<Vec<(u64, Row)>> + Clone + Send + Sync + use<> {
        let origin = self.clone();
        move |ids| origin.load_batch(ids)
    }

    /// Loads one row.
    pub fn load(&self, id: u64) -> Load<Option<Row>> {
        let origin = self.clone();
        async move { Ok(origin.query(&[id]).await?.pop()) }.boxed()
    }

    /// Loads several rows in one call, leaving out those that are absent.
    pub fn load_batch(&self, ids: Vec<u64>) -> Load<Vec<(u64, Row)>> {
        let origin = self.clone();
        async move {
            origin.0.lock().counts.batch_sizes.push(ids.len());
            Ok(origin.query(&ids).await?.into_iter().map(|row| (row.id, row)).collect())
        }
        .boxed()
    }

    async fn query(&self, ids: &[u64]) -> Result<Vec<Row>, OriginError> {
        let (rows, behaviour, latency, gate) = {
            let mut state = self.0.lock();
            state.begin(ids);
            let rows = ids.iter().filter_map(|id| state.rows.get(id).copied()).collect();
            let special = ids.iter().find_map(|id| state.behaviours.get(id).copied());
            (rows, special.unwrap_or(state.behaviour), state.latency, state.take_gate(ids))
        };
        let _in_flight = InFlight(self);
        if let Some(gate) = &gate {
            gate.pass().await;
        }
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        match behaviour {
            Behaviour::Answer => Ok(rows),
            Behaviour::Fail => Err(OriginError),
            Behaviour::Panic => panic!("the loader panics, as the test asked"),
            Behaviour::Hang => future::pending().await,
        }
    }

    /// Makes each load that begins from now on take this long.
    pub fn set_latency(&self, latency: Duration) {
        self.0.lock().latency = latency;
    }

    /// Sets how loads that begin from now on end.
    pub fn set_behaviour(&self, behaviour: Behaviour) {
        self.0.lock().behaviour = behaviour;
    }

    /// Overrides the behaviour for one key, and for batches that contain it.
    pub fn set_behaviour_of(&self, id: u64, behaviour: Behaviour) {
        self.0.lock().behaviours.insert(id, behaviour);
    }

    /// Holds the next load or batch, after it has read its rows. Each hold catches one.
    pub fn hold_next_load(&self) -> Hold {
        self.hold(None)
    }

    /// Holds the next load or batch that asks for this key, after it has read its rows.
    pub fn hold_next_load_of(&self, id: u64) -> Hold {
        self.hold(Some(id))
    }

    fn hold(&self, id: Option<u64>) -> Hold {
        let (hold, gate) = Hold::new();
        self.0.lock().gates.push((id, gate));
        hold
    }

    /// How many keys have been asked for, whatever the outcome. A batch counts each of its keys.
    pub fn loads(&self) -> usize {
        self.0.lock().counts.loads
    }

    /// How often this key has been asked for, alone or in a batch.
    pub fn loads_of(&self, id: u64) -> usize {
        self.0.lock().counts.by_key.get(&id).copied().unwrap_or(0)
    }

    /// How often the batch loader has been called.
    pub fn batch_calls(&self) -> usize {
        self.0.lock().counts.batch_sizes.len()
    }

    /// The number of keys in each call of the batch loader, oldest first.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.0.lock().counts.batch_sizes.clone()
    }

    /// The calls that have begun and have neither ended nor been dropped. A batch is one call.
    pub fn in_flight(&self) -> usize {
        self.0.lock().in_flight
    }

    /// The most calls that have been in flight at once.
    pub fn peak_concurrency(&self) -> usize {
        self.0.lock().counts.peak_concurrency
    }

    /// Forgets the loads, batches and peak so far.
    pub fn reset_counts(&self) {
        let mut state = self.0.lock();
        state.counts = Counts { peak_concurrency: state.in_flight, ..Counts::default() };
    }
}

impl State {
    fn put(&mut self, id: u64, version: u64) -> Row {
        let row = Row { id, version };
        self.rows.insert(id, row);
        self.last_versions.insert(id, version);
        row
    }

    fn begin(&mut self, ids: &[u64]) {
        self.in_flight += 1;
        self.counts.peak_concurrency = self.counts.peak_concurrency.max(self.in_flight);
        self.counts.loads += ids.len();
        for &id in ids {
            *self.counts.by_key.entry(id).or_default() += 1;
        }
    }

    fn take_gate(&mut self, ids: &[u64]) -> Option<Gate> {
        self.gates.retain(|(_, gate)| gate.is_armed());
        let index = self.gates.iter().position(|(id, _)| id.is_none_or(|id| ids.contains(&id)))?;
        Some(self.gates.remove(index).1)
    }
}

struct InFlight<'a>(&'a Origin);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
    }
}
