//! Futures that are dropped halfway.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use seawall::Source;
use seawall_tests::{Link, Origin, Row, Server, eventually};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::instance::{Instance, PATIENCE, entry, stored};

#[derive(Clone, Copy, Debug)]
enum Write {
    Invalidate,
    InvalidateMany,
    InvalidateAfter,
    Set,
}

impl Write {
    fn of(self, row: Row, writer: &Instance) -> BoxFuture<'_, ()> {
        let write = async move {
            match self {
                Self::Invalidate => writer.invalidate(&row.id).await,
                Self::InvalidateMany => writer.invalidate_many(&[row.id, 0]).await,
                Self::InvalidateAfter => {
                    writer.invalidate_after(&row.id, async {}).await.map(|((), it)| it)
                }
                Self::Set => writer.set(&row.id, row).await,
            }
        };
        write.map(|delivery| _ = delivery.unwrap()).boxed()
    }
}

/// Where a write is when its future is dropped.
#[derive(Clone, Copy, Debug)]
enum Point {
    FirstPoll,
    DeleteSent,
    DeleteRun,
    NoticeSent,
    NoticeRun,
}

#[tokio::test]
async fn a_write_that_is_dropped_at_any_point_still_finishes() {
    use Point::{DeleteRun, DeleteSent, FirstPoll, NoticeRun, NoticeSent};
    use Write::{Invalidate, InvalidateAfter, InvalidateMany, Set};

    let (server, origin) = (Server::start().await, Origin::new());
    let link = Link::start(&server).await;
    let writer = Instance::start(&link.url(), &origin).await;
    let reader = Instance::start(&server.url(), &origin).await;
    let points = [FirstPoll, DeleteSent, DeleteRun, NoticeSent, NoticeRun];
    let cases = [Invalidate, InvalidateMany, InvalidateAfter, Set]
        .into_iter()
        .flat_map(|write| points.map(|point| (write, point)));
    for (id, (write, point)) in (10..).zip(cases) {
        origin.put(id, 1);
        assert_eq!((reader.version(id).await, writer.version(id).await), (Some(1), Some(1)));
        let notice = format!("keys row {id}");
        let hold = match point {
            FirstPoll => None,
            DeleteSent => Some(link.hold_request(entry(id))),
            DeleteRun => Some(link.hold_reply(entry(id))),
            NoticeSent => Some(link.hold_request(notice)),
            NoticeRun => Some(link.hold_reply(notice)),
        };

        let mut writing = write.of(origin.bump(id), &writer);
        assert!((&mut writing).now_or_never().is_none());
        if let Some(hold) = &hold {
            tokio::select! {
                () = &mut writing => panic!("{write:?} has ended before {point:?}"),
                () = hold.held() => {}
            }
        }
        drop(writing);
        drop(hold);

        for instance in [&reader, &writer] {
            let is_new = async || instance.version(id).await == Some(2);
            eventually(&format!("{write:?} finishes after {point:?}"), PATIENCE, is_new).await;
        }
    }
}

#[tokio::test]
async fn a_dropped_request_cannot_part_the_database_write_from_its_invalidation() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let a = Instance::start(&server.url(), &origin).await;
    assert_eq!(a.version(1).await, Some(1));
    stored(&server, 1).await;
    let (commit, committing) = oneshot::channel();
    let database = origin.clone();
    let write = async move { committing.await.map(|()| database.bump(1)) };

    assert!(a.invalidate_after(&1, write).now_or_never().is_none());
    assert_eq!(a.version(1).await, Some(1));
    commit.send(()).expect("the database write is still running");

    eventually("the new row is read", PATIENCE, async || a.version(1).await == Some(2)).await;
}

/// Polls a future to its end, or drops it once the runtime has taken `turns` more turns.
async fn or_drop<T>(turns: u32, future: impl Future<Output = T>) -> Option<T> {
    let impatience = async {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        output = future => Some(output),
        () = impatience => None,
    }
}

#[tokio::test]
async fn no_read_gets_another_keys_value_amid_dropped_futures_and_cut_connections() {
    const KEYS: u64 = 64;
    let (server, origin) = (Server::start().await, Origin::with_rows(0..KEYS));
    let link = Link::start(&server).await;
    // Without L1, every answer has to be matched to its request on the one connection.
    let a = Instance::with(&link.url(), &origin, |rows| rows.l1_capacity(0)).await;
    let (a, origin) = (&a, &origin);

    let caller = |seed| async move {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut dropped = 0;
        for _ in 0..20 {
            let (ids, choice) = ([(); 3].map(|()| random.u64(..KEYS)), random.u8(..10));
            let call = async {
                match choice {
                    0 => _ = a.invalidate(&ids[0]).await.unwrap(),
                    1 => _ = a.set(&ids[0], origin.bump(ids[0])).await.unwrap(),
                    2 | 3 => {
                        let rows = a.get_many(&ids).await.into_iter();
                        assert!(rows.map(|row| row.unwrap().unwrap().id).eq(ids));
                    }
                    _ => assert!(a.version(ids[0]).await.is_some()),
                }
            };
            match random.bool() {
                true => call.await,
                false => dropped += u32::from(or_drop(random.u32(..6), call).await.is_none()),
            }
        }
        dropped
    };

    let (mut random, mut dropped) = (fastrand::Rng::with_seed(7), 0);
    for round in 0..10 {
        let (gaps, from_redis) = (a.client.health().gaps, a.stats().reads.l2);
        let enough = from_redis + random.u64(1..20);
        let callers = join_all((0..16).map(|task| caller(round * 16 + task)));
        let cut = async {
            let is_busy = async || a.source(0).await != Source::L1 && a.stats().reads.l2 >= enough;
            while !is_busy().await {
                sleep(Duration::from_millis(1)).await;
            }
            link.drop_connections();
        };
        let both = tokio::time::timeout(PATIENCE, async { tokio::join!(callers, cut) });
        dropped += both.await.expect("every call ends").0.iter().sum::<u32>();
        a.resubscribes(gaps + 1).await;
    }
    assert!(dropped > 100, "only {dropped} futures were dropped");
}
