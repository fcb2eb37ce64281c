//! Finding the primary among the hosts, and logging in to it.

use bytes::{Buf, Bytes};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use seawall_follow::{Error, ErrorKind};

use super::messages::{Message, Wire};
use super::settings::{ChannelBinding, Host, Settings, SslMode};
use super::socket::{self, Socket};
use super::{failure, within};

/// What the server asks for in an authentication message.
const DONE: u32 = 0;
const CLEAR_TEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// The parameters that a connection has for its purpose, such as its `application_name`.
pub(crate) type Purpose<'a> = &'a [(&'a str, &'a str)];

/// Connects to the first of the hosts that is a primary.
pub(crate) async fn log_in(settings: &Settings, purpose: Purpose<'_>) -> Result<Wire, Error> {
    let mut errors = Vec::new();
    for host in &settings.hosts {
        match within(settings.connect_timeout, at_host(settings, purpose, host)).await {
            Ok(wire) => return Ok(wire),
            Err(error) if settings.hosts.len() == 1 => return Err(error),
            Err(error) => errors.push(format!("{}:{}: {error}", host.name, host.port)),
        }
    }
    Err(Error::database(format!("no host can be used: {}", errors.join("; ")), None))
}

/// Tries TLS and plain text in the order that `sslmode` says.
async fn at_host(settings: &Settings, purpose: Purpose<'_>, host: &Host) -> Result<Wire, Error> {
    let attempts: &[bool] = match settings.ssl_mode {
        _ if host.is_directory() => &[false],
        SslMode::Disable => &[false],
        SslMode::Allow => &[false, true],
        SslMode::Prefer => &[true, false],
        SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => &[true],
    };
    let mut first_error = None;
    for with_tls in attempts {
        let socket = socket::plain(host).await?;
        let opened = match with_tls {
            true => socket::encrypt(socket, host, settings).await,
            false => Ok(Some((socket, None))),
        };
        match opened {
            Ok(None) => {}
            Ok(Some((socket, hash))) => match start(settings, purpose, socket, hash).await {
                // `pg_hba.conf` may let the other kind in.
                Err(error) if error.has_code("28000") => _ = first_error.get_or_insert(error),
                ended => return ended,
            },
            Err(error) if error.kind() == ErrorKind::Config => return Err(error),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.unwrap_or_else(|| failure("the server does not support TLS")))
}

async fn start(
    settings: &Settings,
    purpose: Purpose<'_>,
    socket: Socket,
    certificate_hash: Option<Vec<u8>>,
) -> Result<Wire, Error> {
    let mut wire = Wire::new(socket);
    let own =
        [("user", &*settings.user), ("database", &settings.database), ("client_encoding", "UTF8")];
    let options = settings.options.as_deref().map(|options| ("options", options));
    let parameters = Vec::from_iter(own.into_iter().chain(options).chain(purpose.iter().copied()));
    wire.writer.send(|output| frontend::startup_message(parameters, output)).await?;
    authenticate(&mut wire, settings, certificate_hash).await?;
    loop {
        match wire.reader.next_or_error().await? {
            Message { tag: b'Z', .. } => return Ok(wire),
            Message { tag: b'S', body } if body == "in_hot_standby\0on\0" => {
                return Err(failure("the database is a replica. Give the primary's URL"));
            }
            _ => {}
        }
    }
}

async fn authenticate(
    wire: &mut Wire,
    settings: &Settings,
    hash: Option<Vec<u8>>,
) -> Result<(), Error> {
    let (request, body) = next_request(wire).await?;
    let offers_binding = request == SASL
        && body.split(|byte| *byte == 0).any(|it| it == SCRAM_SHA_256_PLUS.as_bytes());
    let hash = hash.filter(|_| settings.channel_binding != ChannelBinding::Disable);
    if settings.channel_binding == ChannelBinding::Require && !(offers_binding && hash.is_some()) {
        return Err(failure(
            "`channel_binding=require` needs TLS, a login by SCRAM, and a certificate that is signed by RSA \
             or ECDSA",
        ));
    }
    let password = || {
        let missing =
            || failure("the server asks for a password. Give it in the URL or in PGPASSWORD");
        settings.password.as_deref().map(str::as_bytes).ok_or_else(missing)
    };
    let answer = match (request, <[u8; 4]>::try_from(&body[..])) {
        (DONE, _) => return Ok(()),
        (CLEAR_TEXT, _) => Some(password()?.to_vec()),
        (MD5, Ok(salt)) => Some(md5_hash(settings.user.as_bytes(), password()?, salt).into()),
        (SASL, _) => scram(wire, password()?, hash, offers_binding).await.map(|()| None)?,
        _ => {
            return Err(failure(
                "the server asks for a login by GSSAPI or another method that seawall lacks",
            ));
        }
    };
    if let Some(answer) = answer {
        wire.writer.send(|output| frontend::password_message(&answer, output)).await?;
    }
    expect(wire, DONE).await.map(drop)
}

async fn scram(
    wire: &mut Wire,
    password: &[u8],
    hash: Option<Vec<u8>>,
    offers_binding: bool,
) -> Result<(), Error> {
    let (mechanism, binding) = match hash {
        Some(hash) if offers_binding => {
            (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
        }
        Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
        None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
    };
    let mut scram = ScramSha256::new(password, binding);
    wire.writer
        .send(|output| frontend::sasl_initial_response(mechanism, scram.message(), output))
        .await?;
    scram.update(&expect(wire, SASL_CONTINUE).await?).map_err(failure)?;
    wire.writer.send(|output| frontend::sasl_response(scram.message(), output)).await?;
    scram.finish(&expect(wire, SASL_FINAL).await?).map_err(failure)
}

async fn expect(wire: &mut Wire, expected: u32) -> Result<Bytes, Error> {
    let (request, body) = next_request(wire).await?;
    (request == expected)
        .then_some(body)
        .ok_or_else(|| failure("the server has broken off the login"))
}

async fn next_request(wire: &mut Wire) -> Result<(u32, Bytes), Error> {
    loop {
        if let Message { tag: b'R', mut body } = wire.reader.next_or_error().await? {
            return Ok((body.try_get_u32().map_err(failure)?, body));
        }
    }
}
