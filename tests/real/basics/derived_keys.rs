//! `#[derive(seawall::Key)]`.

use std::collections::HashSet;
use std::convert::Infallible;

use fastrand::Rng;
use seawall::{Client, Key};
use seawall_tests::Server;

use crate::instance::connect;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Key)]
struct Search {
    role: Option<Option<String>>,
    groups: Vec<Vec<String>>,
    filter: Filter<String>,
    rest: (Vec<Option<Unit>>, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Key)]
enum Filter<T> {
    None,
    Some(T),
    Between { low: T, high: T },
    Any(Vec<Filter<T>>),
    Not(Box<Filter<T>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Key)]
struct Unit;

fn text(rng: &mut Rng) -> String {
    rng.choice(["", "None", "Some", ":", "0", "1", "%3A", "Some:"]).unwrap().into()
}

fn list<T>(rng: &mut Rng, mut item: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.u8(..3).saturating_sub(rng.u8(..2))).map(|_| item(rng)).collect()
}

fn filter(rng: &mut Rng) -> Filter<String> {
    match rng.u8(..6) {
        0 => Filter::Some(text(rng)),
        1 => Filter::Between { low: text(rng), high: text(rng) },
        2 => Filter::Any(list(rng, filter)),
        3 => Filter::Not(Box::new(filter(rng))),
        _ => Filter::None,
    }
}

/// Each value is its own cached value, so one that shared a key would read another.
#[tokio::test]
async fn no_two_values_share_a_key() {
    let client = Client::builder("shop").build().await.unwrap();
    let echo = |search: Search| async { Ok::<_, Infallible>(Some(search)) };
    let searches = client.local_keyspace("search").loader(echo).build().unwrap();
    let (mut rng, mut seen) = (Rng::with_seed(1), HashSet::new());
    for _ in 0..20_000 {
        let rng = &mut rng;
        let search = Search {
            role: rng.bool().then(|| rng.bool().then(|| text(rng))),
            groups: list(rng, |rng| list(rng, text)),
            filter: filter(rng),
            rest: (
                list(rng, |rng| rng.bool().then_some(Unit)),
                list(rng, |rng| rng.u8(b'9'..=b':')),
            ),
        };
        assert_eq!(*searches.get(&search).await.unwrap().unwrap(), search);
        seen.insert(search);
    }
    assert!(seen.len() > 5000 && searches.stats().loads == seen.len() as u64);
}

#[tokio::test]
async fn the_written_form_is_pinned() {
    let server = Server::start().await;
    let searches =
        connect("shop", &server.url()).await.keyspace::<Search, u8>("search").build().unwrap();
    let search = Search {
        role: Some(Some("a b".into())),
        groups: vec![vec!["x".into(), "".into()]],
        filter: Filter::Not(Box::new(Filter::Between { low: "1".into(), high: "2".into() })),
        rest: (vec![None, Some(Unit)], b"raw".to_vec()),
    };
    searches.set(&search, 1).await.unwrap();
    let key = b"shop:search:Some:Some:a%20b:1:2:x::Not:Between:1:2:2:None:Some::raw";
    assert_eq!(server.keys("shop:search:*").await, [key]);
}
