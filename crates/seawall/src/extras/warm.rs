//! Warm-up. A key whose lease another instance holds is left to it, which is how several
//! instances that warm the same keys share the work.

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use seawall_policy::Purpose;

use crate::key::AnyKey;
use crate::read::{Launcher, Outcome};
use crate::{Error, Source};

const MAX_FAILURES_LISTED: usize = 1000;

pub(crate) type OnProgress<'a> = Box<dyn FnMut(WarmProgress) + Send + 'a>;

/// How many keys a warm-up has dealt with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WarmProgress {
    /// Keys that were loaded, whether or not they exist.
    pub loaded: u64,
    /// Keys that were fresh, rejected by the filter, or being loaded by another instance.
    pub skipped: u64,
    /// Keys that were refused, or whose load failed.
    pub failed: u64,
}

/// Returns the final counts, and the first keys that failed.
pub(crate) fn warm<'a>(
    launcher: &'a Launcher,
    keys: BoxStream<'a, AnyKey>,
    concurrency: usize,
    mut on_progress: OnProgress<'a>,
) -> BoxFuture<'a, (WarmProgress, Vec<(AnyKey, Error)>)> {
    let batches = keys.ready_chunks(launcher.context().batch_size().min(10_000));
    let mut done = batches
        .map(|keys| warm_batch(launcher, keys).boxed())
        .buffer_unordered(concurrency)
        .boxed();
    Box::pin(async move {
        let (mut progress, mut failures) = (WarmProgress::default(), Vec::new());
        while let Some(outcomes) = done.next().await {
            for (key, outcome) in outcomes {
                match outcome {
                    Outcome::Answer(found) if found.source == Source::Origin => {
                        progress.loaded += 1
                    }
                    Outcome::Answer(_) | Outcome::Retry | Outcome::Declined(_) => {
                        progress.skipped += 1
                    }
                    Outcome::Failed(error) => {
                        progress.failed += 1;
                        if failures.len() < MAX_FAILURES_LISTED {
                            failures.push((key, error));
                        }
                    }
                }
            }
            on_progress(progress);
        }
        (progress, failures)
    })
}

async fn warm_batch(launcher: &Launcher, keys: Vec<AnyKey>) -> Vec<(AnyKey, Outcome)> {
    let (mut done, mut admitted) = (Vec::new(), Vec::new());
    launcher.context().env.activity().note();
    for key in keys {
        match launcher.context().validate(&key) {
            Ok(_) if launcher.is_bypassed() => done.push((key, Outcome::Retry)),
            Ok(id) => admitted.push((key, id)),
            Err(error) => done.push((key, Outcome::Failed(error))),
        }
    }
    let outcomes = join_all(launcher.load(admitted.clone(), Purpose::Warm)).await;
    done.extend(admitted.into_iter().map(|(key, _)| key).zip(outcomes));
    done
}
