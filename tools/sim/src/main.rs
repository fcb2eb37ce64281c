//! `cargo xtask sim`: makes random runs, and holds each against the promises.

use std::hash::{Hash, Hasher};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rustix::time::{ClockId, clock_gettime};
use seawall_checker::check::check;
use seawall_checker::history::History;
use seawall_checker::plan::Level;
use seawall_checker::report::Report;
use seawall_sim::random;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use xxhash_rust::xxh3::Xxh3;

/// The seeds from 1 to this are the ones that CI runs.
const CI_SEEDS: u64 = 6;

/// tokio catches the panic of a task, and a client may carry on without that task.
static PANICKED: AtomicBool = AtomicBool::new(false);

/// Checks seawall's promises in a deterministic simulation. With no option, it runs CI's seeds.
#[derive(Parser)]
#[command(bin_name = "cargo xtask sim")]
struct Arguments {
    /// Make this one run, and print its figures and its digest
    #[arg(long, conflicts_with_all = ["from", "seeds", "duration"])]
    seed: Option<u64>,
    /// Also print what the clients log in that run, with the simulated time
    #[arg(long, requires = "seed")]
    log: bool,
    /// Give every commit an intent and every instance this consistency, and have an outside judge
    /// test each key for linearizability
    #[arg(long, value_name = "LEVEL")]
    registers: Option<Level>,
    /// The first seed
    #[arg(long, default_value_t = 1)]
    from: u64,
    /// How many seeds to run
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// Leave out the seeds with surges, which take twice as long for each operation
    #[arg(long, conflicts_with = "seed")]
    without_surges: bool,
    /// Start no further seed after this long, such as 30s or 10m
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

/// Counts from the first line, which each client logs as it starts.
#[derive(Default)]
struct SimulatedTime(OnceLock<tokio::time::Instant>);

impl FormatTime for SimulatedTime {
    fn format_time(&self, line: &mut Writer<'_>) -> std::fmt::Result {
        write!(
            line,
            "{:9.3}",
            self.0.get_or_init(tokio::time::Instant::now).elapsed().as_secs_f64()
        )
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, Relaxed);
        print_panic(panic);
    }));
    if arguments.log {
        tracing_subscriber::fmt().with_timer(SimulatedTime::default()).init();
    }
    let outcome = match arguments.seed {
        Some(seed) => run(seed, arguments.registers, true).map(drop),
        None => run_many(&arguments),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run_many(arguments: &Arguments) -> Result<()> {
    let Arguments { from, seeds, duration, .. } = *arguments;
    let most = seeds.unwrap_or(if duration.is_some() { u64::MAX } else { CI_SEEDS });
    let (began, mut last) = (Instant::now(), from);
    let (mut operations, mut keys, mut faults, mut linearizable) = (0, 0, 0, 0);
    let is_wanted = |seed: &u64| !(arguments.without_surges && random::has_surges(*seed));
    for seed in (from..=from.saturating_add(most - 1)).filter(is_wanted) {
        let (history, accepted) = run(seed, arguments.registers, false)
            .inspect_err(|_| println!("Found after {:.1} s of processor time", processor_time()))?;
        println!("seed {seed}: digest {}", digest(&history));
        operations += history.operations();
        keys += history.reads.len();
        faults += history.faults.len();
        (last, linearizable) = (seed, linearizable + accepted);
        if duration.is_some_and(|duration| began.elapsed() >= duration) {
            break;
        }
    }

    let (busy, wall) = (processor_time(), began.elapsed().as_secs_f64());
    println!("Seeds {from} to {last}: no violation");
    println!("  checked operations {operations:>12}  which read {keys} keys");
    println!("  faults             {faults:>12}");
    if arguments.registers.is_some() {
        println!("  accepted by the outside judge {linearizable}");
    }
    let rate = |seconds: f64| operations as f64 / seconds;
    println!("  operations a second{:>12.0}  in {wall:.1} s", rate(wall));
    println!("  ... of processor time{:>10.0}  in {busy:.1} s", rate(busy));
    Ok(())
}

/// Makes and checks one run. One that breaks a promise is always reported. Also returns how many reads
/// the outside judge has accepted.
fn run(seed: u64, registers: Option<Level>, report: bool) -> Result<(History, usize)> {
    let checked = || {
        let Ok(history) = std::panic::catch_unwind(|| random::run(seed, registers)) else {
            bail!("the simulation panicked");
        };
        let history = history?;
        let findings = check(&history);
        let violations = findings.violations.len();
        if report || violations > 0 {
            print!("{}", Report { history: &history, findings: &findings });
            println!("  digest {}", digest(&history));
        }
        ensure!(violations == 0, "the history breaks a promise in {violations} places");
        ensure!(!PANICKED.load(Relaxed), "a task panicked");
        let accepted = findings.linearizable.unwrap_or(0);
        Ok((history, accepted))
    };
    checked().with_context(|| format!("seed {seed} failed; `--seed {seed}` repeats it"))
}

/// In seconds, since the start.
fn processor_time() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn digest(history: &History) -> String {
    let mut hasher = Xxh3::new();
    history.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
