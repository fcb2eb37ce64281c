//! Tagged rows, and every way to read them.

use std::ops::Range;

use seawall::{ErrorKind, Lookup};
use seawall_tests::{Origin, Row};

use crate::batches::results::{batching, outcomes, versions};
use crate::instance::{Instance, Settings};

pub(crate) const LOG: &str = "shop:#tags";

/// An entry is `odd` or `even` by its key. A value also has a tag that only its load can tell.
pub(crate) fn tags(id: &u64, row: Option<&Row>) -> Vec<String> {
    let parity = if id % 2 == 1 { "odd" } else { "even" }.to_owned();
    [parity].into_iter().chain(row.map(|row| format!("row {id} at {}", row.version))).collect()
}

pub(crate) async fn tagging(
    url: &str,
    origin: &Origin,
    settings: impl FnOnce(Settings) -> Settings,
) -> Instance {
    batching(url, origin, |rows| settings(rows.tags(tags))).await
}

/// Ten rows: an odd and an even one for each read method, so that no method's load repairs an
/// entry before another method has seen it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Group(pub(crate) u64);

#[derive(Clone, Copy, Debug)]
enum Method {
    Get,
    GetWith,
    Lookup,
    Peek,
    GetMany,
}

/// A version, "no such row" or an error. A peek that finds nothing has no outcome.
type Outcome = Option<Result<Option<u64>, ErrorKind>>;

impl Method {
    const ALL: [Self; 5] = [Self::Get, Self::GetWith, Self::Lookup, Self::Peek, Self::GetMany];

    async fn read(self, a: &Instance, origin: &Origin, id: u64) -> Outcome {
        let loader = origin.loader();
        let result = match self {
            Self::Get => a.get(&id).await,
            Self::GetWith => a.get_with(&id, move || loader(id)).await,
            Self::Lookup => a.lookup(&id).await.map(Lookup::into_value),
            Self::Peek => Ok(a.peek(&id).await.unwrap()?.into_value()),
            Self::GetMany => return outcomes(a, &[id]).await.pop(),
        };
        Some(result.map(|row| row.map(|row| row.version)).map_err(|error| error.kind()))
    }
}

impl Group {
    pub(crate) fn ids(self) -> Range<u64> {
        self.0 * 10..self.0 * 10 + 10
    }

    /// Has each instance cache version 1 of the rows, and then moves them all to version 2.
    pub(crate) async fn cache(self, origin: &Origin, instances: &[&Instance]) {
        self.ids().for_each(|id| _ = origin.put(id, 1));
        for instance in instances {
            let entries = instance.stats().l1_entries;
            assert_eq!(versions(instance, &Vec::from_iter(self.ids())).await, [Some(1); 10]);
            instance.holds(entries + 10).await;
        }
        self.ids().for_each(|id| _ = origin.put(id, 2));
    }

    /// The odd rows are not cached, and reading them ends as `loaded`.
    pub(crate) async fn assert_odd(
        self,
        a: &Instance,
        origin: &Origin,
        loaded: Result<u64, ErrorKind>,
    ) {
        for (id, method) in self.ids().skip(1).step_by(2).zip(Method::ALL) {
            let expected = (!matches!(method, Method::Peek)).then_some(loaded.map(Some));
            assert_eq!(method.read(a, origin, id).await, expected, "{method:?} of row {id}");
        }
    }

    /// The even rows are still cached at version 1.
    pub(crate) async fn assert_even_hit(self, a: &Instance, origin: &Origin) {
        for (id, method) in self.ids().step_by(2).zip(Method::ALL) {
            let outcome = method.read(a, origin, id).await;
            assert_eq!(outcome, Some(Ok(Some(1))), "{method:?} of row {id}");
        }
    }

    pub(crate) async fn assert_only_odd_are_gone(self, a: &Instance, origin: &Origin) {
        self.assert_odd(a, origin, Ok(2)).await;
        self.assert_even_hit(a, origin).await;
    }
}
