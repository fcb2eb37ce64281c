//! Which kind of database a URL names.

use anyhow::{Result, anyhow};
use seawall_follow::source::ChangeSource;

/// Something that a command does with a database of any kind.
pub(crate) trait Job {
    type Output;

    #[cfg_attr(
        not(any(feature = "postgres", feature = "mysql")),
        expect(dead_code, reason = "no driver")
    )]
    async fn run<S: ChangeSource>(self) -> Result<Self::Output>;
}

/// Runs the job for the URL's kind of database. PostgreSQL has forms without a scheme, and is the default.
#[cfg_attr(
    not(any(feature = "postgres", feature = "mysql")),
    expect(unused_variables, reason = "no driver")
)]
pub(crate) async fn run_for<J: Job>(url: Option<&str>, job: J) -> Result<J::Output> {
    let scheme = url.and_then(|url| url.split_once("://")).map_or("", |(scheme, _)| scheme);
    let is_mysql =
        !scheme.contains('=') && ["mysql", "mariadb"].iter().any(|it| scheme.contains(it));
    #[cfg(feature = "mysql")]
    if is_mysql {
        return job.run::<seawall_mysql::MySql>().await;
    }
    #[cfg(feature = "postgres")]
    if !is_mysql {
        return job.run::<seawall_postgres::Postgres>().await;
    }
    let feature = if is_mysql { "mysql" } else { "postgres" };
    Err(anyhow!("this command was built without the feature `{feature}`"))
}
