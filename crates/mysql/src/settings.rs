//! The database's URL. No error quotes it, and nothing here is `Debug`, because it holds a password.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::Error;

const FORM: &str = "mysql://user:password@host:3306/database";
const ESCAPES: &str = "In a password, write `/` as %2F, `?` as %3F, `&` as %26 and `#` as %23";

/// What consoles and JDBC print that makes no difference to whom the connection reaches or trusts.
const WITHOUT_EFFECT: &str = "charset characterencoding useunicode collation servertimezone timezone \
    connectiontimezone parsetime loc autoreconnect reconnect allowpublickeyretrieval getserverpublickey \
    connecttimeout sockettimeout timeout readtimeout writetimeout rewritebatchedstatements cacheprepstmts \
    useserverprepstmts allowmultiqueries zerodatetimebehavior uselegacydatetimecode enabledtlsprotocols \
    tlsversions connectionlimit pooltimeout compress usecompression";

pub(crate) struct Settings {
    pub(crate) database: String,
    /// Without TLS.
    pub(crate) options: OptsBuilder,
    pub(crate) tls: Tls,
}

pub(crate) enum Tls {
    Off,
    IfOffered(SslOpts),
    On(SslOpts),
}

/// A URL's parameters, by their names in lower case without `-` and `_`.
struct Parameters(BTreeMap<String, String>);

impl Parameters {
    /// The value of the first of these that is there. All of them are taken.
    fn take(&mut self, names: &[&str]) -> Option<String> {
        let values = Vec::from_iter(names.iter().filter_map(|name| self.0.remove(*name)));
        values.into_iter().find(|value| !value.is_empty())
    }
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        Self::read(text).map_err(|cause| Error::config(format!("the database's URL {cause}")))
    }

    fn read(text: &str) -> Result<Self, String> {
        let malformed = |why: &str| format!("is not of the form `{FORM}`: {why}. {ESCAPES}");
        let text = text.trim().trim_matches(['"', '\'']);
        let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text));
        let url = url.map_err(|why| malformed(&why.to_string()))?;
        // SQLAlchemy names its driver behind a `+`.
        match url.scheme().split('+').next() {
            Some("mysql" | "mysql2" | "mariadb") => {}
            Some("mysqlx") => {
                return Err("is for the X Protocol. Give the classic one, on port 3306".into());
            }
            _ => return Err("must start with `mysql://`".into()),
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let pairs = url.query().unwrap_or_default().split('&').filter(|it| !it.is_empty());
        let pairs = Vec::from_iter(pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))));
        // One of those three characters ends the host early, and the rest of the password follows it.
        let path = &url[Position::BeforePath..Position::AfterPath];
        if url.fragment().is_some()
            || path.contains('@')
            || pairs.iter().any(|it| it.0.contains('@'))
        {
            return Err(malformed("it has a `#` or an `@` after its host"));
        }
        let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let mut parameters =
            Parameters(pairs.iter().map(|(name, it)| (letters(name), decode(it))).collect());
        let has_password_parameter = parameters.0.contains_key("password");

        let own = |part: &str| Some(decode(part)).filter(|it| !it.is_empty());
        let host = match url.host() {
            Some(Host::Ipv6(address)) => Some(address.to_string()),
            _ => own(url.host_str().unwrap_or_default()),
        };
        let host = host.ok_or_else(|| malformed("it names no host"))?;
        if host.contains(',') {
            return Err(
                "has several hosts. Give the address that always leads to the primary".into()
            );
        }
        let user = parameters.take(&["user", "username"]).or_else(|| own(url.username()));
        let database =
            parameters.take(&["database", "schema"]).or_else(|| own(path.trim_matches('/')));
        let database = database.ok_or_else(|| malformed("it names no database"))?;
        let options = OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(url.port().unwrap_or(3306))
            .user(Some(user.ok_or_else(|| malformed("it names no user"))?))
            .pass(parameters.take(&["password"]).or_else(|| own(url.password()?)))
            .db_name(Some(&database))
            .socket(parameters.take(&["socket", "unixsocket"]))
            .prefer_socket(false)
            // The driver would otherwise refuse an event that is larger than the server takes from clients.
            .max_allowed_packet(Some(1 << 30));
        let tls = Tls::of(&mut parameters)?;
        let is_unknown = |name: &&String| !WITHOUT_EFFECT.split(' ').any(|it| it == *name);
        match parameters.0.keys().find(is_unknown) {
            None => Ok(Self { database, options, tls }),
            Some(name) if name.contains("keystore") => {
                Err("names a Java key store. Give PEM files as `ssl-ca`, `ssl-cert` and `ssl-key`"
                    .into())
            }
            Some(_) if has_password_parameter => {
                Err(format!("has a parameter that is unknown. {ESCAPES}"))
            }
            Some(name) => {
                Err(format!("has the parameter `{name}`, which the follower does not know"))
            }
        }
    }
}

