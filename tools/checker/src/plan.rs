//! The keyspaces and settings of a run, which the instances use and the checker holds them to.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The namespace of every run.
pub const NAMESPACE: &str = "soak";

/// All that a run's instances agree on.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Plan {
    /// Also for connecting.
    pub command_timeout: Duration,
    /// How many tags there are. A key of a tagged keyspace has one of them.
    pub tags: u64,
    /// The keyspaces. A [`Space`] is a place in this list.
    pub spaces: Vec<SpacePlan>,
    /// How busy the instances are.
    pub pace: Pace,
}

/// One keyspace. A field that has the name of a setting is that setting, and zero is off.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/configuration.md describes the settings")]
pub struct SpacePlan {
    pub name: String,
    /// The keys are the numbers below this.
    pub keys: u64,
    /// The keys below this are pinned by every instance that reads.
    pub pins: u64,
    pub ttl: Duration,
    pub l1_ttl: Duration,
    pub max_concurrent_loads: usize,
    pub batch_loader: bool,
    pub tags: bool,
    pub bloom: bool,
    pub hot_copies: u8,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub soft_timeout: Option<Duration>,
    /// Its loader reads a replica that is up to this far behind.
    pub replica_lag: Duration,
}

/// How busy the instances are.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Pace {
    /// How many operations an instance that reads and writes has under way at most.
    pub lanes: u64,
    /// The longest pause between two operations of a lane.
    pub pause: Duration,
    /// The same, for an instance that only writes.
    pub writer_pause: Duration,
    /// One operation in so many is a write.
    pub write_one_in: u32,
    /// One read in so many is dropped after a few milliseconds. Zero is none.
    pub cancel_one_in: u32,
    /// The most keys of one `get_many`.
    pub batch: u64,
    /// All instances favour the same key for this long, so that their loads and writes collide.
    pub focus: Duration,
}

/// A keyspace, by its place in the [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Space(pub usize);

/// A keyspace, and a key in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub Space, pub u64);

impl Plan {
    /// Five keyspaces at a pace that real processes keep up on a busy machine.
    ///
    /// They have few keys, so that an old value is read before the next write removes it. Lifetimes
    /// are short, so that entries meet every stage of theirs, but most are longer than the 3 s that
    /// a failed subscription may cost, so that one bound cannot hide behind another.
    pub fn standard() -> Self {
        let (short, window) = (Duration::from_secs(2), Duration::from_secs(7));
        let space = SpacePlan::named;
        Self {
            // Above the default, so that a busy machine is seldom an outage.
            command_timeout: Duration::from_secs(1),
            tags: 4,
            spaces: vec![
                SpacePlan { batch_loader: false, ..space("plain") },
                SpacePlan { bloom: true, tags: true, ..space("filtered") },
                // So short an `l1_ttl` sends most reads to Redis.
                SpacePlan {
                    hot_copies: 3,
                    l1_ttl: Duration::from_millis(100),
                    tags: true,
                    ..space("hot")
                },
                SpacePlan {
                    ttl: short,
                    stale_while_revalidate: window,
                    tags: true,
                    ..space("revalidating")
                },
                SpacePlan {
                    ttl: short,
                    stale_if_error: window,
                    soft_timeout: Some(Duration::from_millis(150)),
                    ..space("forgiving")
                },
            ],
            pace: Pace {
                lanes: 6,
                pause: Duration::from_millis(140),
                writer_pause: Duration::from_millis(1200),
                write_one_in: 20,
                cancel_one_in: 0,
                batch: 8,
                focus: Duration::from_millis(400),
            },
        }
    }

    /// The settings of a keyspace.
    pub fn of(&self, space: Space) -> &SpacePlan {
        &self.spaces[space.0]
    }

    /// Every keyspace.
    pub fn each_space(&self) -> impl Iterator<Item = Space> + use<> {
        (0..self.spaces.len()).map(Space)
    }

    /// Every key of a keyspace.
    pub fn keys(&self, space: Space) -> impl Iterator<Item = Key> + use<> {
        (0..self.of(space).keys).map(move |id| Key(space, id))
    }

    /// The key's tag, if its keyspace has tags.
    pub fn tag(&self, key: Key) -> Option<u64> {
        self.of(key.0).tags.then_some(key.1 % self.tags)
    }

    /// The key as people read it, such as `plain:7`.
    pub fn name(&self, key: Key) -> String {
        format!("{}:{}", self.of(key.0).name, key.1)
    }
}

impl SpacePlan {
    /// Eight keys, a batch loader and no further policy.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            keys: 8,
            pins: 0,
            ttl: Duration::from_secs(10),
            l1_ttl: Duration::from_secs(5),
            // Low enough for the guard to be full now and then.
            max_concurrent_loads: 3,
            batch_loader: true,
            tags: false,
            bloom: false,
            hot_copies: 0,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            soft_timeout: None,
            replica_lag: Duration::ZERO,
        }
    }

    /// How long past its `ttl` a value may be served.
    pub fn stale_window(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error)
    }
}
