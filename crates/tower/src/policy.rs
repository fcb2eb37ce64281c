//! Which requests may share a page, and which responses may be one.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, COOKIE,
    FORWARDED, HOST, IF_MATCH, IF_UNMODIFIED_SINCE, RANGE, SET_COOKIE, UPGRADE, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, request, response};

use crate::key::{KeyBuilder, PageKey};

const CREDENTIALS: [HeaderName; 3] = [AUTHORIZATION, COOKIE, HeaderName::from_static("x-api-key")];
/// A stored page is no answer to a request with one of these.
const NOT_FOR_A_PAGE: [HeaderName; 3] = [RANGE, IF_MATCH, IF_UNMODIFIED_SINCE];
/// The host and scheme that a proxy was asked for.
const PROXIED: [HeaderName; 2] =
    [HeaderName::from_static("x-forwarded-host"), HeaderName::from_static("x-forwarded-proto")];

type Identify = dyn Fn(&request::Parts) -> Option<String> + Send + Sync;

/// What becomes of a request that has credentials.
#[derive(Clone)]
pub(crate) enum Audience {
    /// It bypasses the cache.
    Anonymous,
    /// It loses them.
    Public,
    PerUser(Arc<Identify>),
}

#[derive(Clone)]
pub(crate) struct Policy {
    pub(crate) audience: Audience,
    pub(crate) vary: Vec<HeaderName>,
    /// The only parameters that count. `None` if all do.
    pub(crate) query: Option<Vec<String>>,
    pub(crate) statuses: Vec<StatusCode>,
}

/// Who may get the response to a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    Everybody,
    OneUser,
    Nobody,
}

/// Why a response is not stored.
pub(crate) enum Unstorable {
    /// As the handler means it to be.
    Intended,
    /// It depends on this header of the request, which is not in the key.
    UndeclaredVary(String),
}

impl Policy {
    /// Removes from a request what the handler must not see, since it is not in the key.
    pub(crate) fn admit(&self, request: &mut request::Parts) -> (PageKey, Sharing) {
        let user = match &self.audience {
            Audience::Anonymous => None,
            Audience::Public => {
                CREDENTIALS.into_iter().for_each(|name| _ = request.headers.remove(name));
                None
            }
            Audience::PerUser(identify) => identify(request),
        };
        if let Some(names) = &self.query {
            keep_parameters(&mut request.uri, names);
            #[cfg(feature = "axum")]
            if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get_mut() {
                keep_parameters(uri, names);
            }
        }
        let has_any = |names: &[HeaderName]| request.headers.keys().any(|it| names.contains(it));
        // Some clients offer HTTP/2 with every request, and nobody takes them up on it.
        let is_upgrade = words(&request.headers, UPGRADE).any(|it| it != b"h2c");
        let sharing = match &user {
            _ if is_upgrade || has_any(&NOT_FOR_A_PAGE) => Sharing::Nobody,
            Some(_) => Sharing::OneUser,
            None if has_any(&CREDENTIALS) => Sharing::Nobody,
            None => Sharing::Everybody,
        };
        (self.key(request, user), sharing)
    }

    fn key(&self, request: &request::Parts, user: Option<String>) -> PageKey {
        let (mut key, headers, uri) = (KeyBuilder::default(), &request.headers, &request.uri);
        #[cfg(feature = "axum")]
        let uri = request.extensions.get().map_or(uri, |axum::extract::OriginalUri(uri)| uri);
        // HTTP/1 has the host in a header and HTTP/2 in the URI, and a handler may read either.
        let (authority, host) = (
            uri.authority().map(|it| it.as_str().as_bytes()),
            headers.get(HOST).map(HeaderValue::as_bytes),
        );
        key.add([uri.scheme_str().unwrap_or("http")]);
        key.add(
            authority
                .or(host)
                .into_iter()
                .chain(host.filter(|it| authority.is_some_and(|own| own != *it))),
        );
        let forwarded = words(headers, FORWARDED)
            .flat_map(|it| it.split(|byte| *byte == b';'))
            .map(<[u8]>::trim_ascii);
        key.add(forwarded.filter(|it| {
            lowercase(it).starts_with(b"host=") || lowercase(it).starts_with(b"proto=")
        }));
        for name in PROXIED.iter().chain(&self.vary) {
            key.add(headers.get_all(name));
        }
        key.add(&self.vary);
        key.add(user);
        // The sort is stable, because the order of one parameter's values may mean something.
        let mut parameters = Vec::from_iter(parameters(uri));
        parameters.sort_by(|(a, _), (b, _)| a.cmp(b));
        key.add(parameters.into_iter().map(|(_, pair)| pair));
        key.finish(uri.path())
    }

