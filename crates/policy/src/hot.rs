//! Finds the hottest keys in fixed memory, and places their copies.
//!
//! The detector is a set-associative table of counters. A key that finds its set full takes one
//! from the weakest counter, and takes its place at zero. Cold keys so wear each other down while
//! a hot key, never the weakest, is counted exactly. Every second the counters decay, which turns
//! them into rates and forgets a key when the traffic moves on.

const SETS: usize = 128;
const WAYS: usize = 4;
/// What is left of a counter after a second.
const DECAY: f64 = 0.75;
/// Fewer samples than this are noise, whatever rate they suggest.
const MIN_SAMPLES: f64 = 3.0;
const CLUSTER_SLOTS: u32 = 16_384;

#[derive(Clone, Debug, Default)]
struct Counter {
    key: Box<[u8]>,
    samples: f64,
}

/// Estimates read rates from a sample of the reads.
#[derive(Debug)]
pub struct HotKeys {
    sets: Box<[[Counter; WAYS]]>,
    reads_per_sample: f64,
}

impl HotKeys {
    /// A detector that is shown one in `reads_per_sample` reads.
    pub fn new(reads_per_sample: u32) -> Self {
        let sets = vec![Default::default(); SETS].into();
        Self { sets, reads_per_sample: reads_per_sample.into() }
    }

    /// Counts a sample that stands for so many `reads` of `key`, whose hash is `hash`.
    pub fn observe(&mut self, hash: u64, key: &[u8], reads: u32) {
        let samples = f64::from(reads) / self.reads_per_sample;
        let set = &mut self.sets[hash as usize % SETS];
        if let Some(own) = set.iter_mut().find(|counter| *counter.key == *key) {
            own.samples += samples;
        } else if let Some(weakest) = set.iter_mut().min_by(|a, b| a.samples.total_cmp(&b.samples))
        {
            weakest.samples -= samples;
            if weakest.samples < 0.0 {
                *weakest = Counter { key: key.into(), samples };
            }
        }
    }

    /// Lets one second pass.
    pub fn age(&mut self) {
        for counter in self.sets.iter_mut().flatten() {
            counter.samples *= DECAY;
        }
    }

    /// Lets so much time pass without a read that no key is hot.
    pub fn cool(&mut self) {
        self.sets.iter_mut().flatten().for_each(|counter| counter.samples = 0.0);
    }

    /// The key's reads per second, or zero if it does not stand out.
    pub fn rate(&self, hash: u64, key: &[u8]) -> f64 {
        let set = &self.sets[hash as usize % SETS];
        set.iter().find(|counter| *counter.key == *key).map_or(0.0, |own| self.rate_of(own))
    }

    /// At most `n` keys with their reads per second, hottest first.
    pub fn top(&self, n: usize) -> Vec<(Box<[u8]>, f64)> {
        let rates = self.sets.iter().flatten().map(|counter| (counter, self.rate_of(counter)));
        let mut hot: Vec<_> = rates.filter(|(_, rate)| *rate > 0.0).collect();
        hot.sort_by(|a, b| b.1.total_cmp(&a.1));
        hot.into_iter().take(n).map(|(counter, rate)| (counter.key.clone(), rate)).collect()
    }

    /// Under a steady rate a counter swings between 3 and 4 seconds' worth of samples.
    fn rate_of(&self, counter: &Counter) -> f64 {
        let seconds = 1.0 / (1.0 - DECAY) - 0.5;
        match counter.samples < MIN_SAMPLES {
            true => 0.0,
            false => counter.samples * self.reads_per_sample / seconds,
        }
    }
}

/// The cluster slots for `copies` copies of a key: the middles of equal parts of the slot range,
/// so that nodes with equal ranges get equal shares.
pub fn copy_slots(copies: u8) -> impl Iterator<Item = u16> {
    let copies = u32::from(copies);
    (0..copies).map(move |copy| ((2 * copy + 1) * CLUSTER_SLOTS / (2 * copies)) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Shows the detector five seconds of Zipf 0.99 over a million keys, ranked from `first` on.
    fn run(hot: &mut HotKeys, first: u64, rng: &mut fastrand::Rng) -> Vec<u64> {
        let weights = (1..=1_000_000).scan(0.0, |sum, rank| {
            *sum += f64::from(rank).powf(-0.99);
            Some(*sum)
        });
        let weights: Vec<f64> = weights.collect();
        for _ in 0..5 {
            hot.age();
            for _ in 0..100_000 {
                let sample = rng.f64() * weights[weights.len() - 1];
                let key = first + weights.partition_point(|sum| *sum < sample) as u64;
                hot.observe(fastrand::Rng::with_seed(key).u64(..), &key.to_be_bytes(), 32);
            }
        }
        let top = hot.top(10).into_iter();
        let mut top: Vec<_> =
            top.map(|(key, _)| u64::from_be_bytes((*key).try_into().unwrap())).collect();
        top.sort_unstable();
        top
    }

    #[test]
    fn finds_the_top_ten_of_a_million_and_forgets_them_when_traffic_moves_on() {
        let (mut hot, mut rng) = (HotKeys::new(32), fastrand::Rng::with_seed(7));
        assert_eq!(run(&mut hot, 0, &mut rng), Vec::from_iter(0..10));
        run(&mut hot, 5_000_000, &mut rng);
        assert_eq!(run(&mut hot, 5_000_000, &mut rng), Vec::from_iter(5_000_000..5_000_010));
    }

    #[test]
    fn a_steady_rate_is_estimated_and_a_quiet_key_cools() {
        let mut hot = HotKeys::new(10);
        for _ in 0..30 {
            hot.age();
            (0..100).for_each(|_| hot.observe(1, b"k", 10));
        }
        assert!((850.0..1150.0).contains(&hot.rate(1, b"k")));
        (0..30).for_each(|_| hot.age());
        assert_eq!(hot.top(10), []);
    }

    #[test]
    fn six_copies_fall_two_to_each_third_of_the_slots() {
        let thirds: Vec<_> = copy_slots(6).map(|slot| slot / 5462).collect();
        assert_eq!(thirds, [0, 0, 1, 1, 2, 2]);
    }
}
