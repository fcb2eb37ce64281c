//! What the checks found.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Report {
    pub(super) findings: Vec<Finding>,
}

#[derive(Clone, Serialize)]
pub(super) struct Finding {
    pub(super) check: &'static str,
    /// `None` for a check of the whole namespace.
    pub(super) node: Option<String>,
    #[serde(flatten)]
    pub(super) verdict: Verdict,
}

#[derive(Clone, Serialize)]
pub(super) struct Verdict {
    status: Status,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Ok,
    /// The cache works, and is at risk.
    Warn,
    /// The cache does not work.
    Fail,
    /// The server would not say.
    Unknown,
}

impl Status {
    pub(super) fn because(self, detail: impl ToString) -> Verdict {
        Verdict { status: self, detail: detail.to_string() }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warn => "warn",
            Self::Fail => "FAIL",
            Self::Unknown => "unknown",
        }
    }
}

impl Report {
    pub(crate) fn verdict(&self) -> Result<()> {
        let failed = self.findings.iter().filter(|it| it.verdict.status == Status::Fail);
        let mut checks: Vec<_> = failed.map(|finding| finding.check).collect();
        checks.sort_unstable();
        checks.dedup();
        ensure!(checks.is_empty(), "failed checks: {}", checks.join(", "));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for findings in self.findings.chunk_by(|a, b| a.node == b.node) {
            writeln!(f, "{}", findings[0].node.as_deref().unwrap_or("namespace"))?;
            for Finding { check, verdict: Verdict { status, detail }, .. } in findings {
                writeln!(f, "  {:<8} {check:<12} {detail}", status.word())?;
            }
        }
        Ok(())
    }
}
