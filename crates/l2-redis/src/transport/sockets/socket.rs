//! One fred client, used as one disposable connection.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use fred::clients::Client;
use fred::error::{Error, ErrorKind};
use fred::interfaces::{ClientLike, KeysInterface};
use fred::types::{ClusterHash, CustomCommand, Value as FredValue};
use futures_util::future::join;
use tokio::task::{AbortHandle, unconstrained};
use tokio_util::sync::CancellationToken;

use crate::transport::{Connection, Failure, Request, Value};

pub(super) struct Socket {
    client: Client,
    task: AbortHandle,
    end: Arc<End>,
}

#[derive(Default)]
struct End {
    cause: OnceLock<Failure>,
    reached: CancellationToken,
}

impl End {
    fn record(&self, cause: Failure) {
        self.cause.get_or_init(|| cause);
        self.reached.cancel();
    }
}

#[async_trait]
impl Connection for Socket {
    async fn send(&self, request: Request) -> Result<Value, Failure> {
        send(&self.client, request).await
    }

    async fn send_all(
        &self,
        mut requests: Vec<Request>,
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        // A pipeline's own commands do not count as queued behind each other (see `submit`).
        // Sending the last one apart makes one write of them all.
        let count = requests.len();
        let Some(last) = requests.pop_if(|_| count > 2) else {
            return self.pipeline(requests).await;
        };
        let (replies, last) = join(self.pipeline(requests), self.send(last)).await;
        let mut replies = replies?;
        replies.push(last);
        Ok(replies)
    }

    fn is_open(&self) -> bool {
        self.end.cause.get().is_none() && !self.task.is_finished()
    }

    async fn ended(&self) -> Failure {
        self.end.reached.cancelled().await;
        self.end.cause.get().cloned().unwrap_or(Failure::NotSent)
    }

    fn close(&self, cause: Failure) {
        self.end.record(cause);
        self.task.abort();
    }
}

impl Socket {
    /// Starts to connect. `meanwhile` runs for as long as the connection does, and `on_loss` if
    /// the connection ends without this process having closed it.
    pub(super) fn start(
        client: Client,
        meanwhile: impl Future<Output = Infallible> + Send + 'static,
        on_loss: impl FnOnce() + Send + 'static,
    ) -> Self {
        let (task, end) = (client.connect(), Arc::<End>::default());
        let socket = Self { client, task: task.abort_handle(), end: end.clone() };
        tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                ended = task => ended,
                never = meanwhile => match never {},
            };
            if ended.is_ok() {
                on_loss();
            }
            end.record(match ended {
                Ok(Err(error)) => failure(&error),
                _ => Failure::Lost("the connection was closed".into()),
            });
        });
        socket
    }

    async fn pipeline(
        &self,
        requests: Vec<Request>,
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        let count = requests.len();
        let pipeline = self.client.pipeline();
        for request in requests {
            // It is answered at once. Yielding here would let a later request overtake it.
            outcome(unconstrained(submit(&pipeline, request)).await)?;
        }
        let replies: Vec<_> = pipeline.try_all().await.into_iter().map(outcome).collect();
        if replies.len() == count {
            return Ok(replies);
        }
        // fred reports the failure of a whole pipeline as a list of one error.
        let cause = replies.into_iter().find_map(Result::err);
        Err(cause.unwrap_or_else(|| Failure::Lost("replies are missing".into())))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A dropped fred client keeps its task and socket.
        self.task.abort();
    }
}

pub(super) async fn send(client: &Client, request: Request) -> Result<Value, Failure> {
    outcome(submit(client, request).await)
}

/// fred writes each custom command to the socket by itself, and its own `GET` and `MGET` together
/// with the commands that are queued behind them. A system call is most of what a hit costs.
async fn submit(client: &impl KeysInterface, request: Request) -> Result<FredValue, Error> {
    let Request { name, mut args } = request;
    match args.pop_if(|_| name == "GET") {
        Some(key) => client.get(key).await,
        None if name == "MGET" => client.mget(args).await,
        None => {
            client.custom(CustomCommand::new_static(name, ClusterHash::FirstKey, false), args).await
        }
    }
}

fn outcome(reply: Result<FredValue, Error>) -> Result<Value, Failure> {
    reply.map(value).map_err(|error| failure(&error))
}

fn value(reply: FredValue) -> Value {
    match reply {
        FredValue::Null => Value::Nil,
        FredValue::Integer(number) => Value::Int(number),
        FredValue::Array(items) => Value::Array(items.into_iter().map(value).collect()),
        string => string.into_bytes().map_or(Value::Nil, Value::Bytes),
    }
}

/// fred flattens error replies, I/O errors and TLS errors into text.
fn failure(error: &Error) -> Failure {
    let text = error.details();
    let code = text.split(' ').next().unwrap_or_default();
    let rejections = ["InvalidCertificate", "AlertReceived", "InvalidMessage", "PeerIncompatible"];
    match error.kind() {
        ErrorKind::Timeout => Failure::Timeout,
        _ if code.len() > 2 && code.bytes().all(|b| b.is_ascii_uppercase()) => {
            Failure::server(text)
        }
        #[cfg(feature = "tls")]
        ErrorKind::Tls => rejected(text),
        ErrorKind::IO => match rejections.iter().find_map(|name| text.find(name)) {
            Some(start) => rejected(text[start..].trim_end_matches([' ', '}'])),
            None => {
                let message = text.split('"').nth(1).unwrap_or(text);
                Failure::Lost(message.to_owned())
            }
        },
        // The parser's text may quote what the server sent.
        ErrorKind::Protocol => Failure::Lost("the reply is not in the Redis protocol".into()),
        _ => Failure::Lost(text.to_owned()),
    }
}

fn rejected(why: &str) -> Failure {
    let advice = match why.contains("NotValidForName") {
        true => "; if the certificate is the right one, give its name as `tls_server_name`",
        false => "",
    };
    Failure::Tls(format!("the handshake or a certificate was rejected: {why}{advice}"))
}
