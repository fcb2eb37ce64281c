//! `batch_window`: single reads that miss at about the same time make one batch.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Client, ErrorKind, Source};
use seawall_tests::{Deployment, Origin, Row, Server};
use tokio::time::timeout;

use crate::batches::results::batching;
use crate::instance::{PATIENCE, Settings};

async fn single_reads_make_one_batch(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..19));
    let window = PATIENCE / 2;
    let a = batching(&url, &origin, |rows| rows.batch_window(window).max_batch_size(20)).await;
    let b = batching(&url, &origin, |rows| rows.batch_window(window)).await;

    // A full batch leaves at once, also when the read that opened it has been dropped.
    assert!(timeout(Duration::from_millis(50), a.get(&0)).await.is_err());
    let reads = timeout(window / 2, join_all((1..20).map(|id| a.begin(id)))).await.unwrap();
    assert!(reads.into_iter().map(Result::unwrap).eq((1..20).map(|id| (id < 19).then_some(1))));
    assert_eq!((origin.batch_sizes(), origin.loads()), (vec![20], 20));

    // A hit in either level waits for nobody.
    a.holds(20).await;
    let hits = async { [b.source(0).await, b.source(0).await] };
    assert_eq!(timeout(window / 2, hits).await.unwrap(), [Source::L2, Source::L1]);

    // Any other batch leaves when the window ends, with each key once.
    origin.reset_counts();
    let c = batching(&url, &origin, |rows| rows.batch_window(Duration::from_millis(700))).await;
    assert_eq!(join_all([50, 51, 50, 52].map(|id| c.version(id))).await, [None; 4]);
    assert_eq!((origin.batch_sizes(), origin.loads()), (vec![3], 3));
}
on_single_and_cluster!(single_reads_make_one_batch);

#[tokio::test]
async fn an_invalidation_within_the_window_still_wins() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1, 2]));
    let settings = |it: Settings| it.batch_window(PATIENCE / 2).max_batch_size(2);
    let a = batching(&server.url(), &origin, settings).await;
    assert!(timeout(Duration::from_millis(50), a.get(&1)).await.is_err());

    origin.bump(1);
    a.invalidate(&1).await.unwrap();

    // The spoiled flight and the new one are in the same batch, under the same key.
    assert_eq!(a.version(1).await, Some(2));
    let b = batching(&server.url(), &origin, |rows| rows).await;
    assert_eq!(b.version(1).await, Some(2));
}

#[tokio::test]
async fn unusable_batch_settings_fail_the_build_by_name() {
    let (client, origin) = (Client::builder("shop").build().await.unwrap(), Origin::new());
    let rows = || client.keyspace::<u64, Row>("row").loader(origin.loader());
    let batches = || rows().batch_loader(origin.batch_loader());
    for (problem, rows) in [
        ("`batch_window` needs a `batch_loader`", rows().batch_window(Duration::from_millis(1))),
        ("`batch_window` must be shorter", batches().batch_window(Duration::MAX)),
        ("`max_batch_size`", batches().max_batch_size(0)),
    ] {
        let error = rows.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(problem), "{error}");
    }
}
