//! One request's way through the cache.

use std::fmt;
use std::future::{Ready, poll_fn, ready};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either};
use http::header::{CONTENT_LENGTH, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body as HttpBody;
use seawall::layer_access::{self, Miss, Way};
use seawall::{ErrorKind, Keyspace, Lookup};
use tower_service::Service;

use crate::answer::{CacheStatus, Wish, failure};
use crate::policy::{Policy, Sharing, Unstorable};
use crate::{Body, Page, PageKey};

/// A handler behind a [`CacheLayer`](crate::CacheLayer).
#[derive(Clone)]
pub struct Cache<S> {
    handler: S,
    route: Arc<Route>,
}

struct Route {
    pages: Keyspace<PageKey, Page>,
    policy: Policy,
    warning: Once,
}

/// A request that needs more than L1.
struct Pending<S, In> {
    handler: S,
    request: Request<In>,
    key: PageKey,
    sharing: Sharing,
    /// `None` if its page is not to be looked for.
    miss: Option<Miss>,
}

/// What a request's own call of the handler gave. Only a page ever reaches another request.
enum Own<B: HttpBody, E> {
    Page(Arc<Page>),
    Response(Response<Body<B>>),
    Error(E),
}

/// What the requests that waited for a handler learn of its failure.
#[derive(Debug)]
struct HandlerFailed(StatusCode);

impl<S> Cache<S> {
    pub(crate) fn new(handler: S, pages: Keyspace<PageKey, Page>, policy: Policy) -> Self {
        Self { handler, route: Arc::new(Route { pages, policy, warning: Once::new() }) }
    }
}

impl<S, In, Out> Service<Request<In>> for Cache<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: HttpBody + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<Body<Out>>;
    type Error = S::Error;
    type Future = Either<
        Ready<Result<Self::Response, S::Error>>,
        BoxFuture<'static, Result<Self::Response, S::Error>>,
    >;

    /// A hit needs no handler, so only a request that calls it waits until it is ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let handler = self.handler.clone();
            return Either::Right(Box::pin(async {
                Ok(call(handler, request).await?.map(Body::unread))
            }));
        }
        let (mut head, body) = request.into_parts();
        let (wish, (key, sharing)) = (Wish::of(&head), self.route.policy.admit(&mut head));
        let is_bare = body.is_end_stream() || body.size_hint().exact() == Some(0);
        let miss = match (is_bare && sharing != Sharing::Nobody)
            .then(|| layer_access::hit(&self.route.pages, &key))
        {
            Some(Ok(lookup)) => match page_of(&lookup, &wish) {
                Some(response) => return Either::Left(ready(Ok(response))),
                None => None,
            },
            Some(Err(miss)) => Some(miss),
            None => None,
        };
        let (handler, request) = (self.handler.clone(), Request::from_parts(head, body));
        Either::Right(Box::pin(
            Arc::clone(&self.route).answer(Pending { handler, request, key, sharing, miss }, wish),
        ))
    }
}

