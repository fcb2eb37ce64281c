//! Ordinary application code, on a real server.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Breaker, BreakerState, Client, Codec, Error, ErrorKind, Source};
use seawall_tests::{Behaviour, Link, Origin, OriginError, Row, Server, eventually};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::instance::{Instance, PATIENCE, Settings, connect};

async fn alone() -> Client {
    Client::builder("shop").build().await.unwrap()
}

#[tokio::test]
async fn a_page_is_not_stored_with_a_row_whose_notice_is_on_its_way() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let (link, writer) =
        (Link::start(&server).await, Instance::start(&server.url(), &origin).await);
    let reader = Instance::start(&link.url(), &origin).await;
    let rows = (*reader).clone();
    let pages = reader.client.keyspace::<u64, u64>("page").loader(move |id| {
        let rows = rows.clone();
        async move { Ok::<_, Error>(rows.get(&id).await?.map(|row| row.version)) }
    });
    let pages = pages.build().unwrap();
    reader.version(1).await;
    reader.holds(1).await;

    link.silence_subscribers();
    origin.bump(1);
    writer.invalidate(&1).await.unwrap();
    writer.client.invalidator("page").invalidate(&1).await.unwrap();

    assert_eq!(pages.get(&1).await.unwrap().as_deref(), Some(&2));
}

#[tokio::test]
async fn a_row_under_another_spelling_is_no_absence() {
    let lower = async |emails: Vec<String>| {
        Ok::<_, OriginError>(emails.into_iter().map(|email| (email.to_lowercase(), 7)))
    };
    let users = alone().await.keyspace::<String, u32>("user").batch_loader(lower).build().unwrap();

    let results = users.get_many(["Ann@Example.com", "bo@example.com"]).await;

    assert!(results[0].as_ref().unwrap_err().to_string().contains("not asked for"));
    assert_eq!(results[1].as_ref().unwrap().as_deref(), Some(&7));
    assert!(users.peek("Ann@Example.com").await.unwrap().is_none());
}

#[tokio::test]
async fn an_excused_inner_error_keeps_its_type_and_spares_the_outer_breaker() {
    type Boxed = Box<dyn std::error::Error + Send + Sync>;
    let wrappers: [fn(Error) -> Boxed; 3] = [
        |error| error.into(),
        |error| anyhow::Error::new(error).into(),
        |error| anyhow::Error::new(error).context("cannot render the page").into(),
    ];
    for wrap in wrappers {
        let (client, origin) = (alone().await, Origin::new());
        origin.set_behaviour(Behaviour::Fail);
        let rows = client.keyspace::<u64, Row>("row").loader(origin.loader());
        let rows = rows.is_origin_failure(|_| false).build().unwrap();
        let pages = client.keyspace::<u64, u64>("page").loader(move |id| {
            let rows = rows.clone();
            async move { rows.get(&id).await.map(|_| Some(id)).map_err(wrap) }
        });
        let pages = pages.breaker(Breaker::default().min_calls(2)).build().unwrap();

        for id in 0..5 {
            let error = pages.get(&id).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Rejected);
            assert!(error.downcast_ref::<OriginError>().is_some());
        }
        assert!(client.health().keyspaces.iter().all(|it| it.breaker == BreakerState::Closed));
    }
}

