//! The stress cases: heavy traffic of kinds that can make a cache cause an avalanche of its own.
//! These are the ones that depend on real sockets and processor time. The rest are in `tests/simulated`.

mod bursts;
mod cache;
mod figure;
mod stage;
mod writes;

use anyhow::{Context, Result};
use clap::ValueEnum;
use peak_alloc::PeakAlloc;

use self::cache::Kind;
use self::figure::Figure;
use self::stage::Stage;
use crate::report::{grouped, table};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const HEADER: [&str; 7] =
    ["Case", "Figure", "Required", "Verdict", "Cache-aside", "seawall", "Tenfold"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Case {
    HotWrites,
    BusyRestart,
    ReadBurst,
    LargeValues,
    LongOutage,
}

/// One case's figures. Those of a run that was left out are empty.
pub(crate) struct Outcome {
    case: Case,
    aside: Vec<Figure>,
    seawall: Vec<Figure>,
    tenfold: Vec<Figure>,
}

impl Case {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().expect("no case is hidden").get_name().to_owned()
    }

    /// `size` multiplies its numbers of keys, reads and writes.
    async fn run(self, kind: Kind, size: f64) -> Result<Vec<Figure>> {
        let name = format!("{}: {kind:?}, size {size}", self.name());
        eprintln!("{name}");
        HEAP.reset_peak_usage();
        let before = HEAP.current_usage();
        let stage = &mut Stage::start(kind, size).await;
        let figures = match self {
            Self::HotWrites => writes::hot_key(stage).await,
            Self::BusyRestart => writes::busy_restart(stage).await,

            Self::ReadBurst => bursts::concurrent_reads(stage).await,

            Self::LargeValues => bursts::large_values(stage).await,
            Self::LongOutage => writes::long_outage(stage).await,
        };
        let heap = Figure::new(
            "peak heap, MiB",
            HEAP.peak_usage().saturating_sub(before).div_ceil(1 << 20),
        );
        stage.close().await?;
        Ok(figures.context(name)?.into_iter().chain([heap]).collect())
    }
}

impl Outcome {
    pub(crate) async fn of(case: Case, size: f64, tenfold: bool) -> Result<Self> {
        let run = async |wanted, kind, size| {
            if wanted { case.run(kind, size).await } else { Ok(Vec::new()) }
        };
        Ok(Self {
            case,
            // Cache-aside has no journal, so there is nothing to compare.
            aside: run(case != Case::LongOutage, Kind::Aside, size).await?,
            seawall: run(true, Kind::Seawall, size).await?,
            tenfold: run(tenfold, Kind::Seawall, size * 10.0).await?,
        })
    }

    pub(crate) fn holds(&self) -> bool {
        self.seawall.iter().all(|figure| figure.holds() != Some(false))
    }

    fn rows(&self) -> impl Iterator<Item = [String; HEADER.len()]> {
        self.seawall.iter().enumerate().map(|(place, figure)| {
            let value =
                |run: &[Figure]| run.get(place).map(|it| grouped(it.value())).unwrap_or_default();
            [
                if place == 0 { self.case.name() } else { String::new() },
                figure.name().to_owned(),
                figure.requirement(),
                figure.holds().map_or("", |holds| if holds { "Holds" } else { "FAILS" }).to_owned(),
                value(&self.aside),
                value(&self.seawall),
                value(&self.tenfold),
            ]
        })
    }
}

pub(crate) fn results(outcomes: &[Outcome]) -> String {
    table(HEADER, 4, outcomes.iter().flat_map(Outcome::rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_small_case_runs_beside_cache_aside_and_judges_only_seawall() -> Result<()> {
        let outcome = Outcome::of(Case::ReadBurst, 0.01, false).await?;
        let loads = |run: &[Figure]| (run[0].name().to_owned(), run[0].value());
        assert_eq!(
            [loads(&outcome.aside), loads(&outcome.seawall)],
            [("loads".to_owned(), 0), ("loads".to_owned(), 0)]
        );
        assert!(outcome.holds());
        let results = results(&[outcome]);
        assert!(results.contains("| read-burst | loads"), "{results}");
        Ok(())
    }
}
