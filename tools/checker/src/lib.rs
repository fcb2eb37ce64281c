//! What the soak and the simulator share: a random workload, the history that it leaves, and the
//! check of that history against the promises.
//!
//! ```text
//! plan.rs      the keyspaces and the pace of a run, as data
//! workload.rs  runs one instance by the plan, and records events
//! schedule.rs  says when faults begin and end
//! history.rs   the events
//! check.rs     judges a history, and does no I/O
//! report.rs    prints the figures, and the evidence for each violation
//! ```

pub mod check;
pub mod history;
pub mod plan;
pub mod report;
pub mod schedule;
pub mod time;
pub mod workload;
