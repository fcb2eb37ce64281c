//! Which entries a full level keeps: S3-FIFO (Yang and others, 2023), with the test for a returning key of LIRS
//! (Jiang and Zhang, 2002).
//!
//! A new entry goes into a small queue. If it is read before it reaches the end, it moves to the main queue, and
//! otherwise it is evicted and only its hash is remembered. So a scan pushes out nothing. The main queue gives an
//! entry one more round for each time that it was read, up to three.
//!
//! A remembered key goes straight into the main queue, unless the entry that it would push out has been read since
//! the key's own last use. A loop over more keys than there is room for then keeps most of the room.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use foldhash::fast::FixedState;

use super::node::{Node, Place};

/// The small queue has this fraction of the room.
const SMALL_DIVISOR: u64 = 32;
/// The main queue turns under a lock, so after so many entries in a row that were read, the next one goes.
const MOST_TURNS: usize = 1024;
const FEWEST_GHOSTS: usize = 16;
/// So many more places than twice the entries may be those of removed ones.
const SPARE_PLACES: usize = 64;

#[derive(Default)]
struct Queue {
    /// Each entry, and the count of insertions when it came here. A removed one keeps its place for a while.
    places: VecDeque<(Weak<Node>, u32)>,
    entries: usize,
    weight: u64,
}

impl Queue {
    fn push(&mut self, node: &Arc<Node>, now: u32) {
        if self.places.len() > 2 * self.entries + SPARE_PLACES {
            self.places
                .retain(|(node, _)| node.upgrade().is_some_and(|it| it.place() != Place::Gone));
        }
        self.places.push_back((Arc::downgrade(node), now));
        (self.entries, self.weight) = (self.entries + 1, self.weight + node.weight());
    }

    fn first(&mut self) -> Option<(Arc<Node>, u32)> {
        loop {
            let (node, since) = self.places.front()?;
            if let Some(node) = node.upgrade().filter(|it| it.place() != Place::Gone) {
                return Some((node, *since));
            }
            self.places.pop_front();
        }
    }

    fn forget(&mut self, node: &Node) {
        (self.entries, self.weight) = (self.entries - 1, self.weight - node.weight());
    }

    /// Takes out the entry that [`first`](Self::first) gave.
    fn pop(&mut self, node: &Node) {
        self.places.pop_front();
        self.forget(node);
    }
}

pub(super) struct Queues {
    room: u64,
    small: Queue,
    main: Queue,
    /// The hashes of the keys that the small queue has evicted, and when each had come. The two generations
    /// together hold at most as many as there are entries.
    ghosts: [HashMap<u32, u32, FixedState>; 2],
    /// Counts the insertions.
    now: u32,
}

impl Queues {
    pub(super) fn new(room: u64) -> Self {
        Self {
            room,
            small: Queue::default(),
            main: Queue::default(),
            ghosts: Default::default(),
            now: 0,
        }
    }

    pub(super) fn entries(&self) -> usize {
        self.small.entries + self.main.entries
    }

    /// Adds an entry for which there is room. `is_proven` puts it in the main queue.
    pub(super) fn add(&mut self, node: &Arc<Node>, is_proven: bool) {
        self.now = self.now.wrapping_add(1);
        let fits_main = self.main.weight + node.weight() <= self.room - self.room / SMALL_DIVISOR;
        let (queue, place) = match is_proven || fits_main {
            true => (&mut self.main, Place::Main),
            false => (&mut self.small, Place::Small),
        };
        node.set_place(place);
        queue.push(node, self.now);
    }

    /// Whether a key that has no entry was evicted lately, and has come back soon enough for the main queue.
    /// `watch` is told of each entry whose next read must be counted.
    pub(super) fn has_returned(&mut self, hash: u64, watch: &dyn Fn(u64)) -> bool {
        let Some(came) = self.ghosts.iter_mut().find_map(|it| it.remove(&(hash as u32))) else {
            return false;
        };
        self.next_of_main(watch)
            .is_none_or(|(_, since)| self.now.wrapping_sub(since) >= self.now.wrapping_sub(came))
    }

    /// Says where the entry was.
    pub(super) fn remove(&mut self, node: &Node) -> Place {
        let place = node.place();
        match place {
            Place::Small => self.small.forget(node),
            Place::Main => self.main.forget(node),
            Place::Gone => {}
        }
        node.set_place(Place::Gone);
        place
    }

    /// Takes out the next entry that must go before there is room for this weight.
    pub(super) fn evict_for(&mut self, weight: u64, watch: &dyn Fn(u64)) -> Option<Arc<Node>> {
        while self.small.weight + self.main.weight + weight > self.room {
            let is_small_due =
                self.small.weight >= self.room / SMALL_DIVISOR || self.main.entries == 0;
            let Some((node, came)) = self.small.first().filter(|_| is_small_due) else {
                let (node, _) = self.next_of_main(watch)?;
                self.remove(&node);
                return Some(node);
            };
            self.small.pop(&node);
            if node.take_reads(u8::MAX, watch) {
                node.set_place(Place::Main);
                self.main.push(&node, self.now);
            } else {
                node.set_place(Place::Gone);
                self.remember(node.hash(), came);
                return Some(node);
            }
        }
        None
    }

    /// Turns the main queue until its first entry is one that has not been read.
    fn next_of_main(&mut self, watch: &dyn Fn(u64)) -> Option<(Arc<Node>, u32)> {
        for _ in 0..MOST_TURNS {
            let (node, since) = self.main.first()?;
            if !node.take_reads(1, watch) {
                return Some((node, since));
            }
            self.main.pop(&node);
            self.main.push(&node, self.now);
        }
        self.main.first()
    }

    fn remember(&mut self, hash: u64, came: u32) {
        if self.ghosts[0].len() >= FEWEST_GHOSTS.max(self.entries() / 2) {
            self.ghosts.swap(0, 1);
            self.ghosts[0].clear();
        }
        self.ghosts[0].insert(hash as u32, came);
    }
}
