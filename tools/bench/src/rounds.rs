//! Taking turns, and summing up.

use anyhow::Result;

use crate::contestant::Contestant;

/// A figure for each contestant that ran.
pub(crate) type Figures = Vec<(Contestant, f64)>;

/// Measures every entrant once a round and returns the medians. The first to go changes with each
/// round, so that a drift in the machine's speed favours nobody. Round 0 only warms up.
pub(crate) fn interleave<T>(
    entrants: &[(Contestant, T)],
    rounds: usize,
    mut measure: impl FnMut(&T, usize) -> Result<f64>,
) -> Result<Figures> {
    let mut samples = vec![Vec::new(); entrants.len()];
    for round in 0..=rounds {
        for turn in 0..entrants.len() {
            let place = (round + turn) % entrants.len();
            let (contestant, entrant) = &entrants[place];
            let sample = measure(entrant, round).map_err(|error| error.context(*contestant))?;
            samples[place].extend((round > 0).then_some(sample));
        }
    }
    Ok(entrants.iter().map(|entrant| entrant.0).zip(samples.into_iter().map(median)).collect())
}

pub(crate) fn figure_of(figures: &Figures, contestant: Contestant) -> f64 {
    figures.iter().find(|figure| figure.0 == contestant).expect("the contestant ran").1
}

pub(crate) fn median(samples: Vec<f64>) -> f64 {
    percentile(samples, 50)
}

pub(crate) fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

pub(crate) fn peak(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::MIN, f64::max)
}
