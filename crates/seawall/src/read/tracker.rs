//! What a loader call has read, and so what its values depend on.
//!
//! A value depends on each key that its loader asked the cache for, whatever the answer, and on all that
//! those answers depended on. The names are stored in its entry, so there is no index from a row to its
//! pages that could be lost.
//!
//! Their mark is the number up to which this instance had applied the log when the loader began. Every
//! read since then was tested at least that far. So the reads may use L1 even while a write's line is on
//! its way: when that arrives, it voids the value.

use std::sync::{Arc, Once};

use parking_lot::Mutex;
use seawall_invalidation::{Dependency, DependencySet};

use super::context::Context;
use crate::Source;
use crate::answer::{Answer, InputTrust};
use crate::backend::LEASE;
use crate::log::ChangeLog;

/// What a loader call made its values from.
#[derive(Clone, Default)]
pub(super) struct Inputs {
    pub(super) trust: InputTrust,
    pub(super) dependencies: DependencySet,
    /// Up to this number of the log, the values are right by their dependencies.
    pub(super) mark: u64,
}

pub(crate) struct Tracker {
    /// That of the loader's own client.
    log: Arc<ChangeLog>,
    inputs: Mutex<Inputs>,
}

impl Tracker {
    /// For a loader that is about to be called.
    pub(super) fn new(log: &Arc<ChangeLog>) -> Self {
        let inputs = Inputs { mark: log.mirroring.applied(), ..Inputs::default() };
        Self { log: Arc::clone(log), inputs: Mutex::new(inputs) }
    }

    /// Adds names that change in this log. Those of another client's log could not be tested.
    pub(crate) fn add(&self, log: &ChangeLog, dependencies: impl IntoIterator<Item = Dependency>) {
        static WARNING: Once = Once::new();
        if std::ptr::eq(log, &*self.log) {
            return self.add_own(dependencies);
        }
        WARNING.call_once(|| {
            tracing::warn!(
                "a loader used another client's keyspace, whose writes do not invalidate its value: \
                 build both keyspaces on one client, or wrap the read in `untracked`"
            );
        });
    }

    /// Adds names that change in the log of the loader's own client.
    pub(crate) fn add_own(&self, dependencies: impl IntoIterator<Item = Dependency>) {
        self.inputs.lock().dependencies.extend(dependencies);
    }

    /// The loader asks for a key of this keyspace. That counts even if it gives up waiting.
    pub(super) fn begin_read(&self, context: &Context, id: &[u8]) {
        self.add(context.writer.log(), [context.record.dependency_on(id)]);
    }

    /// The read has ended, with this answer or with none.
    pub(super) fn end_read(&self, context: &Context, id: &[u8], answer: Option<&Answer>) {
        let log = context.writer.log();
        let Some(answer) = answer else {
            // A `set` stores its value just after its line, and no further line says when.
            if log.may_have_changed_within(&[context.record.name_of(id)], LEASE) {
                self.downgrade(InputTrust::Degraded);
            }
            return;
        };
        self.add(log, answer.dependencies.written().iter().cloned());
        self.downgrade(match answer {
            Answer { stale: true, .. } | Answer { source: Source::Fallback, .. } => {
                InputTrust::Degraded
            }
            Answer { is_unchecked: true, .. } => answer.inputs.max(InputTrust::Unchecked),
            _ => answer.inputs,
        });
    }

    pub(super) fn downgrade(&self, to: InputTrust) {
        let trust = &mut self.inputs.lock().trust;
        *trust = to.max(*trust);
    }

    /// For a loader that has ended. `None` if it read nothing.
    pub(super) fn finish(&self) -> Option<Arc<Inputs>> {
        let inputs = std::mem::take(&mut *self.inputs.lock());
        let has_any = inputs.trust != InputTrust::Checked || !inputs.dependencies.is_empty();
        has_any.then(|| Arc::new(inputs))
    }
}
