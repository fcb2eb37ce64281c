//! What the code that `#[seawall::cached]` writes calls. None of it is stable.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use seawall_l1::{AnyValue, Miss};

use super::Keyspace;
use crate::api::typed::value_of;
use crate::read::{KeptError, ScopedLoad};
use crate::{Error, ErrorKind, Key};

type DynError = dyn StdError + Send + Sync + 'static;

/// What a cached function can return in `Ok`, for a keyspace of `V`.
#[diagnostic::on_unimplemented(
    message = "a function that is cached in a keyspace of `{V}` cannot return `{Self}`",
    note = "return that type or an `Arc` of it, with or without an `Option` around it"
)]
pub trait Returned<V>: Sized {
    /// As the cache holds it.
    fn into_value(self) -> Option<Arc<V>>;

    /// `None` for an absence that this type cannot express.
    fn from_value(value: Option<Arc<V>>) -> Option<Self>;
}

macro_rules! returned {
    ($type:ty $(where V: $bound:ident)?, |$own:ident| $into:expr, |$value:ident| $from:expr) => {
        impl<V$(: $bound)?> Returned<V> for $type {
            fn into_value(self) -> Option<Arc<V>> {
                let $own = self;
                $into
            }

            #[inline]
            fn from_value($value: Option<Arc<V>>) -> Option<Self> {
                $from
            }
        }
    };
}

returned!(Option<Arc<V>>, |own| own, |value| Some(value));
returned!(Arc<V>, |own| Some(own), |value| value);
returned!(Option<V> where V: Clone, |own| own.map(Arc::new), |value| Some(value.map(Arc::unwrap_or_clone)));
returned!(V where V: Clone, |own| Some(Arc::new(own)), |value| value.map(Arc::unwrap_or_clone));

/// A `Result`, under any alias.
#[diagnostic::on_unimplemented(
    message = "a cached function must return a `Result`, and not `{Self}`"
)]
pub trait Fallible: Sized {
    /// What it has in `Ok`.
    type Value;
    /// What it has in `Err`.
    type Error: From<Error>;

    /// Itself.
    fn into_result(self) -> Result<Self::Value, Self::Error>;

    /// The reverse.
    fn from_result(result: Result<Self::Value, Self::Error>) -> Self;
}

impl<T, E: From<Error>> Fallible for Result<T, E> {
    type Value = T;
    type Error = E;

    fn into_result(self) -> Self {
        self
    }

    #[inline]
    fn from_result(result: Self) -> Self {
        result
    }
}

/// One part of a key of several.
#[inline]
pub fn part<Q: Key + ToOwned + ?Sized>(argument: &Q) -> Q::Owned {
    argument.to_owned()
}

/// A call that L1 cannot answer. It borrows nothing, so the function's body can take every argument.
pub struct Missed<K: Key, V: Send + Sync + 'static>(Box<(Keyspace<K, V>, K, Miss)>);

/// The first half of [`Keyspace::get_scoped`].
#[inline(always)]
pub fn hit<R, K, V, Q>(keyspace: &Keyspace<K, V>, key: &Q) -> Result<R, Missed<K, V>>
where
    R: Fallible<Value: Returned<V>>,
    K: Key + Clone,
    V: Send + Sync + 'static,
    Q: Key + ToOwned<Owned = K> + ?Sized,
{
    match keyspace.hit(key) {
        Ok(hit) => Ok(returned(Ok(hit.value))),
        Err(miss) => Err(Missed(Box::new((keyspace.clone(), key.to_owned(), miss)))),
    }
}

/// The second half. `view` shows the function's error as a standard one.
pub fn load<R, K, V, F>(
    Missed(missed): Missed<K, V>,
    body: F,
    view: fn(&R::Error) -> &DynError,
) -> Pin<Box<impl Future<Output = R>>>
where
    R: Fallible<Value: Returned<V>>,
    K: Key + Clone,
    V: Send + Sync + 'static,
    F: Future<Output = R>,
{
    Box::pin(async move {
        let ((keyspace, key, miss), (load, stand_in), mut own_error) =
            (*missed, ScopedLoad::new(), None);
        let loading = async {
            body.await.into_result().map(|it| it.into_value().map(|it| it as AnyValue)).map_err(
                |error| {
                    let error = view(own_error.insert(error));
                    KeptError::new(error, keyspace.engine.reads().origin().is_failure(error)).into()
                },
            )
        };
        let answer = load.serve(keyspace.read(key, miss, Some(stand_in)), loading).await;
        match (value_of(answer), own_error) {
            (Err(_), Some(error)) => R::from_result(Err(error)),
            (read, _) => returned(read),
        }
    })
}

#[inline(always)]
fn returned<R: Fallible<Value: Returned<V>>, V>(read: Result<Option<Arc<V>>, Error>) -> R {
    let absent = || {
        Error::new(
            ErrorKind::Config,
            "the key has no row, and the cached function returns no `Option`",
        )
    };
    R::from_result(
        read.and_then(|it| Returned::from_value(it).ok_or_else(absent)).map_err(Into::into),
    )
}

/// A function's error. `(&&&Failure(error)).view()` takes the first of the three traits below that its type
/// allows, because a method is looked up with one `&` less at each step.
pub struct Failure<'a, E>(pub &'a E);

/// For a standard error.
pub trait ViewError<'a> {
    /// The error itself.
    fn view(&self) -> &'a DynError;
}

impl<'a, E: StdError + Send + Sync + 'static> ViewError<'a> for &&Failure<'a, E> {
    fn view(&self) -> &'a DynError {
        self.0
    }
}

/// For a wrapper such as `anyhow::Error`.
pub trait ViewWrapped<'a> {
    /// What it holds.
    fn view(&self) -> &'a DynError;
}

impl<'a, E: AsRef<DynError>> ViewWrapped<'a> for &Failure<'a, E> {
    fn view(&self) -> &'a DynError {
        self.0.as_ref()
    }
}

/// For any other type.
pub trait ViewOpaque<'a> {
    /// An error that says nothing more.
    fn view(&self) -> &'a DynError;
}

impl<'a, E> ViewOpaque<'a> for Failure<'a, E> {
    fn view(&self) -> &'a DynError {
        &Opaque
    }
}

#[derive(Debug)]
struct Opaque;

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cached function returned an error")
    }
}

impl StdError for Opaque {}
