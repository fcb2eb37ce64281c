//! The keyspaces and settings of a run, which the instances use and the checker holds them to.

use std::ops::Range;
use std::time::Duration;

use seawall::Consistency;
use serde::{Deserialize, Serialize};

/// The namespace of every run.
pub const NAMESPACE: &str = "soak";

/// The tag of every bystander in a tagged keyspace. Nobody invalidates it.
const BYSTANDERS_TAG: u64 = u64::MAX;

/// A key's second tag is this far above its first tags, and its third as far again.
const TAG_RANGE: u64 = 1000;

/// All that a run's instances agree on.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Plan {
    /// Also for connecting.
    pub command_timeout: Duration,
    /// How many tags there are to choose from, for each of a key's tags.
    pub tags: u64,
    /// After how long the log's lines are swept, if the run has made that short.
    pub sweep_after: Option<Duration>,
    /// The speeds of the instances' clocks, in hundredths of the true one. The instances take them in turn.
    pub clock_speeds: [u32; 3],
    /// The instance that only writes is `Eventual`.
    pub has_eventual_writer: bool,
    /// If it is set, every commit has an intent, every instance has this consistency, and each key is
    /// judged as a register.
    pub registers: Option<Level>,
    /// How many names each of the log's lists keeps, if the run has made them short. The instance that
    /// only writes then keeps pushing the other tags off theirs.
    pub tag_log_length: Option<u64>,
    /// The keyspaces. A [`Space`] is a place in this list.
    pub spaces: Vec<SpacePlan>,
    /// How busy the instances are.
    pub pace: Pace,
    /// A key that is written and read all the time.
    pub hot_key: Option<HotKey>,
    /// Writes to thousands of different keys.
    pub flood: Option<Flood>,
    /// The keyspace whose bystanders only a [burst](Role::Bursts) reads.
    pub burst: Option<Space>,
    /// A keyspace in which each instance has keys that it leaves unread through any trouble and for
    /// a while after. Busy keys are checked at once, before a fault can have its late effects.
    pub neglected: Option<Space>,
    /// A keyspace whose readers together always want more loads than the fleet may run.
    pub budget: Option<Budget>,
}

/// The consistency of a run whose keys are judged as registers.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Each key must be linearizable
    Strict,
    /// The judge should reject the run, which shows that it can
    Eventual,
}

/// One keyspace. A field that has the name of a setting is that setting, and zero is off.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/configuration.md describes the settings")]
pub struct SpacePlan {
    pub name: String,
    /// The keys that are read and written are the numbers below this.
    pub keys: u64,
    /// So many further keys are only read. A keyspace that has any is never cleared.
    pub bystanders: u64,
    /// The keys below this are pinned by every instance that reads.
    pub pins: u64,
    pub ttl: Duration,
    pub l1_ttl: Duration,
    pub max_concurrent_loads: usize,
    pub max_wait: Duration,
    pub load_timeout: Duration,
    pub loads: Loads,
    pub batch_loader: bool,
    pub tags: bool,
    /// Keyspaces with the same first tag share their tags.
    pub first_tag: u64,
    pub bloom: bool,
    pub hot_copies: u8,
    pub stale_while_revalidate: Duration,
    pub stale_if_error: Duration,
    pub soft_timeout: Option<Duration>,
    /// Its loader reads a replica that is up to this far behind.
    pub replica_lag: Duration,
    /// One hit in so many is verified.
    pub verify_one_in: u32,
    /// Its `get`s are `get_scoped`s, and some of its reads follow an `invalidate_if`.
    pub scoped: bool,
    /// Its values are *pages*: the loader reads the same key of this keyspace through the cache, and
    /// copies that value's version. Only the row at the end of that chain is invalidated after a commit.
    pub pages_of: Option<Space>,
    /// Its pages' loader queries the origin instead, and declares the row and its tags as dependencies.
    pub declares: bool,
}

/// How a keyspace's loader behaves while the origin is up.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub enum Loads {
    /// One load in thirty fails.
    Erratic {
        /// Four loads in five take less than this.
        usual: Duration,
        /// The fifth takes less than this.
        longest: Duration,
    },
    /// Each takes this long, and succeeds.
    Steady(Duration),
}

/// A key that every instance which reads and writes keeps reading and writing.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct HotKey {
    /// Its keyspace has steady loads, and tags of its own.
    pub key: Key,
    /// The longest pause between two writes of one instance.
    pub write_pause: Duration,
    /// How far into the run it stays hot.
    pub until: Duration,
}

