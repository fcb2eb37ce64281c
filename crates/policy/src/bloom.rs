//! Bloom filter arithmetic, in the layout that Redis's `SETBIT` uses.
//!
//! A key's bits are `(a + i * b) mod bits` for `i` in `0..hashes`, where `a` and `b` are the first
//! and second six bytes of the key's SHA-1. SHA-1 is the one hash that a Redis script has, so a
//! writer in any language can add a key without knowing the filter's shape, and six bytes keep the
//! sums exact in Lua's doubles.

use std::f64::consts::LN_2;

/// 128 MiB. Swapping a filter in is one pass over it, during which Redis does nothing else.
const MAX_BITS: u64 = 1 << 30;
const MAX_HASHES: u32 = 30;
/// Two hashes stand in for many, which only works out when there are enough bits.
const MIN_BITS: u64 = 1 << 13;

/// Why there is no filter for a capacity and an error rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShapeError {
    /// The capacity is zero.
    NoCapacity,
    /// The error rate is not between 0 and 1.
    ErrorRate,
    /// The filter would pass 128 MiB.
    TooLarge,
}

/// A filter's size and its number of hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    bits: u64,
    hashes: u32,
}

impl Shape {
    /// The smallest shape that keeps `error_rate` with `capacity` keys.
    pub fn for_capacity(capacity: u64, error_rate: f64) -> Result<Self, ShapeError> {
        if capacity == 0 {
            return Err(ShapeError::NoCapacity);
        }
        if !(error_rate > 0.0 && error_rate < 1.0) {
            return Err(ShapeError::ErrorRate);
        }
        let bits = (capacity as f64 * -error_rate.ln() / (LN_2 * LN_2) / 8.0).ceil() * 8.0;
        let hashes = (-error_rate.log2()).round() as u32;
        Self::new((bits as u64).max(MIN_BITS), hashes.clamp(1, MAX_HASHES))
            .ok_or(ShapeError::TooLarge)
    }

    /// The shape for `keys`: that of `capacity`, or if that is too small, with room for twice as
    /// many, up to the largest that there is.
    pub fn for_keys(keys: u64, capacity: u64, error_rate: f64) -> Option<Self> {
        let room = if keys > capacity { keys.saturating_mul(2) } else { capacity };
        let shape = |capacity| Self::for_capacity(capacity, error_rate).ok();
        shape(room).or_else(|| Self::new(MAX_BITS, shape(1)?.hashes))
    }

    /// Whether so many keys need a larger shape, and there is one.
    pub fn is_outgrown(self, keys: u64, error_rate: f64) -> bool {
        Self::for_capacity(keys, error_rate).is_ok_and(|needed| needed.bits > self.bits)
    }

    /// A shape as it was stored, or `None` if no filter can have it.
    pub fn new(bits: u64, hashes: u32) -> Option<Self> {
        let whole = (1..=MAX_BITS).contains(&bits) && bits.is_multiple_of(8);
        (whole && (1..=MAX_HASHES).contains(&hashes)).then_some(Self { bits, hashes })
    }

    /// The size in bits, a multiple of eight.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The number of bits per key.
    pub fn hashes(self) -> u32 {
        self.hashes
    }

    /// The size in bytes.
    pub fn bytes(self) -> usize {
        (self.bits / 8) as usize
    }

    fn places(self, key: &[u8]) -> impl Iterator<Item = (usize, u8)> + use<> {
        let digest = sha1_smol::Sha1::from(key).digest().bytes();
        let number = |bytes: &[u8]| bytes.iter().fold(0, |n, byte| n << 8 | u64::from(*byte));
        let (a, b) = (number(&digest[..6]), number(&digest[6..12]));
        let bits = (0..u64::from(self.hashes)).map(move |i| (a + i * b) % self.bits);
        bits.map(|bit| ((bit / 8) as usize, 0x80 >> (bit % 8)))
    }
}

/// A Bloom filter in memory.
#[derive(Clone)]
pub struct Bitmap {
    shape: Shape,
    bytes: Vec<u8>,
}

impl Bitmap {
    /// An empty filter.
    pub fn new(shape: Shape) -> Self {
        Self { shape, bytes: vec![0; shape.bytes()] }
    }

    /// The filter with these bytes, or `None` if they do not fit the shape.
    pub fn from_bytes(shape: Shape, bytes: Vec<u8>) -> Option<Self> {
        (bytes.len() == shape.bytes()).then_some(Self { shape, bytes })
    }

    /// Its shape.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Its bytes, as Redis stores them.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds a key, and says whether it is new to the filter.
    pub fn insert(&mut self, key: &[u8]) -> bool {
        self.shape.places(key).fold(false, |new, (byte, mask)| {
            let was_clear = self.bytes[byte] & mask == 0;
            self.bytes[byte] |= mask;
            new | was_clear
        })
    }

    /// False only for a key that was never added.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.shape.places(key).all(|(byte, mask)| self.bytes[byte] & mask != 0)
    }

    /// Adds every key of a filter of the same shape.
    pub fn merge(&mut self, other: &Self) {
        self.bytes.iter_mut().zip(&other.bytes).for_each(|(own, other)| *own |= other);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_keys_at_one_in_a_thousand_take_1_8_mb() {
        let shape = Shape::for_capacity(1_000_000, 0.001).unwrap();
        assert_eq!((shape.bytes(), shape.hashes()), (1_797_199, 10));
    }

    #[test]
    fn a_filter_grows_up_to_the_limit_and_is_then_left_alone() {
        let sized_for = |keys| Shape::for_capacity(keys, 0.001).ok();
        assert_eq!(Shape::for_keys(10, 1000, 0.001), sized_for(1000));
        assert_eq!(Shape::for_keys(1001, 1000, 0.001), sized_for(2002));
        for keys in [50_000_000, 74_000_000, u64::MAX] {
            let shape = Shape::for_keys(keys, 1000, 0.001).unwrap();
            assert_eq!(shape.bytes(), 128 << 20);
            assert!(!shape.is_outgrown(keys.saturating_add(1000), 0.001));
        }
    }

    #[test]
    fn impossible_shapes_are_refused_by_cause() {
        assert_eq!(Shape::for_capacity(0, 0.01), Err(ShapeError::NoCapacity));
        assert_eq!(Shape::for_capacity(u64::MAX, 0.01), Err(ShapeError::TooLarge));
        for rate in [0.0, 1.0, f64::NAN] {
            assert_eq!(Shape::for_capacity(10, rate), Err(ShapeError::ErrorRate));
        }
    }

    #[test]
    fn the_layout_is_pinned() {
        // SHA-1("abc") starts with a9993e364706 816aba3e2571.
        let places: Vec<_> = Shape::new(1024, 3).unwrap().places(b"abc").collect();
        assert_eq!(places, [(96, 0x02), (14, 0x01), (61, 0x80)]);
    }

    #[test]
    fn no_key_is_lost_and_the_error_rate_holds() {
        let mut filter = Bitmap::new(Shape::for_capacity(5_000, 0.01).unwrap());
        let key = |n: u32| n.to_string().into_bytes();
        let new = (0..5_000).filter(|n| filter.insert(&key(*n))).count();
        assert!(new > 4_950);
        assert!((0..5_000).all(|n| filter.contains(&key(n))));
        assert!((5_000..25_000).filter(|n| filter.contains(&key(*n))).count() < 260);
    }
}