    pub(crate) fn check(
        &self,
        response: &response::Parts,
        sharing: Sharing,
    ) -> Result<(), Unstorable> {
        let (headers, status) = (&response.headers, response.status);
        let has_directive =
            |name: &[u8]| words(headers, CACHE_CONTROL).any(|it| lowercase(it).starts_with(name));
        if sharing == Sharing::Nobody
            || !self.statuses.contains(&status)
            || headers.contains_key(SET_COOKIE)
            || has_directive(b"no-store")
            || has_directive(b"no-cache")
            || has_directive(b"private") && sharing != Sharing::OneUser
            || words(headers, CONTENT_TYPE)
                .any(|it| lowercase(it).starts_with(b"text/event-stream"))
        {
            return Err(Unstorable::Intended);
        }
        // A page for everybody is only ever given to a request without credentials.
        let credentials = CREDENTIALS;
        let declared =
            self.vary.iter().chain(credentials.iter().filter(|_| sharing == Sharing::Everybody));
        let is_in_key =
            |word: &&[u8]| declared.clone().any(|name| word.eq_ignore_ascii_case(name.as_ref()));
        let encoding = ACCEPT_ENCODING;
        let encoding = headers.contains_key(CONTENT_ENCODING).then_some(encoding.as_ref());
        let undeclared = words(headers, VARY).chain(encoding).find(|word| !is_in_key(word));
        undeclared.map_or(Ok(()), |it| {
            Err(Unstorable::UndeclaredVary(String::from_utf8_lossy(it).into()))
        })
    }

    /// Tells the caches downstream what the page was selected by.
    pub(crate) fn declare(&self, headers: &mut HeaderMap, sharing: Sharing) {
        for name in &self.vary {
            if !words(headers, VARY).any(|it| it.eq_ignore_ascii_case(name.as_ref())) {
                headers.append(VARY, name.clone().into());
            }
        }
        if sharing == Sharing::OneUser
            && !words(headers, CACHE_CONTROL).any(|it| it.eq_ignore_ascii_case(b"private"))
        {
            headers.append(CACHE_CONTROL, HeaderValue::from_static("private"));
        }
    }
}

/// The items of a header that is a list, on all its lines.
fn words(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let words =
        headers.get_all(name).into_iter().flat_map(|line| line.as_bytes().split(|it| *it == b','));
    words.map(<[u8]>::trim_ascii).filter(|word| !word.is_empty())
}

fn lowercase(text: &[u8]) -> Cow<'_, [u8]> {
    if text.iter().any(u8::is_ascii_uppercase) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

/// Each parameter's decoded name, with the parameter as it was sent.
fn parameters(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
    pairs.filter_map(|pair| Some((form_urlencoded::parse(pair.as_bytes()).next()?.0, pair)))
}

fn keep_parameters(uri: &mut Uri, names: &[String]) {
    if uri.query().is_none() {
        return;
    }
    let kept = parameters(uri).filter(|(name, _)| names.iter().any(|it| it == name));
    let query = Vec::from_iter(kept.map(|(_, pair)| pair)).join("&");
    let mut parts = uri.clone().into_parts();
    parts.path_and_query =
        [uri.path(), &query][..1 + usize::from(!query.is_empty())].join("?").parse().ok();
    // It is made of parts of a valid URI. If it were not valid, the whole query would stay, in the key too.
    if let Ok(shorter) = Uri::from_parts(parts) {
        *uri = shorter;
    }
}
