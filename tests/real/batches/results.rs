//! What `get_many` returns: one result for each key, in order, whatever the loader does.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Error, ErrorKind};
use seawall_tests::{Behaviour, Deployment, Origin, OriginError, Row, eventually};
use tokio::time::sleep;

use crate::instance::{Instance, PATIENCE, Settings, entry};

/// An instance with the origin's batch loader.
pub(crate) async fn batching(
    url: &str,
    origin: &Origin,
    settings: impl FnOnce(Settings) -> Settings,
) -> Instance {
    Instance::with(url, origin, |rows| settings(rows.batch_loader(origin.batch_loader()))).await
}

/// Each key's version, `None` for "no such row", or the kind of its error.
pub(crate) async fn outcomes(a: &Instance, ids: &[u64]) -> Vec<Result<Option<u64>, ErrorKind>> {
    let results = a.get_many(ids).await;
    assert_eq!(results.len(), ids.len());
    let version = |row: &Row, id: u64| {
        assert_eq!(row.id, id, "another key's value");
        row.version
    };
    let outcome = |(result, id): (Result<Option<Arc<Row>>, Error>, &u64)| {
        result.map(|row| row.map(|row| version(&row, *id))).map_err(|error| error.kind())
    };
    results.into_iter().zip(ids).map(outcome).collect()
}

pub(crate) async fn versions(a: &Instance, ids: &[u64]) -> Vec<Option<u64>> {
    outcomes(a, ids).await.into_iter().map(Result::unwrap).collect()
}

async fn results_match_their_keys(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::new());
    (1..=9).for_each(|id| _ = origin.put(id, id * 10));
    let a = batching(&url, &origin, |rows| rows.validate(|id| *id != 0)).await;
    let b = batching(&url, &origin, |rows| rows).await;

    assert_eq!((versions(&a, &[]).await, origin.loads()), (vec![], 0));
    assert_eq!(versions(&a, &[1]).await, [Some(10)]);
    assert_eq!(versions(&b, &[2]).await, [Some(20)]);
    b.holds(1).await;

    // From L1, from Redis and from the origin, with duplicates, absences and an invalid key.
    origin.reset_counts();
    let ids = [4, 1, 100, 4, 2, 0, 3, 100, 1, 4];
    let expected = ids.map(|id| match id {
        0 => Err(ErrorKind::InvalidKey),
        100 => Ok(None),
        _ => Ok(Some(id * 10)),
    });
    for _ in 0..2 {
        assert_eq!(outcomes(&a, &ids).await, expected);
        assert_eq!((origin.batch_sizes(), origin.loads()), (vec![3], 3));
    }
}

async fn a_loader_may_omit_add_and_repeat_keys(deployment: Deployment) {
    let origin = Origin::with_rows([3, 99]);
    let careless = |_| async {
        let rows = [(4, 7), (99, 7), (3, 7), (1, 7), (3, 8)];
        Ok::<_, OriginError>(rows.map(|(id, version)| (id, Row { id, version })))
    };
    let a = Instance::with(&deployment.url(), &origin, |rows| rows.batch_loader(careless)).await;

    // Row 99 may be the database's spelling of key 2.
    let expected = [Ok(Some(7)), Err(ErrorKind::Origin), Err(ErrorKind::Origin), Ok(Some(7))];
    assert_eq!(outcomes(&a, &[1, 2, 3, 4]).await, expected);

    // Neither the repeated key nor the added one was cached: the plain loader is asked.
    assert_eq!((a.version(3).await, a.version(99).await), (Some(1), Some(1)));
    assert_eq!((a.version(2).await, origin.loads()), (None, 3));
}

