//! A user and a password, and what may have happened to them on their way here.

use super::{Failure, Request};

/// It holds a password, so it is not `Debug`.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Login {
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    /// Whether the password is what a URL's `%` or `+` was decoded to.
    pub(super) decoded: bool,
}

impl Login {
    pub(super) fn is_empty(&self) -> bool {
        self.username.is_none() && self.password.is_none()
    }

    pub(super) fn auth(&self) -> Request {
        let password = self.password.as_deref().unwrap_or("");
        Request::new(
            "AUTH",
            &Vec::from_iter(self.username.as_deref().into_iter().chain([password])),
        )
    }

    /// Adds the likely cause to a server's refusal of this login. Any text can be a password, so
    /// none is mended: it is sent as it was given.
    pub(super) fn explain(&self, failure: Failure) -> Failure {
        let Failure::Server(reply) = &failure else { return failure };
        // Some proxies quote the command that they do not know.
        let reply = self.redact(reply);
        Failure::Server(match self.doubt().filter(|_| failure.refuses_login()) {
            Some(doubt) => format!("{reply} ({doubt})"),
            None => reply,
        })
    }

    /// Takes the password out of somebody else's text.
    pub(super) fn redact(&self, text: &str) -> String {
        // A shorter one may be a word of the text, and hiding that would give it away.
        match self.password.as_deref().map(str::trim).filter(|password| password.len() >= 12) {
            Some(password) => text.replace(password, "<hidden>"),
            None => text.to_owned(),
        }
    }

    fn doubt(&self) -> Option<String> {
        let Some(password) = &self.password else {
            return Some("no password was given, or an empty one".into());
        };
        if let Some(flaw) = self.username.as_deref().and_then(flaw) {
            return Some(format!("the user name {flaw}"));
        }
        let flaw = match flaw(password) {
            Some(flaw) if !self.decoded => flaw,
            Some(flaw) => return Some(format!("the password, as decoded from the URL, {flaw}")),
            None if self.decoded => "was decoded from the URL: write a `%` as %25 and a `+` as %2B",
            None if has_percent_escape(password) => {
                "has a percent-escape, which only a URL decodes"
            }
            None => return None,
        };
        Some(format!("the password {flaw}"))
    }
}

/// What pasting, a file or a template tends to add.
fn flaw(text: &str) -> Option<&'static str> {
    let is_quote = |c| "\"'`“”‘’".contains(c);
    let is_invisible = |c: char| c.is_control() || "\u{a0}\u{200b}\u{200e}\u{feff}".contains(c);
    Some(if text.ends_with(['\n', '\r']) {
        "ends with a line break"
    } else if text.contains(['\n', '\r']) {
        "has a line break"
    } else if text.trim() != text {
        "begins or ends with a space"
    } else if text.contains(is_invisible) {
        "has an invisible character, such as a byte order mark"
    } else if text.starts_with(is_quote) && text.ends_with(is_quote) {
        "is in quotes"
    } else if ["${", "$(", "{{", "<"].iter().any(|start| text.starts_with(start))
        && text.ends_with(['}', ')', '>'])
    {
        "looks like a placeholder that was not filled in"
    } else if text.starts_with("Bearer ") {
        "begins with the scheme of an HTTP header"
    } else {
        return None;
    })
}

fn has_percent_escape(text: &str) -> bool {
    percent_encoding::percent_decode_str(text).count() < text.len()
}
