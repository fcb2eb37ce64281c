//! What the cache keeps in Redis: entries and their leases, keyspace records, the tag log, Bloom
//! filters and watermarks, and the bus that carries notices.

mod bus;
mod entry;
mod filter;
mod lease;
mod names;
mod record;
mod tags;
mod watermarks;

pub use self::bus::RedisBus;
pub use self::entry::{Body, Content, LEASE, Raw, Stamp, TagMark, Tagged};
pub use self::filter::{Begun, Build, Filters, Flaw, LiveFilter};
pub use self::lease::{Entries, Lease, LeaseReply, LeaseUpdate};
pub use self::names::{KeyNames, escape, is_plain, slot_tag};
pub use self::record::{PeekedRecord, RECORD_MAX_AGE, Record, Records, Requirement};
pub use self::tags::{TagCheck, TagLog, TagLogSize};
pub use self::watermarks::{Advanced, WATERMARKS, Watermarks};