/// Invalidations of keys that nobody reads, each key once, beside a keyspace's other traffic.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Flood {
    /// Where.
    pub space: Space,
    /// Of each instance that writes.
    pub keys_a_second: u64,
    /// The instance that only writes begins with one `invalidate_many` of so many keys.
    pub first_batch: u64,
}

/// A keyspace's `fleet_concurrent_loads`, and the demand for it.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub struct Budget {
    /// It has no rows, and a loader of single keys.
    pub space: Space,
    /// The setting.
    pub loads: usize,
    /// Each reader keeps asking for up to so many new keys at once.
    pub demand: u64,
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
    /// After a read, a lane makes so many `get`s in its keyspace, or until one has had to wait.
    pub further_gets: u32,
    /// One operation in so many is a write.
    pub write_one_in: u32,
    /// One read in so many is dropped after a few milliseconds. Zero is none.
    pub cancel_one_in: u32,
    /// The most keys of one `get_many`.
    pub batch: u64,
    /// All instances favour the same key for this long, so that their loads and writes collide.
    pub focus: Duration,
}

/// What an instance does.
#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It has every keyspace.
    ReadsAndWrites,
    /// It has no keyspaces, and must learn of the filter and the lag from Redis.
    Writes,
    /// It joins later, and leaves after a few seconds.
    Reads,
    /// It reads all of [`Plan::burst`] at once, and ends.
    Bursts,
}

