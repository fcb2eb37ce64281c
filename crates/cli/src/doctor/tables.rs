//! The tables that a follower's rules name.

use std::path::Path;

use anyhow::Result;
use seawall_follow::source::ChangeSource;
use seawall_follow::{Finding, Follower, Rules};

use super::report::{Status, Verdict};
use crate::database::Job;

pub(super) struct Tables<'a> {
    pub(super) namespace: &'a str,
    pub(super) url: &'a str,
    pub(super) rules: &'a Path,
}

impl Job for Tables<'_> {
    type Output = Vec<Verdict>;

    async fn run<S: ChangeSource>(self) -> Result<Vec<Verdict>> {
        let verdict = |finding| match finding {
            Finding::Problem(why) => Status::Fail.because(why),
            Finding::Warning(why) => Status::Warn.because(why),
        };
        Ok(match Follower::<S>::check(self.namespace, self.url, Rules::read(self.rules)?).await {
            Ok(findings) if findings.is_empty() => {
                vec![Status::Ok.because("every rule can be followed")]
            }
            Ok(findings) => findings.into_iter().map(verdict).collect(),
            Err(error) => vec![Status::Fail.because(error)],
        })
    }
}
