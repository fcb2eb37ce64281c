use std::time::Duration;

use super::SOON;
use crate::{Behaviour, Origin, OriginError, Row, eventually};

#[tokio::test]
async fn loads_are_counted_by_key_and_batches_omit_absent_rows() {
    let origin = Origin::with_rows([1, 2]);
    origin.remove(2);
    assert_eq!(origin.batch_loader()(vec![1, 2]).await, Ok(vec![(1, Row { id: 1, version: 1 })]));
    assert_eq!(origin.loader()(2).await, Ok(None));
    assert_eq!((origin.loads(), origin.loads_of(2), origin.batch_calls()), (3, 2, 1));
    assert_eq!(origin.bump(2).version, 2);
}

#[tokio::test]
async fn loads_fail_panic_and_hang_on_request() {
    let origin = Origin::with_rows([1, 2, 3]);
    origin.set_behaviour(Behaviour::Hang);
    origin.set_behaviour_of(1, Behaviour::Fail);
    origin.set_behaviour_of(2, Behaviour::Panic);
    let hung = tokio::spawn(origin.load(3));
    eventually("the load begins", SOON, async || origin.in_flight() == 1).await;
    assert_eq!(origin.load(1).await, Err(OriginError));
    assert!(tokio::spawn(origin.load(2)).await.unwrap_err().is_panic());
    hung.abort();
    assert!(hung.await.unwrap_err().is_cancelled());
    assert_eq!((origin.in_flight(), origin.peak_concurrency()), (0, 2));
}

#[tokio::test]
#[should_panic(expected = "not within 20ms: the impossible")]
async fn a_condition_that_hangs_fails_by_name() {
    eventually("the impossible", Duration::from_millis(20), std::future::pending).await;
}
