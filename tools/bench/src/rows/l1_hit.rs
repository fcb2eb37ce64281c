//! The time of a hit in L1.

use std::sync::{Arc, Barrier};
use std::thread;

use anyhow::{Result, ensure};
use peers::workload::{self, Key, KeyType};
use peers::{Instance, Setup};

use crate::contestant::Contestant;
use crate::report::{Line, Target, Unit};
use crate::rounds::{Figures, interleave};
use crate::stage::{Stage, seconds};

pub(super) const NANOSECONDS: Unit = Unit(" ns", 0);
const THREADS: [(usize, &str); 2] = [(1, "1 thread"), (2, "2 threads")];
const ZIPF_KEYS: u64 = 100_000;

pub(super) fn hot() -> Result<Vec<Line>> {
    let mut lines = hot_with("integer", false)?;
    lines.extend(hot_with("`&str`", true)?);
    Ok(lines)
}

fn hot_with(kind: &str, text_keys: bool) -> Result<Vec<Line>> {
    let stage = Stage::new()?;
    let setup = Setup { text_keys, ..stage.setup() };
    let key = if text_keys { String::key(1_234_567) } else { u64::key(1_234_567) };
    let entrants = stage.open(Contestant::WITH_L1, &setup)?;
    for (_, instance) in &entrants {
        stage.run(instance.fill(&Arc::from([key.clone()])))?;
    }

    // A short run, repeated, stays in the processor's cache.
    let run = vec![key; 250];
    let mut lines = Vec::new();
    for (threads, label) in THREADS {
        let time = |instance: &Instance, _| time(&stage, instance, &vec![&run[..]; threads], 400);
        let figures = only_hits(&stage, &setup, || interleave(&entrants, 15, time))?;
        let target = Target::AtMostTimes(if text_keys { 0.3 } else { 0.25 }, Contestant::Moka);
        lines.push(
            Line::new(format!("Hot {kind} key, {label}"), figures, NANOSECONDS, target)
                .at_most_times_released(1.1),
        );
    }

    let run = vec![run[0].clone(); 100_000];
    let figures = interleave(&entrants, 5, |instance, _| allocations(&stage, instance, &run))?;
    let work = format!("Hot {kind} key, allocations in 100,000 hits");
    lines.push(Line::new(work, figures, Unit::COUNT, Target::AtMost(0.0)));
    Ok(lines)
}

pub(super) fn zipf() -> Result<Vec<Line>> {
    const ROUNDS: usize = 7;
    const READS: usize = 150_000;
    let stage = Stage::new()?;
    // Caches that are split into shards evict before they are full.
    let setup = Setup { l1_capacity: ZIPF_KEYS * 11 / 10, ..stage.setup() };
    let entrants = stage.open(Contestant::WITH_L1, &setup)?;
    let keys = workload::keys(0..ZIPF_KEYS).into();
    // The two seawalls go last, so that the rounds end within their `l1_ttl`.
    for (_, instance) in entrants.iter().rev() {
        stage.run(instance.fill(&keys))?;
    }

    let traces = [1, 2].map(|seed| workload::zipf(ZIPF_KEYS, (ROUNDS + 1) * READS, seed));
    let mut lines = Vec::new();
    for (threads, label) in THREADS {
        let time = |instance: &Instance, round: usize| {
            let runs = traces[..threads].iter().map(|trace| &trace[round * READS..][..READS]);
            time(&stage, instance, &runs.collect::<Vec<_>>(), 1)
        };
        let figures = only_hits(&stage, &setup, || interleave(&entrants, ROUNDS, time))?;
        let target = Target::AtMostTimes(0.4, Contestant::Moka);
        let work = format!("Zipf over 100,000 keys, {label}");
        lines.push(Line::new(work, figures, NANOSECONDS, target).no_worse_than_released());
    }
    Ok(lines)
}

/// The nanoseconds that a read takes its thread, while one thread goes through each run.
pub(super) fn time(
    stage: &Stage,
    instance: &Instance,
    runs: &[&[Key]],
    repeats: usize,
) -> Result<f64> {
    let start = Barrier::new(runs.len());
    let read = |run: &[Key]| {
        start.wait();
        let took = stage.run(seconds(async {
            for _ in 0..repeats {
                instance.0.read_each(run).await?;
            }
            Ok(())
        }));
        anyhow::Ok(took? * 1e9 / (repeats * run.len()) as f64)
    };
    thread::scope(|scope| {
        let readers: Vec<_> = runs.iter().map(|run| scope.spawn(|| read(run))).collect();
        let times = readers.into_iter().map(|reader| reader.join().expect("a reader panicked"));
        Ok(times.sum::<Result<f64>>()? / runs.len() as f64)
    })
}

fn allocations(stage: &Stage, instance: &Instance, run: &[Key]) -> Result<f64> {
    // A thread's first reads may set up what it keeps for the later ones.
    stage.run(instance.0.read_each(&run[..1_000]))?;
    let (reads, mut outcome) = (instance.0.read_each(run), Ok(()));
    let counts = allocation_counter::measure(|| outcome = stage.run(reads));
    outcome.map(|()| counts.count_total as f64)
}

/// Refuses the figures if reads went past L1 while they were taken.
fn only_hits(
    stage: &Stage,
    setup: &Setup,
    measure: impl FnOnce() -> Result<Figures>,
) -> Result<Figures> {
    let misses = || stage.run(stage.server.command_count("get")) + setup.origin.loads();
    let before = misses();
    let figures = measure()?;
    let missed = misses() - before;
    ensure!(missed <= 100, "{missed} reads missed L1; the machine may be too busy");
    Ok(figures)
}