impl Route {
    async fn answer<S, In, Out>(
        self: Arc<Self>,
        Pending { handler, request, key, mut sharing, mut miss }: Pending<S, In>,
        wish: Wish,
    ) -> Result<Response<Body<Out>>, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        Out: HttpBody<Data = Bytes>,
    {
        let mut unused = Some((handler, request));
        // It goes round a second time if it finds that its page cannot be stored.
        loop {
            sharing = if miss.is_some() { sharing } else { Sharing::Nobody };
            let way = miss.take().map_or_else(|| Way::Apart(key.clone().unique()), Way::Shared);
            let mut own = None;
            let loading = async {
                let Some((handler, request)) = unused.take() else { return Ok(None) };
                match own.insert(self.render(handler, request, sharing).await) {
                    Own::Page(page) => Ok(Some(Arc::clone(page))),
                    Own::Response(response) if !response.status().is_server_error() => Ok(None),
                    Own::Response(response) => Err(HandlerFailed(response.status()).into()),
                    Own::Error(_) => Err(HandlerFailed(StatusCode::INTERNAL_SERVER_ERROR).into()),
                }
            };
            let read = layer_access::read(&self.pages, key.clone(), way, loading).await;
            let cached = read.as_ref().ok().and_then(|lookup| page_of(lookup, &wish));
            let forwarded = if sharing == Sharing::Nobody {
                CacheStatus::Bypass
            } else {
                CacheStatus::NotStored
            };
            return Ok(match (own, cached, read) {
                (Some(Own::Page(page)), ..) => {
                    CacheStatus::Stored.mark(wish.page(&page, Duration::ZERO))
                }
                // A page that is there stands in for a failure, as during a refresh or with `stale_if_error`.
                (Some(Own::Response(own)), cached, _)
                    if cached.is_none() || !own.status().is_server_error() =>
                {
                    forwarded.mark(wish.fit(own))
                }
                (_, Some(cached), _) => cached,
                (Some(Own::Error(error)), ..) => return Err(error),
                (_, _, Ok(_)) if unused.is_some() && sharing != Sharing::Nobody => continue,
                // Its call of the handler was a refresh, and ran out of time.
                (_, _, Ok(_)) => forwarded.mark(failure(StatusCode::GATEWAY_TIMEOUT)),
                (_, _, Err(error)) => forwarded.mark(failure(status_of(&error))),
            });
        }
    }

    async fn render<S, In, Out>(
        &self,
        handler: S,
        mut request: Request<In>,
        sharing: Sharing,
    ) -> Own<Out, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>>,
        Out: HttpBody<Data = Bytes>,
    {
        if sharing != Sharing::Nobody {
            *request.method_mut() = Method::GET;
            [IF_NONE_MATCH, IF_MODIFIED_SINCE]
                .into_iter()
                .for_each(|it| _ = request.headers_mut().remove(it));
        }
        let (mut head, body) = match call(handler, request).await {
            Ok(response) => response.into_parts(),
            Err(error) => return Own::Error(error),
        };
        let body = match self.policy.check(&head, sharing) {
            Ok(()) => Body::read(body).await,
            Err(why) => {
                self.report(why);
                Err(Body::unread(body))
            }
        };
        match body {
            Ok(body)
                if head
                    .headers
                    .get(CONTENT_LENGTH)
                    .is_none_or(|it| *it == HeaderValue::from(body.len())) =>
            {
                self.policy.declare(&mut head.headers, sharing);
                Own::Page(Arc::new(Page::new(head.status, head.headers, body)))
            }
            body => {
                Own::Response(Response::from_parts(head, body.map_or_else(|it| it, Body::whole)))
            }
        }
    }

    fn report(&self, why: Unstorable) {
        if let Unstorable::UndeclaredVary(header) = why {
            layer_access::count_uncacheable(&self.pages);
            self.warning.call_once(|| {
                tracing::warn!(header, "a route's responses are not cached, because they vary by a header that `CacheLayer::vary` does not list");
            });
        }
    }
}

async fn call<S: Service<R>, R>(mut handler: S, request: R) -> Result<S::Response, S::Error> {
    poll_fn(|context| handler.poll_ready(context)).await?;
    handler.call(request).await
}

fn page_of<B: HttpBody<Data = Bytes>>(
    lookup: &Lookup<Page>,
    wish: &Wish,
) -> Option<Response<Body<B>>> {
    Some(CacheStatus::of(lookup).mark(wish.page(lookup.value()?, lookup.age())))
}

fn status_of(error: &seawall::Error) -> StatusCode {
    match (error.downcast_ref(), error.kind()) {
        (Some(HandlerFailed(status)), _) => *status,
        (_, kind) if error.is_overload() || kind == ErrorKind::Closed => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        (_, ErrorKind::LoadTimeout) => StatusCode::GATEWAY_TIMEOUT,
        (_, ErrorKind::InvalidKey) => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl fmt::Display for HandlerFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the handler answered {}", self.0)
    }
}

impl std::error::Error for HandlerFailed {}

impl<S> fmt::Debug for Cache<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("pages", &self.route.pages).finish_non_exhaustive()
    }
}
