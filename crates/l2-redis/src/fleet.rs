//! What instances, operators and followers tell each other through Redis.

mod followers;
mod members;
mod overrides;
mod statuses;

pub use self::followers::{FollowerNotes, Followers, Report, SlotClaim};
pub use self::members::{Allotment, Claim, Memberships};
pub use self::overrides::{Override, Overrides, StoredOverrides};
pub use self::statuses::{Status, Statuses};
