//! Reading a handler's body as far as is worth storing, and sending it on from there.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, timeout_at};

const MAX_BYTES: u64 = 1 << 20;
const MAX_TIME: Duration = Duration::from_secs(1);

/// The body of a response that has come through the cache, where `B` is the handler's.
pub struct Body<B: HttpBody> {
    /// These are sent in this order.
    read: Bytes,
    next: Option<Result<Frame<Bytes>, B::Error>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B: HttpBody<Data = Bytes>> Body<B> {
    pub(crate) fn whole(read: Bytes) -> Self {
        Self { read, next: None, rest: None }
    }

    pub(crate) fn unread(body: B) -> Self {
        Self { read: Bytes::new(), next: None, rest: Some(Box::pin(body)) }
    }

    /// Reads all of a body. If that is too large or too slow, fails or has trailers, this returns a body that
    /// sends the same as the given one would have.
    pub(crate) async fn read(body: B) -> Result<Bytes, Self> {
        let (mut rest, mut read, deadline) =
            (Box::pin(body), Vec::new(), Instant::now() + MAX_TIME);
        let next = loop {
            let room = MAX_BYTES - read.len() as u64;
            if rest.size_hint().lower() > room || Instant::now() > deadline {
                break None;
            }
            match timeout_at(deadline, poll_fn(|context| rest.as_mut().poll_frame(context))).await {
                Ok(None) => return Ok(read.into_boxed_slice().into()),
                Ok(Some(Ok(frame))) => {
                    match frame.data_ref().filter(|it| it.len() as u64 <= room) {
                        Some(data) => read.extend_from_slice(data),
                        None => break Some(Ok(frame)),
                    }
                }
                Ok(failed) => break failed,
                Err(_) => break None,
            }
        };
        Err(Self { read: read.into(), next, rest: Some(rest) })
    }
}

/// The handler's body is boxed, and nothing else is ever pinned.
impl<B: HttpBody> Unpin for Body<B> {}

impl<B: HttpBody<Data = Bytes>> HttpBody for Body<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        match (self.next.take(), &mut self.rest) {
            (None, Some(rest)) => rest.as_mut().poll_frame(context),
            (next, _) => Poll::Ready(next),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty()
            && self.next.is_none()
            && self.rest.as_ref().is_none_or(HttpBody::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let next =
            self.next.as_ref().map_or(Some(0), |it| Some(it.as_ref().ok()?.data_ref()?.len()));
        let rest = self.rest.as_ref().map_or(Some(0), |it| it.size_hint().exact());
        let size =
            next.zip(rest).map(|(next, rest)| rest.saturating_add((self.read.len() + next) as u64));
        size.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl<B: HttpBody> fmt::Debug for Body<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
