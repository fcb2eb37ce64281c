//! The database's URL. No error quotes it, because it holds a password.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use pgwire_replication::{ReplicationConfig, SslMode};
use url::{Host, Url};

use crate::Error;

const FORM: &str = "postgres://user:password@host:5432/database";
const ESCAPES: &str = "In a password, write `/` as %2F, `?` as %3F, `&` as %26 and `#` as %23";

/// The result's `Debug` shows the password, so nothing may print it.
pub(crate) fn parse_url(text: &str) -> Result<ReplicationConfig, Error> {
    let error = |cause: &str| Error::config(format!("the database's URL {cause}"));
    let malformed = |why: &str| error(&format!("is not of the form `{FORM}`: {why}. {ESCAPES}"));
    let url = Url::parse(text).map_err(|why| malformed(&why.to_string()))?;
    if !matches!(url.scheme(), "postgres" | "postgresql") {
        return Err(error("must start with `postgres://`"));
    }
    // One of those three characters ends the host early, and the rest of the password follows it.
    let after_host = &url[url::Position::BeforePath..];
    let in_value = |part: &str| part.split_once('=').is_some_and(|(name, _)| !name.contains('@'));
    let stray_at = after_host.split(['?', '&']).any(|part| part.contains('@') && !in_value(part));
    if url.fragment().is_some() || stray_at {
        return Err(malformed("it has a `#` or an `@` after its host"));
    }

    let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => decode(url.host_str().unwrap_or_default()),
    };
    let (user, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
    let database = decode(url.path().trim_start_matches('/'));
    let mut config = ReplicationConfig::new(host, user, password, database, "", "");
    (config.port, config.tls.mode) = (url.port().unwrap_or(5432), SslMode::Prefer);
    let (mut trusts_public_roots, mut follows_password) = (false, false);
    for parameter in url.query().unwrap_or_default().split('&').filter(|it| !it.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        match (name, decode(value)) {
            ("sslrootcert", value) if value == "system" => trusts_public_roots = true,
            (name, value) => {
                set(&mut config, name, value).map_err(|cause| match follows_password {
                    true => error(&format!("has a wrong parameter after `password`. {ESCAPES}")),
                    false => error(&cause),
                })?
            }
        }
        follows_password |= name == "password";
    }

    if config.host.is_empty() || config.user.is_empty() {
        return Err(malformed("it names no host or no user"));
    }
    if config.database.is_empty() {
        config.database.clone_from(&config.user);
    }
    // Both are libpq's rules.
    if trusts_public_roots {
        config.tls.mode = SslMode::VerifyFull;
    } else if config.tls.mode == SslMode::Require && config.tls.ca_pem_path.is_some() {
        config.tls.mode = SslMode::VerifyCa;
    }
    // Without this, the driver refuses to verify a certificate for an IP address.
    config.tls.sni_hostname = Some(config.host.clone());
    Ok(config)
}

fn set(config: &mut ReplicationConfig, name: &str, value: String) -> Result<(), String> {
    match name {
        "host" => config.host = value,
        "port" => config.port = value.parse().map_err(|_| "has a `port` that is not a number")?,
        "user" => config.user = value,
        "password" => config.password = value,
        "dbname" => config.database = value,
        "options" => config.options = Some(value),
        "sslmode" => config.tls.mode = ssl_mode(&value)?,
        "sslrootcert" => config.tls.ca_pem_path = Some(PathBuf::from(value)),
        "sslcert" => config.tls.client_cert_pem_path = Some(PathBuf::from(value)),
        "sslkey" => config.tls.client_key_pem_path = Some(PathBuf::from(value)),
        // The follower has its own.
        "application_name" | "connect_timeout" | "replication" => {}
        "channel_binding" if value != "require" => {}
        "channel_binding" => {
            return Err("requires `channel_binding`, which the follower cannot do. \
                        Use `sslmode=verify-full` in its place"
                .into());
        }
        _ => return Err(format!("has the parameter `{name}`, which the follower does not know")),
    }
    Ok(())
}

fn ssl_mode(value: &str) -> Result<SslMode, &'static str> {
    Ok(match value {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" => SslMode::Require,
        "verify-ca" => SslMode::VerifyCa,
        "verify-full" => SslMode::VerifyFull,
        _ => {
            return Err("needs an `sslmode` of disable, prefer, require, verify-ca or verify-full");
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_as_people_write_them_are_read() {
        let cases = [
            ("postgres://ann:p%2Fw@db:6432/shop\n", ("db", 6432, "ann", "p/w", "shop")),
            (" postgresql://ann:p@w:1@[::1]", ("::1", 5432, "ann", "p@w:1", "ann")),
            (
                "postgres:///shop?host=/run/pg&user=a@b&password=x+y",
                ("/run/pg", 5432, "a@b", "x+y", "shop"),
            ),
            ("postgres://ann@%2Frun%2Fpg/shop", ("/run/pg", 5432, "ann", "", "shop")),
        ];
        for (url, expected) in cases {
            let it = parse_url(url).unwrap();
            assert_eq!((&*it.host, it.port, &*it.user, &*it.password, &*it.database), expected);
        }
    }

    #[test]
    fn a_wrong_url_is_named_without_its_password() {
        let cases = [
            ("postgres://ann:hunter/2@db/shop", "%2F"),
            ("postgres://ann:12?hunter@db/shop", "%3F"),
            ("postgres://ann:12#hunter@db/shop", "%23"),
            ("postgres://ann@db/shop?password=a&hunter", "%26"),
            ("host=db password=hunter", "not of the form"),
            ("mysql://ann:hunter@db/shop", "must start with"),
            ("postgres:///shop?password=hunter", "no host"),
            ("postgres://ann:hunter@db/shop?sslmode=on", "verify-full"),
            ("postgres://ann:hunter@db/shop?channel_binding=require", "cannot do"),
            ("postgres://ann:hunter@db/shop?pgbouncer=true", "`pgbouncer`"),
        ];
        for (url, cause) in cases {
            let error = parse_url(url).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hunter"), "{url}: {error}");
        }
    }
}
