//! The real network, through fred. Nothing outside this module names a type of fred's.

mod mismatch;
mod socket;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use fred::clients::Client;
use fred::interfaces::EventInterface;
use fred::types::RespVersion;
use fred::types::config::{Config, ConnectionConfig, PerformanceConfig, ServerConfig, TcpConfig};
use futures_util::stream::unfold;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::timeout;

use self::socket::Socket;
use super::login::Login;
use super::tls::Tls;
use super::tokens::{Token, Tokens};
use super::{Address, ConnectSettings, Connection, Failure, Messages, Network, Request};

/// How many messages a subscriber may fall behind before it has a gap. fred sets aside 800 bytes for
/// each, so the longer backlog is only for a client that has once outrun the shorter.
const SHORT_BACKLOG: usize = 512;
const LONG_BACKLOG: usize = 8192;
/// A plain server may never answer a TLS greeting, and the next attempt to connect waits for the probe.
const LONGEST_PROBE: Duration = Duration::from_secs(1);

/// The Cluster slot of a key.
pub fn slot_of(key: &[u8]) -> u16 {
    fred::util::redis_keyslot(key)
}

/// Where connections get their user and password.
pub(super) enum Logins {
    Fixed(Login),
    Provided(Arc<Tokens>),
}

pub(super) struct Sockets {
    logins: Logins,
    tls: Option<Arc<Tls>>,
    connect_timeout: Duration,
    command_timeout: Duration,
    has_connected: AtomicBool,
    has_fallen_behind: Arc<AtomicBool>,
}

/// One attempt to connect.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    address: &'a Address,
    token: Option<&'a Arc<Token>>,
    subscribes: bool,
    resp3: bool,
}

#[async_trait]
impl Network for Sockets {
    async fn open(&self, address: &Address) -> Result<Box<dyn Connection>, Failure> {
        let token = self.token().await?;
        let attempt = Attempt { address, token: token.as_ref(), subscribes: false, resp3: false };
        Ok(self.connect(attempt).await?.0)
    }

    async fn subscribe(
        &self,
        address: &Address,
        channels: Vec<String>,
    ) -> Result<(Box<dyn Connection>, Messages), Failure> {
        let token = self.token().await?;
        // Only RESP3 lets a subscriber send AUTH.
        let resp3 = token.as_ref().is_some_and(|token| token.expires());
        let attempt = Attempt { address, token: token.as_ref(), subscribes: true, resp3 };
        let (connection, messages) = match self.connect(attempt).await {
            // Without RESP3 the subscription lasts as long as the server honours its token.
            Err(failure) if resp3 && matches!(failure.code(), Some("NOPROTO" | "ERR")) => {
                let connected = self.connect(Attempt { resp3: false, ..attempt }).await?;
                tracing::warn!("{address} refuses RESP3: the subscription cannot renew its token");
                connected
            }
            connected => connected?,
        };
        // fred discards the confirmations of a SUBSCRIBE. Sent as a custom command it takes the
        // next reply instead: its own refusal, or else the answer to the PING behind it.
        let channels: Vec<_> = channels.iter().map(String::as_str).collect();
        let subscribe = connection.ask("SUBSCRIBE", &channels, self.command_timeout);
        followed_by(subscribe, connection.send(Request::new("PING", &[]))).await?;
        Ok((connection, messages))
    }
}

impl Sockets {
    pub(super) fn new(logins: Logins, tls: Option<Arc<Tls>>, settings: &ConnectSettings) -> Self {
        let ConnectSettings { connect_timeout, command_timeout, .. } = *settings;
        Self {
            logins,
            tls,
            connect_timeout,
            command_timeout,
            has_connected: AtomicBool::new(false),
            has_fallen_behind: Arc::default(),
        }
    }

    fn tokens(&self) -> Option<&Arc<Tokens>> {
        match &self.logins {
            Logins::Fixed(_) => None,
            Logins::Provided(tokens) => Some(tokens),
        }
    }

    async fn token(&self) -> Result<Option<Arc<Token>>, Failure> {
        let Some(tokens) = self.tokens() else { return Ok(None) };
        tokens.for_new_connection().await.map(Some)
    }

    /// fred logs in with three round trips under one timeout.
    fn login_timeout(&self) -> Duration {
        self.connect_timeout.max(self.command_timeout)
    }

