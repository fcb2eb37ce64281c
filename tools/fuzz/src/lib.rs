//! Feeds a parser seeded mutations of valid input. `SEAWALL_FUZZ_CASES` raises their number.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const CASES: u64 = 5000;
/// A parser may hold this much at once, and `BYTES_PER_BYTE` more for each byte of its input.
const BYTES: u64 = 16 << 10;
/// A separator alone can add an item to a list, and a list that grows is held twice.
const BYTES_PER_BYTE: u64 = 256;

/// Gives `parse` each sample and then the mutations. It returns whether its input was well formed.
///
/// # Panics
///
/// With the seed and the input, if `parse` panics or allocates out of proportion to the input. Also
/// if it refuses a sample, or accepts all or none of the mutations.
pub fn run(samples: &[impl AsRef<[u8]>], parse: impl Fn(&[u8]) -> bool) {
    run_allowing(BYTES_PER_BYTE, samples, parse);
}

/// As [`run`], for a parser that may allocate so many bytes for each byte of its input.
pub fn run_allowing(
    bytes_per_byte: u64,
    samples: &[impl AsRef<[u8]>],
    parse: impl Fn(&[u8]) -> bool,
) {
    let samples: Vec<&[u8]> = samples.iter().map(|sample| sample.as_ref()).collect();
    for sample in &samples {
        assert!(parse(sample), "the sample b\"{}\" does not parse", sample.escape_ascii());
    }
    let wanted = std::env::var("SEAWALL_FUZZ_CASES").ok();
    let wanted = wanted.map(|text| text.parse().expect("SEAWALL_FUZZ_CASES is a number"));
    let (mut accepted, mut refused) = (0_u64, 0_u64);
    for seed in 0..CASES.max(wanted.unwrap_or(0)) {
        let mut rng = Rng::with_seed(seed);
        let mut input = samples[rng.usize(..samples.len())].to_vec();
        for _ in 0..rng.u8(1..=4) {
            mutate(&mut input, &samples, &mut rng);
        }
        match check(&input, BYTES + bytes_per_byte * input.len() as u64, &parse) {
            Ok(true) => accepted += u64::from(!samples.contains(&input.as_slice())),
            Ok(false) => refused += 1,
            Err(fault) => panic!("seed {seed}: {fault} for b\"{}\"", input.escape_ascii()),
        }
    }
    assert!(accepted > 0 && refused > 0, "{accepted} mutations parse, and {refused} do not");
}

fn check(input: &[u8], most_bytes: u64, parse: impl Fn(&[u8]) -> bool) -> Result<bool, String> {
    let mut parsed = None;
    let attempt = || parsed = catch_unwind(AssertUnwindSafe(|| parse(input))).ok();
    let bytes = allocation_counter::measure(attempt).bytes_max;
    match parsed {
        None => Err("the parser panics".into()),
        Some(parsed) if bytes <= most_bytes => Ok(parsed),
        Some(_) => Err(format!("the parser allocates {bytes} bytes")),
    }
}

fn mutate(input: &mut Vec<u8>, samples: &[&[u8]], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let end = |length: usize| input.len().min(start + length);
    let (end, replacement): (usize, Vec<u8>) = match rng.u8(..8) {
        // A flipped bit, a lost end and a lost middle.
        0 => (end(1), Vec::from_iter(input.get(start).map(|byte| byte ^ (1_u8 << rng.u8(..8))))),
        1 => (input.len(), Vec::new()),
        2 => (end(rng.usize(1..=8)), Vec::new()),
        // Another sample's end, and a part many times over.
        3 => {
            let other = samples[rng.usize(..samples.len())];
            (input.len(), other[rng.usize(..=other.len())..].to_vec())
        }
        4 => (start, input[start..end(rng.usize(1..=8))].repeat(rng.usize(1..200))),
        // An extreme length, and an extreme in place of the next decimal number.
        5 => {
            let width = rng.usize(1..=8);
            (end(width), extreme(rng).to_be_bytes()[16 - width..].to_vec())
        }
        6 => {
            let start = start + input[start..].iter().take_while(|it| !it.is_ascii_digit()).count();
            let end = start + input[start..].iter().take_while(|it| it.is_ascii_digit()).count();
            input.splice(start..end, extreme(rng).to_string().into_bytes());
            return;
        }
        _ => (end(rng.usize(..16)), (0..rng.u8(1..16)).map(|_| rng.u8(..)).collect()),
    };
    input.splice(start..end, replacement);
}

/// A number at the edge of an integer type.
fn extreme(rng: &mut Rng) -> i128 {
    let bits = [0_u32, 7, 8, 15, 16, 31, 32, 48, 63, 64];
    (1_i128 << bits[rng.usize(..bits.len())]) - rng.i128(0..=2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "the parser panics")]
    fn the_fuzzer_finds_a_panic() {
        run(&[b"\x01a"], |input| input.first().is_some_and(|at| input[usize::from(*at)] == b'a'));
    }

    #[test]
    #[should_panic(expected = "the parser allocates")]
    fn the_fuzzer_finds_a_length_that_is_believed() {
        run(&[b"\0\x01a"], |input| {
            let Some(length) = input.first_chunk::<2>() else { return false };
            let room = vec![0_u8; usize::from(u16::from_be_bytes(*length))];
            std::hint::black_box(room).len() == input.len() - 2
        });
    }
}