#[tokio::test]
async fn of_two_inner_errors_with_one_text_the_one_that_was_passed_on_is_found() {
    let client = alone().await;
    let first = client.keyspace::<u64, u64>("a").loader(async |_| Err(OriginError));
    let second = client.keyspace::<u64, u64>("b").loader(async |_| Err(std::fmt::Error));
    let (first, second) = (first.build().unwrap(), second.build().unwrap());
    let pages = client.keyspace::<u64, u64>("page").loader(move |id| {
        let (first, second) = (first.clone(), second.clone());
        async move {
            let (first, _) = (first.get(&id).await, second.get(&id).await);
            anyhow::Ok(first?.map(|_| id))
        }
    });

    let error = pages.build().unwrap().get(&1).await.unwrap_err();

    assert!(error.downcast_ref::<OriginError>().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_rejection_is_its_callers_own_and_a_failure_is_shared() {
    // Of 20 callers, the first few have a loader that fails.
    for (excused, failing, errors, loads) in
        [(true, 1, 1, 2), (true, 20, 20, 20), (false, 1, 20, 1)]
    {
        let (expired, valid) = (Origin::new(), Origin::with_rows([1]));
        expired.set_behaviour(Behaviour::Fail);
        expired.set_latency(Duration::from_millis(300));
        let rows = alone().await.keyspace::<u64, Row>("row").is_origin_failure(move |_| !excused);
        let (rows, began) = (rows.build().unwrap(), tokio::time::Instant::now());
        let read = |caller| {
            let origin = if caller < failing { expired.clone() } else { valid.clone() };
            rows.get_with(&1, move || origin.load(1))
        };

        let results = join_all((0..20).map(read)).await;

        assert_eq!(results.iter().filter(|it| it.is_err()).count(), errors);
        assert_eq!(expired.loads() + valid.loads(), loads);
        assert!(began.elapsed() <= Duration::from_millis(900));
    }
}

#[tokio::test]
async fn a_write_inside_invalidate_after_arrives_during_a_shutdown_or_is_counted() {
    let (server, origin) = (Server::start().await, Origin::with_rows(1..=3));
    let (a, b) = (
        Instance::start(&server.url(), &origin).await,
        Instance::start(&server.url(), &origin).await,
    );
    for id in 1..=3 {
        b.version(id).await;
        b.holds(id).await;
    }
    let ((begin, begun), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
    let (rows, database) = ((*a).clone(), origin.clone());
    let transaction = a.invalidate_after(&1, async move {
        begin.send(()).unwrap();
        resumed.await.unwrap();
        database.bump(2);
        rows.invalidate(&2).await.unwrap();
        rows.set(&3, database.bump(3)).await.unwrap();
        tokio::spawn(async move { rows.invalidate(&4).await }).await.unwrap().unwrap_err().kind()
    });
    let shutdown = async {
        begun.await.unwrap();
        tokio::join!(biased; a.client.shutdown(), async { resume.send(()).unwrap() }).0
    };

    let (written, report) = tokio::join!(transaction, shutdown);

    assert_eq!((written.unwrap().0, report.unconfirmed_writes), (ErrorKind::Closed, 1));
    let both_are_new = async || (b.version(2).await, b.version(3).await) == (Some(2), Some(2));
    eventually("both writes arrive", PATIENCE, both_are_new).await;
}

#[tokio::test]
async fn a_value_that_does_not_read_back_stays_in_l1_and_is_counted() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Session {
        #[serde(flatten)]
        addresses: BTreeMap<String, IpAddr>,
    }
    let session = || Session { addresses: [("home".into(), [10, 0, 0, 1].into())].into() };
    Codec::Json.assert_round_trip(&session());
    let server = Server::start().await;
    for _ in 0..2 {
        let sessions = connect("shop", &server.url()).await.keyspace::<u64, Session>("session");
        let sessions =
            sessions.loader(move |_| async move { Ok::<_, OriginError>(Some(session())) });
        let sessions = sessions.build().unwrap();

        assert_eq!(*sessions.get(&1).await.unwrap().unwrap(), session());
        eventually("L1 has it", PATIENCE, async || sessions.stats().l1_entries == 1).await;
        assert_eq!(sessions.lookup(&1).await.unwrap().source(), Source::L1);
        let stats = sessions.stats();
        assert_eq!((stats.loads, stats.uncacheable_loads, stats.decode_failures), (1, 1, 0));
    }
}

#[tokio::test]
async fn max_ttl_caps_new_and_stored_entries_and_absences() {
    let (server, origin) = (Server::start().await, Origin::with_rows([1]));
    let for_a_day = |rows: Settings| rows.ttl_for(|_, _| Duration::from_secs(86_400));
    let old = Instance::with(&server.url(), &origin, for_a_day).await;
    for id in [1, 2] {
        old.version(id).await;
        old.holds(id).await;
    }
    let brief = Duration::from_millis(100);
    let new = Instance::with(&server.url(), &origin, |it| for_a_day(it).max_ttl(brief)).await;

    for version in [2, 3] {
        tokio::time::sleep(2 * brief).await;
        origin.put(1, version);
        origin.put(2, version);
        assert_eq!((new.version(1).await, new.version(2).await), (Some(version), Some(version)));
    }
}
