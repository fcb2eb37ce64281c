//! Who takes part.

use std::fmt;

use anyhow::{Context, Result};
use peers::workload::Product;
use peers::{
    Instance, Setup, accelerator, amalgam, grouped_fred, hand_rolled, in_process, multi_tier,
    raw_fred,
};

use crate::{released, subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contestant {
    Seawall,
    Released,
    Moka,
    HandRolled,
    Amalgam,
    AmalgamStrict,
    MultiTier,
    Accelerator,
    QuickCache,
    RawFred,
    GroupedFred,
}

use Contestant::{
    Accelerator, Amalgam, AmalgamStrict, GroupedFred, HandRolled, Moka, MultiTier, QuickCache,
    RawFred, Released, Seawall,
};

impl Contestant {
    pub(crate) const ALL: [Self; 11] = [
        Seawall,
        Released,
        Moka,
        HandRolled,
        Amalgam,
        AmalgamStrict,
        MultiTier,
        Accelerator,
        QuickCache,
        RawFred,
        GroupedFred,
    ];
    pub(crate) const WITH_L1: &[Self] = &[
        Seawall,
        Released,
        Moka,
        HandRolled,
        Amalgam,
        AmalgamStrict,
        MultiTier,
        Accelerator,
        QuickCache,
    ];
    pub(crate) const WITHOUT_REDIS: &[Self] = &[Seawall, Released, Moka, QuickCache];
    pub(crate) const WITH_L2: &[Self] = &[
        Seawall,
        Released,
        HandRolled,
        Amalgam,
        AmalgamStrict,
        MultiTier,
        Accelerator,
        RawFred,
        GroupedFred,
    ];
    pub(crate) const WITH_WRITES: &[Self] =
        &[Seawall, Released, HandRolled, Amalgam, AmalgamStrict, MultiTier, Accelerator, RawFred];
    pub(crate) const WITH_BOTH: &[Self] =
        &[Seawall, Released, HandRolled, Amalgam, AmalgamStrict, MultiTier, Accelerator];

    /// Whether it is another cache that does seawall's job. The rest are yardsticks.
    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Seawall | Released) && Self::WITH_BOTH.contains(&self)
    }

    /// Starts an instance. Instances of one contestant share their Redis keys.
    pub(crate) async fn open(self, setup: &Setup) -> Result<Instance> {
        let opened = match self {
            Seawall => subject::open(setup).await,
            Released => released::open(setup).await,
            Moka => Ok(in_process::moka(setup)),
            HandRolled => hand_rolled::open(setup).await,
            Amalgam => amalgam::open(setup).await,
            AmalgamStrict => amalgam::open_strict(setup).await,
            MultiTier => multi_tier::open(setup).await,
            Accelerator => accelerator::open(setup),
            QuickCache => Ok(in_process::quick_cache(setup)),
            RawFred => raw_fred::open(setup).await,
            GroupedFred => grouped_fred::open(setup).await,
        };
        opened.context(self)
    }

    /// Starts one of [`WITHOUT_REDIS`](Self::WITHOUT_REDIS) with L1 alone.
    pub(crate) async fn open_without_redis(self, setup: &Setup) -> Result<Instance> {
        match self {
            Seawall => subject::open_without_redis(setup).await,
            Released => released::open_without_redis(setup).await,
            _ => self.open(setup).await,
        }
    }

    /// The size of a product in the encoding that the contestant stores.
    pub(crate) fn payload_bytes(self, product: &Product) -> Result<usize> {
        let payload = match self {
            Accelerator => serde_json::to_vec(product)?,
            Amalgam | AmalgamStrict | MultiTier => rmp_serde::to_vec(product)?,
            _ => rmp_serde::to_vec_named(product)?,
        };
        Ok(payload.len())
    }
}

impl fmt::Display for Contestant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Seawall => "seawall",
            Released => "released",
            Moka => "moka",
            HandRolled => "hand-rolled",
            Amalgam => "amalgam",
            AmalgamStrict => "amalgam strict",
            MultiTier => "multi-tier",
            Accelerator => "accelerator",
            QuickCache => "quick_cache",
            RawFred => "raw fred",
            GroupedFred => "grouped fred",
        })
    }
}