    async fn connect(
        &self,
        attempt: Attempt<'_>,
    ) -> Result<(Box<dyn Connection>, Messages), Failure> {
        let login = match (&self.logins, attempt.token) {
            (Logins::Fixed(login), _) => login,
            (_, token) => token.ok_or(Failure::NotSent)?.login(),
        };
        let client = self.client(attempt, login).await?;
        let receiver = (client.message_rx(), Arc::clone(&self.has_fallen_behind));
        let messages = unfold(receiver, |(mut messages, has_fallen_behind)| async {
            let message = messages.recv().await;
            if let Err(RecvError::Lagged(_)) = message {
                has_fallen_behind.store(true, Relaxed);
            }
            Some((message.ok()?.value.into_bytes()?, (messages, has_fallen_behind)))
        });
        let logged_in = Arc::<AtomicBool>::default();
        let connection: Box<dyn Connection> =
            Box::new(self.start(client, attempt, logged_in.clone()));
        // With credentials fred sends no PING, and only PING shows a server that is still loading.
        let limit = self.connect_timeout + self.login_timeout() + self.command_timeout;
        let outcome = connection.ask("PING", &[], limit).await.map(drop);
        if let Some((tokens, token)) = self.tokens().zip(attempt.token) {
            match &outcome {
                Ok(()) => tokens.note_accepted(token),
                Err(failure) if failure.refuses_login() => tokens.note_refused(token),
                Err(_) => {}
            }
        }
        if let Err(failure) = outcome {
            drop(connection);
            return Err(self.explain(attempt.address, login.explain(failure)).await);
        }
        self.has_connected.store(true, Relaxed);
        logged_in.store(true, Relaxed);
        Ok((connection, Box::pin(messages)))
    }

    fn start(&self, client: Client, attempt: Attempt<'_>, logged_in: Arc<AtomicBool>) -> Socket {
        let Some((tokens, token)) = self.tokens().cloned().zip(attempt.token.cloned()) else {
            return Socket::start(client, pending(), || {});
        };
        let (sender, on_loss) = (client.clone(), tokens.clone());
        let Attempt { subscribes, resp3, .. } = attempt;
        let renewal = async move {
            let send = |request| socket::send(&sender, request);
            // Since the SUBSCRIBE, each command has been given the reply to the next.
            let send_shifted =
                |request| followed_by(send(Request::new("PING", &[])), send(request));
            match (subscribes, resp3) {
                (false, _) => tokens.keep_logged_in(token, send).await,
                (true, true) => tokens.keep_logged_in(token, send_shifted).await,
                (true, false) => pending().await,
            }
        };
        Socket::start(client, renewal, move || {
            // A server that cannot be reached says nothing against the token.
            if logged_in.load(Relaxed) {
                on_loss.note_lost_connection();
            }
        })
    }

    /// Names TLS as the cause of a failed handshake if the URL and the port disagree about it.
    async fn explain(&self, address: &Address, failure: Failure) -> Failure {
        let suspect = match &failure {
            // A server that has answered before is far more likely to be frozen.
            Failure::Timeout => !self.has_connected.load(Relaxed),
            Failure::Lost(why) => !why.contains("refused"),
            Failure::Tls(why) => why.contains("InvalidMessage"),
            Failure::NotSent | Failure::Server(_) => false,
        };
        let (true, Address::Tcp { host, port }) = (suspect, address) else { return failure };
        let probe = mismatch::find(host, *port, self.tls.is_some());
        let found =
            timeout(self.connect_timeout.min(self.command_timeout).min(LONGEST_PROBE), probe).await;
        found.ok().flatten().unwrap_or(failure)
    }

    async fn client(&self, attempt: Attempt<'_>, login: &Login) -> Result<Client, Failure> {
        let Login { username, password, .. } = login.clone();

        let config = Config {
            server: match attempt.address {
                Address::Tcp { host, port } => ServerConfig::new_centralized(host.as_str(), *port),
                Address::Unix(path) => ServerConfig::new_unix_socket(path),
            },
            // fred ignores a user that has no password.
            password: password.or_else(|| username.as_ref().map(|_| String::new())),
            username,
            version: if attempt.resp3 { RespVersion::RESP3 } else { RespVersion::RESP2 },
            ..Config::default()
        };
        #[cfg(feature = "tls")]
        let config = match &self.tls {
            Some(tls) => with_tls(config, tls).await?,
            None => config,
        };
        let connection = ConnectionConfig {
            connection_timeout: self.connect_timeout,
            internal_command_timeout: self.login_timeout(),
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
            broadcast_channel_capacity: match attempt.subscribes {
                true if self.has_fallen_behind.load(Relaxed) => LONG_BACKLOG,
                true => SHORT_BACKLOG,
                false => 1,
            },
            ..PerformanceConfig::default()
        };
        Ok(Client::new(config, Some(performance), Some(connection), None))
    }
}

#[cfg(feature = "tls")]
async fn with_tls(mut config: Config, tls: &Arc<Tls>) -> Result<Config, Failure> {
    if let ServerConfig::Centralized { server } = &mut config.server {
        server.tls_server_name = tls.server_name().map(Into::into);
    }
    Ok(Config { tls: Some(tls.client_config().await?.into()), ..config })
}

/// Sends two commands in order, and waits for what the first is given.
async fn followed_by<T>(first: impl Future<Output = T>, second: impl Future) -> T {
    let second = async {
        second.await;
        pending().await
    };
    tokio::select! {
        biased;
        reply = first => reply,
        reply = second => reply,
    }
}
