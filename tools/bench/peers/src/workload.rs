//! What is cached, under which keys, and where it comes from.

use std::borrow::Borrow;
use std::fmt::Display;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// About 300 bytes as MessagePack with field names.
#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    name: String,
    description: String,
    price_cents: u32,
    stock: u32,
    listed: bool,
    updated_at: u64,
}

impl Product {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            name: "Enamel kettle, two litres, green".to_owned(),
            description: "Boils on any stove. ".repeat(9) + "Whistle",
            price_cents: 4_999,
            stock: 120,
            listed: true,
            updated_at: 1_700_000_000_000,
        }
    }
}

/// Spares the caches that return a clone from copying the product.
#[derive(Clone)]
pub struct SharedProduct(pub Arc<Product>);

impl Serialize for SharedProduct {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Product::serialize(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for SharedProduct {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Product::deserialize(deserializer).map(|product| Self(Arc::new(product)))
    }
}

/// A key in both forms, so that a cache that takes only text is not charged for formatting it.
#[derive(Clone)]
pub struct Key {
    pub id: u64,
    pub text: String,
}

/// What a cache is indexed by, where it has the choice.
pub trait KeyType:
    Send + Sync + 'static + Clone + Eq + Hash + Display + Borrow<Self::Borrowed>
{
    type Borrowed: Send + Sync + Eq + Hash + ToOwned<Owned = Self> + ?Sized;

    fn key(id: u64) -> Key;

    fn of(key: &Key) -> &Self;

    fn id(&self) -> u64;

    fn borrowed(key: &Key) -> &Self::Borrowed {
        Self::of(key).borrow()
    }
}

impl KeyType for u64 {
    type Borrowed = u64;

    fn key(id: u64) -> Key {
        Key { id, text: id.to_string() }
    }

    fn of(key: &Key) -> &Self {
        &key.id
    }

    fn id(&self) -> u64 {
        *self
    }
}

const TEXT_PREFIX: &str = "sku-kitchen-";

impl KeyType for String {
    type Borrowed = str;

    fn key(id: u64) -> Key {
        Key { id, text: format!("{TEXT_PREFIX}{id:012}") }
    }

    fn of(key: &Key) -> &Self {
        &key.text
    }

    fn id(&self) -> u64 {
        self[TEXT_PREFIX.len()..].parse().expect("`key` made it")
    }
}

pub fn keys(ids: Range<u64>) -> Vec<Key> {
    ids.map(u64::key).collect()
}

/// `reads` keys out of `0..universe`, with Zipf's distribution at exponent 0.99. Popularity is
/// unrelated to a key's number, and so to where its entry was allocated.
pub fn zipf(universe: u64, reads: usize, seed: u64) -> Vec<Key> {
    let mut by_rank: Vec<u64> = (0..universe).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut by_rank);
    let mut total = 0.0;
    let add = |rank: u64| {
        total += (rank as f64).powf(-0.99);
        total
    };
    let cumulative: Vec<f64> = (1..=universe).map(add).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    let draw = |_| {
        let point = random.f64() * total;
        u64::key(by_rank[cumulative.partition_point(|sum| *sum < point)])
    };
    (0..reads).map(draw).collect()
}

/// The database: it has every row, and counts its loads.
pub struct Origin {
    /// `None` answers at the first poll.
    delay: Option<Duration>,
    loads: AtomicU64,
    /// By id, for an origin whose rows are written.
    versions: Vec<AtomicU64>,
}

impl Origin {
    /// It is never freed, so that a loader's closure captures it without touching a shared count.
    pub fn new(delay: Duration) -> &'static Self {
        Box::leak(Box::new(Self {
            delay: Some(delay),
            loads: AtomicU64::new(0),
            versions: Vec::new(),
        }))
    }

    /// An origin that takes no time, so that a miss costs only what the cache makes it cost.
    pub fn instant() -> &'static Self {
        Box::leak(Box::new(Self { delay: None, loads: AtomicU64::new(0), versions: Vec::new() }))
    }

    /// An origin of so many rows that can be [written](Self::write). A product's `id` then has its version in
    /// its upper half, which is how a reader learns it from any cache.
    pub fn with_versions(delay: Duration, rows: u64) -> &'static Self {
        let versions = (0..rows).map(|_| AtomicU64::new(0)).collect();
        Box::leak(Box::new(Self { delay: Some(delay), loads: AtomicU64::new(0), versions }))
    }

    /// Commits a new version of a row, and returns that.
    pub fn write(&self, id: u64) -> u64 {
        self.versions[id as usize].fetch_add(1, SeqCst) + 1
    }

    /// Unless the origin is instant, this is never ready at the first poll, which tells a miss from
    /// a hit in any cache.
    pub async fn load(&self, id: u64) -> Product {
        self.loads.fetch_add(1, Relaxed);
        let version = self.versions.get(id as usize).map_or(0, |it| it.load(SeqCst));
        match self.delay {
            None => {}
            Some(Duration::ZERO) => tokio::task::yield_now().await,
            Some(delay) => tokio::time::sleep(delay).await,
        }
        Product::new(id | version << 32)
    }

    pub async fn load_shared(&self, id: u64) -> SharedProduct {
        SharedProduct(Arc::new(self.load(id).await))
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }
}
