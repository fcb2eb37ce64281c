//! Connections to the server. The driver has no timeouts, so they are here.

use std::fmt::Display;
use std::time::Duration;

use mysql_async::prelude::{FromRow, Queryable};
use mysql_async::{Conn, DriverError, Params};
use rustls::crypto::CryptoProvider;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Error;
use crate::settings::{Settings, Tls};

const TIMEOUT: Duration = Duration::from_secs(10);

/// An error that is not the server's own answer.
pub(crate) fn failure(cause: impl Display) -> Error {
    Error::database(format!("MySQL: {cause}"), None)
}

pub(crate) fn driver_error(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(it) => Error::database(
            format!("MySQL: {} (error {})", it.message, it.code),
            Some(it.code.to_string()),
        ),
        // Its text would quote the packet, which may hold a row.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { .. }) => {
            failure("an unexpected packet")
        }
        error if error.to_string().contains("certificate") => failure(format!(
            "{error}. Give the server's authority as `ssl-ca` in the URL, or check the host's name"
        )),
        error => failure(error),
    }
}

/// Gives up on a server that does not answer in time.
pub(crate) async fn in_time<T>(
    exchange: impl Future<Output = Result<T, mysql_async::Error>>,
) -> Result<T, Error> {
    let answer = timeout(TIMEOUT, exchange).await;
    answer.map_err(|_| failure(format!("no answer within {TIMEOUT:?}")))?.map_err(driver_error)
}

pub(crate) async fn connect(settings: &Settings) -> Result<Conn, Error> {
    let with = |tls| Conn::new(settings.options.clone().ssl_opts(tls));
    let (Tls::IfOffered(tls) | Tls::On(tls)) = &settings.tls else {
        return in_time(with(None)).await;
    };
    if CryptoProvider::get_default().is_none() {
        // If that fails, another thread has just installed one.
        let _ = CryptoProvider::clone(&seawall_tls::provider()).install_default();
    }
    in_time(async {
        match (with(Some(tls.clone())).await, &settings.tls) {
            (
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)),
                Tls::IfOffered(_),
            ) => with(None).await,
            (connected, _) => connected,
        }
    })
    .await
}

/// A connection that answers queries, one at a time. It is empty after one that did not end.
pub(crate) struct Queries(Mutex<Option<Conn>>);

impl Queries {
    /// `session` sets more of the session's variables.
    pub(crate) async fn open(settings: &Settings, session: &str) -> Result<Self, Error> {
        let mut connection = connect(settings).await?;
        // Without autocommit, which a server may turn off, no heartbeat would reach the log.
        in_time(connection.query_drop(format!("SET autocommit = 1{session}"))).await?;
        Ok(Self(Mutex::new(Some(connection))))
    }

    /// The rows of a statement. One with parameters is prepared, so that they stay text.
    pub(crate) async fn rows<T: FromRow>(
        &self,
        sql: &str,
        parameters: impl Into<Params>,
    ) -> Result<Vec<T>, Error> {
        let (parameters, mut idle) = (parameters.into(), self.0.lock().await);
        let mut connection = idle.take().ok_or_else(|| failure("the connection was lost"))?;
        let rows: Result<Vec<mysql_async::Row>, _> = in_time(async {
            Ok(match parameters {
                Params::Empty => connection.query(sql).await,
                parameters => connection.exec(sql, parameters).await,
            })
        })
        .await?;
        *idle = Some(connection);
        let convert = |row| {
            T::from_row_opt(row).map_err(|_| failure(format!("an unexpected answer to `{sql}`")))
        };
        rows.map_err(driver_error)?.into_iter().map(convert).collect()
    }

    pub(crate) async fn row<T: FromRow>(
        &self,
        sql: &str,
        parameters: impl Into<Params>,
    ) -> Result<T, Error> {
        self.rows(sql, parameters)
            .await?
            .pop()
            .ok_or_else(|| failure(format!("no answer to `{sql}`")))
    }

    pub(crate) async fn execute(
        &self,
        sql: &str,
        parameters: impl Into<Params>,
    ) -> Result<(), Error> {
        self.rows::<mysql_async::Row>(sql, parameters).await.map(drop)
    }
}
