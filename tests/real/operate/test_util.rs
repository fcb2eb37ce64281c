use std::time::Duration;

use seawall::{Error, ErrorKind, Source, TestClock};
use seawall_tests::{Origin, Server};

use crate::operate::{client, rows};

#[test]
fn an_error_of_any_kind_can_be_made() {
    for kind in [ErrorKind::Overloaded, ErrorKind::Origin, ErrorKind::Closed] {
        assert_eq!(Error::for_test(kind).kind(), kind);
    }
}

#[tokio::test]
async fn the_clock_ages_values_and_absences_without_waiting() {
    let (clock, origin, hour) =
        (TestClock::new(), Origin::with_rows([1]), Duration::from_secs(3600));
    let client = client().clock(&clock).build().await.unwrap();
    let users = rows(&client, "user", &origin).ttl(hour * 10).absent_ttl(hour).build().unwrap();
    let sources = async || {
        [users.lookup(&1).await.unwrap().source(), users.lookup(&2).await.unwrap().source()]
    };
    assert_eq!(sources().await, [Source::Origin, Source::Origin]);
    assert_eq!(sources().await, [Source::L1, Source::L1]);
    clock.advance(hour * 2);
    assert_eq!(sources().await, [Source::L1, Source::Origin]);
    for by in [hour * 9, Duration::MAX] {
        clock.advance(by);
        assert_eq!(sources().await, [Source::Origin, Source::Origin]);
    }
}

#[tokio::test]
async fn the_clock_is_refused_beside_redis() {
    let server = Server::start().await;
    let error = client().redis(server.url()).clock(&TestClock::new()).build().await.unwrap_err();
    assert_eq!(error.to_string(), "`clock` cannot be used with `redis`");
}
