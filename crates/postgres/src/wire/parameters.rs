//! libpq's two ways to write a connection's parameters. No error quotes a value, which may be a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

pub(super) const FORM: &str = "postgres://user:password@host:5432/database";
pub(super) const ESCAPES: &str = "In a password, write `/` as %2F and `&` as %26";

/// The parameters by name, and the names that came after `password`, which may be pieces of it.
#[derive(Default)]
pub(super) struct Parameters {
    pub(super) values: BTreeMap<String, String>,
    pub(super) after_password: Vec<String>,
}

impl Parameters {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_matches('"');
        let text = text.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')).unwrap_or(text);
        match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
            Some(("postgres" | "postgresql" | "jdbc:postgresql", rest)) => Self::of_url(rest),
            Some(_) => Err("must start with `postgres://`".into()),
            None => Self::of_keywords(text).ok_or(format!("is not of the form `{FORM}`")),
        }
    }

    fn of_url(text: &str) -> Result<Self, String> {
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        // An `@` in a parameter does not end a login, although a password may have a `?` in it.
        let query_start = text.match_indices('?').map(|it| it.0).find(|at| {
            text[at + 1..].split_once('=').is_some_and(|(name, _)| {
                name.chars().all(|it| it.is_ascii_lowercase() || it == '_')
            })
        });
        let login_end = text
            [..text.find('/').into_iter().chain(query_start).min().unwrap_or(text.len())]
            .rfind('@');
        let (login, rest) = login_end.map_or(("", text), |at| (&text[..at], &text[at + 1..]));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return Err(format!("has an `@` after its host. {ESCAPES}"));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let mut parameters = Self::default();
        parameters.values.extend(parts.map(|(name, value)| (name.into(), decode(value))));
        let mut has_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            parameters.add(decode(name), decode(value), &mut has_password);
        }
        Ok(parameters)
    }

    /// Reads `host=db password='a \'b'`.
    fn of_keywords(mut text: &str) -> Option<Self> {
        let (mut parameters, mut has_password) = (Self::default(), false);
        while !text.is_empty() {
            let (name, rest) = text.split_once('=')?;
            let quoted = rest.trim_start().strip_prefix('\'');
            let (mut letters, mut value) =
                (quoted.unwrap_or(rest.trim_start()).chars(), String::new());
            loop {
                match (letters.next(), quoted.is_some()) {
                    (None, true) => return None,
                    (None, false) | (Some('\''), true) => break,
                    (Some(space), false) if space.is_whitespace() => break,
                    (Some('\\'), _) => value.extend(letters.next()),
                    (Some(letter), _) => value.push(letter),
                }
            }
            parameters.add(name.trim().into(), value, &mut has_password);
            text = letters.as_str().trim_start();
        }
        Some(parameters)
    }

    fn add(&mut self, name: String, value: String, has_password: &mut bool) {
        self.after_password.extend(has_password.then(|| name.clone()));
        *has_password |= name == "password";
        self.values.insert(name, value);
    }
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.trim_start_matches(':')),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}
