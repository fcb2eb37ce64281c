//! A read has one deadline, however often it goes round.

use seawall::{AfterWait, ErrorKind};
use seawall_sim::{Simulation, Topology};
use seawall_tests::Origin;
use tokio::time::{Instant, sleep};

use crate::service::{millis, rows, secs, version};

#[test]
fn a_second_turn_ends_at_the_bound_and_names_the_loader() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([0]));
        let rows = rows(&client, "row", &origin).tags(|_, _| vec!["all".into()]).max_wait(secs(1));
        let rows = rows.build().unwrap();
        origin.set_latency(secs(4));
        let late = async {
            sleep(millis(100)).await;
            client.invalidate_tag("all").await.unwrap();
            let began = Instant::now();
            (rows.get(&0).await.unwrap_err(), began.elapsed())
        };
        let (_, (error, took)) = tokio::join!(biased; version(&rows, 0), late);
        assert_eq!((error.kind(), took), (ErrorKind::LoadTimeout, millis(1000 + 5000 + 500)));
        assert!(error.to_string().ends_with("waiting for the loader"), "{error}");

        sleep(secs(2)).await;
        assert_eq!((version(&rows, 0).await, origin.loads()), (1, 2), "its load was not wasted");
    });
}

#[test]
fn a_second_turn_gets_no_new_max_wait() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows([0]));
        let ours = rows(&client, "row", &origin).max_wait(secs(2)).after_wait(AfterWait::Fail);
        let ours = ours.build().unwrap();
        let theirs = rows(&sim.client().await, "row", &origin).build().unwrap();
        origin.set_latency(secs(4));
        let begin = |rows: &crate::service::Rows| {
            let rows = rows.clone();
            tokio::spawn(async move { rows.get(&0).await })
        };
        // Two loads here, both from before a write, and then one that holds the lease elsewhere.
        for _ in 0..2 {
            begin(&ours);
            sleep(millis(10)).await;
            ours.invalidate(&0).await.unwrap();
        }
        begin(&theirs);
        sleep(millis(10)).await;

        let began = Instant::now();
        assert_eq!(ours.get(&0).await.unwrap_err().kind(), ErrorKind::Busy);
        assert!((2000..2020).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
    });
}

#[test]
fn a_batch_is_not_refused_for_the_oldest_read_in_it() {
    Simulation::run(1, Topology::Single, async |sim| {
        let (client, origin) = (sim.client().await, Origin::with_rows(0..3));
        let rows = rows(&client, "row", &origin).max_concurrent_loads(1).max_wait(secs(1));
        let rows = rows.batch_window(millis(500)).build().unwrap();
        origin.set_latency(millis(1200));
        let read = async |id, at| {
            sleep(millis(at)).await;
            rows.get(&id).await.map(drop).map_err(|error| error.kind())
        };
        // The first has the permit from 0.5 s to 1.7 s. The others form one batch.
        let results = tokio::join!(biased; read(0, 0), read(1, 600), read(2, 1000));
        assert_eq!(results, (Ok(()), Err(ErrorKind::Overloaded), Ok(())));
    });
}
