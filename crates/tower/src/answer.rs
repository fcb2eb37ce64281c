//! The responses that the layer makes itself.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    LAST_MODIFIED, RETRY_AFTER,
};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body::Body as HttpBody;
use seawall::{Lookup, Source};
use smallvec::SmallVec;

use crate::{Body, Page};

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Where an answer came from, in the words of RFC 9211.
#[derive(Clone, Copy)]
pub(crate) enum CacheStatus {
    Hit,
    Stale,
    /// It waited for another request's call of the handler.
    Collapsed,
    Stored,
    NotStored,
    Bypass,
}

impl CacheStatus {
    pub(crate) fn of(lookup: &Lookup<Page>) -> Self {
        match lookup.source() {
            _ if lookup.is_stale() => Self::Stale,
            Source::Origin => Self::Collapsed,
            _ => Self::Hit,
        }
    }

    pub(crate) fn mark<B>(self, mut response: Response<B>) -> Response<B> {
        let text = match self {
            Self::Hit => const { HeaderValue::from_static("seawall; hit") },
            Self::Stale => HeaderValue::from_static("seawall; hit; detail=stale"),
            Self::Collapsed => HeaderValue::from_static("seawall; fwd=miss; collapsed"),
            Self::Stored => HeaderValue::from_static("seawall; fwd=miss; stored"),
            Self::NotStored => HeaderValue::from_static("seawall; fwd=miss"),
            Self::Bypass => HeaderValue::from_static("seawall; fwd=bypass"),
        };
        response.headers_mut().append(CACHE_STATUS, text);
        response
    }
}

/// What a request says about the form of its answer.
pub(crate) struct Wish {
    is_head: bool,
    /// Its `If-None-Match` lines, and its `If-Modified-Since`.
    known_tags: SmallVec<[HeaderValue; 1]>,
    known_date: Option<HeaderValue>,
}

impl Wish {
    pub(crate) fn of(request: &Parts) -> Self {
        let known_tags = request.headers.get_all(IF_NONE_MATCH).iter().cloned().collect();
        let known_date = request.headers.get(IF_MODIFIED_SINCE).cloned();
        Self { is_head: request.method == Method::HEAD, known_tags, known_date }
    }

    pub(crate) fn page<B: HttpBody<Data = Bytes>>(
        &self,
        page: &Page,
        age: Duration,
    ) -> Response<Body<B>> {
        let mut response = Response::new(Body::whole(page.body().clone()));
        *response.status_mut() = page.status();
        *response.headers_mut() = page.headers().clone();
        response.headers_mut().insert(AGE, age.as_secs().into());
        self.fit(response)
    }

    /// Makes the answer out of one to a plain `GET`.
    pub(crate) fn fit<B: HttpBody<Data = Bytes>>(
        &self,
        mut response: Response<Body<B>>,
    ) -> Response<Body<B>> {
        let is_known = match &self.known_tags[..] {
            [] => self
                .known_date
                .as_ref()
                .is_some_and(|it| response.headers().get(LAST_MODIFIED) == Some(it)),
            _ => response.headers().get(ETAG).is_some_and(|it| self.knows(it)),
        };
        if is_known && response.status() == StatusCode::OK {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            [CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE]
                .into_iter()
                .for_each(|it| _ = response.headers_mut().remove(it));
        } else if !self.is_head {
            return response;
        } else if let Some(length) = response.body().size_hint().exact().filter(|it| *it > 0) {
            response.headers_mut().entry(CONTENT_LENGTH).or_insert(length.into());
        }
        response.map(|_| Body::whole(Bytes::new()))
    }

    /// A weak tag matches a strong one here.
    fn knows(&self, tag: &HeaderValue) -> bool {
        fn strong(tag: &[u8]) -> &[u8] {
            tag.strip_prefix(b"W/").unwrap_or(tag)
        }
        let known = self.known_tags.iter().flat_map(|line| line.as_bytes().split(|it| *it == b','));
        known.map(<[u8]>::trim_ascii).any(|it| it == b"*" || strong(it) == strong(tag.as_bytes()))
    }
}

/// A response without a body.
pub(crate) fn failure<B: HttpBody<Data = Bytes>>(status: StatusCode) -> Response<Body<B>> {
    let mut response = Response::new(Body::whole(Bytes::new()));
    *response.status_mut() = status;
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
