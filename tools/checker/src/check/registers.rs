//! The outside judge: `porcupine-rs` says whether each key behaves as one register, which the origin's
//! commits write.
//!
//! Its search grows steeply with the calls that overlap. But a commit is an instant of known time, so the
//! reads do not constrain each other, and can be judged a few at a time.

use std::time::Duration;

use foldhash::HashMap;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use crate::history::{Answer, Commit, History, Read};
use crate::time::{Span, Time};

/// With a commit, at most seven calls overlap.
const READS_AT_ONCE: usize = 6;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
struct Register;

/// The row's version, if it exists.
type Value = Option<u64>;

#[derive(Clone, Debug)]
enum Call {
    /// It follows the commit with this version.
    Write {
        after: Option<u64>,
        version: u64,
        value: Value,
    },
    Read(Value),
}

impl Model for Register {
    /// The version of the last commit, and the value.
    type State = (Option<u64>, Value);
    type Op = Call;
    type Metadata = ();

    fn init() -> Self::State {
        (None, None)
    }

    fn step(state: &Self::State, call: &Call) -> (bool, Self::State) {
        match *call {
            Call::Write { after, version, value } => (after == state.0, (Some(version), value)),
            Call::Read(value) => (value == state.1, *state),
        }
    }
}

/// Returns how many reads the judge has accepted, and those that it has not. A search that does not
/// finish is a rejection.
pub(super) fn judge(history: &History) -> (usize, Vec<&Read>) {
    let mut keys = HashMap::<_, (Vec<&Commit>, Vec<_>)>::default();
    history.commits.iter().for_each(|commit| keys.entry(commit.key).or_default().0.push(commit));
    for read in &history.reads {
        let value = match &read.answer {
            Answer::Row(row) => Some(row.version),
            Answer::Absent => None,
            Answer::NotCached | Answer::NoLoad | Answer::Failed(_) => continue,
        };
        keys.entry(read.key).or_default().1.push((read, value));
    }

    let (mut accepted, mut rejected) = (0, Vec::new());
    for (commits, reads) in keys.values() {
        for some in reads.chunks(READS_AT_ONCE) {
            if is_linearizable(commits, some) {
                accepted += some.len();
            } else {
                let wrong = some.iter().filter(|read| !is_linearizable(commits, &[**read]));
                let wrong = Vec::from_iter(wrong.map(|(read, _)| *read));
                rejected.extend(if wrong.is_empty() { vec![some[0].0] } else { wrong });
            }
        }
    }
    rejected.sort_by_key(|read| (read.span.start, read.instance, read.key));
    (accepted, rejected)
}

/// Both lists are in the order of their starts.
fn is_linearizable(commits: &[&Commit], reads: &[(&Read, Value)]) -> bool {
    let start = reads[0].0.span.start;
    let end = reads.iter().map(|(read, _)| read.span.end).fold(start, Time::max);
    let first = commits.partition_point(|commit| commit.at < start).saturating_sub(1);
    let mut after = None;
    let writes = commits[first..].iter().take_while(|commit| commit.at <= end).map(|commit| {
        let (version, value) = (commit.version, commit.exists.then_some(commit.version));
        let call = Call::Write { after: after.replace(version), version, value };
        operation(Span { start: commit.at, end: commit.at }, call)
    });
    let reads = reads.iter().map(|(read, value)| operation(read.span, Call::Read(*value)));
    check_operations_timeout(&Vec::from_iter(writes.chain(reads)), PATIENCE) == CheckResult::Ok
}

/// Calls that meet in one tick of the clock count as overlapping.
fn operation(span: Span, op: Call) -> Operation<Register> {
    let ticks = |time: Time| 2 * time.since(Time::START).as_nanos() as i64;
    let (call_time, return_time) = (ticks(span.start), ticks(span.end) + 1);
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}
