//! The servers' URLs. The driver ignores a login in them, and may log them, so it is taken out here.

use std::fmt;

use async_nats::ServerAddr;
use percent_encoding::percent_decode_str;

/// Why URLs cannot be used. It does not quote them, since they may hold a password.
#[derive(Clone, Debug)]
pub struct UrlError(());

pub(crate) struct Servers {
    pub(crate) addresses: Vec<ServerAddr>,
    pub(crate) login: Login,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Login {
    None,
    Token(String),
    Password(String, String),
}

impl Servers {
    /// The first login counts for all of them, and a host without a scheme has the one before it.
    pub(crate) fn parse(urls: &str) -> Result<Self, UrlError> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (mut servers, mut scheme) =
            (Self { addresses: Vec::new(), login: Login::None }, "nats");
        for url in urls.trim().trim_matches(['"', '\'']).split(',').map(str::trim) {
            let (own_scheme, rest) = url.split_once("://").unwrap_or((scheme, url));
            let (login, host) = rest.rsplit_once('@').unwrap_or(("", rest));
            // A login behind a host without one is the rest of a password that has a comma.
            let is_stray =
                !login.is_empty() && !servers.addresses.is_empty() && servers.login == Login::None;
            scheme = own_scheme;
            if !["nats", "tls"].contains(&scheme) || host.is_empty() || is_stray {
                return Err(UrlError(()));
            }
            servers.addresses.push(format!("{scheme}://{host}").parse().map_err(|_| UrlError(()))?);
            if servers.login == Login::None && !login.is_empty() {
                let password = |(user, password)| Login::Password(decode(user), decode(password));
                servers.login =
                    login.split_once(':').map_or_else(|| Login::Token(decode(login)), password);
            }
        }
        Ok(servers)
    }
}

impl fmt::Display for UrlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "a URL for NATS has the form `nats://user:password@host:4222`, or begins with `tls://`. Commas separate \
             several, so write one in a password as %2C",
        )
    }
}

impl std::error::Error for UrlError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_taken_out_of_the_urls_and_fuzzed_ones_do_no_harm() {
        let sample = " 'tls://ann:p@w%2C@a:1, b' ";
        let Servers { addresses, login } = Servers::parse(sample).unwrap();
        assert!(login == Login::Password("ann".into(), "p@w,".into()));
        let urls = Vec::from_iter(addresses.into_iter().map(|it| it.into_inner().to_string()));
        assert_eq!(urls, ["tls://a:1", "tls://b"]);
        assert!(Servers::parse("token@a").unwrap().login == Login::Token("token".into()));
        assert!(["", "redis://a", "nats://ann:1,2@a"].iter().all(|it| Servers::parse(it).is_err()));
        seawall_fuzz::run(&[sample], |text| Servers::parse(&String::from_utf8_lossy(text)).is_ok());
    }
}
