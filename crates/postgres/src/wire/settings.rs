//! What a connection's parameters mean. It holds a password, so nothing here is `Debug`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use seawall_follow::Error;

use super::parameters::{ESCAPES, FORM, Parameters};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The variables that stand in for parameters which the URL lacks.
const VARIABLES: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("channel_binding", "PGCHANNELBINDING"),
];

/// These make no difference to whom the connection reaches or trusts. seawall names its own connections, and
/// notices a dead one by its heartbeats.
const WITHOUT_EFFECT: &str = "application_name fallback_application_name replication client_encoding \
    keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout load_balance_hosts \
    sslcompression sslsni sslnegotiation ssl_max_protocol_version krbsrvname gsslib gssdelegation \
    min_protocol_version max_protocol_version";
const UNSUPPORTED: &str = "service passfile sslpassword sslcrl sslcrldir sslcertmode sslkeylogfile \
    requirepeer require_auth gssencmode ssl_min_protocol_version oauth_issuer oauth_client_id \
    oauth_client_secret oauth_scope scram_client_key scram_server_key";

pub(crate) struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) password: Option<String>,
    pub(super) database: String,
    pub(super) options: Option<String>,
    pub(super) connect_timeout: Duration,
    pub(super) ssl_mode: SslMode,
    /// `None` for the system's authorities, or for none where the mode verifies nothing.
    pub(super) root_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    pub(super) channel_binding: ChannelBinding,
}

pub(super) struct Host {
    /// A name, an address, or the directory of a socket.
    pub(super) name: String,
    /// Where to connect to, if that is not where the name leads.
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

impl Host {
    pub(super) fn is_directory(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        Self::with_variables(text, |name| std::env::var(name).ok())
            .map_err(|cause| Error::config(format!("the database's URL {cause}")))
    }

    fn with_variables(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let Parameters { mut values, after_password } = Parameters::parse(text)?;
        let mut take = |name: &str| {
            let fallback = || variable(VARIABLES.iter().find(|it| it.0 == name)?.1);
            values
                .remove(name)
                .filter(|it| !it.is_empty())
                .or_else(fallback)
                .filter(|it| !it.is_empty())
        };
        let hosts = hosts(take("host"), take("hostaddr"), take("port"))?;
        let user = take("user").ok_or(format!("names no user. It has the form `{FORM}`"))?;
        let asks_for_tls = [take("ssl"), take("requiressl")]
            .into_iter()
            .flatten()
            .any(|it| it == "true" || it == "1");
        let (mut ssl_mode, mut root) =
            (ssl_mode(take("sslmode"), asks_for_tls)?, take("sslrootcert"));
        if root.take_if(|root| root == "system").is_some() {
            ssl_mode = SslMode::VerifyFull;
        } else if ssl_mode == SslMode::VerifyCa && root.is_none() {
            return Err(
                "has `sslmode=verify-ca` without `sslrootcert`, which would trust a certificate \
                        for any host from any public authority"
                    .into(),
            );
        }
        let identity = match (take("sslcert"), take("sslkey")) {
            (None, None) => None,
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            _ => return Err("needs `sslcert` and `sslkey` together".into()),
        };
        let channel_binding = match take("channel_binding").as_deref() {
            Some("disable") => ChannelBinding::Disable,
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            Some(_) => return Err("needs a `channel_binding` of disable, prefer or require".into()),
        };
        if let Some("standby" | "read-only") = take("target_session_attrs").as_deref() {
            return Err(
                "asks for a replica in `target_session_attrs`, and seawall needs the primary"
                    .into(),
            );
        }
        let seconds = take("connect_timeout").map(|it| it.parse::<u32>()).transpose();
        let seconds =
            seconds.map_err(|_| "has a `connect_timeout` that is no number of seconds")?;
        let settings = Self {
            hosts,
            password: take("password"),
            database: take("dbname").unwrap_or_else(|| user.clone()),
            user,
            options: take("options"),
            connect_timeout: seconds
                .filter(|it| *it > 0)
                .map_or(CONNECT_TIMEOUT, |it| Duration::from_secs(it.into())),
            ssl_mode,
            root_file: root.map(Into::into),
            identity,
            channel_binding,
        };
        values.iter().try_for_each(|(name, value)| check_other(name, value, &after_password))?;
        Ok(settings)
    }
}

fn hosts(
    names: Option<String>,
    addresses: Option<String>,
    ports: Option<String>,
) -> Result<Vec<Host>, String> {
    let list = |text: Option<String>| {
        Vec::from_iter(text.iter().flat_map(|it| it.split(',')).map(String::from))
    };
    let (names, addresses, ports) = (list(names), list(addresses), list(ports));
    let host = |place: usize| {
        let item = |list: &[String]| list.get(place).filter(|it| !it.is_empty()).cloned();
        let port = item(&ports)
            .or_else(|| ports.first().filter(|it| ports.len() == 1 && !it.is_empty()).cloned());
        let port = port.map_or(Ok(5432), |it| it.parse());
        let address = item(&addresses).map(|it| it.parse()).transpose();
        Ok(Host {
            name: item(&names)
                .or(item(&addresses))
                .ok_or(format!("names no host. It has the form `{FORM}`"))?,
            address: address.map_err(|_| "has a `hostaddr` that is no IP address")?,
            port: port.map_err(|_| format!("has a port that is no number. {ESCAPES}"))?,
        })
    };
    (0..names.len().max(addresses.len()).max(1)).map(host).collect()
}

fn ssl_mode(word: Option<String>, asks_for_tls: bool) -> Result<SslMode, &'static str> {
    Ok(match word.as_deref() {
        Some("disable") => SslMode::Disable,
        Some("allow") => SslMode::Allow,
        None if asks_for_tls => SslMode::Require,
        None | Some("prefer") => SslMode::Prefer,
        Some("require") => SslMode::Require,
        Some("verify-ca") => SslMode::VerifyCa,
        Some("verify-full") => SslMode::VerifyFull,
        Some(_) => {
            return Err("needs an `sslmode` of disable, prefer, require, verify-ca or verify-full");
        }
    })
}

