//! What a read remembers while it waits for flights.

use seawall_l1::{KeyId, Miss};

use super::call::{Read, Start};
use super::ceiling::Pause;
use super::flight::Route;
use super::functions::OwnLoader;
use super::local::LocalLevel;
use super::nested::Nesting;
use super::tracker::Tracker;
use crate::key::AnyKey;
use crate::log::Assurance;

/// A read that is under way.
pub(super) struct Reading {
    pub(super) key: AnyKey,
    pub(super) id: KeyId,
    pub(super) loader: Option<OwnLoader>,
    pub(super) caller: Option<u64>,
    pub(super) route: Route,
    /// The loader call that makes this read, if any.
    pub(super) nesting: Option<Nesting>,
    /// That call's pause, once the read has to wait.
    pub(super) pause: Option<Pause>,
    pub(super) start: Start,
    pub(super) assurance: Assurance,
    /// Every later flight began after the read had its assurance, and so has all that it must see.
    pub(super) latest_flight: u64,
    /// It has been round once already.
    pub(super) has_waited: bool,
    /// How often it has waited for another caller's loader, which was rejected.
    pub(super) rejections: u8,
}

impl Reading {
    pub(super) fn tracker(&self) -> Option<&Tracker> {
        self.nesting.as_ref()?.tracker()
    }

    pub(super) fn new(
        Read { key, miss, loader, caller, route }: Read,
        start: Start,
        assurance: Assurance,
        local: &LocalLevel,
    ) -> (Self, Miss) {
        let (id, nesting) = (KeyId::new(), Nesting::current());
        (
            Self {
                key,
                id,
                loader,
                caller,
                route,
                nesting,
                pause: None,
                start,
                assurance,
                latest_flight: local.latest_flight(),
                has_waited: false,
                rejections: 0,
            },
            miss,
        )
    }
}
