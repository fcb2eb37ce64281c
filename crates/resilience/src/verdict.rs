/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The service answered.
    Succeeded,
    /// It gave an error.
    Failed,
    /// It gave no answer in time.
    TimedOut,
}
