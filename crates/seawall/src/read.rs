//! Reads. [`reader`] is what happens in the caller's task, and [`pipeline`] lists the stages of the
//! flight that gets a missing value. Every other module is one stage, or something that they share.
//!
//! Nothing here knows the types of a keyspace's keys and values, but for the hit in [`local`]. So it is
//! compiled once, and not again for each keyspace of a program.

mod batch;
mod call;
mod canary;
mod ceiling;
mod commit;
mod conditional;
mod context;
mod fetcher;
mod filter;
mod first_lookup;
mod flight;
mod flight_reader;
mod freshness;
mod functions;
mod group;
mod launcher;
mod leader;
mod lease;
mod load;
mod local;
mod lookup;
mod nested;
mod peek;
mod pins;
mod pipeline;
mod reader;
mod reading;
mod request;
mod scoped;
mod set;
mod shared;
mod tracker;
mod waiter;

pub(crate) use self::call::{Read, Start};
pub(crate) use self::commit::Committer;
pub(crate) use self::conditional::{ConditionalInvalidator, Predicate};
pub(crate) use self::context::Context;
pub(crate) use self::filter::FilterStage;
pub(crate) use self::first_lookup::FirstLookup;
pub(crate) use self::flight::{Found, Outcome, Route, Store};
pub(crate) use self::flight_reader::FlightReader;
pub(crate) use self::functions::{Functions, OwnLoader};
pub(crate) use self::launcher::{Cached, Launcher};
pub(crate) use self::load::{Gate, Origin};
pub(crate) use self::local::LocalLevel;
pub(crate) use self::lookup::CacheLookup;
pub(crate) use self::nested::Nesting;
pub(crate) use self::peek::Peeker;
pub(crate) use self::pins::Pins;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::reader::Reader;
#[cfg(feature = "derive")]
pub(crate) use self::scoped::KeptError;
pub(crate) use self::scoped::ScopedLoad;
pub(crate) use self::set::Setter;
pub(crate) use self::shared::{LeaseKeeper, SharedLevel};
pub(crate) use self::tracker::Tracker;
