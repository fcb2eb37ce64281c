//! The layer and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderName, StatusCode};
use seawall::{Error, Keyspace, KeyspaceBuilder};
use tower_layer::Layer;

use crate::policy::{Audience, Policy};
use crate::{Cache, Page, PageKey};

/// A response that cannot be stored leaves an absence, and while that lasts no request waits for another.
const UNSTORABLE_FOR: Duration = Duration::from_secs(2);
/// Longer than a read of a row can take by default, so that its stale value or its fallback reaches the handler.
const LOAD_TIMEOUT: Duration = Duration::from_secs(15);

/// Caches the responses of the routes that it is put on. Its clones share one keyspace, and each may have
/// settings of its own.
#[derive(Clone)]
#[must_use]
pub struct CacheLayer {
    pages: Keyspace<PageKey, Page>,
    policy: Policy,
}

impl CacheLayer {
    /// Builds the keyspace for the pages. Its `ttl`, guard and other policies apply to them, and it needs no loader.
    pub fn new(pages: KeyspaceBuilder<PageKey, Page>) -> Result<Self, Error> {
        let policy = Policy {
            audience: Audience::Anonymous,
            vary: Vec::new(),
            query: None,
            statuses: vec![StatusCode::OK],
        };
        Ok(Self { pages: pages.__for_pages(UNSTORABLE_FOR, LOAD_TIMEOUT).build()?, policy })
    }

    /// Adds these headers of the request to the key. List every one that the handler reads.
    pub fn vary(mut self, headers: impl IntoIterator<Item = HeaderName>) -> Self {
        self.policy.vary.extend(headers);
        self
    }

    /// Keeps only these parameters of the query, in the key and for the handler. A made-up one then causes no miss.
    pub fn query(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.policy.query = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Also stores responses with these statuses, such as 301 or 404. A 1xx, 206, 304 or 5xx is never stored.
    pub fn statuses(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        let is_whole = |it: &StatusCode| {
            (200..500).contains(&it.as_u16()) && ![206, 304].contains(&it.as_u16())
        };
        self.policy.statuses.extend(statuses.into_iter().filter(is_whole));
        self
    }

    /// Gives each user pages of their own, which may be `private`. A request for which this gives `None` is
    /// treated as it is by default.
    ///
    /// The name must be verified, such as one that a layer for authentication has put in the request's extensions.
    pub fn per_user(
        mut self,
        user: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.policy.audience = Audience::PerUser(Arc::new(user));
        self
    }

    /// Gives everybody the same page, and removes `Authorization`, `Cookie` and `X-Api-Key` before the handler.
    /// The handler must not learn who is asking in another way, such as from an extension.
    pub fn public(mut self) -> Self {
        self.policy.audience = Audience::Public;
        self
    }

    /// The keyspace of the pages, for its `clear` and its `stats`.
    pub fn pages(&self) -> &Keyspace<PageKey, Page> {
        &self.pages
    }
}

impl<S> Layer<S> for CacheLayer {
    type Service = Cache<S>;

    fn layer(&self, handler: S) -> Cache<S> {
        Cache::new(handler, self.pages.clone(), self.policy.clone())
    }
}

impl fmt::Debug for CacheLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheLayer").field("pages", &self.pages).finish_non_exhaustive()
    }
}
