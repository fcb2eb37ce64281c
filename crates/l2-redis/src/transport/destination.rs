//! Turns the URL and the settings beside it into one description of the deployment.
//!
//! A password with an unescaped delimiter spills into any later part of a URL, so errors name the
//! part that is wrong and quote only schemes and the names of parameters.

#[cfg(test)]
mod tests;

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url, form_urlencoded};

use super::login::Login;
use super::{Address, ConnectError, ConnectSettings};

#[derive(PartialEq)]
pub(super) enum Topology {
    Single,
    Sentinel { service: String, credentials: Login },
    Cluster,
}

pub(super) struct Destination {
    pub(super) topology: Topology,
    /// At least one, and exactly one for a single server.
    pub(super) seeds: Vec<Address>,
    pub(super) tls: bool,
    pub(super) credentials: Login,
    pub(super) database: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    Single,
    Unix,
    Sentinel,
    Cluster,
}

/// What the URL and the settings have said so far. Each may be said twice, but not differently.
#[derive(Default)]
struct Parts {
    seeds: Vec<Address>,
    credentials: Login,
    sentinel: Login,
    service: Option<String>,
    database: Option<String>,
}

impl Destination {
    pub(super) fn new(settings: &ConnectSettings) -> Result<Self, ConnectError> {
        Self::parse(settings).map_err(ConnectError::Invalid)
    }

    fn parse(settings: &ConnectSettings) -> Result<Self, String> {
        // A list of hosts is not a URL, so the parts are cut here and decoded one by one.
        let (scheme, tls, rest) = scheme(unwrapped(&settings.url))?;
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if scheme != Scheme::Unix && tail.contains('@') {
            return Err("the URL has an `@` after its host: percent-encode `/`, `?`, `#` and `@` \
                        in user names and passwords"
                .into());
        }
        let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (tail, fragment) = tail.split_once('#').unwrap_or((tail, ""));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));

        let mut parts = Parts::default();
        parts.read_location(scheme, hosts, path)?;
        parts.read_query(scheme, query)?;
        parts.read_settings(settings)?;
        parts.read_userinfo(userinfo)?;
        let logins = [
            (&mut parts.credentials, &settings.password),
            (&mut parts.sentinel, &settings.sentinel_password),
        ];
        for (login, setting) in logins {
            let from_url = login.password.as_ref().filter(|_| login.password != *setting);
            login.decoded = from_url.is_some_and(|password| !rest.contains(password));
        }
        if scheme == Scheme::Sentinel {
            agree(&mut parts.service, "service names", &decode(fragment)?)?;
        } else if !fragment.is_empty() {
            return Err("the URL has a `#` fragment, which only a Sentinel URL may have \
                        (`#insecure` is not supported: set tls_ca_file)"
                .into());
        }

        if settings.credentials.is_some() && !parts.credentials.is_empty() {
            return Err("`credentials` gives the user and the password, so neither the URL nor \
                        `username` or `password` may"
                .into());
        }

        let tls_settings = [
            ("tls_ca_file", settings.tls_ca_file.is_some()),
            ("tls_cert_file", settings.tls_cert_file.is_some()),
            ("tls_key_file", settings.tls_key_file.is_some()),
            ("tls_server_name", settings.tls_server_name.is_some()),
        ];
        match tls_settings.iter().find(|(_, is_set)| *is_set) {
            Some((name, _)) if !tls => {
                Err(format!("{name} is set, but the URL is plain text: use a `rediss` scheme"))
            }
            _ => parts.finish(scheme, tls),
        }
    }
}

impl Parts {
    fn read_location(&mut self, scheme: Scheme, hosts: &str, path: &str) -> Result<(), String> {
        if scheme == Scheme::Unix {
            if !matches!(hosts, "" | "localhost") || path.len() < 2 {
                return Err("a socket URL needs an absolute path: unix:///run/redis.sock".into());
            }
            self.seeds.push(Address::Unix(decode(path)?.into()));
            return Ok(());
        }
        for host in hosts.split(',') {
            self.seeds.push(address(scheme, host)?);
        }
        let mut database = path.trim_matches('/');
        if scheme == Scheme::Sentinel && database.parse::<u32>().is_err() {
            let service;
            (service, database) = database.split_once('/').unwrap_or((database, ""));
            agree(&mut self.service, "service names", &decode(service)?)?;
        }
        agree(&mut self.database, "databases", database)
    }

