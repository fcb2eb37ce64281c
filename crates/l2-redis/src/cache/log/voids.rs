//! The slots whose older entries cannot be believed, because their server lost more writes than the log
//! could make up for.

use std::fmt;

use crate::transport::{SLOTS, Slots, slot_of};

/// More ranges than this become one, over all slots.
const MOST_RANGES: usize = 32;

/// The entries in some slots whose marks are below some number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Void {
    first: usize,
    last: usize,
    below: u64,
}

impl Void {
    fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last && other.below <= self.below
    }

    fn parse(text: &str) -> Option<Self> {
        let (slots, below) = text.split_once(':')?;
        let (first, last) = slots.split_once('-')?;
        Some(Self {
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            below: below.parse().ok()?,
        })
    }
}

/// The entries that are from before a loss which nothing can make up for, by their slots and marks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Voids(Vec<Void>);

impl Voids {
    /// Voids the entries in these slots whose marks are below this number.
    pub fn of(slots: &Slots, below: u64) -> Self {
        let void = |(first, last)| Void { first, last, below };
        Self::default().and(&Self(slots.ranges().into_iter().map(void).collect()))
    }

    /// Reads what [`Display`](fmt::Display) writes, and leaves out anything else.
    pub fn parse(text: &str) -> Self {
        Self::default().and(&Self(text.split(',').filter_map(Void::parse).collect()))
    }

    /// All that either voids.
    pub fn and(mut self, other: &Self) -> Self {
        for void in &other.0 {
            if !self.0.iter().any(|own| own.covers(*void)) {
                self.0.retain(|own| !void.covers(*own));
                self.0.push(*void);
            }
            if self.0.len() > MOST_RANGES {
                self.0 = vec![Void { first: 0, last: SLOTS - 1, below: self.highest() }];
            }
        }
        self.0.sort_unstable();
        self
    }

    /// No entry with a mark from here on is void.
    pub fn highest(&self) -> u64 {
        self.0.iter().map(|void| void.below).max().unwrap_or(0)
    }

    /// Whether the entry with this Redis key and mark is void.
    pub fn has(&self, key: &[u8], mark: u64) -> bool {
        let slot = usize::from(slot_of(key));
        self.0.iter().any(|void| (void.first..=void.last).contains(&slot) && mark < void.below)
    }
}

impl fmt::Display for Voids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |Void { first, last, below }: &Void| format!("{first}-{last}:{below}");
        f.write_str(&Vec::from_iter(self.0.iter().map(text)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_void_replaces_those_that_it_covers() {
        let voids = Voids::parse("100-200:5,0-50:9").and(&Voids::parse("60-300:7,0-10:8"));
        assert_eq!(voids.to_string(), "0-50:9,60-300:7");
        let all = voids.and(&Voids::of(&Slots::all(), 9));
        assert_eq!(all.to_string(), "0-16383:9");
        assert!(all.has(b"shop:user:7", 8) && !all.has(b"shop:user:7", 9));
    }

    #[test]
    fn fuzzed_voids_are_bounded_and_read_back() {
        seawall_fuzz::run(&["0-5460:700,10923-16383:9"], |text| {
            let voids = Voids::parse(&String::from_utf8_lossy(text));
            assert!(voids.0.len() <= MOST_RANGES && Voids::parse(&voids.to_string()) == voids);
            voids.highest() > 0
        });
    }
}
