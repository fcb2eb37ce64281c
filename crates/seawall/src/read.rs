//! Reads. [`reader`] is what happens in the caller's task, and [`pipeline`] lists the stages of the
//! flight that gets a missing value. Every other module is one stage, or something that they share.

mod batch;
mod commit;
mod conditional;
mod context;
mod filter;
mod flight;
mod functions;
mod leader;
mod lease;
mod local;
mod lookup;
mod origin;
mod pins;
mod pipeline;
mod reader;
mod refresher;
mod scoped;
mod set;
mod shared;
mod verifier;
mod waiter;

pub(crate) use self::commit::Committer;
pub(crate) use self::conditional::ConditionalInvalidator;
pub(crate) use self::context::Context;
pub(crate) use self::filter::{Filter, FilterBuilder, LocalFilter};
pub(crate) use self::flight::Outcome;
pub(crate) use self::functions::{Functions, OwnLoader, erase};
pub(crate) use self::leader::Request;
pub(crate) use self::local::LocalLevel;
pub(crate) use self::lookup::CacheLookup;
pub(crate) use self::origin::{Gate, Origin};
pub(crate) use self::pins::Pins;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::reader::Reader;
pub(crate) use self::refresher::Refresher;
pub(crate) use self::scoped::ScopedLoad;
pub(crate) use self::set::Setter;
pub(crate) use self::shared::SharedLevel;
pub(crate) use self::verifier::Verifier;
