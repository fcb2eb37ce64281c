//! The responses that the layer makes itself.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH, RETRY_AFTER,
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
    /// Its `If-None-Match` lines.
    known_tags: SmallVec<[HeaderValue; 1]>,
}

impl Wish {
    pub(crate) fn of(request: &Parts) -> Self {
        let known_tags = request.headers.get_all(IF_NONE_MATCH).iter().cloned().collect();
        Self { is_head: request.method == Method::HEAD, known_tags }
    }

    pub(crate) fn page<B: HttpBody<Data = Bytes>>(
        &self,
        page: &Page,
        age: Duration,
    ) -> Response<Body<B>> {
        let is_known = page.status() == StatusCode::OK
            && page.headers().get(ETAG).is_some_and(|it| self.knows(it));
        let body = if is_known || self.is_head { Bytes::new() } else { page.body().clone() };
        let mut response = Response::new(Body::whole(body));
        *response.status_mut() = if is_known { StatusCode::NOT_MODIFIED } else { page.status() };
        let headers = response.headers_mut();
        headers.clone_from(page.headers());
        headers.insert(AGE, age.as_secs().into());
        if is_known {
            [CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE]
                .into_iter()
                .for_each(|it| _ = headers.remove(it));
        }
        response
    }

    /// The handler was asked with `GET`, so its body is left out for `HEAD`.
    pub(crate) fn own<B: HttpBody<Data = Bytes>>(
        &self,
        response: Response<Body<B>>,
    ) -> Response<Body<B>> {
        response.map(|body| if self.is_head { Body::whole(Bytes::new()) } else { body })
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
