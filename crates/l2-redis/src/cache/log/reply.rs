//! What the log tells an instance.

use std::collections::BTreeSet;
use std::time::Duration;

use seawall_invalidation::{Coverage, Line, Page, Scope};
use tokio::time::Instant;

use crate::reply::{Items, unexpected};
use crate::transport::Fault;

/// The reply to a write.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// The number of its line.
    pub number: u64,
    /// The number of the line before that.
    pub previous: u64,
    /// See [`LogState::epoch`].
    pub epoch: u64,
    /// See [`LogState::stamp`].
    pub stamp: u64,
    /// See [`LogState::settled`].
    pub settled: u64,
    /// Its lines wait for the next batch, and it is to ask for that batch after this long.
    pub publish_in: Option<Duration>,
    /// See [`LogState::tag_lag`].
    pub tag_lag: Duration,
}

impl Appended {
    pub(super) fn decode(mut items: Items) -> Result<Self, Fault> {
        Ok(Self {
            number: items.number()?,
            previous: items.number()?,
            epoch: items.number()?,
            stamp: items.number()?,
            settled: items.number()?,
            publish_in: Some(Duration::from_millis(items.number()?)).filter(|it| !it.is_zero()),
            tag_lag: Duration::from_millis(items.number()?),
        })
    }
}

/// The reply to a heartbeat.
pub struct LogState {
    /// When it arrived, here and by the server's clock.
    pub received: (Instant, u64),
    /// Changes whenever the members may have been lost.
    pub epoch: u64,
    /// Grows with every call, and so orders this one among all others.
    pub stamp: u64,
    /// The number of the latest line.
    pub latest: u64,
    /// The number of the latest line that has gone out in a batch.
    pub published: u64,
    /// Every member has applied the lines up to this number.
    pub settled: u64,
    /// The member that was the last to do so, if that was in this call.
    pub last_member: u64,
    /// The lines up to this number are forgotten.
    pub swept: u64,
    /// The number that the watermarks were last raised to.
    pub watermarked: u64,
    /// When that was, by the server's clock.
    pub watermarked_at_ms: u64,
    /// The number of the latest `clear`.
    pub cleared: u64,
    /// The text of its [`Voids`](super::Voids).
    pub voids: String,
    /// The birth of the list of tags.
    pub tags_birth: u64,
    /// The longest replica lag of any reader with tags.
    pub tag_lag: Duration,
    /// It may have lost its end, and the instances are putting that back.
    pub is_recovering: bool,
    /// Its server has changed at this number, and nobody has yet said what was lost.
    pub unwitnessed: Option<u64>,
    /// The last stamp that it has from before that change.
    pub last_stamp_before_change: u64,
    /// The sender is a member.
    pub is_member: bool,
    /// The set of members is too new to settle anything.
    pub is_young: bool,
    /// If the sender is the slowest member, how many numbers the others are ahead.
    pub behind: u64,
    /// For which time it has other programs' notices.
    pub coverage: Coverage,
    /// It has taken the notices that came with the heartbeat.
    pub has_accepted_report: bool,
    /// The lists of keys may lack changes up to this number.
    pub unlisted: u64,
    /// It has lost lines up to this number that nobody could put back.
    pub lost: u64,
    /// If the sender pulled: the lines that it lacks, and the latest change of any tag.
    pub page: Option<(Page, u64)>,
}

/// Writers that have taken their queues with them.
#[derive(Default)]
pub struct Vanished {
    /// Their ids.
    pub writers: Vec<String>,
    /// What they used to write.
    pub scopes: BTreeSet<Scope>,
}

impl LogState {
    pub(super) fn decode(
        received: (Instant, u64),
        mut items: Items,
        pulled: bool,
    ) -> Result<Self, Fault> {
        let birth = items.number()?;
        let mut state = Self {
            received,
            epoch: items.number()?,
            stamp: items.number()?,
            latest: items.number()?,
            published: items.number()?,
            settled: items.number()?,
            last_member: items.id()?,
            swept: items.number()?,
            watermarked: items.number()?,
            watermarked_at_ms: items.number()?,
            cleared: items.number()?,
            voids: items.text()?,
            tags_birth: items.number()?,
            tag_lag: Duration::from_millis(items.number()?),
            is_recovering: items.number()? == 1,
            unwitnessed: Some(items.number()?).filter(|number| *number > 0),
            last_stamp_before_change: items.number()?,
            is_member: items.number()? == 1,
            is_young: items.number()? == 1,
            behind: items.number()?,
            coverage: Coverage {
                relay: items.id()?,
                from: items.number()?,
                until: items.number()?,
            },
            has_accepted_report: items.number()? == 1,
            unlisted: 0,
            lost: 0,
            page: None,
        };
        let (previous, tags_changed) = (items.number()?, items.number()?);
        (state.unlisted, state.lost) = (items.number()?, items.number()?);
        let restored = Some(items.number()?..=items.number()?).filter(|it| *it.end() > state.swept);
        let lines = Line::parse_all(&items.text()?).ok_or_else(unexpected)?;
        let page =
            Page { birth, epoch: state.epoch, swept: state.swept, restored, previous, lines };
        state.page = pulled.then_some((page, tags_changed));
        Ok(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reply::from_lines;

    #[test]
    fn fuzzed_replies_of_the_log_do_no_harm() {
        let beat = ":1\n:2\n:3\n:4\n:4\n:4\nc0\n:0\n:0\n:0\n:0\n0-9:3\n:7\n:0\n:0\n:0\n:0\n:1\n:0\n:0\n\
                    c0\n:5\n:6\n:1\n:3\n:0\n:0\n:0\n:2\n:2\n4 c0 tick";
        seawall_fuzz::run(&[beat, ":4\n:3\n:2\n:9\n:3\n:0\n:250"], |lines| {
            let items = || Items::of(Ok(from_lines(lines)));
            items().and_then(|items| LogState::decode((Instant::now(), 0), items, true)).is_ok()
                | items().and_then(Appended::decode).is_ok()
        });
    }
}
