//! The state of the network between one client and the servers.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

const ETHERNET_PACKET_BYTES: usize = 1500;

/// A way for a [`Link`](crate::Link) to fail, which lasts until it is mended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkFault {
    /// Connections are reset, and new ones refused.
    Cut,
    /// Nothing passes. A connection that is still open afterwards delivers what it was sent.
    BlackHole,
    /// Commands run, and their replies are lost. Mending resets the connections that lost any.
    LostReplies,
    /// Commands are held up, and run at the mending even if the client has given up on them.
    LateExecution,
    /// A subscription that is sent a message stays open, and never delivers anything again.
    SilentSubscription,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    ToServer,
    ToClient,
}

pub(super) struct Path {
    round_trip: Duration,
    jitter: Duration,
    bytes_per_second: Option<u64>,
    /// In each direction, when all that has been sent will have left.
    busy_until: [Instant; 2],
    /// With the one shard that it affects, unless it affects all.
    fault: Option<(LinkFault, Option<usize>)>,
    rng: Rng,
}

impl Path {
    pub(super) fn new(rng: Rng) -> Self {
        Self {
            round_trip: Duration::from_millis(1),
            jitter: Duration::ZERO,
            bytes_per_second: None,
            busy_until: [Instant::now(); 2],
            fault: None,
            rng,
        }
    }

    pub(super) fn set_latency(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
    }

    pub(super) fn set_jitter(&mut self, jitter: Duration) {
        self.jitter = jitter;
    }

    pub(super) fn set_bandwidth(&mut self, bytes_per_second: u64) {
        self.bytes_per_second = Some(bytes_per_second);
    }

    pub(super) fn set_fault(&mut self, fault: Option<(LinkFault, Option<usize>)>) {
        self.fault = fault;
    }

    pub(super) fn fault_towards(&self, server: usize) -> Option<LinkFault> {
        let (fault, shard) = self.fault?;
        shard.is_none_or(|shard| shard == server / 2).then_some(fault)
    }

    pub(super) fn is_limited(&self) -> bool {
        self.bytes_per_second.is_some()
    }

    /// How much a connection sends before the others get their turn. Timers have whole milliseconds, so
    /// on a fast link it is a millisecond's worth.
    pub(super) fn packet_bytes(&self) -> usize {
        (self.bytes_per_second.unwrap_or(0) as usize / 1000).max(ETHERNET_PACKET_BYTES)
    }

    /// Takes the bandwidth for some bytes, from `start` or when it is next free. Returns its end.
    pub(super) fn book(&mut self, direction: Direction, start: Instant, bytes: usize) -> Instant {
        let seconds = self.bytes_per_second.map_or(0.0, |rate| bytes as f64 / rate as f64);
        let busy_until = &mut self.busy_until[direction as usize];
        *busy_until = start.max(*busy_until) + Duration::from_secs_f64(seconds);
        *busy_until
    }

    /// When the first byte of something that is sent now arrives.
    pub(super) fn arrival(&mut self, direction: Direction) -> Instant {
        let sent = Instant::now();
        // Timers have whole milliseconds, so the odd one goes to the way back.
        let there = Duration::from_millis(self.round_trip.as_millis() as u64 / 2);
        let way = match direction {
            Direction::ToServer => there,
            Direction::ToClient => self.round_trip - there,
        };
        sent + way + Duration::from_millis(self.rng.u64(..=self.jitter.as_millis() as u64))
    }
}