async fn a_failed_call_fails_its_own_keys_and_their_waiters(deployment: Deployment) {
    let (url, origin) = (deployment.url(), Origin::with_rows(0..100));
    let a = batching(&url, &origin, |rows| rows.max_batch_size(3)).await;
    for (first, behaviour, kind) in
        [(0, Behaviour::Fail, ErrorKind::Origin), (10, Behaviour::Panic, ErrorKind::Panicked)]
    {
        let ids: Vec<_> = (first..first + 6).collect();
        origin.set_behaviour_of(first, behaviour);
        let (hold, shared) = (origin.hold_next_load_of(first), a.stats().shared_reads);
        let waiter = async {
            hold.held().await;
            let release = async {
                eventually("it joins", PATIENCE, async || a.stats().shared_reads > shared).await;
                hold.release();
            };
            tokio::join!(a.get(&ids[2]), release).0
        };

        let (batch, waiter) = tokio::join!(outcomes(&a, &ids), waiter);

        assert_eq!(batch, [[Err(kind); 3], [Ok(Some(1)); 3]].concat());
        assert_eq!(waiter.unwrap_err().kind(), kind);
        origin.set_behaviour_of(first, Behaviour::Answer);
        assert_eq!(versions(&a, &ids).await, [Some(1); 6]);
    }

    let brief = batching(&url, &origin, |it| it.load_timeout(Duration::from_millis(100))).await;
    origin.set_behaviour_of(20, Behaviour::Hang);
    let timed_out = Err(ErrorKind::LoadTimeout);
    assert_eq!(outcomes(&brief, &[20, 0, 21]).await, [timed_out, Ok(Some(1)), timed_out]);
    assert_eq!(versions(&a, &[21, 22]).await, [Some(1); 2]);
    for primary in deployment.primaries().await {
        assert_eq!(primary.info("expired_keys").await.unwrap(), "0", "a lease was left to run out");
    }
}

async fn twenty_thousand_keys_are_split_and_leave_redis_responsive(deployment: Deployment) {
    const KEYS: u64 = 20_000;
    let origin = Origin::with_rows((0..KEYS).filter(|id| id % 100 != 0));
    let a = batching(&deployment.url(), &origin, |rows| rows).await;
    let mut ids: Vec<_> = (0..KEYS).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    let node = deployment.owner_of(entry(1)).await;

    // Another client is answered when some of the batch's keys have arrived and others have not.
    let (mut bystander, mut sizes) = (node.connect().await, Vec::new());
    let watch = async {
        loop {
            sizes.push(bystander.command(["DBSIZE"]).await.integer());
            sleep(Duration::from_millis(5)).await;
        }
    };
    let found = tokio::select! {
        found = versions(&a, &ids) => found,
        () = watch => unreachable!(),
    };

    assert!(found.into_iter().eq(ids.iter().map(|id| (id % 100 != 0).then_some(1))));
    assert_eq!((origin.batch_sizes(), origin.loads()), (vec![500; 40], KEYS as usize));
    let most = *sizes.iter().max().unwrap();
    assert!(sizes.iter().any(|size| (10..most).contains(size)), "{sizes:?}");
}

async fn without_a_batch_loader_the_plain_one_runs_under_the_guard(deployment: Deployment) {
    let origin = Origin::with_rows(0..40);
    let a = Instance::with(&deployment.url(), &origin, |rows| rows.max_concurrent_loads(4)).await;
    let holds = [(); 4].map(|()| origin.hold_next_load());
    let release = async {
        for hold in &holds {
            hold.held().await;
        }
        holds.iter().for_each(|hold| hold.release());
    };

    let ids = origin.ids();
    assert_eq!(tokio::join!(versions(&a, &ids), release).0, [Some(1); 40]);

    assert_eq!((origin.loads(), origin.batch_calls(), origin.peak_concurrency()), (40, 0, 4));
}

async fn warm_up_and_refresh_use_the_batch_loader(deployment: Deployment) {
    let origin = Origin::with_rows(0..30);
    let (ids, ttl) = (origin.ids(), Duration::from_millis(100));
    let a = batching(&deployment.url(), &origin, |rows| {
        rows.ttl(ttl).stale_while_revalidate(PATIENCE * 10)
    })
    .await;
    let in_batches = || origin.batch_sizes().iter().sum::<usize>();

    assert_eq!(a.warm(0..30).await.progress.loaded, 30);
    assert_eq!((in_batches(), origin.loads()), (30, 30));
    assert!(origin.batch_calls() < 30);

    sleep(ttl * 2).await;
    origin.reset_counts();
    assert_eq!(versions(&a, &ids).await, [Some(1); 30]);
    eventually("the keys are refreshed", PATIENCE, async || origin.loads() == 30).await;
    assert_eq!(origin.batch_sizes(), [30]);
}

on_single_and_cluster!(
    results_match_their_keys,
    a_loader_may_omit_add_and_repeat_keys,
    a_failed_call_fails_its_own_keys_and_their_waiters,
    twenty_thousand_keys_are_split_and_leave_redis_responsive,
    without_a_batch_loader_the_plain_one_runs_under_the_guard,
    warm_up_and_refresh_use_the_batch_loader,
);
