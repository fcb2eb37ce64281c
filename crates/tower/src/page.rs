//! A response as the cache holds it.

use std::collections::LinkedList;

use bytes::Bytes;
use http::header::{AGE, CONNECTION, CONTENT_LENGTH, DATE, ETAG, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const FORMAT: u8 = 1;

/// A stored response.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "StoredPage", try_from = "StoredPage")]
pub struct Page {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Serialize, Deserialize)]
struct StoredPage {
    format: u8,
    status: u16,
    /// For a `Vec`, a damaged length would reserve a megabyte.
    headers: LinkedList<(String, Bytes)>,
    body: Bytes,
}

impl Page {
    /// Leaves out the headers that describe one delivery, and gives the page an `ETag` if it has none.
    pub(crate) fn new(status: StatusCode, mut headers: HeaderMap, body: Bytes) -> Self {
        for name in
            [AGE, CONNECTION, DATE, TRANSFER_ENCODING, HeaderName::from_static("keep-alive")]
        {
            headers.remove(name);
        }
        if status != StatusCode::NO_CONTENT {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        if !headers.contains_key(ETAG) {
            let tag = format!("\"{}\"", hex::encode(&Sha256::digest(&body)[..16]));
            headers.extend(HeaderValue::try_from(tag).map(|tag| (ETAG, tag)));
        }
        Self { status, headers, body }
    }

    /// Its status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Its headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Its whole body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }
}

impl From<Page> for StoredPage {
    fn from(Page { status, headers, body }: Page) -> Self {
        let headers =
            headers.iter().map(|(name, it)| (name.to_string(), it.as_bytes().to_vec().into()));
        Self { format: FORMAT, status: status.as_u16(), headers: headers.collect(), body }
    }
}

impl TryFrom<StoredPage> for Page {
    type Error = &'static str;

    fn try_from(
        StoredPage { format, status, headers: pairs, body }: StoredPage,
    ) -> Result<Self, Self::Error> {
        let page = || {
            let mut headers = HeaderMap::new();
            for (name, value) in pairs {
                let (name, value) =
                    (HeaderName::try_from(name).ok()?, HeaderValue::from_maybe_shared(value).ok()?);
                headers.try_append(name, value).ok()?;
            }
            Some(Self { status: StatusCode::from_u16(status).ok()?, headers, body })
        };
        (format == FORMAT).then(page).flatten().ok_or("it is no page of format 1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned_and_fuzzed_pages_do_no_harm() {
        let headers = HeaderMap::from_iter([(ETAG, HeaderValue::from_static("a"))]);
        let stored =
            rmp_serde::to_vec_named(&Page::new(StatusCode::NO_CONTENT, headers, "b".into()))
                .unwrap();
        let expected = b"\x84\xa6format\x01\xa6status\xcc\xcc\xa7headers\x91\x92\xa4etag\xc4\x01a\xa4body\xc4\x01b";
        assert_eq!(stored, expected);
        assert_eq!(rmp_serde::from_slice::<Page>(expected).unwrap().headers()[ETAG], "a");
        seawall_fuzz::run(&[stored], |bytes| rmp_serde::from_slice::<Page>(bytes).is_ok());
    }
}
