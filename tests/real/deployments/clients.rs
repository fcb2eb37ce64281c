//! Clients with the timeouts that these scenarios need.

use std::time::Duration;

use seawall::{Client, ClientBuilder, ErrorKind};

/// Timeouts that a busy machine does not reach.
pub(crate) fn patient(url: impl Into<String>) -> ClientBuilder {
    let timeout = Duration::from_secs(5);
    Client::builder("shop").redis(url).connect_timeout(timeout).command_timeout(timeout)
}

/// Timeouts for a test that has to wait some out.
pub(crate) fn brisk(url: impl Into<String>) -> ClientBuilder {
    let timeout = Duration::from_millis(1500);
    patient(url).connect_timeout(timeout).command_timeout(timeout)
}

/// The client would start degraded on an outage, so a failure shows that it saw none.
pub(crate) async fn assert_refused(client: ClientBuilder, cause: &str) {
    let error = client.build().await.expect_err(cause);
    assert_eq!(error.kind(), ErrorKind::RedisRefused, "{error}");
    assert!(error.to_string().contains(cause), "expected {cause}: {error}");
    assert!(!format!("{error:?}").contains("secret"), "{error:?}");
}
