//! The real network, through fred. Nothing else in seawall names a type of fred's.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use fred::clients::Client;
use fred::error::{Error, ErrorKind};
use fred::interfaces::{ClientLike, EventInterface, KeysInterface};
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, ServerConfig, TcpConfig};
use fred::types::{ClusterHash, CustomCommand, Value as FredValue};
use futures_util::future::join;
use futures_util::stream::unfold;
use tokio::task::{AbortHandle, unconstrained};
use tokio_util::sync::CancellationToken;

use super::destination::Credentials;
use super::{Address, Connection, Failure, Messages, Network, Request, Value};

/// How many messages a subscriber may fall behind before it has a gap.
const MESSAGE_BACKLOG: usize = 4096;

/// The Cluster slot of a key.
pub fn slot_of(key: &[u8]) -> u16 {
    fred::util::redis_keyslot(key)
}

pub(super) struct Sockets {
    pub(super) credentials: Credentials,
    pub(super) tls: Option<rustls::ClientConfig>,
    pub(super) connect_timeout: Duration,
    pub(super) command_timeout: Duration,
}

#[async_trait]
impl Network for Sockets {
    async fn open(&self, address: &Address) -> Result<Box<dyn Connection>, Failure> {
        self.start(self.client(address, 1)).await
    }

    async fn subscribe(
        &self,
        address: &Address,
        channels: Vec<String>,
    ) -> Result<(Box<dyn Connection>, Messages), Failure> {
        let client = self.client(address, MESSAGE_BACKLOG);
        let messages = unfold(client.message_rx(), |mut messages| async {
            Some((messages.recv().await.ok()?.value.into_bytes()?, messages))
        });
        let connection = self.start(client).await?;
        // fred discards the confirmations of a SUBSCRIBE. Sent as a custom command it takes the
        // next reply instead: its own refusal, or else the answer to the PING behind it.
        let channels: Vec<_> = channels.iter().map(String::as_str).collect();
        tokio::select! {
            biased;
            reply = connection.ask("SUBSCRIBE", &channels, self.command_timeout) => reply?,
            reply = async {
                let _ = connection.send(Request::new("PING", &[])).await;
                std::future::pending().await
            } => reply,
        };
        Ok((connection, Box::pin(messages)))
    }
}

impl Sockets {
    async fn start(&self, client: Client) -> Result<Box<dyn Connection>, Failure> {
        let (task, end) = (client.connect(), Arc::<End>::default());
        let connection: Box<dyn Connection> =
            Box::new(Socket { client, task: task.abort_handle(), end: end.clone() });
        tokio::spawn(async move {
            end.record(match task.await {
                Ok(Err(error)) => failure(&error),
                _ => Failure::Lost("the connection was closed".into()),
            });
        });
        // With credentials fred sends no PING, and only PING shows a server that is still loading.
        connection.ask("PING", &[], self.connect_timeout + self.command_timeout).await?;
        Ok(connection)
    }

    fn client(&self, address: &Address, message_backlog: usize) -> Client {
        let Credentials { username, password } = self.credentials.clone();
        let config = Config {
            server: match address {
                Address::Tcp { host, port } => ServerConfig::new_centralized(host.as_str(), *port),
                Address::Unix(path) => ServerConfig::new_unix_socket(path),
            },
            // fred ignores a user that has no password.
            password: password.or_else(|| username.as_ref().map(|_| String::new())),
            username,
            tls: self.tls.clone().map(Into::into),
            ..Config::default()
        };
        let connection = ConnectionConfig {
            connection_timeout: self.connect_timeout,
            internal_command_timeout: self.command_timeout,
            max_command_attempts: 1,
            // No lingering: what a closed socket has not yet delivered must not arrive later.
            tcp: TcpConfig {
                nodelay: Some(true),
                linger: Some(Duration::ZERO),
                ..TcpConfig::default()
            },
            ..ConnectionConfig::default()
        };
        // Every caller brings a deadline, so fred's command timeout would only be a second timer.
        let performance = PerformanceConfig {
            default_command_timeout: Duration::ZERO,
            broadcast_channel_capacity: message_backlog,
            ..PerformanceConfig::default()
        };
        Client::new(config, Some(performance), Some(connection), None)
    }
}

struct Socket {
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
        outcome(submit(&self.client, request).await)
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

/// fred writes each custom command to the socket by itself, and its own `GET` together with the
/// commands that are queued behind it. A system call is most of what a hit costs.
async fn submit(client: &impl KeysInterface, request: Request) -> Result<FredValue, Error> {
    let Request { name, mut args } = request;
    match args.pop_if(|_| name == "GET") {
        Some(key) => client.get(key).await,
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
        ErrorKind::Tls => Failure::Tls(text.to_owned()),
        ErrorKind::IO => match rejections.iter().find_map(|name| text.find(name)) {
            Some(start) => Failure::Tls(text[start..].trim_end_matches([' ', '}']).to_owned()),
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
