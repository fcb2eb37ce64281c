//! This instance's end of the change log, which numbers every write of the fleet.
//!
//! A write deletes its entries and then adds a *line* to the log, which publishes it. Each instance
//! applies the lines to its L1 and notes them in its *mirror*, against which every entry from Redis is
//! tested. Three things then make a read see every write that has returned, on any instance:
//!
//! - An instance that serves reads is a *member*. Each of its heartbeats tells the log how far it has
//!   got, and earns it trust for a short *term* ([`standing`]).
//! - A write returns once every member has applied it, or once every term that began before it is over
//!   ([`settlement`]).
//! - An instance without trust catches up with the log before it answers. If it cannot, its answers
//!   are *unchecked*.
//!
//! Redis can lose writes. The instances put lost lines back ([`heartbeat`]), and an entry whose delete
//! was lost is void by its line. `write/sweep.rs` makes sure of each delete before its line is
//! forgotten. A server that has lost more than that has its entries voided ([`servers`]).
//!
//! Without Redis the log is in the process, and a line is applied as it is written. A bus, if there is one,
//! then carries it to the other instances.

mod change_log;
mod heartbeat;
mod listener;
mod membership;
mod mirroring;
mod page_size;
mod server_check;
mod servers;
mod settlement;
mod standing;
mod subscription;

pub(crate) use self::change_log::{ChangeLog, Logged};
pub(crate) use self::heartbeat::start;
pub(crate) use self::server_check::{raise_once_voids_are_logged, void_if_behind};
pub(crate) use self::servers::Servers;
pub(crate) use self::standing::Assurance;
