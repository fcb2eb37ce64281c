//! What an instance tells the log.

use std::time::Duration;

use seawall_invalidation::{RelayReport, Scope};

use super::Voids;

/// What every call says of its caller.
#[derive(Clone, Default)]
pub struct Caller {
    /// The epoch that it knows. In another, it can neither be a member nor end a member's term.
    pub epoch: u64,
    /// It has applied every line up to this number.
    pub applied: u64,
    /// The highest number that it has seen. The log goes on above it.
    pub highest: u64,
    /// A stamp that it got so long ago that every term from before it is over.
    pub lapsed: u64,
    /// What it has written, if this call is to renew its place among the writers.
    pub scopes: Vec<Scope>,
}

/// What a heartbeat's sender wants to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nobody waits for it.
    Observer,
    /// Writes wait for it, and in return it is trusted.
    Member,
    /// It has given up its trust.
    Leaving {
        /// That of its last heartbeat as a member.
        last_stamp: u64,
    },
}

/// A heartbeat.
pub struct Beat<'a> {
    /// See [`Role`].
    pub role: Role,
    /// It wants about so many bytes of the lines that it lacks.
    pub page_bytes: Option<usize>,
    /// The lines that wait for the next batch are to go out now.
    pub must_publish: bool,
    /// It knew the log before its server changed, and has made up for what was lost.
    pub is_witness: bool,
    /// The longest replica lag of its keyspaces with tags.
    pub tag_lag: Duration,
    /// The log's voids as it last gave them, and what is to replace them.
    pub voids: Option<(String, Voids)>,
    /// Other programs' notices.
    pub relayed: Option<&'a RelayReport>,
}

/// One call of the sweep.
#[derive(Clone, Copy, Default)]
pub struct SweepStep {
    /// In another epoch the step is refused.
    pub epoch: u64,

    /// Every watermark has been raised to this number.
    pub watermarked: u64,
    /// The lines up to this number are wanted next.
    pub due: u64,
}