impl Tls {
    fn of(parameters: &mut Parameters) -> Result<Self, String> {
        let mut file = |names| parameters.take(names).map(PathBuf::from);
        let authorities = file(&["sslca", "sslrootcert", "serversslcert"]);
        let identity = match (file(&["sslcert"]), file(&["sslkey"])) {
            (None, None) => None,
            (Some(chain), Some(key)) => Some(ClientIdentity::new(chain.into(), key.into())),
            _ => return Err("needs `ssl-cert` and `ssl-key` together".into()),
        };
        let verifies = parameters.take(&["verifyservercertificate"]);
        let mode = parameters.take(&["sslmode", "requiressl", "usessl", "ssl", "tls", "sslaccept"]);
        let mode = mode.map(|mode| mode.replace('-', "_").to_ascii_lowercase());
        let has_authorities = authorities.is_some();
        let verified = SslOpts::default()
            .with_client_identity(identity)
            .with_disable_built_in_roots(has_authorities)
            .with_root_certs(authorities.into_iter().map(Into::into).collect());
        Ok(match mode.as_deref() {
            Some("disabled" | "disable" | "false" | "0") => Self::Off,
            None | Some("preferred" | "prefer")
                if !has_authorities && verifies.as_deref() != Some("true") =>
            {
                Self::IfOffered(verified.with_danger_accept_invalid_certs(true))
            }
            Some("verify_ca") if !has_authorities => {
                return Err(
                    "has `ssl-mode=VERIFY_CA` without `ssl-ca`, which would trust a certificate \
                            for any host from any public authority"
                        .into(),
                );
            }
            None
            | Some("preferred" | "prefer" | "required" | "require" | "true" | "1" | "verify_ca") => {
                Self::On(verified.with_danger_skip_domain_validation(has_authorities))
            }
            Some(
                "verify_identity" | "verify_full" | "strict" | r#"{"rejectunauthorized":true}"#,
            ) => Self::On(verified),
            Some(_) => {
                return Err("needs an `ssl-mode` of DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY".into());
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;

    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let Settings { database, options, tls } = Settings::read(text)?;
        let tls = match tls {
            Tls::Off => "off",
            Tls::IfOffered(_) => "if offered",
            Tls::On(tls) if tls.skip_domain_validation() => "authority",
            Tls::On(_) => "identity",
        };
        let it = Opts::from(options);
        let login = [it.user(), it.pass()].map(Option::unwrap_or_default).join(" ");
        Ok(format!("{} {} {login} {database} {tls}", it.ip_or_hostname(), it.tcp_port()))
    }

    #[test]
    fn urls_as_clients_and_consoles_print_them_are_read() {
        for (text, expected) in [
            ("mysql://ann:p%2Fw@db:3307/shop\n", "db 3307 ann p/w shop if offered"),
            ("'mariadb://ann:p@w@[::1]/shop?ssl-mode=DISABLED'", "::1 3306 ann p@w shop off"),
            ("mysql://ann:pw@db/shop?ssl-mode=REQUIRED", "db 3306 ann pw shop identity"),
            (
                "mysql+pymysql://ann@db/shop?ssl_ca=ca.pem&charset=utf8mb4",
                "db 3306 ann  shop authority",
            ),
            (
                "jdbc:mysql://db/shop?user=a@b&password=pw&useSSL=true&requireSSL=true&serverTimezone=UTC",
                "db 3306 a@b pw shop identity",
            ),
            (
                "jdbc:mariadb://db/shop?user=ann&sslMode=verify-full&serverSslCert=ca.pem",
                "db 3306 ann  shop identity",
            ),
            (
                r#"mysql://ann:pw@db/shop?ssl={"rejectUnauthorized":true}"#,
                "db 3306 ann pw shop identity",
            ),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_wrong_url_is_named_without_its_password() {
        for (text, cause) in [
            ("mysql://ann:hunter/2@db/shop", "%2F"),
            ("mysql://ann:12?hunter@db/shop", "%3F"),
            ("mysql://ann:12#hunter@db/shop", "%23"),
            ("mysql://ann@db/shop?password=a&hunter", "%26"),
            ("mysql -h db -phunter", "not of the form"),
            ("mysqlx://ann:hunter@db/shop", "X Protocol"),
            ("mysql://ann:hunter@db", "no database"),
            ("mysql://ann:hunter@a,b/shop", "several hosts"),
            ("mysql://ann:hunter@db/shop?ssl-mode=VERIFY_CA", "without `ssl-ca`"),
            ("jdbc:mysql://ann:hunter@db/shop?trustCertificateKeyStoreUrl=x", "PEM files"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter"), "{text}: {error}");
        }
    }

    #[test]
    fn fuzzed_urls_do_no_harm() {
        let sample = "jdbc:mysql://a:b@c:1/d?ssl-mode=VERIFY_CA&ssl-ca=e";
        seawall_fuzz::run(&[sample], |text| read(&String::from_utf8_lossy(text)).is_ok());
    }
}