    fn read_query(&mut self, scheme: Scheme, query: &str) -> Result<(), String> {
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name.to_ascii_lowercase().replace('_', "") {
                "db" | "database" => agree(&mut self.database, "databases", &value)?,
                "user" | "username" => agree(&mut self.credentials.username, "usernames", &value)?,
                "pass" | "password" => agree(&mut self.credentials.password, "passwords", &value)?,
                "sentinelusername" => {
                    agree(&mut self.sentinel.username, "sentinel usernames", &value)?;
                }
                "sentinelpassword" => {
                    agree(&mut self.sentinel.password, "sentinel passwords", &value)?;
                }
                "sentinelservicename" | "sentinelmasterid" => {
                    agree(&mut self.service, "service names", &value)?;
                }
                "node" => self.seeds.push(address(scheme, &value)?),
                "protocol" if matches!(&*value, "2" | "resp2") => {}
                "protocol" => return Err("the URL parameter `protocol` can only be resp2".into()),
                // The name may be the rest of the password.
                _ if self.credentials.password.is_some() || self.sentinel.password.is_some() => {
                    return Err("the URL has an unknown parameter after a password: \
                                percent-encode `&` in passwords"
                        .into());
                }
                _ => return Err(format!("the URL parameter `{name}` is not supported")),
            }
        }
        Ok(())
    }

    fn read_settings(&mut self, settings: &ConnectSettings) -> Result<(), String> {
        [
            (&mut self.credentials.username, "usernames", &settings.username),
            (&mut self.credentials.password, "passwords", &settings.password),
            (&mut self.sentinel.username, "sentinel usernames", &settings.sentinel_username),
            (&mut self.sentinel.password, "sentinel passwords", &settings.sentinel_password),
        ]
        .into_iter()
        .try_for_each(|(known, what, value)| agree(known, what, value.as_deref().unwrap_or("")))
    }

    fn read_userinfo(&mut self, userinfo: &str) -> Result<(), String> {
        // A lone word is a password to Lettuce and redis-cli, and a user to fred and redis-rs.
        let (username, password) = match (userinfo.split_once(':'), &self.credentials.password) {
            (Some(both), _) => both,
            (None, Some(known)) if *known != decode(userinfo)? => (userinfo, ""),
            (None, _) => ("", userinfo),
        };
        agree(&mut self.credentials.username, "usernames", &decode(username)?)?;
        agree(&mut self.credentials.password, "passwords", &decode(password)?)
    }

    fn finish(self, scheme: Scheme, tls: bool) -> Result<Destination, String> {
        let database = self.database.map_or(Ok(0), |number| number.parse());
        let database = database.map_err(|_| "the URL's database is not a number")?;
        let topology = match scheme {
            Scheme::Sentinel => Topology::Sentinel {
                service: self.service.ok_or(
                    "a Sentinel URL needs the service name: redis-sentinel://host:26379/mymaster",
                )?,
                credentials: self.sentinel,
            },
            _ if self.service.is_some() || !self.sentinel.is_empty() => {
                return Err("a sentinel service name, sentinel_username or sentinel_password \
                            needs a redis-sentinel:// URL"
                    .into());
            }
            Scheme::Cluster if database != 0 => {
                return Err("a Redis Cluster has only database 0".into());
            }
            Scheme::Cluster => Topology::Cluster,
            _ if self.seeds.len() > 1 => {
                return Err("several hosts need a redis-cluster:// or redis-sentinel:// URL".into());
            }
            Scheme::Single | Scheme::Unix => Topology::Single,
        };
        Ok(Destination {
            topology,
            seeds: self.seeds,
            tls,
            credentials: self.credentials,
            database,
        })
    }
}

/// A URL without the quotes, spaces and byte order mark that an env file or an editor left on it.
fn unwrapped(url: &str) -> &str {
    let url = url.trim_start_matches('\u{feff}').trim();
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let quoted =
        quotes.iter().find_map(|&(open, close)| url.strip_prefix(open)?.strip_suffix(close));
    quoted.map_or(url, str::trim)
}

/// Returns the scheme, whether it asks for TLS, and what follows it.
fn scheme(url: &str) -> Result<(Scheme, bool, &str), String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let missing = "the URL must start with a scheme, such as redis://";
    let (name, rest) = url.split_once(":/").filter(|(name, _)| is_name(name)).ok_or(missing)?;
    let spelling = name.to_ascii_lowercase().replace("valkey", "redis").replace('+', "-");
    let (scheme, tls) = match &*spelling {
        "redis" => (Scheme::Single, false),
        "rediss" | "redis-ssl" | "redis-tls" => (Scheme::Single, true),
        "redis-sentinel" => (Scheme::Sentinel, false),
        "rediss-sentinel" => (Scheme::Sentinel, true),
        "redis-cluster" => (Scheme::Cluster, false),
        "rediss-cluster" => (Scheme::Cluster, true),
        "unix" | "redis-unix" | "redis-socket" => (Scheme::Unix, false),
        _ => return Err(format!("the URL scheme `{name}` is not supported")),
    };
    match rest.strip_prefix('/') {
        Some(rest) => Ok((scheme, tls, rest)),
        None if scheme == Scheme::Unix => Ok((scheme, tls, &url[name.len() + 1..])),
        None => Err(missing.into()),
    }
}

fn address(scheme: Scheme, text: &str) -> Result<Address, String> {
    let bad = |why: &dyn fmt::Display| format!("the URL has a bad host or port: {why}");
    // `url` takes `password=…` for a host name, which would then be looked up and logged.
    if text.contains('=') {
        return Err(bad(&"options cannot follow a comma, as in a StackExchange.Redis string"));
    }
    let url = Url::parse(&format!("redis://{}", text.trim())).map_err(|error| bad(&error))?;
    if url[url::Position::BeforeHost..url::Position::AfterPort] != url.as_str()["redis://".len()..]
    {
        return Err(bad(&"expected host:port"));
    }
    let host = match url.host().ok_or_else(|| bad(&"empty host"))? {
        Host::Ipv6(ip) => ip.to_string(),
        host => host.to_string(),
    };
    let default_port = if scheme == Scheme::Sentinel { 26379 } else { 6379 };
    Ok(Address::Tcp { host, port: url.port().unwrap_or(default_port) })
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "the URL has a percent-escape that is not UTF-8")?.into_owned())
}

/// Records a value. An empty one says nothing.
fn agree(known: &mut Option<String>, what: &str, value: &str) -> Result<(), String> {
    if value.is_empty() || known.get_or_insert_with(|| value.to_owned()) == value {
        return Ok(());
    }
    Err(format!("two different {what} are given"))
}
