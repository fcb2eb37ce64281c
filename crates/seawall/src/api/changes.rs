use std::fmt;
use std::sync::Arc;

use seawall_invalidation::{Change, Extent, Scope};

use super::typed::write_after;
use crate::engine::Instance;
use crate::key::{MAX_TAG_BYTES, name_of};
use crate::write::{OpenIntent, Write};
use crate::{Delivery, Error, ErrorKind, Intent, Key, KeyTarget};

/// The keys and tags that one commit makes stale, in any keyspaces of a [`Client`](crate::Client).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let client = seawall::Client::builder("shop").build().await?;
/// # let (users, by_email) = (client.invalidator("user"), client.invalidator("user-by-email"));
/// # let commit = async { Ok::<(), std::io::Error>(()) };
/// let mut changes = client.changes();
/// changes.key(&users, &7).key(&by_email, "old@example.com").tag("team-3");
/// let intent = changes.begin().await?;
/// commit.await?;
/// let delivery = intent.finish().await?;
/// # Ok(()) }
/// ```
///
/// List the rows, in any order. A value whose loader read them through the cache goes with them.
///
/// A list that is dropped unused invalidates all the same, like a dropped [`Intent`]. It cannot tell a
/// rollback from a request that was cancelled after its commit.
#[must_use = "call `begin` before the commit"]
pub struct Changes {
    instance: Arc<Instance>,
    changes: Vec<Change>,
    /// The first key or tag that could not be added.
    mistake: Option<Error>,
}

impl Changes {
    pub(crate) fn new(instance: Arc<Instance>) -> Self {
        Self { instance, changes: Vec::new(), mistake: None }
    }

    /// Adds a key of a [`Keyspace`](crate::Keyspace) or an [`Invalidator`](crate::Invalidator),
    /// which must be this client's own.
    pub fn key<Q: Key + ?Sized>(&mut self, keyspace: &impl KeyTarget<Q>, key: &Q) -> &mut Self {
        let keyspace = keyspace.as_invalidator();
        match keyspace.scope_in(&self.instance) {
            Some(scope) => self.add(scope, name_of(key)),
            None => self.refuse(ErrorKind::Config, format!("{keyspace:?} is another client's")),
        }
    }

    /// Adds a tag, as for [`Client::invalidate_tag`](crate::Client::invalidate_tag).
    pub fn tag(&mut self, tag: &str) -> &mut Self {
        let tag = name_of(tag);
        if tag.len() > MAX_TAG_BYTES {
            let message =
                format!("a tag may have {MAX_TAG_BYTES} bytes, and this has {}", tag.len());
            return self.refuse(ErrorKind::InvalidKey, message);
        }
        self.add(Scope::Tags, tag)
    }

    /// Announces the commit, which is to follow only if this succeeds. From then on neither an error, a
    /// cancelled request nor a crash can leave an old value. It takes one round trip.
    ///
    /// If Redis is away it succeeds all the same, and only this process knows of the intent. Under
    /// [`Strict`](crate::Consistency::Strict) it then fails with
    /// [`RedisUnavailable`](ErrorKind::RedisUnavailable), and otherwise also waits for the other
    /// instances.
    ///
    /// It also fails if the client is closed, a tag is too long or a keyspace is another client's. While
    /// the client has 10,000 intents open, it waits for one of them to end.
    pub async fn begin(mut self) -> Result<Intent, Error> {
        let changes = self.take()?;
        OpenIntent::begin(self.instance.writer(), changes).await.map(Intent::new)
    }

    /// Runs [`begin`](Self::begin), the commit and [`finish`](Intent::finish) in a task of their own, so
    /// that all three go on if the caller is dropped. It finishes after a commit that fails too, since
    /// the database may have carried it out. The commit is not started if `begin` fails.
    ///
    /// It cannot tell an error from any other output. If a commit can fail while the database is still at
    /// work on it, as on a timeout, use `begin`, and let the `?` drop the intent.
    pub async fn after<T: Send + 'static>(
        mut self,
        commit: impl Future<Output = T> + Send + 'static,
    ) -> Result<(T, Delivery), Error> {
        let changes = self.take()?;
        write_after(&self.instance, changes, commit).await
    }

    /// Invalidates them now, for a commit that has been made. The delivery is `Confirmed` only if
    /// each of them is. Once polled, it finishes even if the future is dropped.
    ///
    /// A tag that is too long or another client's keyspace is an error, but the rest is invalidated.
    pub async fn apply(mut self) -> Result<Delivery, Error> {
        let delivery = self.instance.write(Write::of(std::mem::take(&mut self.changes))).await;
        self.mistake.take().map_or(delivery, Err)
    }

    /// For a commit that has yet to start, and will not if this fails.
    fn take(&mut self) -> Result<Vec<Change>, Error> {
        let changes = std::mem::take(&mut self.changes);
        self.mistake.take().map_or(Ok(changes), Err)
    }

    fn add(&mut self, scope: Scope, name: Arc<str>) -> &mut Self {
        match self.changes.iter_mut().rfind(|change| change.scope == scope) {
            Some(Change { extent: Extent::Named(names), .. }) => names.push(name),
            _ => self.changes.push(Change { scope, extent: Extent::Named(vec![name]) }),
        }
        self
    }

    fn refuse(&mut self, kind: ErrorKind, message: String) -> &mut Self {
        self.mistake.get_or_insert_with(|| Error::new(kind, message));
        self
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.instance.writer().invalidate_in_doubt(std::mem::take(&mut self.changes));
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: usize = self.changes.iter().map(Change::size).sum();
        f.debug_struct("Changes").field("names", &names).finish_non_exhaustive()
    }
}
