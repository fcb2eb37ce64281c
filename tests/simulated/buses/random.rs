//! Random reads and writes on three instances, under random faults of the bus.

use std::collections::BTreeMap;
use std::time::Duration;

use seawall_sim::{Simulation, Topology};
use seawall_tests::{Origin, small_or_full};
use tokio::time::{Instant, sleep};

use super::faulty::{Fault, Network};
use super::{Instance, L1_TTL};
use crate::service::{millis, secs, version};

const KEYS: u64 = 40;
/// On a bus that is well, an old value lasts for the one millisecond that a message takes.
const WHILE_WELL: Duration = Duration::from_millis(5);
const ONCE_BACK: Duration = Duration::from_secs(3);
/// A message that was delayed, and so vouches for a moment that is a little later than its own.
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// Returns how many reads gave an old value within the promises, and how many were made.
async fn run(simulation: &Simulation) -> (u64, u64) {
    let (network, origin, mut instances) =
        (Network::default(), Origin::with_rows(0..KEYS), Vec::new());
    for _ in 0..3 {
        instances.push(Instance::start(simulation, network.end(), &origin).await);
    }
    // When each version of each row stopped being the latest.
    let (mut replaced, mut latest) = (BTreeMap::new(), [1; KEYS as usize]);
    let (mut old_reads, mut reads, mut well_since) = (0, 0, Instant::now());
    for _ in 0..8 {
        let faults = [Fault::Lossy, Fault::Lossy, Fault::Deaf, Fault::Cut, Fault::Parted];
        let fault = faults[fastrand::usize(..faults.len())];
        let faulty = Vec::from_iter((0..3).filter(|_| fastrand::bool()));
        for (fault, lasts) in [(fault, millis(fastrand::u64(..25_000))), (Fault::None, secs(6))] {
            faulty.iter().for_each(|end| network.set(*end, fault));
            let began = Instant::now();
            well_since = if faulty.is_empty() { well_since } else { began + ONCE_BACK };
            while began.elapsed() < lasts {
                let (on, id) = (&instances[fastrand::usize(..3)], fastrand::u64(..KEYS));
                if fastrand::u8(..40) == 0 {
                    replaced.insert((id, latest[id as usize]), Instant::now());
                    latest[id as usize] += 1;
                    write(on, &origin, id);
                } else {
                    let keyspace = if fastrand::bool() { &on.rows } else { &on.pages };
                    let (now, read) = (Instant::now(), version(keyspace, id).await);
                    reads += 1;
                    if let Some(old_for) = replaced.get(&(id, read)).map(|at| now - *at) {
                        let is_well =
                            (fault == Fault::None || faulty.is_empty()) && now > well_since;
                        let allowed = if is_well { WHILE_WELL } else { L1_TTL + LONGEST_DELAY };
                        assert!(
                            old_for <= allowed,
                            "{keyspace:?} had an old {id} for {old_for:?}, under {fault:?} of {faulty:?}"
                        );
                        old_reads += 1;
                    }
                }
                sleep(millis(fastrand::u64(..20))).await;
            }
        }
    }
    assert!(instances.iter().all(|it| it.client.health().is_healthy()));
    (old_reads, reads)
}

/// Commits, and begins one of the ways to invalidate.
fn write(on: &Instance, origin: &Origin, id: u64) {
    origin.bump(id);
    let (client, rows) = (on.client.clone(), on.rows.clone());
    tokio::spawn(async move {
        match fastrand::u8(..20) {
            0 => rows.clear().await,
            1..6 => client.invalidate_tag(&format!("tag-{id}")).await,
            6..12 => rows.invalidate_after(&id, async {}).await.map(|it| it.1),
            _ => rows.invalidate(&id).await,
        }
    });
}

#[test]
fn no_old_value_outlasts_its_bound() {
    let runs =
        (small_or_full(29..33, 0..300)).map(|seed| Simulation::run(seed, Topology::Single, run));
    let (old_reads, reads) = runs.fold((0, 0), |all, run| (all.0 + run.0, all.1 + run.1));
    println!("{reads} reads, of which {old_reads} gave an old value within the bounds");
    assert!(old_reads > 0, "the faults had no effect");
}
