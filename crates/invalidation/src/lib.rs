//! How an invalidation reaches everyone: the lines of the change log, what an instance knows of that
//! log, the subscription that brings it, and the journal of writes that did not get through.
//!
//! It knows neither Redis nor the cache. This crate is a part of `seawall` and has no stable
//! interface of its own.

mod bus_message;
mod change;
mod dependency;
mod id;
mod intents;
mod journal;
mod line;
mod notice;
mod peers;
mod position;
mod relay;
mod subscription;
mod timing;

pub use bus_message::{BusMessage, MessageKind, Note};
pub use change::{Change, Clear, Extent, Scope};
pub use dependency::{Dependency, DependencySet, family_tag, tag_families};
#[cfg(feature = "__simulation")]
pub use id::seed_ids;
pub use id::unique_id;
pub use intents::OpenIntents;
pub use journal::{Checkpoint, Journal, Receipt, Replayer, Round, Selection, WriteState};
pub use line::{Event, Line, NOBODY};
pub use notice::{Batch, Notice, Unreadable};
pub use peers::{Heard, Peers};
pub use position::{Page, Position, Pulled, Restore};
pub use relay::{Claim, Coverage, Relay, RelayReport};
pub use subscription::{Feed, Listener, PubSub, PubSubError, listen};
#[cfg(feature = "__simulation")]
pub use timing::shorten_sweep;
pub use timing::{
    BEAT_EVERY, INTENT_LIFE, LONGEST_WAIT, QUIET_FOR_SET, TERM, numbers_in, sweep_after,
};
