//! One instance's random reads and writes, and its reports on itself.
//!
//! The instance must have one thread, because the checker relies on the order of what it records.

mod context;
mod keyspaces;
mod lanes;
mod operations;
mod pulses;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use seawall::{Client, ClientBuilder};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::context::Context;
pub use self::context::{Assignment, Environment};
pub use self::lanes::BURST_BEGINS_AFTER;
use self::lanes::Lanes;
use self::operations::Operator;
use self::pulses::{PULSE_EVERY, Pulses};

use crate::history::{Event, Life};
use crate::time::Time;

const RECOVERY: Duration = Duration::from_secs(60);

/// Builds the client, works until `stop`, waits until the client is healthy, and shuts it down.
///
///  Dropping the future is a crash.
pub async fn work(
    assignment: Assignment,
    environment: Arc<dyn Environment>,
    client: ClientBuilder,
    stop: CancellationToken,
) -> Result<()> {
    let context = Arc::new(Context::new(assignment, environment));
    let mut life = Living { context: &context, start: context.now(), never_recovered: false };
    let timeouts = context.plan().command_timeout;
    let client = client.consistency(context.plan().consistency_of(context.role()));
    let client: Client = client.connect_timeout(timeouts).command_timeout(timeouts).build().await?;

    let operator = Arc::new(Operator::new(context.clone(), client.clone())?);
    let pulses = Arc::new(Pulses::new(context.clone(), operator.clone()));

    pulses.send();
    let (done, mut pulsing) = (CancellationToken::new(), JoinSet::new());
    pulsing.spawn(pulses.clone().keep_sending(done.clone()));
    Lanes::new(context.clone(), operator.clone(), stop).run().await?;

    if context.role().is_resident() {
        let recovered = timeout(RECOVERY, recover(&operator)).await;
        life.never_recovered = recovered.is_err();
        operator.read_everything().await;
    }
    done.cancel();
    pulsing.join_all().await;
    client.shutdown().await;
    Ok(())
}

/// Waits until the instance is healthy.
async fn recover(operator: &Operator) {
    while !operator.has_recovered() {
        // A breaker closes only when a load succeeds.
        operator.read_everything().await;
        sleep(PULSE_EVERY * 2).await;
    }
}

/// Records an instance's life however it ends.
struct Living<'a> {
    context: &'a Context,

    start: Time,
    never_recovered: bool,
}

impl Drop for Living<'_> {
    fn drop(&mut self) {
        let context = self.context;

        context.record(Event::Life(Life {
            instance: context.instance(),
            role: context.role(),
            links: context.links(),
            span: context.span_from(self.start),
            never_recovered: self.never_recovered,
        }));
    }
}
