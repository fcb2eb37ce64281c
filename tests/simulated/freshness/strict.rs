//! `Consistency::Strict`. The outside judge of the random runs shows that keys are linearizable.

use futures_util::future::join_all;
use seawall::{Consistency, ErrorKind, KeyspaceBuilder, Source};
use seawall_sim::{LinkFault, Simulation, Topology};
use seawall_tests::{Origin, Row};
use tokio::time::{Instant, sleep};

use super::Instance;
use crate::service::{millis, rows, secs, version};

async fn start(sim: &Simulation, origin: &Origin, level: Consistency) -> Instance {
    let link = sim.link();
    Instance::on(link.client().consistency(level).build().await.unwrap(), link, origin, |rows| rows)
}

#[test]
fn a_commit_is_seen_everywhere_before_its_intent_is_finished() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([0, 1]);
        let (writer, reader) = (
            start(sim, &origin, Consistency::Strict).await,
            start(sim, &origin, Consistency::Strict).await,
        );
        reader.link.set_latency(millis(40));
        let _serving = reader.serve();
        sleep(secs(2)).await;
        reader.loads_in_reading(1..2).await;
        assert!(reader.hits_in_l1(1).await);

        let intent = writer.changes_of(1).begin().await.unwrap();
        origin.bump(1);
        assert_eq!(reader.old_answers(1..2).await, 0);

        // Its commit could still be on its way.
        drop(intent);
        sleep(secs(8)).await;
        version(&reader.rows, 1).await;
        origin.bump(1);
        assert_eq!(reader.old_answers(1..2).await, 0);
        sleep(secs(4)).await;
        reader.loads_in_reading(1..2).await;
        assert!(reader.hits_in_l1(1).await);
    });
}

#[test]
fn without_the_log_no_commit_starts_and_reads_go_to_the_origin() {
    Simulation::run(1, Topology::Single, async |sim| {
        let origin = Origin::with_rows([1]);
        let instance = start(sim, &origin, Consistency::Strict).await;
        instance.loads_in_reading(1..2).await;
        instance.link.inject(LinkFault::Cut);
        sleep(secs(1)).await;

        let database = origin.clone();
        let write = instance.rows.invalidate_after(&1, async move { database.bump(1) });
        assert_eq!(write.await.unwrap_err().kind(), ErrorKind::RedisUnavailable);
        assert_eq!(origin.row(1).unwrap().version, 1, "the commit has run");

        for _ in 0..2 {
            let lookup = instance.rows.lookup(&1).await.unwrap();
            assert_eq!((lookup.source(), lookup.is_unchecked()), (Source::Origin, false));
        }
        assert!(instance.rows.peek(&1).await.unwrap().is_none());
    });
}

#[test]
fn it_refuses_the_settings_that_serve_old_values() {
    type Setting = fn(KeyspaceBuilder<u64, Row>) -> KeyspaceBuilder<u64, Row>;
    Simulation::run(1, Topology::Single, async |sim| {
        let client = start(sim, &Origin::new(), Consistency::Strict).await.client;
        let settings: [(_, Setting); 3] = [
            ("stale_while_revalidate", |it| it.stale_while_revalidate(secs(1))),
            ("stale_if_error", |it| it.stale_if_error(secs(1))),
            ("replica_lag", |it| it.replica_lag(secs(1))),
        ];
        for (name, setting) in settings {
            let error = setting(rows(&client, "other", &Origin::new())).build().unwrap_err();
            assert!(
                error.to_string().contains(name) && error.to_string().contains("Strict"),
                "{error}"
            );
        }
    });
}

#[test]
fn an_intent_adds_at_most_three_round_trips_to_a_write() {
    for level in [Consistency::Fresh, Consistency::Strict] {
        Simulation::run(1, Topology::Single, async |sim| {
            let origin = Origin::with_rows([0]);
            let fleet = join_all((0..5).map(|_| start(sim, &origin, level))).await;
            let _serving = Vec::from_iter(fleet.iter().map(Instance::serve));
            sleep(secs(2)).await;

            let (mut plain, mut announced) = (Vec::new(), Vec::new());
            for id in 1..100 {
                plain.push(fleet[0].write(id).await);
                sleep(millis(7)).await;
                let began = Instant::now();
                fleet[0].rows.invalidate_after(&id, async {}).await.unwrap();
                announced.push(began.elapsed());
                sleep(millis(7)).await;
            }
            let [plain, announced] = [plain, announced].map(|mut times| {
                times.sort();
                times[times.len() / 2]
            });
            println!("{level:?}: {plain:?} without an intent, and {announced:?} with one");
            assert!(announced <= plain + millis(3));
        });
    }
}
