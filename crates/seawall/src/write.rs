//! Writes, and what they do to this process, whether they were made here or heard of.
//!
//! Start with [`writer`], which has the steps of a write in order.

mod delete;
mod listener;
mod record;
mod registry;
mod replay;
mod watermarks;
mod writer;

pub(crate) use self::listener::Subscription;
pub(crate) use self::record::{LocalKeyspace, RecordCache};
pub(crate) use self::registry::Registry;
pub(crate) use self::replay::{poll_records, replay, start_repeats};
pub(crate) use self::watermarks::{NoticedChanges, keep_watermarks};
pub(crate) use self::writer::{DeleteMode, Writer};
