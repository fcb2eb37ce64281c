//! A [`Bus`] on NATS, so that the instances of a service without Redis hear each other's invalidations.
//!
//! ```no_run
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let bus = seawall_nats::NatsBus::new("nats://shop:password@nats-1:4222,nats-2:4222")?;
//! let client = seawall::Client::builder("shop").bus(bus).build().await?;
//! # Ok(()) }
//! ```
//!
//! It needs no JetStream. Its user must be allowed to publish and subscribe to one subject, which is `seawall_`,
//! the namespace and a hash.
//!
//! The driver takes rustls's default provider. If the program has installed none when the bus first connects,
//! the bus installs ring.

mod servers;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use async_nats::ConnectOptions;
use async_nats::{Client, ServerAddr};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::ready;
use parking_lot::Mutex;
use seawall::{Bus, BusError, BusMessages};

pub use self::servers::UrlError;
use self::servers::{Login, Servers};

/// Far below the server's default of 1 MB, so that one message does not hold up the next for long.
const MAX_MESSAGE_BYTES: usize = 64_000;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(900);

/// A connection of its own to NATS.
pub struct NatsBus {
    addresses: Vec<ServerAddr>,
    login: Login,
    options: Box<dyn Fn(ConnectOptions) -> ConnectOptions + Send + Sync>,
    /// That of the latest subscription.
    client: Mutex<Option<Client>>,
}

impl NatsBus {
    /// Takes one URL, or several with commas between them, and connects to nothing yet. A URL may have a user and
    /// a password, or a token. With `tls://` the server needs a certificate from a public authority.
    pub fn new(urls: &str) -> Result<Self, UrlError> {
        let Servers { addresses, login } = Servers::parse(urls)?;
        Ok(Self { addresses, login, options: Box::new(|it| it), client: Mutex::default() })
    }

    /// Adds to the options of each connection, such as a file of credentials or a private authority.
    #[must_use]
    pub fn options(
        self,
        more: impl Fn(ConnectOptions) -> ConnectOptions + Send + Sync + 'static,
    ) -> Self {
        Self { options: Box::new(more), ..self }
    }

    async fn connect(&self) -> Result<Client, BusError> {
        // The driver takes rustls's default provider, and would panic in a program that links two. If this
        // fails, one is installed already.
        let _ = Arc::unwrap_or_clone(seawall_tls::provider()).install_default();
        let options = match self.login.clone() {
            Login::None => ConnectOptions::new(),
            Login::Token(token) => ConnectOptions::with_token(token),
            Login::Password(user, password) => {
                ConnectOptions::with_user_and_password(user, password)
            }
        };
        let options = options.name("seawall").subscription_capacity(4096).client_capacity(64);
        // seawall tries again by itself, and a server that is silent must leave time for the next.
        let options = (self.options)(
            options.connection_timeout(CONNECT_TIMEOUT).max_reconnects(self.addresses.len()),
        );
        Ok(options.connect(&self.addresses).await.map_err(|error| format!("NATS: {error}"))?)
    }
}

#[async_trait]
impl Bus for NatsBus {
    /// It connects anew, because the last connection may be open and carry nothing.
    async fn subscribe(&self, channel: &str) -> Result<BusMessages, BusError> {
        self.client.lock().take();
        let client = self.connect().await?;
        let (messages, statistics) =
            (client.subscribe(channel.to_owned()).await?, client.statistics());
        *self.client.lock() = Some(client);
        // The driver reconnects in silence, and seawall must know of the break.
        let is_unbroken = move |_: &_| ready(statistics.connects.load(Relaxed) <= 1);
        Ok(messages.take_while(is_unbroken).map(|message| message.payload).boxed())
    }

    async fn publish(&self, channel: &str, message: &str) -> Result<(), BusError> {
        let client = self.client.lock().clone().ok_or("NATS: there is no connection")?;
        Ok(client.publish(channel.to_owned(), message.to_owned().into()).await?)
    }

    fn max_message_bytes(&self) -> usize {
        self.client
            .lock()
            .as_ref()
            .map_or(MAX_MESSAGE_BYTES, |it| it.max_payload().min(MAX_MESSAGE_BYTES))
    }
}

impl fmt::Debug for NatsBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NatsBus").finish_non_exhaustive()
    }
}