/// Fails for a parameter that asks for something which the connection would not do.
fn check_other(name: &str, value: &str, after_password: &[String]) -> Result<(), String> {
    let is_among = |names: &str| names.split(' ').any(|it| it == name);
    match (name, value) {
        ("gssencmode" | "sslcertmode", "disable" | "prefer" | "allow") => Ok(()),
        ("ssl_min_protocol_version", "TLSv1" | "TLSv1.1" | "TLSv1.2") => Ok(()),
        _ if is_among(WITHOUT_EFFECT) => Ok(()),
        _ if is_among(UNSUPPORTED) => Err(format!("has `{name}`, which seawall does not support")),
        _ if after_password.iter().any(|it| it == name) => {
            Err(format!("has a wrong parameter after `password`. {ESCAPES}"))
        }
        _ => Err(format!("has the parameter `{name}`, which PostgreSQL's own clients do not know")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let it =
            Settings::with_variables(text, |name| (name == "PGPASSWORD").then(|| "env".into()))?;
        let hosts =
            String::from_iter(it.hosts.iter().map(|host| format!("{} {} ", host.name, host.port)));
        Ok(format!("{hosts}{} {} {}", it.user, it.password.unwrap_or_default(), it.database))
    }

    #[test]
    fn what_psql_takes_is_read_as_psql_reads_it() {
        for (text, expected) in [
            ("postgres://ann:p%2Fw@db:6432/shop\n", "db 6432 ann p/w shop"),
            (" postgresql://ann:p@w:1@[::1]", "::1 5432 ann p@w:1 ann"),
            (
                "'postgres://ann:a?b#c@db/shop?keepalives=1&gssencmode=disable'",
                "db 5432 ann a?b#c shop",
            ),
            ("postgres:///shop?host=/run/pg&user=a@b&password=x+y", "/run/pg 5432 a@b x+y shop"),
            ("postgres://db:7?user=a@b&password=x", "db 7 a@b x a@b"),
            ("postgres://ann@%2Frun%2Fpg/shop", "/run/pg 5432 ann env shop"),
            (
                "postgres://ann@a:1,b,[::1]:3/shop?target_session_attrs=read-write",
                "a 1 b 5432 ::1 3 ann env shop",
            ),
            (r"host=a,b port = 7 user=ann password='x \'y' dbname=shop", "a 7 b 7 ann x 'y shop"),
            ("hostaddr=192.0.2.1 user=ann", "192.0.2.1 5432 ann env ann"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_wrong_url_is_named_without_its_password() {
        for (text, cause) in [
            ("postgres://ann:hunter/2@db/shop", "%2F"),
            ("postgres://ann:a@hunter/b@db/shop", "%2F"),
            ("postgres://ann@db/shop?password=a&hunter", "%26"),
            ("host=db user=ann password=my hunter", "not of the form"),
            ("mysql://ann:hunter@db/shop", "must start with"),
            ("postgres:///shop?password=hunter", "no host"),
            ("postgres://ann:hunter@db/shop?sslmode=on", "verify-full"),
            ("postgres://ann:hunter@db/shop?sslmode=verify-ca", "without `sslrootcert`"),
            ("postgres://ann:hunter@db/shop?target_session_attrs=standby", "needs the primary"),
            (
                "postgres://ann:hunter@db/shop?sslcrl=list",
                "`sslcrl`, which seawall does not support",
            ),
            ("postgres://ann:hunter@db/shop?pgbouncer=true", "`pgbouncer`"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter"), "{text}: {error}");
        }
    }

    #[test]
    fn fuzzed_urls_do_no_harm() {
        let samples = [
            "postgres://a:b@c:1,[::1]/d?sslmode=require&hostaddr=::1",
            r"host=a user='b\'' port=1",
        ];
        seawall_fuzz::run(&samples, |text| read(&String::from_utf8_lossy(text)).is_ok());
    }
}
