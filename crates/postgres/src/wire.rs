//! A thin connection to PostgreSQL: logging in as psql would, simple queries, and single messages.

mod login;
mod messages;
mod parameters;
mod settings;
mod socket;

use std::fmt::Display;
use std::time::Duration;

use bytes::{Buf, Bytes};
use seawall_follow::Error;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(crate) use self::login::log_in;
pub(crate) use self::messages::{Message, Reader, Wire, Writer};
pub(crate) use self::settings::Settings;

pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// An error that is not the server's own answer.
pub(crate) fn failure(cause: impl Display) -> Error {
    Error::database(format!("PostgreSQL: {cause}"), None)
}

/// Gives up on a server that does not answer in time.
pub(crate) async fn within<T>(
    limit: Duration,
    exchange: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, exchange).await.map_err(|_| failure(format!("no answer within {limit:?}")))?
}

/// A connection that answers queries, one at a time. It is empty after one that did not end.
pub(crate) struct Queries(Mutex<Option<Wire>>);

impl Queries {
    pub(crate) fn new(wire: Wire) -> Self {
        Self(Mutex::new(Some(wire)))
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<(), Error> {
        self.execute_within(QUERY_TIMEOUT, sql).await.map(drop)
    }

    /// The result of a query that gives one JSON value. With no row, that is `null`.
    pub(crate) async fn query<T: DeserializeOwned>(&self, sql: &str) -> Result<T, Error> {
        let json = self.execute_within(QUERY_TIMEOUT, sql).await?;
        serde_json::from_slice(json.as_deref().unwrap_or(b"null")).map_err(failure)
    }

    /// Returns the first value of the first row.
    pub(crate) async fn execute_within(
        &self,
        limit: Duration,
        sql: &str,
    ) -> Result<Option<Bytes>, Error> {
        let mut idle = self.0.lock().await;
        let mut wire = idle.take().ok_or_else(|| failure("the connection was lost"))?;
        let result = within(limit, run(&mut wire, sql)).await?;
        *idle = Some(wire);
        result
    }

    pub(crate) fn into_wire(self) -> Result<Wire, Error> {
        self.0.into_inner().ok_or_else(|| failure("the connection was lost"))
    }
}

/// The inner error is the query's, after which the connection is still good.
async fn run(wire: &mut Wire, sql: &str) -> Result<Result<Option<Bytes>, Error>, Error> {
    wire.writer.query(sql).await?;
    let mut result = Ok(None);
    loop {
        let message = wire.reader.next().await;
        // An error that ends the connection says more than the end itself.
        let Message { tag, mut body } =
            message.map_err(|lost| result.clone().err().unwrap_or(lost))?;
        match (tag, &result) {
            (b'Z', _) => return Ok(result),
            (b'E', _) => result = Err(messages::server_error(&body)),
            (b'D', Ok(None)) => {
                let length = body.try_get_u16().and_then(|_| body.try_get_i32()).ok();
                let length = length.and_then(|it| usize::try_from(it).ok());
                result = Ok(length.filter(|it| *it <= body.len()).map(|it| body.split_to(it)));
            }
            _ => {}
        }
    }
}
