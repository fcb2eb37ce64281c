//! What the cache keeps in Redis: entries and their leases, keyspace records, the change log, Bloom
//! filters and watermarks, and the pub_sub that carries notices.

mod change_lists;
mod entry;
mod filter;
mod lease;
mod log;
mod names;
mod pub_sub;
mod record;

mod watermarks;

pub use self::change_lists::{ChangeLists, ListCheck};
pub use self::entry::{Body, Content, Depends, LEASE, ListMark, Raw, Seen, Stamp};
pub use self::filter::{Begun, Build, Filters, Flaw, LiveFilter};
pub use self::lease::{Entries, Lease, LeaseReply, LeaseUpdate, StoreTerms};
pub use self::log::{Appended, Beat, Caller, Log, LogState, Role, SweepStep, Vanished, Voids};
pub use self::names::{KeyNames, escape, is_plain, slot_tag};
pub use self::pub_sub::RedisPubSub;
pub use self::record::{PeekedRecord, RECORD_MAX_AGE, Record, Records, Requirement};
pub use self::watermarks::Watermarks;