impl Role {
    /// Whether it stays until the run ends.
    pub fn is_resident(self) -> bool {
        matches!(self, Self::ReadsAndWrites | Self::Writes)
    }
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
    /// are short, so that entries meet every stage of theirs, but most are longer than a fault, so that an old value
    /// does not expire before it is read.
    pub fn standard() -> Self {
        let (short, window) = (Duration::from_secs(2), Duration::from_secs(7));
        let space = SpacePlan::named;
        Self {
            // Above the default, so that a busy machine is seldom an outage.
            command_timeout: Duration::from_secs(1),
            tags: 4,
            tag_log_length: None,
            sweep_after: None,
            clock_speeds: [100; 3],
            has_eventual_writer: false,
            registers: None,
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
                further_gets: 0,
                write_one_in: 20,
                cancel_one_in: 0,
                batch: 8,
                focus: Duration::from_millis(400),
            },
            hot_key: None,
            flood: None,
            burst: None,
            neglected: None,
            budget: None,
        }
    }

    /// The [standard](Self::standard) keyspaces and eight more, at the rates of a busy service:
    /// thousands of reads and hundreds of writes a second.
    pub fn busy() -> Self {
        let (mut plan, space) = (Self::standard(), SpacePlan::named);
        plan.spaces.extend([
            SpacePlan { pins: 4, tags: true, ..space("pinned") },
            SpacePlan { verify_one_in: 50, tags: true, ..space("verified") },
            SpacePlan { scoped: true, ..space("scoped") },
        ]);
        plan.add_rows_and_pages();
        let (usual, longest) = (Duration::from_millis(10), Duration::from_millis(100));
        for space in &mut plan.spaces {
            (space.keys, space.max_concurrent_loads) = (64, 12);
            space.loads = Loads::Erratic { usual, longest };
        }
        plan.tags = 32;
        plan.pace = Pace {
            lanes: 40,
            pause: Duration::from_millis(40),
            writer_pause: Duration::from_millis(100),
            further_gets: 1,
            write_one_in: 7,
            cancel_one_in: 20,
            ..plan.pace
        };
        plan
    }

    /// Adds a keyspace of rows, three levels of pages above it, and one that declares its rows. Most
    /// pages leave L1 soon, so that an instance often loads one while it still holds the old row.
    pub fn add_rows_and_pages(&mut self) {
        let (rows, l1_ttl) = (self.spaces.len(), Duration::from_millis(100));
        let above = |level: usize, name| SpacePlan {
            pages_of: Some(Space(rows + level)),
            batch_loader: false,
            ..SpacePlan::named(name)
        };
        self.spaces.extend([
            SpacePlan { tags: true, ..SpacePlan::named("row") },
            SpacePlan { l1_ttl, tags: true, batch_loader: true, ..above(0, "page") },
            above(1, "site"),
            SpacePlan { l1_ttl, ..above(2, "portal") },
            SpacePlan { l1_ttl, declares: true, ..above(0, "listing") },
        ]);
    }

    /// With a level, has the keys judged as [registers](Self::registers), and takes out what `Strict`
    /// refuses. A page is no register, so pages become rows.
    pub fn judged_as_registers(mut self, level: Option<Level>) -> Self {
        self.registers = level;
        for space in self.spaces.iter_mut().filter(|_| level.is_some()) {
            (space.stale_while_revalidate, space.stale_if_error) = Default::default();
            (space.replica_lag, space.pages_of, space.soft_timeout) = Default::default();
        }
        self
    }

    /// Whether every instance is `Strict`.
    pub fn is_strict(&self) -> bool {
        self.registers == Some(Level::Strict)
    }

    /// The key in the origin whose versions this key has: its row's if it is a page, or else its own.
    pub fn row_of(&self, key: Key) -> Key {
        self.inputs_of(key).last().unwrap_or(key)
    }

    /// The keys that a page is made from, down to its row.
    pub fn inputs_of(&self, Key(space, id): Key) -> impl Iterator<Item = Key> {
        let spaces = std::iter::successors(self.of(space).pages_of, |it| self.of(*it).pages_of);
        spaces.map(move |space| Key(space, id))
    }

    /// The setting of an instance that has this role.
    pub fn consistency_of(&self, role: Role) -> Consistency {
        match (self.registers, role) {
            (Some(Level::Strict), _) => Consistency::Strict,
            (Some(Level::Eventual), _) => Consistency::Eventual,
            (None, Role::Writes) if self.has_eventual_writer => Consistency::Eventual,
            _ => Consistency::Fresh,
        }
    }

    /// How fast the instance's clock runs. One is the true speed.
    pub fn clock_speed_of(&self, instance: u32) -> f64 {
        f64::from(self.clock_speeds[instance as usize % self.clock_speeds.len()]) / 100.0
    }

    /// The longest that an instance can take to count out so much time by its own clock.
    pub fn by_slowest_clock(&self, time: Duration) -> Duration {
        time * 100 / self.clock_speeds.into_iter().fold(u32::MAX, u32::min)
    }

    /// The settings of a keyspace.
    pub fn of(&self, space: Space) -> &SpacePlan {
        &self.spaces[space.0]
    }

    /// Every keyspace.
    pub fn each_space(&self) -> impl Iterator<Item = Space> + use<> {
        (0..self.spaces.len()).map(Space)
    }

    /// Every key of a keyspace that is read and written.
    pub fn keys(&self, space: Space) -> impl Iterator<Item = Key> + use<> {
        (0..self.of(space).keys).map(move |id| Key(space, id))
    }

    /// The keys of a keyspace that exist from the start, and that nobody writes.
    pub fn bystanders(&self, space: Space) -> impl Iterator<Item = Key> + use<> {
        self.of(space).bystander_ids().map(move |id| Key(space, id))
    }

    /// Whether the key is one of those.
    pub fn is_bystander(&self, key: Key) -> bool {
        self.of(key.0).bystander_ids().contains(&key.1)
    }

    /// The key's tags: one to three if its keyspace has tags.
    pub fn tags_of(&self, key: Key) -> Vec<u64> {
        let (space, Key(_, id)) = (self.of(key.0), key);
        let tag = |place: u64| space.first_tag + place * TAG_RANGE + id / (place + 1) % self.tags;
        match space.tags {
            false => Vec::new(),
            true if self.is_bystander(key) => vec![BYSTANDERS_TAG],
            true => (0..=id % 3).map(tag).collect(),
        }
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
            bystanders: 0,
            pins: 0,
            ttl: Duration::from_secs(10),
            l1_ttl: Duration::from_secs(5),
            // Low enough for the guard to be full now and then.
            max_concurrent_loads: 3,
            max_wait: Duration::from_secs(5),
            load_timeout: Duration::from_secs(5),
            loads: Loads::Erratic {
                usual: Duration::from_millis(40),
                longest: Duration::from_millis(400),
            },
            batch_loader: true,
            tags: false,
            first_tag: 0,
            bloom: false,
            hot_copies: 0,
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            soft_timeout: None,
            replica_lag: Duration::ZERO,
            verify_one_in: 0,
            scoped: false,
            pages_of: None,
            declares: false,
        }
    }

    /// The numbers of its bystanders.
    pub fn bystander_ids(&self) -> Range<u64> {
        self.keys..self.keys + self.bystanders
    }

    /// How long past its `ttl` a value may be served.
    pub fn stale_window(&self) -> Duration {
        self.stale_while_revalidate.max(self.stale_if_error)
    }
}
